//! What `topoctl` adds to the library: its flags, its advice, and how it shows findings and events.

use std::fs::{self, File};
use std::process::Stdio;

use gputopo_tests::{
    Agent, Fleet, Lines, Process, eventually, reserved_address, run, tls_flags, topoctl,
    topoctl_command,
};
use serde_json::{Value, json};

use crate::Edited;
use gputopo_tests::amd_board::machine;

const TLS_ADVICE: &str = "(give --tls-cert, --tls-key and --tls-ca)";
const PLAINTEXT_ADVICE: &str = "(give --tls-cert, --tls-key and --tls-ca, or --insecure)";

fn first_uuid_of(fleet: &Fleet, node: usize) -> String {
    let devices = fleet.ctl("devices -o json").json();
    let uuid = &devices["nodes"][node]["devices"][0]["uuid"];
    uuid.as_str().unwrap().into()
}

#[test]
fn nodes_without_a_selected_gpu_are_not_counted_as_ok() {
    let fleet = Fleet::start("hgx-h100=3 --fault hgx-h100-2:gpu-lost");
    let uuid = first_uuid_of(&fleet, 0);
    for command in ["check", "status"] {
        fleet
            .ctl(&format!("{command} --gpu {uuid}"))
            .expect(0, "1 node: 1 ok, 0 warn, 0 fail, 0 unknown");
        let report = fleet.ctl(&format!("{command} --gpu {uuid} -o json")).json();
        assert_eq!(report["summary"]["ok"], 1);
    }
    fleet.ctl("check --gpu 2").expect(1, "3 nodes: 2 ok");

    // The GPU might also be on a node that does not answer.
    let silent = fleet.path("nobody.sock");
    fleet
        .ctl(&format!(
            "check --gpu {uuid} --nodes unix:{}",
            silent.display()
        ))
        .expect(3, "2 nodes: 1 ok, 0 warn, 0 fail, 1 unknown");
}

#[test]
fn a_typed_flag_that_would_be_ignored_is_refused() {
    let fleet = Fleet::start("hgx-h100=1");
    for (arguments, refusal) in [
        ("graph -o json", "`graph` always writes Graphviz's DOT"),
        ("-o json graph", "`graph` always writes Graphviz's DOT"),
        ("graph --gpu 1", "`graph` draws whole nodes"),
        ("snapshot -o csv", "a snapshot is always JSON"),
        ("snapshot --gpu 1", "a snapshot holds whole nodes"),
        ("ping --gpu 99", "takes no --gpu"),
        ("top --gpu 1", "takes no --gpu"),
        ("export gres -o json", "takes no --gpu or -o"),
        ("explain hgx-h100-1:0,1 --gpu 2", "and not both"),
        ("devices -o hostlist", "only for `check` and `place`"),
    ] {
        let output = fleet.ctl(arguments);
        assert_eq!(output.stdout, "", "{arguments}");
        output.expect(2, refusal);
    }
    fleet.ctl("snapshot -o json").expect(0, "formatVersion");
}

#[test]
fn a_variable_is_dropped_only_by_the_commands_that_have_no_use_for_it() {
    let fleet = Fleet::start("hgx-h100=1");
    let with_variables = |arguments: &str| {
        let mut command = topoctl_command(&format!("{arguments} {}", fleet.nodes_flag()));
        run(command
            .env("TOPOCTL_OUTPUT", "csv")
            .env("TOPOCTL_GPU", "99"))
    };
    with_variables("graph").expect(0, "GPU 7");
    with_variables("snapshot").expect(0, "formatVersion");
    with_variables("export gres").expect(0, "NodeName=hgx-h100-1");
    with_variables("ping").expect(0, "node,answer\n");
    with_variables("place --gpus 1").expect(0, "node,gpu,uuid");
    with_variables("devices").expect(2, "no GPU matches --gpu 99");
    with_variables("graph --gpu 1").expect(2, "takes no --gpu");
}

#[test]
fn a_refusal_of_plaintext_names_the_flags() {
    // Linux delivers 0.0.0.0 to this machine, but it is no loopback address.
    let nodes = format!("--nodes 0.0.0.0:{}", reserved_address().port());
    for command in ["status", "check", "ping", "watch", "telemetry"] {
        topoctl(&format!("{command} {nodes}")).expect(2, PLAINTEXT_ADVICE);
    }
}

#[test]
fn a_tls_failure_names_the_flags_unless_they_were_given() {
    let certificates = tempfile::tempdir().unwrap();
    topoctl(&format!("certs {}", certificates.path().display())).expect(0, "wrote");
    let agent_flags = tls_flags(certificates.path(), "agent");
    let fleet = Fleet::start(&format!("hgx-h100=1 {agent_flags}"));
    for command in [
        "status",
        "status -o json",
        "status -o csv",
        "check",
        "check --quiet",
        "check -o json",
        "check -o csv",
        "check -o hostlist",
        "devices",
        "ping",
        "telemetry --count 1",
    ] {
        let arguments = format!("{command} --timeout 20s");
        fleet.ctl(&arguments).expect(3, TLS_ADVICE);
    }
    let mut watch = Lines::of(&format!("watch --timeout 20s {}", fleet.nodes_flag()));
    let line = watch.until(|line| line["kind"] == "unreachable");
    assert!(line["message"].as_str().unwrap().ends_with(TLS_ADVICE));

    let output = fleet.ctl(&format!("check --timeout 20s {agent_flags}"));
    assert!(!output.stdout.contains("--tls-cert"), "{output:?}");
    output.expect(3, "it lacks the clientAuth usage");
}

/// Two MI300X whose one NIC port has gone down, as of one day after 1970 began.
fn node_with_a_dead_port() -> Edited {
    let agent = Agent::start(machine(), "");
    set_port_state(&agent, "1: DOWN");
    agent.wait_for_findings(&["n fail nic-down [0,1]"]);
    let mut snapshot = agent.ctl("snapshot").json();
    let finding = &mut snapshot["nodes"][0]["node"]["findings"][0];
    finding["sinceUnixMs"] = json!("86400000");
    finding["gpuIdentities"][1]["serial"] = json!("S1");
    Edited::from_text(snapshot.to_string())
}

fn set_port_state(agent: &Agent, state: &str) {
    let path = "sys/class/infiniband/mlx5_0/ports/1/state";
    agent.machine.write(path, state);
}

#[test]
fn a_finding_shows_its_subject_its_start_and_its_effect() {
    let node = node_with_a_dead_port();
    let row = "FAIL  n  mlx5_0:1 (gpu0-1)  nic-down  mlx5_0 port 1 is down; it was active";
    node.ctl("check")
        .expect(1, &format!("{row} (since 1970-01-02 00:00:00 UTC)\n"))
        .expect(1, "  Rules out: jobs that span nodes");
    node.ctl("status").expect(0, &format!("{row}\n"));
    assert_eq!(
        node.ctl("check --quiet").stdout,
        "n nic-down gpu0-1: mlx5_0 port 1 is down; it was active\n"
    );

    let report = node.ctl("check -o json").json();
    assert_eq!(report["findings"][0]["effect"], "no-multi-node-jobs");
    let identities = &report["findings"][0]["gpuIdentities"];
    let [first, second] = [0, 1].map(|gpu| identities[gpu]["uuid"].as_str().unwrap());
    node.ctl("check -o csv")
        .expect(1, ",action,effect,since,uuids,serials,modules\n")
        .expect(1, "it was active,")
        .expect(1, ",no-multi-node-jobs,1970-01-02T00:00:00.000Z,")
        .expect(1, &format!(",\"{first},{second}\",\",S1\",\n"));
}

#[test]
fn the_advice_says_what_each_kind_of_finding_rules_out() {
    let fleet =
        Fleet::start("hgx-h100=2 --fault hgx-h100-1:gpu-lost --fault hgx-h100-2:pcie-width");
    fleet
        .ctl("check")
        .expect(1, "  Rules out: all jobs on the GPUs concerned.\n")
        .expect(1, "  Rules out: nothing.\n");
}

fn kinds(lines: &[Value]) -> Vec<&str> {
    let kinds = lines.iter().map(|line| line["kind"].as_str().unwrap());
    kinds.collect()
}

#[test]
fn watch_tells_once_of_a_port_whichever_gpu_is_selected() {
    let agent = Agent::start(machine(), "");
    let arguments = format!("watch --gpu 1 --timeout 20s --nodes {}", agent.address());
    let mut watch = Lines::of(&arguments);
    eventually("it watches", || agent.open_streams() > 0);

    set_port_state(&agent, "1: DOWN");
    watch.until(|line| line["kind"] == "finding-raised");
    set_port_state(&agent, "4: ACTIVE");
    watch.until(|line| line["kind"] == "finding-cleared");

    assert_eq!(
        kinds(&watch.seen),
        ["port-down", "finding-raised", "port-up", "finding-cleared"]
    );
    for line in &watch.seen {
        assert_eq!(line["gpu"], Value::Null);
        assert_eq!(line["subject"], "mlx5_0");
    }
}

#[test]
fn telemetry_tells_of_a_port_whichever_gpu_is_selected() {
    let agent = Agent::start(machine(), "");
    let log = agent.machine.path("stderr");
    let mut command = topoctl_command("telemetry --gpu 1 --interval 100ms --timeout 20s");
    command
        .args(["--nodes", &agent.address()])
        .stdout(Stdio::null())
        .stderr(File::create(&log).unwrap());
    let _telemetry = Process::spawn(&mut command);
    eventually("it streams", || agent.open_streams() > 0);

    set_port_state(&agent, "1: DOWN");
    eventually("it names the port, and no GPU", || {
        let text = fs::read_to_string(&log).unwrap();
        text.lines().any(|line| line == "n: mlx5_0 port 1 is down")
    });
}
