//! What the agent remembers, what ends a fault, and the file that holds it all.

use std::fs;
use std::process::Command;
use std::time::Duration;

use gputopo_tests::board::{port_file, xid_line};
use gputopo_tests::{Agent, Machine, Output, Process, eventually, h100s, run};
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

#[test]
fn the_documented_reset_ends_a_fault_and_its_line_does_not_bring_it_back() {
    let mut agent = board_with_fatal_xid();
    agent.process.signal(Signal::USR1);
    eventually("it has let go", || {
        agent.ctl("snapshot").stdout.contains("RELEASED")
    });
    assert!(agent.findings().contains(&"n fail xid [3]".into()));
    agent.process.signal(Signal::USR2);
    agent.wait_for_findings(&[]);
    agent.restart();
    assert_eq!(agent.findings(), NOTHING);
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
            agent
                .machine
                .log(&xid_line(random.u32(..8), 13, "Graphics Exception"));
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
fn a_state_file_of_format_1_opens() {
    let machine = Machine::board();
    machine.write(STATE_FILE, include_str!("state-v1.json"));
    let agent = Agent::start(machine, "");
    agent.ctl("check").expect(1, "Xid 95");
    assert_eq!(agent.findings(), ["n fail xid [3]"]);
    agent.ctl("events --since 100y").expect(0, "xid raised");
}
