//! Telemetry, events and watches.

use std::time::Duration;

use futures_util::StreamExt;
use gputopo_client::{Client, Update, hosts};
use gputopo_proto::v1::{gpu_topology_client::GpuTopologyClient, *};
use gputopo_tests::{Agent, Fleet, Lines, h100s};
use rustix::process::Signal;
use serde_json::{Value, json};

fn number(value: &Value) -> u64 {
    value.as_str().unwrap().parse().unwrap()
}

#[tokio::test]
async fn a_request_selects_gpus_groups_and_interval() {
    let fleet = Fleet::start("hgx-h100=1");
    let (client, address) = (Client::default(), &fleet.targets()[0].address);
    let first_sample = |devices: &[&str]| {
        let request = StreamTelemetryRequest {
            devices: devices.iter().map(|name| name.to_string()).collect(),
            groups: vec![MetricGroup::Power.into(), 99],
            interval_ms: 7,
            resume: None,
        };
        client.call(address, |connection| async {
            GpuTopologyClient::new(connection)
                .stream_telemetry(request)
                .await?
                .into_inner()
                .message()
                .await
        })
    };
    let sample = first_sample(&["6", "00000000:3B:00.0"])
        .await
        .unwrap()
        .unwrap();
    assert_eq!(
        (
            sample.interval_ms,
            sample
                .devices
                .iter()
                .map(|gpu| gpu.index)
                .collect::<Vec<_>>()
        ),
        (100, vec![1, 6])
    );
    assert!(
        sample
            .devices
            .iter()
            .all(|gpu| gpu.power.is_some() && gpu.memory.is_none() && gpu.links.is_empty())
    );
    assert_eq!(
        first_sample(&["8"]).await.unwrap_err().detail,
        "this node has no GPU 8"
    );
}

#[test]
fn a_counter_reset_is_no_spike_and_no_fall() {
    let agent = Agent::nvidia(&json!({ "gpus": [{ "traffic_offset_kib": 1u64 << 50 }] }));
    let mut samples = Lines::of(&format!(
        "telemetry --interval 100ms --nodes {}",
        agent.address()
    ));
    let link = |sample: &Value| sample["devices"][0]["links"][0].clone();
    samples.until(|sample| link(sample)["rates"].is_object());
    agent.machine.set(&h100s(1));
    let reset_at = samples.seen.len();
    (0..15).for_each(|_| drop(samples.until(|_| true)));
    let links: Vec<Value> = samples.seen.iter().map(link).collect();
    assert!(links.is_sorted_by_key(|link| number(&link["traffic"]["txBytes"])));
    // The stand-in sends 1.024 GB/s.
    let mut rates: Vec<f64> = links[reset_at..]
        .iter()
        .filter_map(|link| link["rates"]["txBytesPerSecond"].as_f64())
        .collect();
    rates.sort_by(f64::total_cmp);
    assert!(
        (0.9e9..1.15e9).contains(&rates[rates.len() / 2]) && rates[rates.len() - 1] < 25e9,
        "{rates:?}"
    );
}

#[test]
fn each_event_arrives_once_and_a_restart_is_told() {
    let mut agent = Agent::nvidia(&h100s(2));
    let mut watch = agent.watch();
    let steps = [
        (json!({ "xids": [31] }), "xid"),
        (json!({ "down_links": [7] }), "link-down"),
        (json!({}), "link-up"),
        (json!({ "ecc_uncorrected": 2 }), "ecc-uncorrected"),
        (
            json!({ "link_replays": 412, "links": 18, "ecc_uncorrected": 2 }),
            "link-errors",
        ),
        (json!({ "fabric": [2, 0, 0, 0, 0, 0] }), "fabric-changed"),
        (
            json!({ "fabric": [2, 0, 0, 0, 0, 0], "mig_places": [1] }),
            "partitions-changed",
        ),
        (json!({ "lost": true }), "gpu-lost"),
        (json!({}), "gpu-back"),
    ];
    for (gpu, kind) in &steps {
        agent.machine.set(&json!({ "gpus": [{}, gpu] }));
        assert_eq!(watch.until(|line| line["kind"] == *kind)["gpu"], 1);
    }
    assert_eq!(
        watch.seen[0]["event"]["xid"],
        json!({ "code": 31, "meaning": "GPU memory page fault", "usualCause": "XID_CAUSE_APPLICATION" })
    );
    let sequences: Vec<u64> = watch
        .seen
        .iter()
        .filter(|line| line["event"].is_object())
        .map(|line| number(&line["event"]["sequence"]))
        .collect();
    assert_eq!(
        sequences,
        (1..=steps.len() as u64 + 17).collect::<Vec<_>>(),
        "one for each step, and for each of 18 links' replays"
    );
    assert!(agent.findings().starts_with(&[
        "n fail ecc-errors [1]".into(),
        "n warn link-errors [1]".into()
    ]));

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

#[test]
fn a_frozen_client_delays_nobody_and_is_told_what_it_missed() {
    let fleet = Fleet::start("hgx-h100=1");
    let [mut frozen, mut other] = [(); 2].map(|()| {
        Lines::of(&format!(
            "telemetry --interval 100ms --timeout 30s {}",
            fleet.nodes_flag()
        ))
    });
    frozen.until(|_| true);
    frozen.process.signal(Signal::STOP);
    let latest = other.until(|sample| number(&sample["sequence"]) >= 40);
    frozen.process.signal(Signal::CONT);
    frozen.until(|sample| number(&sample["timeUnixMs"]) >= number(&latest["timeUnixMs"]));
    let missed: u64 = frozen
        .seen
        .iter()
        .map(|sample| number(&sample["missedSamples"]))
        .sum();
    assert!(
        frozen.seen.len() < 25 && missed > 10,
        "{} samples, {missed} missed",
        frozen.seen.len()
    );
    assert_eq!(
        number(&frozen.seen.last().unwrap()["sequence"]),
        frozen.seen.len() as u64 + missed
    );
}

#[tokio::test]
async fn a_stalled_reader_resumes_at_the_present_with_every_event() {
    let agent = Agent::nvidia(&h100s(1));
    let request = StreamTelemetryRequest {
        interval_ms: 100,
        groups: vec![MetricGroup::Power.into()],
        ..Default::default()
    };
    let mut stream = Client::default()
        .telemetry(hosts::parse(&agent.address()).unwrap().into(), request)
        .unwrap();
    while !matches!(stream.next().await.unwrap().1, Update::Message { .. }) {}
    agent
        .machine
        .set(&json!({ "gpus": [{ "xids": [48, 48] }] }));
    tokio::time::sleep(Duration::from_secs(5)).await;
    let (mut xids, mut old_samples) = (0, 0);
    while let Some((_, Update::Message { message, gap })) = stream.next().await {
        xids += message.events.unwrap().events.len();
        if gap.is_some() {
            break;
        }
        old_samples += 1;
        assert!(old_samples <= 2);
    }
    assert_eq!(xids, 2);
}

#[test]
fn rows_go_to_a_pipe_as_csv() {
    let fleet = Fleet::start("hgx-h100=1,mi300x=1");
    let csv = fleet
        .ctl("telemetry --count 2 --interval 100ms --gpu 0-1 -o csv")
        .expect(0, "time,node,gpu,uuid,status")
        .stdout;
    assert_eq!(csv.lines().count(), 1 + 2 * 2 * 2);
    let energies: Vec<&str> = csv
        .lines()
        .filter(|row| row.contains("mi300x-1,1,"))
        .map(|row| row.split(',').nth(12).unwrap())
        .collect();
    assert!(energies[0] < energies[1], "{energies:?}");
    assert_eq!(
        fleet
            .ctl("telemetry --count 1 --gpu 7 --per-link -o csv")
            .stdout
            .lines()
            .count(),
        1 + 18 + 7
    );
}
