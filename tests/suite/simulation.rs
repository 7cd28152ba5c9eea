//! Simulated faults come and go, and the agent tells of both.

use std::collections::BTreeSet;

use gputopo_client::check::Code;
use gputopo_client::hosts::Target;
use gputopo_proto::v1::gpu_topology_client::GpuTopologyClient;
use gputopo_proto::v1::{EventCursor, EventKind, WatchTopologyRequest};
use gputopo_shared::topology::events::in_order;
use gputopo_tests::{Fleet, binary, connect, eventually, in_time, run};

/// The faults that an agent sees by itself, by a preset that they fit.
const FAULTS: [(&str, &[Code]); 5] = [
    (
        "hgx-h100",
        &[
            Code::Stale,
            Code::GpuLost,
            Code::GpuUnreadable,
            Code::NeedsRecovery,
            Code::NvlinkDown,
            Code::LinksMissing,
            Code::LinkSlow,
            Code::PcieWidth,
            Code::PcieSpeed,
            Code::AcsRedirect,
            Code::FabricStarting,
            Code::FabricFailed,
            Code::FabricUnhealthy,
            Code::EccErrors,
            Code::LinkErrors,
            Code::Xid,
            Code::NicDown,
            Code::NicSlow,
            Code::SwitchErrors,
            Code::CudaFailed,
            Code::PowerLimit,
            Code::EccOff,
        ],
    ),
    ("mi300x", &[Code::XgmiDown, Code::EccErrors, Code::GpuReset]),
    ("dgx1-v100", &[Code::LinkAsymmetric]),
    ("gb200-nvl72", &[Code::C2cDown]),
    ("ualoe-pod", &[Code::PodMismatch, Code::NicGid]),
];

/// Reads the agent's events from its first on, until it has raised `code` and cleared all that it raised.
async fn sees_it_come_and_go(target: &Target, code: Code) {
    let request = WatchTopologyRequest {
        // A cursor of another run asks for every event of this one.
        resume: Some(EventCursor::default()),
        heartbeat_ms: 0,
    };
    let mut agent = GpuTopologyClient::new(connect(&target.address).await);
    let mut stream = agent.watch_topology(request).await.unwrap().into_inner();
    let mut standing = BTreeSet::new();
    let mut was_raised = false;
    while !(was_raised && standing.is_empty()) {
        let message = stream.message().await.unwrap().unwrap();
        for event in in_order(&message.events.unwrap()) {
            let Some(finding) = &event.finding else {
                continue;
            };
            let identity = format!(
                "{} {:?} {:?}",
                finding.code,
                finding.gpus,
                finding.severity()
            );
            if event.kind() == EventKind::FindingRaised {
                was_raised |= Code::of(finding) == Some(code);
                assert!(standing.insert(identity), "raised twice: {event:?}");
            } else {
                assert!(standing.remove(&identity), "never raised: {event:?}");
            }
        }
    }
}

/// `timing` follows each fault on the command line.
async fn all_come_and_go(faults: &[(&str, &[Code])], timing: &str) {
    let mut presets = Vec::new();
    let mut flags = Vec::new();
    let mut codes = Vec::new();
    for (preset, own) in faults {
        presets.push(format!("{preset}={}", own.len()));
        for (code, number) in own.iter().zip(1..) {
            flags.push(format!("{preset}-{number}:{code}{timing}"));
            codes.push(*code);
        }
    }
    let fleet = Fleet::start(&format!(
        "{} --fault {}",
        presets.join(","),
        flags.join(",")
    ));
    for (target, code) in fleet.targets().iter().zip(codes) {
        in_time(
            &format!("{code} comes and goes"),
            sees_it_come_and_go(target, code),
        )
        .await;
    }
    fleet
        .ctl("check --timeout 30s")
        .expect(0, "0 warn, 0 fail, 0 unknown");
}

#[tokio::test]
async fn a_fault_strikes_after_its_delay_and_heals_after_its_duration() {
    all_come_and_go(&FAULTS, "@500ms+4s").await;
}

#[tokio::test]
async fn a_fault_that_was_there_at_the_start_heals_too() {
    let slow_or_old = [
        Code::GpuMissing,
        Code::NoGpus,
        Code::FlatTopology,
        Code::FabricStuck,
        Code::GpuThrottled,
        Code::Xid,
    ];
    all_come_and_go(&[("hgx-h100", &slow_or_old)], "+1s").await;
}

#[test]
fn a_silent_node_answers_once_it_has_healed() {
    let fleet = Fleet::start("mi300x=1 --fault mi300x-1:silent+1s");
    eventually("it answers", || fleet.ctl("check").code == 0);
}

#[test]
fn a_fault_that_cannot_be_played_is_refused_with_the_reason() {
    for (fault, reason) in [
        ("mi300x-1:xid", "only NVIDIA's driver reports that"),
        ("mi300x-1:c2c-down@1h", "it has no C2C link"),
        ("mi300x-1:gpu-missing@1s", "takes no delay"),
        ("mi300x-1:gpu-lost+soon", "bad duration"),
        ("mi300x-1:gpu-lost@500000000y", "the limit is a year"),
    ] {
        let mut command = std::process::Command::new(binary("topod-under-test"));
        command.args([
            "simulate",
            "--fleet=mi300x",
            "--nodes-file=/dev/null",
            "--fault",
            fault,
        ]);
        run(&mut command).expect(2, reason);
    }
}

#[test]
fn a_dead_port_fails_only_its_own_gpu_against_a_baseline_too() {
    let sound = Fleet::start("hgx-h100=1");
    let baseline = sound.path("baseline.json").display().to_string();
    sound.ctl(&format!("snapshot {baseline}")).expect(0, "");
    let broken = Fleet::start("hgx-h100=1 --fault hgx-h100-1:nic-down:2");
    broken
        .ctl(&format!("check --baseline {baseline} --gpu 2"))
        .expect(1, "below-baseline");
    broken
        .ctl(&format!("check --baseline {baseline} --gpu 5"))
        .expect(0, "1 ok");
}
