//! The kinds of fault that real clusters have. Each is caught, stands through a restart of the agent,
//! and ends with its repair.

use gputopo_tests::board::{NO_GID, nic_directory, port_file, xid_line};
use gputopo_tests::{Agent, Machine, eventually, h100s};
use serde_json::{Value, json};

/// The GPU that every fault strikes, or whose NIC it strikes.
const SLOT: u32 = 3;

fn with_gpu(gpu: Value) -> Value {
    let mut scenario = h100s(8);
    scenario["gpus"][SLOT as usize] = gpu;
    scenario
}

/// A GPU whose counters have started again.
fn reset_gpu(machine: &Machine) {
    machine.set(&with_gpu(json!({ "ecc_corrected": 0 })));
}

fn has(agent: &Agent, finding: &str) -> bool {
    agent.findings().contains(&format!("n {finding}"))
}

fn is_caught_kept_and_ended(finding: &str, strike: impl Fn(&Machine), repair: impl Fn(&Machine)) {
    let mut agent = Agent::start(Machine::board(), "");
    assert_eq!(agent.findings(), [""; 0]);
    strike(&agent.machine);
    eventually(finding, || has(&agent, finding));
    agent.restart();
    assert!(has(&agent, finding), "{:?}", agent.findings());
    repair(&agent.machine);
    agent.wait_for_findings(&[]);
}

fn gpu_fault(finding: &str, gpu: Value) {
    is_caught_kept_and_ended(
        finding,
        |machine| machine.set(&with_gpu(gpu.clone())),
        reset_gpu,
    );
}

fn file_fault(finding: &str, file: &str, broken: &str, sound: &str) {
    is_caught_kept_and_ended(
        finding,
        |machine| machine.write(file, broken),
        |machine| machine.write(file, sound),
    );
}

#[test]
fn double_bit_error() {
    gpu_fault(
        "fail ecc-errors [3]",
        json!({ "xids": [48], "ecc_uncorrected": 1 }),
    );
}

#[test]
fn cable_down() {
    file_fault(
        "fail nic-down [3]",
        &port_file(SLOT, "state"),
        "1: DOWN",
        "4: ACTIVE",
    );
}

#[test]
fn every_reading_fails() {
    let failing = [
        "nvmlDeviceGetMemoryInfo_v2",
        "nvmlDeviceGetPowerUsage",
        "nvmlDeviceGetTemperature",
    ];
    gpu_fault("unknown gpu-unreadable [3]", json!({ "failing": failing }));
}

#[test]
fn narrow_gpu() {
    gpu_fault("warn pcie-width [3]", json!({ "pcie_width": 8 }));
}

#[test]
fn firmware_timeout_that_only_the_log_shows() {
    let line = xid_line(
        SLOT,
        119,
        "pid=7, name=train, Timeout waiting for the firmware",
    );
    is_caught_kept_and_ended("fail xid [3]", |machine| machine.log(&line), reset_gpu);
}

#[test]
fn roce_port_without_its_gids() {
    let places = ["gids/2", "gids/3"].map(|name| port_file(SLOT, name));
    is_caught_kept_and_ended(
        "fail nic-gid [3]",
        |machine| places.iter().for_each(|file| machine.write(file, NO_GID)),
        |machine| machine.write(&places[1], "::ffff:192.0.2.1"),
    );
}

#[test]
fn slow_nic() {
    let file = port_file(SLOT, "rate");
    file_fault(
        "warn nic-slow [3]",
        &file,
        "200 Gb/sec (2X NDR)",
        "400 Gb/sec (4X NDR)",
    );
}

#[test]
fn driver_that_hangs() {
    let mut agent = Agent::start(Machine::board(), "");
    agent.machine.set(&with_gpu(json!({ "hangs": true })));
    agent.wait_for_findings(&["n unknown stale []"]);
    agent.kill_and_start();
    eventually("it is unreadable", || {
        has(&agent, "unknown gpu-unreadable [3]")
    });
    agent.ctl("place --gpus 8").expect(1, "");
    reset_gpu(&agent.machine);
    agent.wait_for_findings(&[]);
}

#[test]
fn lost_nic() {
    let nic = format!("sys/class/infiniband/mlx5_{SLOT}");
    let moved = |machine: &Machine, from: &str, to: &str| {
        std::fs::rename(machine.path(from), machine.path(to)).unwrap();
    };
    is_caught_kept_and_ended(
        "fail nic-down [3]",
        |machine| moved(machine, &nic, "away"),
        |machine| moved(machine, "away", &nic),
    );
}

#[test]
fn lost_gpu() {
    gpu_fault("fail gpu-lost [3]", json!({ "lost": true }));
}

#[test]
fn gpu_that_is_not_found() {
    let others: Vec<Value> = (0..8)
        .filter(|slot| *slot != SLOT)
        .map(|slot| json!({ "slot": slot }))
        .collect();
    let mut agent = Agent::start(Machine::board(), "");
    agent.machine.set(&json!({ "gpus": others }));
    agent.machine.remove_gpu(SLOT);
    agent.machine.boot("second", 1000);
    agent.restart();
    assert_eq!(agent.findings(), ["n fail gpu-lost [3]"]);
    assert_eq!(agent.node().devices[4].pci_address, "0000:5a:00.0");

    agent.machine.set(&h100s(8));
    agent.machine.add_gpu(SLOT);
    agent.restart();
    agent.wait_for_findings(&[]);
}

#[test]
fn overheating() {
    let hot = json!({ "temperature_celsius": 92, "clock_event_reasons": 0x48 });
    gpu_fault("fail gpu-throttled [3]", hot);
}

#[test]
fn narrow_nic() {
    let file = format!("{}/current_link_width", nic_directory(SLOT));
    file_fault("warn nic-slow [3]", &file, "8", "16");
}

#[test]
fn many_single_bit_errors() {
    gpu_fault("warn ecc-errors [3]", json!({ "ecc_corrected": 500 }));
}
