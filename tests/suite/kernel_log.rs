//! Errors that come through the kernel's log, and the events that are kept.

use gputopo_tests::board::{gpu_address, xid_line};
use gputopo_tests::{Agent, Fleet, Machine, eventually, h100s};
use serde_json::{Value, json};

use gputopo_tests::amd_board;

const REGISTERS: &str = "(0x00000001 0x00000000)";
const NOTHING: [&str; 0] = [];

fn events(agent: &Agent, kind: &str) -> Vec<Value> {
    let text = agent.ctl("events --since 30d -o json").stdout;
    let lines = text
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap());
    lines.filter(|line| line["kind"] == kind).collect()
}

/// Whatever was logged before it has been dealt with when this returns.
fn log_marker(agent: &Agent) {
    agent.machine.log(&xid_line(7, 43, "the marker"));
    eventually("the marker has come", || {
        agent.ctl("events").stdout.contains("Xid 43")
    });
}

#[test]
fn an_error_from_before_the_agent_counts_unless_the_driver_was_loaded_since() {
    let machine = Machine::board();
    machine.log_at(860_000, &xid_line(1, 119, "Timeout"));
    machine.log_at(
        861_000,
        "NVRM: loading NVIDIA UNIX Open Kernel Module for x86_64",
    );
    machine.log_at(862_000, &xid_line(2, 119, "Timeout"));
    let agent = Agent::start(machine, "");
    agent.wait_for_findings(&["n fail xid [2]"]);
    assert_eq!(events(&agent, "xid").len(), 2);
    assert!(!agent.ctl("events --since 10m").stdout.contains("Xid 119:"));
}

#[test]
fn an_error_of_long_before_the_agent_only_warns() {
    let machine = Machine::board();
    machine.log_at(1000, &xid_line(1, 119, "Timeout"));
    machine.log_at(2000, &xid_line(2, 63, "Row remapped"));
    let agent = Agent::start(machine, "");
    agent.wait_for_findings(&["n warn xid [1]"]);
    agent.ctl("check").expect(0, "may have been reset since");
}

#[test]
fn a_user_cannot_forge_an_error() {
    let agent = Agent::start(Machine::board(), "");
    let forged = xid_line(3, 79, "GPU has fallen off the bus.");
    agent.machine.log_as_user(&forged);
    agent
        .machine
        .log(&format!("a[7]: segfault at 0 in x\\x0a{forged}"));
    agent.machine.log(&xid_line(
        3,
        13,
        &format!("pid=7, name={forged}, Graphics Exception"),
    ));
    log_marker(&agent);
    assert_eq!(agent.findings(), NOTHING);
}

#[test]
fn an_error_that_two_sources_report_counts_once() {
    let agent = Agent::start(Machine::board(), "");
    let mut scenario = h100s(8);
    scenario["gpus"][1]["xids"] = json!([95]);
    agent.machine.set(&scenario);
    agent.machine.log(&xid_line(1, 95, "Uncontained"));
    agent.wait_for_findings(&["n fail xid [1]"]);
    // This one only the driver reports, and it comes after the first.
    scenario["gpus"][1]["xids"] = json!([95, 31]);
    agent.machine.set(&scenario);
    eventually("the driver has reported", || {
        agent.ctl("events").stdout.contains("Xid 31")
    });
    log_marker(&agent);
    assert_eq!(agent.node().devices[1].lasting_errors[0].count, 1);
    assert_eq!(agent.ctl("events").stdout.matches("Xid 95:").count(), 1);
}

#[test]
fn the_log_says_which_nvlink_errors_are_fatal() {
    let agent = Agent::start(Machine::board(), "");
    agent.machine.log(&xid_line(
        1,
        145,
        &format!("RLW_RXPIPE Fatal XC0 i0 Link 03 {REGISTERS}"),
    ));
    agent.machine.log(&xid_line(
        2,
        149,
        &format!("NETIR_BER_EVENT Nonfatal XC0 i0 Link 01 {REGISTERS}"),
    ));
    agent
        .machine
        .log(&xid_line(2, 45, "Ch 00000001 caused by previous Xid 149"));
    agent.machine.log(&xid_line(4, 9999, "something new"));
    log_marker(&agent);
    assert_eq!(
        agent.findings(),
        ["n fail xid [1]", "n warn xid [2]", "n warn xid [4]"]
    );
    agent.ctl("check").expect(1, "RLW_RXPIPE link 3");
}

#[test]
fn a_fatal_switch_error_fails_every_gpu() {
    let agent = Agent::start(Machine::board(), "");
    let switch = "nvidia-nvswitch1: SXid (PCI:0000:06:00.0)";
    agent
        .machine
        .log(&format!("{switch}: 12028, Non-fatal, Link 3 egress"));
    agent.wait_for_findings(&["n warn switch-errors [0,1,2,3,4,5,6,7]"]);
    agent
        .machine
        .log(&format!("{switch}: 20034, Fatal, Link 48 went down"));
    eventually("it fails", || agent.ctl("check").code == 1);
    agent.ctl("place --gpus 1").expect(1, "");
}

#[test]
fn amdgpus_errors_and_resets_count_and_stand() {
    let mut agent = Agent::start(amd_board::machine(), "");
    agent
        .machine
        .log("amdgpu 0000:0c:00.0: amdgpu: GPU reset begin!");
    agent.machine.log(
        "amdgpu 0000:22:00.0: {1}uncorrectable hardware error(ERREVENT_ATHUB_INTERRUPT) detected!",
    );
    let expected = ["n fail ecc-errors [1]", "n warn gpu-reset [0]"];
    agent.wait_for_findings(&expected);
    let counts = format!("{}/ras/umc_err_count", amd_board::gpu_directory(0x22));
    agent.machine.write(&counts, "ue: 1\nce: 4\nde: 0");
    agent.restart();
    assert_eq!(agent.findings(), expected);
}

#[test]
fn a_storm_loses_no_fatal_error_and_gives_few_events() {
    const LINES: u32 = 20_000;
    let agent = Agent::start(Machine::board(), "");
    agent.machine.log_all((0..LINES).map(|number| match number {
        12_345 => xid_line(5, 79, "GPU has fallen off the bus."),
        _ => xid_line(0, 13, "Graphics Exception"),
    }));
    log_marker(&agent);
    assert_eq!(agent.findings(), ["n fail xid [5]"]);
    let total = format!(",xid=\"13\",usual_cause=\"application\"}} {}", LINES - 1);
    assert!(agent.metrics().contains(&total));
    assert!(events(&agent, "xid").len() < 400);
}

#[test]
fn a_storm_of_different_warnings_leaves_the_node_small_enough_to_watch() {
    let agent = Agent::start(Machine::board(), "");
    let mut watch = agent.watch();
    agent.machine.log_all(
        (0..20_000).map(|number| xid_line(number % 8, 1000 + number % 251, "something new")),
    );
    agent
        .machine
        .log(&xid_line(7, 79, "GPU has fallen off the bus."));
    let last =
        watch.until(|line| line["kind"] == "unreachable" || line["event"]["finding"]["xid"] == 79);
    assert_eq!(last["kind"], "finding-raised");
    assert!(agent.node().findings.len() < 100);
}

#[test]
fn check_says_when_the_log_cannot_be_read() {
    let machine = Machine::board();
    machine.remove("dev/kmsg");
    let agent = Agent::start(machine, "");
    eventually("it says so", || {
        agent.ctl("check").stdout.contains("): kernel log")
    });
    agent.machine.write("dev/kmsg", "");
    eventually("it reads it", || {
        !agent.ctl("check").stdout.contains("kernel log")
    });
}

#[test]
fn each_event_is_a_line_of_the_agents_log_and_outlasts_a_reboot() {
    let machine = Machine::board();
    let mut command = machine.topod();
    command.env("TOPOD_LOG_LEVEL", "info");
    command.stderr(std::fs::File::create(machine.path("log")).unwrap());
    let process = gputopo_tests::Process::spawn(&mut command);
    let mut agent = Agent { process, machine };
    agent.wait_until_read();
    log_marker(&agent);
    let log = std::fs::read_to_string(agent.machine.path("log")).unwrap();
    let mut lines = log.lines();
    assert!(
        lines.any(|line| line.contains("Xid 43") && line.contains(&gpu_address(7))),
        "{log}"
    );

    agent.process.signal(rustix::process::Signal::TERM);
    agent.process.exit_code();
    agent.machine.boot("second", 1000);
    agent.restart();
    assert_eq!(events(&agent, "xid")[0]["gpu"], 7);
    assert_eq!(events(&agent, "agent-started").len(), 2);
}

#[test]
fn events_covers_a_cluster_and_names_the_nodes_that_do_not_answer() {
    let fleet = Fleet::start("hgx-h100=3 --fault hgx-h100-1:xid,hgx-h100-2:nic-down");
    let output = fleet
        .ctl_without("hgx-h100-3", "events --since 12h -o csv")
        .expect(3, "hgx-h100-3: cannot connect");
    assert!(output.stdout.contains("hgx-h100-1,xid,2,"), "{output:?}");
    assert!(
        output.stdout.contains("hgx-h100-2,finding-raised,,mlx5_2,"),
        "{output:?}"
    );
    fleet.ctl("events --since soon").expect(2, "--since");
}
