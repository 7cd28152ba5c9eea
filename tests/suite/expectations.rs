//! What a site declares, for the agent and for `check`.

use gputopo_tests::{Agent, Fleet, Machine, h100s, run};
use serde_json::json;

use crate::Edited;

#[test]
fn a_file_from_sound_nodes_passes_them_and_fails_their_lesser_sisters() {
    let sound = Fleet::start("hgx-h100=1,mi300x=1,gb200-nvl72=1");
    let file = sound.path("expect.toml").display().to_string();
    sound.ctl(&format!("expect {file}")).expect(0, "");
    assert_eq!(
        sound
            .ctl(&format!("check --expect {file} -o json"))
            .findings(),
        [""; 0]
    );

    // Nothing about this node alone shows what it lacks.
    let lesser = Edited::new("hgx-h100=1", |nodes| {
        nodes[0].devices.truncate(4);
        nodes[0].nics.truncate(4);
        for gpu in &mut nodes[0].devices {
            gpu.links.truncate(12);
            gpu.driver_version = "535.1".into();
        }
    });
    lesser.ctl("check").expect(0, "");
    let report = lesser
        .ctl(&format!("check --expect {file}"))
        .expect(1, "4 GPUs; expected 8");
    for text in [
        "12 links up; expected 18",
        "4 active RDMA ports of 400 Gb/s; expected 8",
        "driver 535.1; expected",
    ] {
        assert!(report.stdout.contains(text), "{text}: {report:?}");
    }
}

#[test]
fn a_failed_node_is_no_pattern() {
    Fleet::start("hgx-h100=1 --fault hgx-h100-1:nvlink-down")
        .ctl("expect")
        .expect(2, "no node can serve");
}

#[test]
fn the_agents_file_changes_its_verdict_for_every_reader() {
    let mut scenario = h100s(4);
    scenario["gpus"][0] = json!({ "pcie_width": 8 });
    scenario["gpus"][1] = json!({ "fabric": [2, 0, 0, 0, 0, 0] });
    let machine = Machine::nvidia(&scenario);
    machine.write(
        "expect.toml",
        "[findings]\npcie-width = 'fail'\n[node.n.findings]\nfabric-starting = 'ignore'\n",
    );
    let flag = format!("--expect {}", machine.path("expect.toml").display());
    let agent = Agent::start(machine, &flag);
    agent.wait_for_findings(&["n fail pcie-width [0]"]);
    agent
        .ctl("check")
        .expect(1, "(the expectations ignore it): fabric-starting");
    agent
        .ctl("place --gpus 3")
        .expect(0, "between each of gpu1-3");
    assert_eq!(
        agent.ctl(&format!("check {flag} -o json")).findings(),
        agent.findings()
    );
}

#[test]
fn a_mistake_stops_both_programs_with_its_line() {
    let machine = Machine::default();
    machine.write("expect.toml", "[model.a]\ngpus = 8\nlink = 18\n");
    let file = machine.path("expect.toml");
    let message = "expect.toml: line 3: unknown field `link`";
    run(machine.topod().arg("--expect").arg(&file)).expect(2, message);
    gputopo_tests::topoctl(&format!("check --expect {}", file.display())).expect(2, message);
    machine.write("expect.toml", "");
    run(machine.topod().arg("--expect").arg(&file)).expect(2, "the file is empty");
}

#[test]
fn fail_on_warn_fails_a_warning_in_every_output() {
    let fleet = Fleet::start("hgx-h100=2 --fault hgx-h100-2:pcie-width");
    assert_eq!(fleet.ctl("check -o hostlist").expect(0, "").stdout, "");
    assert_eq!(
        fleet
            .ctl("check --fail-on warn -o hostlist")
            .expect(1, "")
            .stdout,
        "hgx-h100-2\n"
    );
    fleet
        .ctl("check --fail-on warn --quiet")
        .expect(1, "hgx-h100-2 pcie-width gpu2");
}

#[test]
fn a_rack_is_held_to_its_declared_size_unless_only_a_few_nodes_are_asked() {
    Fleet::start("gb200-nvl72=18,hgx-h100=1")
        .ctl("check --domain-nodes 18")
        .expect(0, "19 ok");
    Fleet::start("gb200-nvl72=17")
        .ctl("check --domain-nodes 18")
        .expect(1, "has 17 nodes; expected 18");
    Fleet::start("gb200-nvl72=2")
        .ctl("check --domain-nodes 18")
        .expect(0, "2 ok");
    let stray = Edited::new("gb200-nvl72=2", |nodes| {
        for gpu in &mut nodes[1].devices {
            gpu.fabric = None;
        }
    });
    assert_eq!(
        stray.ctl("check --domain-nodes 18 -o json").findings(),
        ["gb200-nvl72-2 fail fabric-split []"]
    );
}
