//! What the agent remembers, what ends a fault, and the file that holds it all.

use std::fs;
use std::process::Command;
use std::time::Duration;

use gputopo_tests::board::{nic_directory, port_file, xid_line};
use gputopo_tests::{Agent, Machine, Output, Process, amd_board, eventually, h100s, run};
use rustix::process::Signal;
use serde_json::{Value, json};

const STATE_FILE: &str = "state/state.json";
const NOTHING: [&str; 0] = [];

fn with_gpus(slots: impl IntoIterator<Item = u32>) -> Value {
    let gpus: Vec<Value> = slots
        .into_iter()
        .map(|slot| json!({ "slot": slot }))
        .collect();
    json!({ "gpus": gpus })
}

fn board_with_fatal_xid() -> Agent {
    let agent = Agent::start(Machine::board(), "");
    agent.machine.log(&xid_line(3, 95, "Uncontained"));
    agent.wait_for_findings(&["n fail xid [3]"]);
    agent
}

fn clear(agent: &Agent, arguments: &[&str]) -> Output {
    run(agent.machine.topod().arg("clear").args(arguments))
}

#[test]
fn a_fault_keeps_its_start_through_a_restart_and_ends_with_a_reboot() {
    let mut agent = board_with_fatal_xid();
    let before = agent.node().findings;
    agent.restart();
    assert_eq!(agent.node().findings, before);

    agent.machine.boot("second", 1000);
    agent.restart();
    assert_eq!(agent.findings(), NOTHING);
    agent.ctl("events").expect(0, "the node has rebooted");
}

fn release_while(agent: &Agent, work: impl FnOnce()) {
    agent.process.signal(Signal::USR1);
    eventually("it has let go", || {
        agent.ctl("snapshot").stdout.contains("RELEASED")
    });
    work();
    agent.process.signal(Signal::USR2);
}

#[test]
fn the_documented_reset_ends_the_faults_of_the_gpus_that_may_have_had_it() {
    let mut scenario = h100s(8);
    scenario["gpus"][1]["ecc_corrected"] = 0.into();
    let machine = Machine::board();
    machine.set(&scenario);
    let mut agent = Agent::start(machine, "");
    for slot in 1..=3 {
        agent.machine.log(&xid_line(slot, 95, "Uncontained"));
    }
    agent.wait_for_findings(&["n fail xid [1,2,3]"]);
    scenario["gpus"][2]["ecc_corrected"] = 0.into();
    release_while(&agent, || agent.machine.set(&scenario));
    agent.wait_for_findings(&["n fail xid [3]"]);
    agent.restart();
    assert_eq!(agent.findings(), ["n fail xid [3]"]);
}

#[test]
fn a_nics_fault_stands_while_its_files_cannot_be_read() {
    let mut agent = Agent::start(Machine::board(), "");
    agent.machine.write(&port_file(1, "state"), "1: DOWN");
    agent
        .machine
        .write(&port_file(2, "rate"), "100 Gb/sec (1X NDR)");
    agent.machine.remove(&port_file(3, ""));
    let expected = [
        "n fail nic-down [1]",
        "n fail nic-down [3]",
        "n warn nic-slow [2]",
    ];
    agent.wait_for_findings(&expected);
    agent.machine.make_unreadable(&port_file(1, "state"));
    agent.machine.make_unreadable(&port_file(2, "rate"));
    agent.restart();
    let mut findings = agent.findings();
    findings.sort();
    assert_eq!(findings, expected);
}

#[test]
fn an_amd_gpus_errors_stand_while_their_counts_cannot_be_read() {
    let counts = format!(
        "{}/ras/gfx_err_count",
        amd_board::gpu_directory(amd_board::BUSES[0])
    );
    let machine = amd_board::machine();
    machine.write(&counts, "ue: 3\nce: 0");
    let mut agent = Agent::start(machine, "");
    agent.wait_for_findings(&["n fail ecc-errors [0]"]);
    agent.machine.make_unreadable(&counts);
    agent.restart();
    assert_eq!(agent.findings(), ["n fail ecc-errors [0]"]);
}

#[test]
fn a_failed_read_ends_no_fault_even_across_a_restart() {
    let mut scenario = h100s(8);
    scenario["gpus"][3] = json!({ "recovery": [2, 0, 0], "fabric": [3, 999, 0, 0, 0, 0] });
    let mut agent = Agent::nvidia(&scenario);
    let expected = ["n fail needs-recovery [3]", "n fail fabric-failed [3]"];
    agent.wait_for_findings(&expected);
    scenario["gpus"][3]["failing"] = json!([
        "nvmlDeviceGetFieldValues",
        "nvmlDeviceGetGpuFabricInfoV",
        "nvmlDeviceGetGpuFabricInfo"
    ]);
    agent.machine.set(&scenario);
    agent.restart();
    assert_eq!(agent.findings(), expected);
    agent.machine.set(&h100s(8));
    agent.wait_for_findings(&[]);
}

#[test]
fn clearing_ends_one_gpus_fault_says_why_and_repeats_are_counted() {
    let mut agent = board_with_fatal_xid();
    agent
        .machine
        .log(&xid_line(5, 79, "GPU has fallen off the bus."));
    clear(&agent, &["--gpu", "9", "--reason", "x"]).expect(2, "no GPU 9");
    clear(&agent, &["--gpu", "3", "--reason", " "]).expect(2, "must say why");
    clear(&agent, &["--gpu", "3", "--reason", "reset by hand"])
        .expect(0, "cleared GPU 0000:4a:00.0");
    agent.wait_for_findings(&["n fail xid [5]"]);
    agent.restart();
    assert_eq!(agent.findings(), ["n fail xid [5]"]);
    agent.ctl("events --gpu 3").expect(0, "reset by hand");

    agent.machine.log(&xid_line(3, 95, "Uncontained"));
    eventually("it is counted", || {
        agent
            .ctl("check")
            .stdout
            .contains("(the second in 30 days)")
    });
}

#[test]
fn clearing_the_node_accepts_its_hardware_as_it_is() {
    let mut agent = Agent::start(Machine::board(), "");
    agent.machine.remove("sys/class/infiniband/mlx5_2");
    agent.wait_for_findings(&["n fail nic-down [2]"]);
    clear(&agent, &["--reason", "the NIC was taken out"]).expect(0, "cleared the node");
    assert_eq!(agent.findings(), NOTHING);
    agent.restart();
    assert_eq!(agent.findings(), NOTHING);
}

#[test]
fn half_a_board_that_is_missing_after_a_reboot_fails() {
    let mut agent = Agent::start(Machine::board(), "");
    agent.machine.set(&with_gpus(4..8));
    (0..4).for_each(|slot| agent.machine.remove_gpu(slot));
    agent.machine.boot("second", 1000);
    agent.restart();
    assert_eq!(agent.findings(), ["n fail gpu-lost [0,1,2,3]"]);
    assert_eq!(agent.ctl("place --gpus 4 --busy n:4,5").code, 1);
}

#[test]
fn a_bridge_that_is_dead_after_a_reboot_fails() {
    let card = |peer: u32, down: &[u32]| {
        json!({ "name": "NVIDIA RTX A6000", "architecture": 7, "links": 4, "link_version": 5,
            "fabric": [0, 0, 0, 0, 0, 0], "peer": peer, "down_links": down })
    };
    let mut agent = Agent::nvidia(&json!({ "gpus": [card(1, &[]), card(0, &[])] }));
    agent
        .machine
        .set(&json!({ "gpus": [card(1, &[0, 1, 2, 3]), card(0, &[0, 1, 2, 3])] }));
    agent.machine.boot("second", 1000);
    agent.restart();
    agent.ctl("check").expect(1, "nvlink-down");
}

#[test]
fn a_port_that_is_still_coming_up_after_a_boot_fails_nothing_yet() {
    let mut agent = Agent::start(Machine::board(), "");
    agent.machine.write(&port_file(1, "state"), "2: INIT");
    agent.machine.boot("second", 20);
    agent.restart();
    assert_eq!(agent.findings(), ["n warn nic-down [1]"]);
}

#[test]
fn a_clone_of_the_disk_starts_with_no_fault_and_no_past() {
    let original = board_with_fatal_xid();
    let clone = Machine::nvidia(&with_gpus(8..10));
    clone.boot("other", 1000);
    clone.write(
        STATE_FILE,
        fs::read(original.machine.path(STATE_FILE)).unwrap(),
    );
    let clone = Agent::start(clone, "");
    assert_eq!(clone.findings(), NOTHING);
    assert_eq!(clone.node().devices.len(), 2);
    let events = clone.ctl("events").expect(0, "").stdout;
    assert!(!events.contains("0000:4a:00.0"), "{events}");
}

#[test]
fn a_guest_that_was_resized_starts_with_no_fault() {
    for product_after in ["small", "large"] {
        let machine = Machine::nvidia(&h100s(8));
        machine.write("sys/class/dmi/id/sys_vendor", "QEMU");
        machine.write("sys/class/dmi/id/product_name", "large");
        machine.boot("first", 1000);
        let mut agent = Agent::start(machine, "");
        agent.machine.set(&h100s(4));
        agent
            .machine
            .write("sys/class/dmi/id/product_name", product_after);
        agent.machine.boot("second", 1000);
        agent.restart();
        assert_eq!(agent.findings(), NOTHING);
        assert_eq!(agent.node().devices.len(), 4);
    }
}

#[test]
fn a_damaged_or_newer_file_is_kept_and_the_agent_serves_on() {
    for (text, cause) in [
        ("{\"formatVersion\":1,\"boo", "damaged"),
        ("{\"formatVersion\":99}", "format 99"),
    ] {
        let machine = Machine::board();
        machine.write(STATE_FILE, text);
        let agent = Agent::start(machine, "");
        agent.machine.log(&xid_line(3, 95, "Uncontained"));
        agent.wait_for_findings(&["n fail xid [3]", "n warn cannot-remember []"]);
        agent.ctl("check").expect(1, cause);
        assert_eq!(
            fs::read_to_string(agent.machine.path(STATE_FILE)).unwrap(),
            text
        );

        clear(&agent, &["--reason", "start afresh"]).expect(0, "");
        agent.wait_for_findings(&[]);
        let mut kept = fs::read_dir(agent.machine.path("state")).unwrap().flatten();
        assert!(kept.any(|file| fs::read_to_string(file.path()).unwrap() == text));
    }
}

#[test]
fn a_directory_that_cannot_be_made_is_a_warning() {
    let machine = Machine::board();
    machine.write("state", "a file is in the way");
    assert_eq!(
        Agent::start(machine, "").findings(),
        ["n warn cannot-remember []"]
    );
}

/// A limit on the size of files fails a write part of the way through, as a full disk does.
fn limit_files(agent: &Agent, bytes: Option<u64>) {
    let limit = rustix::process::Rlimit {
        current: bytes,
        maximum: None,
    };
    let process = rustix::process::Pid::from_child(&agent.process.0);
    rustix::process::prlimit(Some(process), rustix::process::Resource::Fsize, limit).unwrap();
}

#[test]
fn a_full_disk_leaves_the_last_file_whole_and_is_caught_up_with() {
    let machine = Machine::board();
    let topod = machine.topod();
    let mut command = Command::new("sh");
    command
        .args(["-c", r#"trap '' XFSZ; exec "$0" "$@""#])
        .arg(topod.get_program())
        .args(topod.get_args());
    command.envs(
        topod
            .get_envs()
            .filter_map(|(name, value)| Some((name, value?))),
    );
    let mut agent = Agent {
        process: Process::spawn(&mut command),
        machine,
    };
    agent.wait_until_read();
    eventually("it has saved", || agent.machine.path(STATE_FILE).exists());

    limit_files(&agent, Some(100));
    agent.machine.log(&xid_line(3, 95, "Uncontained"));
    agent.wait_for_findings(&["n fail xid [3]", "n warn cannot-remember []"]);
    serde_json::from_slice::<Value>(&fs::read(agent.machine.path(STATE_FILE)).unwrap()).unwrap();

    limit_files(&agent, None);
    agent.wait_for_findings(&["n fail xid [3]"]);
    agent.machine.write("dev/kmsg", "");
    agent.restart();
    assert_eq!(agent.findings(), ["n fail xid [3]"]);
}

#[test]
fn kills_at_random_moments_lose_no_fault_and_leave_no_litter() {
    let mut agent = board_with_fatal_xid();
    let mut random = fastrand::Rng::with_seed(1);
    agent.machine.write("dev/kmsg", "x".repeat(1000) + "\n");
    for _ in 0..20 {
        agent.kill_and_start();
        // Each line makes the agent write its file.
        for _ in 0..random.u32(..30) {
            agent.machine.log(&xid_line(3, 95, "Uncontained"));
            std::thread::sleep(Duration::from_millis(random.u64(..30)));
        }
    }
    agent.restart();
    assert_eq!(agent.findings(), ["n fail xid [3]"]);
    eventually("one file is left", || {
        fs::read_dir(agent.machine.path("state")).unwrap().count() == 1
    });
}

#[test]
fn clearing_takes_the_indexes_that_are_served() {
    let mut agent = Agent::start(Machine::board(), "");
    agent
        .machine
        .set(&with_gpus((0..8).filter(|slot| *slot != 1)));
    agent.machine.remove_gpu(1);
    agent.restart();
    clear(&agent, &["--gpu", "1", "--reason", "taken out"]).expect(0, "0000:2a:00.0");
    eventually("it has gone", || agent.node().devices.len() == 7);
    clear(&agent, &["--gpu", "3", "--reason", "reset"]).expect(0, "0000:5a:00.0");
}

fn stop(agent: &mut Agent) {
    agent.process.signal(Signal::TERM);
    agent.process.exit_code();
}

#[test]
fn a_clearance_that_waits_for_the_agent_ends_nothing_that_came_after_it() {
    let mut agent = board_with_fatal_xid();
    stop(&mut agent);
    clear(&agent, &["--reason", "reset"]).expect(0, "no agent is running");
    agent.machine.log(&xid_line(5, 119, "Timeout"));
    agent.restart();
    agent.wait_for_findings(&["n fail xid [5]"]);

    stop(&mut agent);
    clear(&agent, &["--reason", "reset"]).expect(0, "no agent is running");
    agent.machine.boot("second", 1000);
    agent.machine.remove("sys/class/infiniband/mlx5_2");
    agent.restart();
    eventually("the request has gone", || {
        fs::read_dir(agent.machine.path("state")).unwrap().count() == 1
    });
    assert_eq!(agent.findings(), ["n fail nic-down [2]"]);
}

#[test]
fn a_nic_that_comes_back_at_another_address_is_not_missed() {
    for guid in ["0011:2233:4455:6677", "0000:0000:0000:0000"] {
        let machine = Machine::board();
        machine.write("sys/class/infiniband/mlx5_2/node_guid", guid);
        let mut agent = Agent::start(machine, "");
        let elsewhere = nic_directory(2).replace("0000:3b:00.0", "0000:3c:00.0");
        stop(&mut agent);
        fs::rename(
            agent.machine.path(&nic_directory(2)),
            agent.machine.path(&elsewhere),
        )
        .unwrap();
        agent.machine.remove("sys/class/infiniband/mlx5_2/device");
        agent
            .machine
            .link("sys/class/infiniband/mlx5_2/device", elsewhere);
        agent.machine.boot("second", 1000);
        agent.restart();
        assert_eq!(agent.findings(), NOTHING);
    }
}

#[test]
fn a_lost_gpus_findings_go_through_a_restart_unchanged() {
    let mut agent = board_with_fatal_xid();
    let mut scenario = h100s(8);
    scenario["gpus"][3]["lost"] = true.into();
    agent.machine.set(&scenario);
    agent.wait_for_findings(&["n fail gpu-lost [3]", "n fail xid [3]"]);
    let starts = |agent: &Agent| -> Vec<_> {
        agent
            .node()
            .findings
            .iter()
            .map(|finding| finding.since_unix_ms)
            .collect()
    };
    let before = starts(&agent);
    agent.restart();
    assert_eq!(starts(&agent), before);
    assert!(!agent.ctl("events").stdout.contains("cleared"));
    assert_ne!(agent.node().devices[3].uuid, "");
}

#[test]
fn what_happened_while_the_agent_was_down_is_weighed_as_if_it_had_watched() {
    let mut agent = Agent::start(Machine::board(), "");
    eventually("it has read the counts", || {
        agent.readings()[7]["ecc"].is_object()
    });
    stop(&mut agent);
    let mut scenario = h100s(8);
    agent.machine.log_at(863_000, &xid_line(1, 94, "Contained"));
    scenario["gpus"][1]["ecc_uncorrected"] = 1.into();
    scenario["gpus"][2]["ecc_uncorrected"] = 1.into();
    agent.machine.log_at(863_001, &xid_line(3, 119, "Timeout"));
    scenario["gpus"][3]["ecc_corrected"] = 0.into();
    agent.machine.set(&scenario);
    agent.restart();
    agent.wait_for_findings(&[
        "n fail ecc-errors [2]",
        "n warn xid [1]",
        "n warn ecc-errors [1]",
        "n warn xid [3]",
    ]);
}

#[test]
fn a_state_file_of_format_1_opens() {
    let machine = Machine::board();
    machine.write(STATE_FILE, include_str!("state-v1.json"));
    let agent = Agent::start(machine, "");
    agent.ctl("check").expect(1, "Xid 95");
    assert_eq!(agent.findings(), ["n fail xid [3]"]);
    agent.ctl("events --since 100y").expect(0, "xid raised");
}
