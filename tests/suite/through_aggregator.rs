//! With `--cluster`, each reading command says what it says when it asks each node.

use std::fs;

use gputopo_tests::{
    Agent, Aggregator, Fleet, Lines, Output, amd_board, eventually, h100s, reserved_address, run,
    tls_flags, topoctl, topoctl_command,
};
use serde_json::{Value, json};

use crate::amd_pods::pod_machine;

/// The members are not in the order of their names, and have warnings, failures and oddities.
const FLEET: &str = "pcie-l40s=1,hgx-h100=4,gb200-nvl72=3,mi300x=1 --fault \
    pcie-l40s-1:pcie-width,hgx-h100-1:nvlink-down,hgx-h100-3:odd-node,gb200-nvl72-2:gpu-lost";

/// The keys whose values differ between any two runs.
const MOVING_KEYS: [&str; 3] = ["uptimeMs", "ageMs", "timeUnixMs"];

/// A fleet whose members are listed in a file, and an aggregator over them.
struct Site {
    fleet: Fleet,
    aggregator: Aggregator,
}

impl Site {
    fn start(fleet: &str) -> Self {
        Self::over(Fleet::start(fleet))
    }

    /// It has one more member, which refuses connections.
    fn with_a_dead_node() -> Self {
        let fleet = Fleet::start(FLEET);
        let members = fs::read_to_string(fleet.path("nodes.txt")).unwrap();
        let members = format!("dead={}\n{members}", reserved_address());
        fs::write(fleet.path("nodes.txt"), members).unwrap();
        Self::over(fleet)
    }

    fn over(fleet: Fleet) -> Self {
        Self {
            aggregator: fleet.aggregator(),
            fleet,
        }
    }

    #[track_caller]
    fn assert_same(&self, command: &str, status: i32) {
        let direct = self.fleet.ctl(&format!("{command} --timeout 30s"));
        assert_alike(command, &direct, &self.aggregator.ctl(command));
        assert_eq!(direct.code, status, "{command}: {direct:#?}");
    }
}

#[track_caller]
fn assert_alike(command: &str, direct: &Output, relayed: &Output) {
    assert_eq!(direct.code, relayed.code, "{command}: {relayed:#?}");
    assert_eq!(direct.stderr, relayed.stderr, "{command}");
    assert_eq!(steady(&direct.stdout), steady(&relayed.stdout), "{command}");
}

/// The text, without the values of `MOVING_KEYS`.
fn steady(text: &str) -> String {
    let mut text = text.to_owned();
    for key in MOVING_KEYS {
        let pieces: Vec<&str> = text.split(&format!("\"{key}\":\"")).collect();
        let rests = pieces
            .iter()
            .map(|piece| piece.trim_start_matches(|digit: char| digit.is_ascii_digit()));
        text = rests.collect::<Vec<_>>().join(key);
    }
    text
}

#[test]
fn the_commands_that_show_a_view_say_the_same() {
    let whole = Site::start(FLEET);
    let partial = Site::with_a_dead_node();
    for command in [
        "status",
        "status -o json",
        "status -o csv",
        "status --gpu 5",
        "devices",
        "devices --nics -o csv",
        "devices --cuda",
        "devices -o json --gpu 1",
        "links --each",
        "matrix",
        "gpc",
        "fabric",
        "fabric -o json",
        "domains",
        "domains -o json",
        "graph",
        "snapshot",
        "expect",
    ] {
        whole.assert_same(command, 0);
        partial.assert_same(command, 3);
    }
    whole.assert_same("graph hgx-h100-1", 0);
    whole.assert_same("interconnects", 0);
    whole.assert_same("devices --gpu 9", 2);
}

#[test]
fn check_says_the_same() {
    let site = Site::with_a_dead_node();
    let expectations = site.fleet.path("expected.toml");
    site.aggregator
        .ctl(&format!("expect {}", expectations.display()));
    for flags in [
        "",
        "-o json",
        "-o csv",
        "-o hostlist",
        "-o hostlist --fail-on warn",
        "--quiet",
        "--gpu 2",
        "--domain-nodes 4",
        &format!("--expect {}", expectations.display()),
    ] {
        site.assert_same(&format!("check {flags}"), 1);
    }
    Site::start("hgx-h100=2").assert_same("check", 0);
    Site::start("hgx-h100=2 --fault hgx-h100-1:stale").assert_same("check --quiet", 3);
}

#[test]
fn export_says_the_same() {
    let whole = Site::start("hgx-h100=1,gb200-nvl72=2");
    let partial = Site::with_a_dead_node();
    for format in ["gres", "labels", "topology-conf", "topology-yaml"] {
        whole.assert_same(&format!("export {format}"), 0);
        partial.assert_same(&format!("export {format}"), 3);
    }
    partial.assert_same("export gres --allow-partial", 0);
}

#[test]
fn diff_and_a_baseline_say_the_same() {
    let healthy = Fleet::start(FLEET.split(' ').next().unwrap());
    let before = healthy.path("before.json");
    let before = before.display();
    healthy.ctl(&format!("snapshot {before}")).expect(0, "");

    let site = Site::start(FLEET);
    site.assert_same(&format!("diff {before}"), 0);
    site.assert_same(&format!("check --baseline {before}"), 1);
    let relayed = site.aggregator.ctl(&format!("diff {before}"));
    relayed.expect(0, "links up 18 -> 17");
}

#[test]
fn nodes_are_picked_by_name_and_compared_only_with_each_other() {
    let site = Site::start(FLEET);
    let targets = site.fleet.targets();
    let picked = [&targets[3], &targets[0]];
    let names = picked.map(|target| target.label()).join(",");
    let members = picked.map(|target| format!("{}={}", target.label(), target.address));
    for command in ["status -o csv", "check", "devices", "events -o json"] {
        let direct = topoctl(&format!("{command} --nodes {}", members.join(",")));
        let relayed = site.aggregator.ctl(&format!("{command} --nodes {names}"));
        assert_alike(command, &direct, &relayed);
    }
    for command in ["status", "events", "watch", "telemetry"] {
        let refused = site.aggregator.ctl(&format!("{command} --nodes nobody"));
        refused.expect(2, "no node is named \"nobody\"");
    }
}

#[test]
fn events_say_the_same() {
    let site = Site::with_a_dead_node();
    site.assert_same("events -o json", 3);
    site.assert_same("events -o csv --gpu 2", 3);

    let agent = Agent::start(amd_board::machine(), "");
    let state = "sys/class/infiniband/mlx5_0/ports/1/state";
    agent.machine.write(state, "1: DOWN");
    eventually("the port has failed", || {
        agent.ctl("events").stdout.contains("nic-down")
    });
    let relayed = agent.aggregator().ctl("events -o json");
    assert_alike("events", &agent.ctl("events -o json"), &relayed);
    relayed.expect(0, "port-down");
}

#[test]
fn the_counters_of_a_pod_are_the_same() {
    let agent = Agent::start(pod_machine(Some(27)), "");
    let command = "fabric --counters -o csv";
    eventually("there are counters", || {
        agent.ctl(command).stdout.lines().count() > 1
    });
    let relayed = agent.aggregator().ctl(command).expect(0, "");
    assert_eq!(
        without_last_column(&agent.ctl(command)),
        without_last_column(&relayed)
    );
}

fn without_last_column(output: &Output) -> Vec<String> {
    let lines = output.stdout.lines();
    lines
        .map(|line| line.rsplit_once(',').unwrap().0.into())
        .collect()
}

/// Each sample's node, with the GPUs and groups that it has.
fn shapes_of_samples(output: &Output) -> Vec<String> {
    let mut shapes = Vec::new();
    for line in output.stdout.lines() {
        let sample: Value = serde_json::from_str(line).unwrap();
        let mut shape = format!("{} {}", sample["node"], sample["intervalMs"]);
        for gpu in sample["devices"].as_array().unwrap() {
            let keys = Vec::from_iter(gpu.as_object().unwrap().keys());
            shape += &format!(" {} {keys:?}", gpu["index"]);
        }
        shapes.push(shape);
    }
    shapes.sort();
    shapes
}

#[test]
fn telemetry_gives_the_same_samples() {
    let site = Site::with_a_dead_node();
    for (flags, samples) in [("--metrics power", 18), ("--gpu 5", 12)] {
        let command = format!("telemetry --count 2 --interval 100ms -o json --timeout 30s {flags}");
        let direct = site.fleet.ctl(&command).expect(3, "dead: cannot connect");
        let relayed = site.aggregator.ctl(&command);
        let relayed = relayed.expect(3, "dead: cannot connect");
        assert_eq!(shapes_of_samples(&direct).len(), samples);
        assert_eq!(shapes_of_samples(&direct), shapes_of_samples(&relayed));
    }
}

fn brief(line: &Value) -> String {
    format!("{} {} {}", line["node"], line["kind"], line["message"])
}

/// A watch prints nothing at its start, so a member that refuses connections shows when it is on.
fn start_watch(source: &str) -> Lines {
    let mut lines = Lines::of(&format!("watch --timeout 30s {source}"));
    lines.until(|line| line["node"] == "dead");
    lines
}

#[test]
fn watch_prints_the_same_lines() {
    let agent = Agent::nvidia(&h100s(2));
    let members = format!("--nodes n1={},dead={}", agent.address(), reserved_address());
    let aggregator = Aggregator::start(&agent.machine.path("serve.sock"), &members);
    let mut direct = start_watch(&members);
    eventually("both watch the agent", || agent.open_streams() == 2);
    let mut relayed = start_watch(&aggregator.flag());

    let mut scenario = h100s(2);
    scenario["gpus"][1]["down_links"] = json!([3]);
    agent.machine.set(&scenario);
    for lines in [&mut direct, &mut relayed] {
        lines.until(|line| line["kind"] == "finding-raised");
    }
    let seen = [direct, relayed].map(|lines| Vec::from_iter(lines.seen.iter().map(brief)));
    assert_eq!(seen[0], seen[1]);
    assert!(seen[1].iter().any(|line| line.contains("link-down")));
}

#[test]
fn streams_tell_of_a_lost_aggregator_and_go_on_when_it_is_back() {
    let fleet = Fleet::start("hgx-h100=1");
    let socket = fleet.path("serve.sock");
    let members = format!("{} --nodes dead={}", fleet.nodes_flag(), reserved_address());
    let aggregator = Aggregator::start(&socket, &members);
    let mut watch = start_watch(&aggregator.flag());
    let mut telemetry = Lines::of(&format!("telemetry {}", aggregator.flag()));
    telemetry.read(1);

    drop(aggregator);
    let outage = watch.until(|line| line["node"] == "hgx-h100-1");
    assert_eq!(outage["kind"], "unreachable");
    assert!(brief(&outage).contains("the aggregator at"), "{outage}");

    let _successor = Aggregator::start(&socket, &fleet.nodes_flag());
    watch.until(|line| line["node"] == "hgx-h100-1" && line["kind"] == "gap");
    watch.until(|line| line["node"] == "dead" && line["kind"] == "left");
    telemetry.until(|line| line["gapMs"].is_number());
}

#[test]
fn a_node_that_stops_answering_is_stale_with_what_it_last_said() {
    let Site { fleet, aggregator } = Site::start("hgx-h100=1");
    let mut watch = Lines::of(&format!("watch {}", aggregator.flag()));
    drop(fleet.process);
    watch.until(|line| line["kind"] == "unreachable");

    aggregator.ctl("check").expect(3, "has stopped answering");
    let devices = aggregator.ctl("devices").expect(3, "hgx-h100-1: stale, ");
    assert_eq!(devices.stdout.matches("H100").count(), 8);
}

#[test]
fn an_aggregator_that_cannot_be_asked_is_named_with_the_cause() {
    let nobody = reserved_address();
    for command in ["status", "check", "devices", "events", "watch", "telemetry"] {
        let output = topoctl(&format!("{command} --cluster {nobody}"));
        let output = output.expect(3, &format!("the aggregator at {nobody}: cannot connect"));
        assert_eq!(output.stdout, "");
    }
    let fleet = Fleet::start("hgx-h100=1");
    let agent = &fleet.targets()[0].address;
    topoctl(&format!("status --cluster {agent}")).expect(3, "an agent or another program");
}

#[test]
fn it_takes_the_same_certificates_as_an_agent() {
    let fleet = Fleet::start("hgx-h100=1");
    let certificates = fleet.path("certs");
    topoctl(&format!("certs {}", certificates.display())).expect(0, "");
    let address = reserved_address();
    let serving = tls_flags(&certificates, "agent").replace("--tls", "--serve-tls");
    let arguments = format!("{} --listen {address} {serving}", fleet.nodes_flag());
    let _aggregator = Aggregator::start(&fleet.path("serve.sock"), &arguments);

    let status = format!("status --cluster {address}");
    topoctl(&status).expect(3, "the aggregator requires it");
    topoctl(&status).expect(3, "give --tls-cert");
    topoctl(&format!("{status} {}", tls_flags(&certificates, "client"))).expect(0, "1 ok");
}

#[test]
fn a_command_that_cannot_go_through_it_refuses_the_flag_and_ignores_the_variable() {
    let site = Site::start("hgx-h100=1");
    let snapshot = site.fleet.path("snapshot.json");
    let snapshot = snapshot.display();
    let through = &site.aggregator;
    through.ctl(&format!("snapshot {snapshot}")).expect(0, "");

    through.ctl("serve").expect(2, "takes no --cluster");
    let certs = format!("certs {}", site.fleet.path("certs").display());
    through.ctl(&certs).expect(2, "takes no --cluster");
    let from_file = format!("status --from {snapshot}");
    through.ctl(&from_file).expect(2, "not both");
    let ping = format!("ping {}", site.fleet.nodes_flag());
    through.ctl(&ping).expect(2, "not both");

    for command in [certs, from_file, ping] {
        let nobody = reserved_address().to_string();
        run(topoctl_command(&command).env("TOPOCTL_CLUSTER", nobody)).expect(0, "");
    }
    let mut status = topoctl_command(&format!("status {}", through.flag()));
    run(status.env("TOPOCTL_NODES", "nobody")).expect(0, "1 ok");
}
