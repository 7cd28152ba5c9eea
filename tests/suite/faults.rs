//! The agent outlives its GPUs and drivers.

use std::os::unix::net::UnixStream;
use std::path::Path;

use gputopo_proto::v1::{DeviceStatus, SourceState};
use gputopo_tests::{Agent, Lines, Machine, eventually, h100s};
use rustix::process::{Pid, Resource, Rlimit, Signal, prlimit};
use serde_json::{Value, json};

fn with(gpu: usize, changes: Value) -> Value {
    let mut scenario = h100s(4);
    scenario["gpus"][gpu] = changes;
    scenario
}

fn statuses(agent: &Agent) -> Vec<DeviceStatus> {
    agent
        .node()
        .devices
        .iter()
        .map(|gpu| gpu.status())
        .collect()
}

fn is_running(process: &u32) -> bool {
    std::fs::read_to_string(Path::new("/proc").join(process.to_string()).join("stat"))
        .is_ok_and(|stat| !stat.contains(") Z "))
}

#[test]
fn a_call_that_never_returns_costs_only_its_gpu() {
    let agent = Agent::nvidia(&h100s(4));
    agent.machine.set(&with(1, json!({ "hangs": true })));
    let mut samples = Lines::of(&format!(
        "telemetry --interval 100ms --nodes {}",
        agent.address()
    ));
    let sample = samples.until(|sample| {
        sample["devices"][1]["status"] == "DEVICE_STATUS_STALE"
            && sample["devices"][2]["status"] == "DEVICE_STATUS_OK"
    });
    let age_ms = |gpu: usize| {
        sample["devices"][gpu]["ageMs"]
            .as_str()
            .unwrap()
            .parse::<u64>()
            .unwrap()
    };
    assert!(
        age_ms(1) > 2000 && age_ms(2) < age_ms(1) && sample["freshness"]["stale"] == true,
        "{sample}"
    );
    assert!(
        sample["devices"][1]["links"][0]["rates"].is_null()
            && sample["devices"][1]["power"]["drawWatts"] == 312.5
    );
    agent.ctl("devices").expect(3, "stale");
    agent.ctl("place --gpus 4").expect(3, "no placement");

    agent.machine.set(&h100s(4));
    agent.wait_for_findings(&[]);
}

#[test]
fn a_gpu_that_hangs_from_the_start_keeps_its_index() {
    let machine = Machine::nvidia(&with(1, json!({ "hangs": true })));
    let agent = Agent {
        process: gputopo_tests::Process::spawn(&mut machine.topod()),
        machine,
    };
    eventually("the others are read", || {
        agent.ctl("devices --cuda --gpu 3").stdout.contains("132")
    });
    use DeviceStatus::*;
    assert_eq!(statuses(&agent), [Ok, Unreadable, Ok, Ok]);
}

#[test]
fn a_library_that_crashes_leaves_old_data_marked_stale() {
    let agent = Agent::nvidia(&h100s(4));
    agent
        .machine
        .set(&json!({ "gpus": h100s(4)["gpus"], "crash": true }));
    eventually("the crash is reported", || {
        agent.ctl("status").stdout.contains("killed by signal 11")
            && statuses(&agent) == [DeviceStatus::Stale; 4]
    });
    assert_eq!(agent.node().devices[3].links.len(), 18);
    agent.machine.set(&h100s(4));
    agent.wait_for_findings(&[]);
}

#[test]
fn a_gpu_falls_off_the_bus_and_returns() {
    let agent = Agent::nvidia(&h100s(4));
    let uuid = agent.node().devices[2].uuid.clone();
    agent.machine.set(&with(2, json!({ "lost": true })));
    agent.wait_for_findings(&["n fail gpu-lost [2]"]);
    assert_eq!(
        agent.ctl("matrix -o json").json()["nodes"][0]["matrix"][0],
        json!(["X", "NV18", null, "NV18"])
    );
    let readings = agent.readings();
    assert!(
        readings[2]["power"].is_null()
            && readings[2]["uuid"] == uuid
            && readings[3]["power"]["drawWatts"] == 312.5
    );

    // The driver then forgets it, and NVML's indexes shift. Ours do not.
    agent
        .machine
        .set(&json!({ "gpus": [{}, {}, { "slot": 3 }] }));
    eventually("NVML has been read again", || {
        agent.node().devices[3].nvml_index == Some(2)
    });
    agent.wait_for_findings(&["n fail gpu-lost [2]"]);
    agent.machine.set(&h100s(4));
    agent.wait_for_findings(&[]);
}

#[test]
fn a_gpu_lost_before_the_agent_started_takes_its_slot_on_the_bus() {
    let machine = Machine::nvidia(&with(2, json!({ "lost": true })));
    for bus in ["1a", "2a", "3a", "4a"] {
        machine.write(
            &format!("sys/bus/pci/devices/0000:{bus}:00.0/class"),
            "0x030200\n",
        );
        machine.write(
            &format!("sys/bus/pci/devices/0000:{bus}:00.0/vendor"),
            "0x10de\n",
        );
    }
    let agent = Agent::start(machine, "");
    agent
        .ctl("check")
        .expect(1, "gpu2 0000:3a:00.0  gpu-lost")
        .expect(1, "never seen by this agent");
    assert_eq!(agent.node().devices.len(), 4);
}

#[test]
fn a_driver_is_picked_up_when_loaded_and_when_replaced() {
    let agent = Agent::nvidia(&json!({ "init_status": 9 }));
    assert_eq!(agent.node().sources[1].state(), SourceState::Absent);
    agent.machine.set(&h100s(2));
    eventually("the GPUs appear", || {
        statuses(&agent) == [DeviceStatus::Ok; 2]
    });
    agent
        .machine
        .set(&json!({ "gpus": [{}, {}], "driver_version": "590.1" }));
    eventually("the new driver is read", || {
        agent
            .node()
            .devices
            .iter()
            .all(|gpu| gpu.driver_version == "590.1" && gpu.cuda.is_some())
    });
}

#[test]
fn signals_let_go_of_the_gpus_and_take_them_back() {
    let agent = Agent::nvidia(&h100s(2));
    agent.process.signal(Signal::USR1);
    let holds_nvml = |child: &u32| {
        std::fs::read(format!("/proc/{child}/cmdline"))
            .is_ok_and(|line| !line.starts_with(b"topod\0collect\0host"))
    };
    eventually("only the host's collector is left", || {
        statuses(&agent) == [DeviceStatus::Stale; 2]
            && !agent.process.children().iter().any(holds_nvml)
    });
    let calls = agent.machine.driver_calls();
    agent
        .ctl("telemetry --count 5 --interval 200ms")
        .expect(3, "stale");
    agent.ctl("check").expect(3, "SIGUSR2");
    assert_eq!(agent.machine.driver_calls(), calls);
    agent.process.signal(Signal::USR2);
    agent.wait_for_findings(&[]);
}

#[test]
fn shutdown_waits_for_no_stream_or_call_and_leaves_no_process() {
    for signal in [Signal::TERM, Signal::KILL] {
        let mut agent = Agent::nvidia(&h100s(4));
        let mut frozen = Lines::of(&format!(
            "telemetry --interval 100ms --nodes {}",
            agent.address()
        ));
        agent.machine.set(&with(0, json!({ "hangs": true })));
        frozen.until(|sample| sample["freshness"]["stale"] == true);
        frozen.process.signal(Signal::STOP);
        let (_idle, children) = (
            UnixStream::connect(agent.machine.path("socket")).unwrap(),
            agent.process.children(),
        );
        agent.process.signal(signal);
        assert_eq!(
            agent.process.exit_code(),
            (signal == Signal::TERM).then_some(0)
        );
        eventually("the collectors are gone", || {
            !children.is_empty() && !children.iter().any(is_running)
        });
        assert_eq!(
            agent.machine.path("socket").exists(),
            signal == Signal::KILL
        );
    }
}

#[test]
fn with_no_descriptors_left_open_streams_go_on() {
    let agent = Agent::nvidia(&h100s(2));
    let mut samples = Lines::of(&format!(
        "telemetry --interval 100ms --nodes {}",
        agent.address()
    ));
    samples.until(|_| true);
    let limit = agent.process.open_files() as u64 + 5;
    prlimit(
        Some(Pid::from_child(&agent.process.0)),
        Resource::Nofile,
        Rlimit {
            current: Some(limit),
            maximum: Some(limit),
        },
    )
    .unwrap();
    let hogs: Vec<_> = (0..50)
        .map(|_| UnixStream::connect(agent.machine.path("socket")).unwrap())
        .collect();
    eventually("the descriptors are used up", || {
        agent.process.open_files() as u64 >= limit
    });
    agent
        .machine
        .set(&json!({ "gpus": [{ "down_links": [4] }, {}] }));
    samples.until(|sample| sample["events"]["events"][0]["kind"] == "EVENT_KIND_LINK_DOWN");
    drop(hogs);
    agent.wait_for_findings(&["n fail nvlink-down [0]"]);
}

#[test]
fn a_gpu_that_needs_recovery_is_found_by_an_agent_that_missed_the_fault() {
    let gpus = [[1, 0, 0], [0, 1, 0], [0, 0, 1], [0, 0, 0]]
        .map(|recovery| json!({ "recovery": recovery }));
    let agent = Agent::nvidia(&json!({ "gpus": gpus }));
    agent.wait_for_findings(&[
        "n fail needs-recovery [0]",
        "n fail needs-recovery [1]",
        "n warn needs-recovery [2]",
    ]);
    agent.ctl("place --gpus 3").expect(1, "are 2");
    agent.machine.set(&h100s(4));
    agent.wait_for_findings(&[]);
}

#[test]
fn a_gpu_that_gives_no_readings_or_no_address_is_unreadable_in_its_own_slot() {
    let readings = [
        "nvmlDeviceGetMemoryInfo_v2",
        "nvmlDeviceGetPowerUsage",
        "nvmlDeviceGetTemperature",
    ];
    for failing in [&readings[..], &["nvmlDeviceGetPciInfo_v3"]] {
        let machine = Machine::nvidia(&with(1, json!({ "failing": failing })));
        let agent = Agent {
            process: gputopo_tests::Process::spawn(&mut machine.topod()),
            machine,
        };
        use DeviceStatus::*;
        eventually("it is unreadable", || {
            agent.ctl("devices").stdout.contains("unreadable")
                && statuses(&agent) == [Ok, Unreadable, Ok, Ok]
        });
        agent.machine.set(&h100s(4));
        eventually("it is read", || statuses(&agent) == [Ok; 4]);
    }
}

#[test]
fn a_failed_mig_call_does_not_make_a_gpu_whole() {
    let agent = Agent::nvidia(&with(0, json!({ "mig_places": [0, 1] })));
    agent.machine.set(&with(
        0,
        json!({ "mig_places": [0, 1], "failing": ["nvmlDeviceGetMigMode"] }),
    ));
    eventually("the failure is noted", || {
        !agent.node().devices[0].problems.is_empty()
    });
    assert_eq!(agent.node().devices[0].partitions.len(), 2);
}

#[test]
fn a_total_stays_with_its_gpu_when_indexes_shift() {
    let agent = Agent::nvidia(&json!({ "gpus": [{ "slot": 1 }] }));
    let uuid = agent.node().devices[0].uuid.clone();
    let counts_one_xid_at = |index: u32| {
        agent.metrics().contains(&format!(
            "gputopo_gpu_xids_total{{gpu=\"{index}\",uuid=\"{uuid}\""
        ))
    };
    agent
        .machine
        .set(&json!({ "gpus": [{ "slot": 1, "xids": [31] }] }));
    eventually("the Xid is counted", || counts_one_xid_at(0));
    agent
        .machine
        .set(&json!({ "gpus": [{}, { "xids": [31] }] }));
    eventually("the count has moved with its GPU", || counts_one_xid_at(1));
}
