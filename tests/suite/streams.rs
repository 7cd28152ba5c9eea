//! Telemetry, events and watches.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures_util::StreamExt;
use gputopo_client::hosts::Address;
use gputopo_client::{Failure, FailureKind, NodeStream, Update};
use gputopo_proto::v1::gpu_topology_client::GpuTopologyClient;
use gputopo_proto::v1::{EventKind, MetricGroup, StreamTelemetryRequest, StreamTelemetryResponse};
use gputopo_tests::{Agent, Fleet, Lines, eventually_async, h100s, in_time, patient_client};
use rustix::process::Signal;
use serde_json::{Value, json};

const LINKS_OF_AN_H100: usize = 18;
const LINKS_OF_AN_MI300X: usize = 7;

/// JSON holds a 64-bit number as a string.
fn number(value: &Value) -> u64 {
    value.as_str().unwrap().parse().unwrap()
}

/// The first sample of these GPUs' power. The request also has a group that no agent knows, and an
/// interval that is too short.
async fn first_sample(
    address: &Address,
    gpus: &[&str],
) -> Result<StreamTelemetryResponse, Failure> {
    let request = StreamTelemetryRequest {
        devices: gpus.iter().map(|name| name.to_string()).collect(),
        groups: vec![MetricGroup::Power.into(), 99],
        interval_ms: 7,
        resume: None,
    };
    let client = patient_client();
    let call = client.call(address, |connection| async {
        let mut agent = GpuTopologyClient::new(connection);
        let mut samples = agent.stream_telemetry(request).await?.into_inner();
        Ok(samples.message().await?.unwrap())
    });
    call.await
}

#[tokio::test]
async fn a_request_selects_gpus_groups_and_interval() {
    let fleet = Fleet::start("hgx-h100=1");
    let address = &fleet.targets()[0].address;
    let sample = first_sample(address, &["6", "00000000:3B:00.0"]).await;
    let sample = sample.unwrap();
    assert_eq!(sample.interval_ms, 100);
    let indexes: Vec<u32> = sample.devices.iter().map(|gpu| gpu.index).collect();
    assert_eq!(indexes, [1, 6]);
    for gpu in &sample.devices {
        assert!(gpu.power.is_some() && gpu.memory.is_none() && gpu.links.is_empty());
    }

    let failure = first_sample(address, &["8"]).await.unwrap_err();
    assert_eq!(failure.kind, FailureKind::NoSuchGpu);
    assert_eq!(failure.detail, "this node has no GPU 8");
}

fn first_link(sample: &Value) -> &Value {
    &sample["devices"][0]["links"][0]
}

#[test]
fn a_counter_reset_is_no_spike_and_no_fall() {
    let agent = Agent::nvidia(&json!({ "gpus": [{ "traffic_offset_kib": 1u64 << 50 }] }));
    let mut samples = Lines::of(&format!(
        "telemetry --interval 100ms --nodes {}",
        agent.address()
    ));
    samples.until(|sample| first_link(sample)["rates"].is_object());
    agent.machine.set(&h100s(1));
    let reset_at = samples.seen.len();
    samples.read(15);
    let links: Vec<&Value> = samples.seen.iter().map(first_link).collect();
    assert!(links.is_sorted_by_key(|link| number(&link["traffic"]["txBytes"])));
    // The stand-in sends 1.024 GB/s.
    let mut rates: Vec<f64> = links[reset_at..]
        .iter()
        .filter_map(|link| link["rates"]["txBytesPerSecond"].as_f64())
        .collect();
    rates.sort_by(f64::total_cmp);
    let median = rates[rates.len() / 2];
    let highest = rates[rates.len() - 1];
    assert!((0.9e9..1.15e9).contains(&median), "{rates:?}");
    assert!(highest < 25e9, "{rates:?}");
}

/// A state of one GPU, and the events that a change to it must raise.
struct Step {
    gpu: Value,
    kind: &'static str,
    event_count: usize,
}

impl Step {
    fn once(kind: &'static str, gpu: Value) -> Self {
        Self {
            gpu,
            kind,
            event_count: 1,
        }
    }
}

fn steps_through_each_kind_of_event() -> Vec<Step> {
    let registering = json!([2, 0, 0, 0, 0, 0]);
    vec![
        Step::once("xid", json!({ "xids": [31] })),
        Step::once("link-down", json!({ "down_links": [7] })),
        Step::once("link-up", json!({})),
        Step::once("ecc-uncorrected", json!({ "ecc_uncorrected": 2 })),
        Step {
            gpu: json!({ "link_replays": 412, "links": LINKS_OF_AN_H100, "ecc_uncorrected": 2 }),
            kind: "link-errors",
            event_count: LINKS_OF_AN_H100,
        },
        Step::once("gpu-repaired", json!({ "ecc_uncorrected": 0 })),
        Step::once("fabric-changed", json!({ "fabric": registering })),
        Step::once(
            "partitions-changed",
            json!({ "fabric": registering, "mig_places": [1] }),
        ),
        Step::once("gpu-lost", json!({ "lost": true })),
        Step::once("gpu-back", json!({})),
    ]
}

#[test]
fn each_event_arrives_once_and_a_restart_is_told() {
    let mut agent = Agent::nvidia(&h100s(2));
    let mut watch = agent.watch();
    let mut expected_kinds = Vec::new();
    for step in steps_through_each_kind_of_event() {
        agent.machine.set(&json!({ "gpus": [{}, step.gpu] }));
        for _ in 0..step.event_count {
            assert_eq!(watch.until(|line| line["kind"] == step.kind)["gpu"], 1);
            expected_kinds.push(step.kind);
        }
    }
    assert_eq!(
        watch.seen[0]["event"]["xid"],
        json!({ "code": 31, "meaning": "GPU memory page fault", "usualCause": "XID_CAUSE_APPLICATION",
            "action": "run the job again, and debug it if this recurs", "subCode": "" })
    );
    let mut kinds = Vec::new();
    let events = watch.seen.iter().filter(|line| line["event"].is_object());
    for (sequence, line) in (1..).zip(events) {
        assert_eq!(number(&line["event"]["sequence"]), sequence, "{line}");
        if line["event"]["finding"].is_null() {
            kinds.push(line["kind"].as_str().unwrap());
        }
    }
    assert_eq!(kinds, expected_kinds);
    // The reset has ended the errors that came before it.
    assert!(!agent.findings().contains(&"n fail ecc-errors [1]".into()));

    agent.process.signal(Signal::STOP);
    agent
        .machine
        .set(&json!({ "gpus": [{ "pcie_width": 8 }, {}] }));
    agent.restart();
    watch.until(|line| {
        line["kind"] == "gap"
            && line["message"]
                .as_str()
                .unwrap()
                .ends_with("agent restarted")
    });
    watch.until(|line| line["message"] == "pcie x16 -> x8");
}

fn taken_at(sample: &Value) -> SystemTime {
    UNIX_EPOCH + Duration::from_millis(number(&sample["timeUnixMs"]))
}

#[test]
fn a_frozen_client_delays_nobody_and_is_told_what_it_missed() {
    let fleet = Fleet::start("hgx-h100=1");
    let nodes = fleet.nodes_flag();
    let telemetry = format!("telemetry --interval 100ms --timeout 30s {nodes}");
    let mut other = Lines::of(&telemetry);
    let mut frozen = Lines::of(&telemetry);
    frozen.read(1);
    frozen.process.signal(Signal::STOP);
    let thaw_at = SystemTime::now() + Duration::from_secs(4);
    other.until(|sample| taken_at(sample) >= thaw_at);
    frozen.process.signal(Signal::CONT);
    let last = frozen.until(|sample| taken_at(sample) >= thaw_at);

    let received = frozen.seen.len() as u64;
    let missed: u64 = frozen
        .seen
        .iter()
        .map(|sample| number(&sample["missedSamples"]))
        .sum();
    assert!(
        received < 25 && missed > 10,
        "{received} samples, {missed} missed"
    );
    assert_eq!(number(&last["sequence"]), received + missed);
}

/// What matters of one sample to a reader that has stalled.
struct Delivery {
    xid_count: usize,
    follows_a_gap: bool,
}

async fn next_delivery(stream: &mut NodeStream<StreamTelemetryResponse>) -> Delivery {
    let update = in_time("a sample comes", stream.next()).await;
    let Some((_, Update::Message { message, gap })) = update else {
        panic!("{update:?}");
    };
    let events = message.events.unwrap().events;
    let xids = events.iter().filter(|event| event.kind() == EventKind::Xid);
    Delivery {
        xid_count: xids.count(),
        follows_a_gap: gap.is_some(),
    }
}

#[tokio::test]
async fn a_stalled_reader_resumes_at_the_present_with_every_event() {
    let agent = Agent::nvidia(&h100s(1));
    let request = StreamTelemetryRequest {
        interval_ms: 100,
        groups: vec![MetricGroup::Power.into()],
        ..Default::default()
    };
    let members = agent.address().parse().unwrap();
    let mut stream = patient_client().telemetry(members, request).unwrap();
    assert!(matches!(stream.next().await, Some((_, Update::Joined))));
    next_delivery(&mut stream).await;

    // Nothing is read from here on, so the client hangs up. The Xids come while it is away.
    eventually_async("the client hangs up", async || agent.open_streams() == 0).await;
    let mut watch = agent.watch();
    agent
        .machine
        .set(&json!({ "gpus": [{ "xids": [48, 48] }] }));
    for _ in 0..2 {
        watch.until(|line| line["kind"] == "xid");
    }

    let old = next_delivery(&mut stream).await;
    assert!(!old.follows_a_gap && old.xid_count == 0);
    let resumed = next_delivery(&mut stream).await;
    assert!(resumed.follows_a_gap);
    assert_eq!(resumed.xid_count, 2);
}

#[test]
fn rows_go_to_a_pipe_as_csv() {
    let fleet = Fleet::start("hgx-h100=1,mi300x=1");
    let csv = fleet
        .ctl("telemetry --count 2 --interval 100ms --gpu 0-1 -o csv")
        .expect(0, "time,node,gpu,uuid,status")
        .stdout;
    let (headings, rows) = csv.split_once('\n').unwrap();
    // Each of two nodes gives two samples of two GPUs.
    assert_eq!(rows.lines().count(), 2 * 2 * 2);
    let mut headings = headings.split(',');
    let energy_column = headings.position(|name| name.starts_with("energy"));
    let energies: Vec<f64> = rows
        .lines()
        .filter(|row| row.contains("mi300x-1,1,"))
        .map(|row| row.split(',').nth(energy_column.unwrap()).unwrap())
        .map(|energy| energy.parse().unwrap())
        .collect();
    assert!(energies[0] < energies[1], "{energies:?}");

    let per_link = fleet.ctl("telemetry --count 1 --gpu 7 --per-link -o csv");
    let row_count = per_link.stdout.lines().skip(1).count();
    assert_eq!(row_count, LINKS_OF_AN_H100 + LINKS_OF_AN_MI300X);
}
