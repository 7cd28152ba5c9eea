//! Which NICs count, and which a job is given.

use gputopo_proto::v1::{PortState, Snapshot};
use gputopo_tests::{Agent, eventually};
use serde_json::json;

use crate::Edited;
use gputopo_tests::amd_board::*;

fn set_state(agent: &Agent, nic: &str, state: &str) {
    agent
        .machine
        .write(&format!("sys/class/infiniband/{nic}/ports/1/state"), state);
}

/// A file with two nodes that are each like the agent's.
fn twins(agent: &Agent) -> Edited {
    let text = agent.ctl("snapshot").stdout;
    let mut snapshot: Snapshot = serde_json::from_str(&text).unwrap();
    let other: Snapshot = serde_json::from_str(&text.replace("GPU-ab", "GPU-cd")).unwrap();
    snapshot.nodes.extend(other.nodes);
    snapshot.nodes[1].name = "twin".into();
    snapshot.nodes[1]
        .node
        .as_mut()
        .unwrap()
        .agent
        .as_mut()
        .unwrap()
        .epoch ^= 1;
    Edited::from_text(serde_json::to_string(&snapshot).unwrap())
}

#[test]
fn a_pods_virtual_function_or_a_management_port_going_down_fails_nothing() {
    let machine = machine();
    let virtual_function = Nic {
        name: "mlx5_8",
        link_layer: "InfiniBand",
        gigabits: 400,
    };
    let path = virtual_function.add_beside(&machine, BUSES[0], 2);
    machine.link(
        &format!("{path}/physfn"),
        add_function_beside(&machine, BUSES[0], 0),
    );
    Nic {
        name: "mlx5_9",
        link_layer: "Ethernet",
        gigabits: 25,
    }
    .add_beside(&machine, BUSES[1], 0);
    let agent = Agent::start(machine, "");
    set_state(&agent, "mlx5_8", "1: DOWN");
    set_state(&agent, "mlx5_9", "1: DOWN");
    agent.wait_for_findings(&["n warn nic-down []"]);
    agent.ctl("check").expect(0, "mlx5_9");
    agent.ctl("place --gpus 2").expect(0, "");
}

#[test]
fn a_gpu_gets_all_its_nearest_nics_of_one_link_layer() {
    let machine = machine_without_nics();
    for (name, gpu, function) in [("a", 0, 0), ("b", 0, 1), ("c", 1, 0), ("d", 1, 1)] {
        Nic {
            name,
            link_layer: "InfiniBand",
            gigabits: 200,
        }
        .add_beside(&machine, BUSES[gpu], function);
    }
    Nic {
        name: "slow",
        link_layer: "Ethernet",
        gigabits: 25,
    }
    .add_beside(&machine, BUSES[0], 2);
    let agent = Agent::start(machine, "");
    agent
        .ctl("bind --gpu 0")
        .expect(0, "NCCL_IB_HCA==a:1,b:1\n");
    agent
        .ctl("bind")
        .expect(0, "NCCL_IB_HCA==a:1,b:1,c:1,d:1\n");
    let placed = agent.ctl("place --gpus 2 -o json").json();
    assert_eq!(placed["nodes"][0]["gpus"][1]["nics"], json!(["c:1", "d:1"]));

    set_state(&agent, "a", "1: DOWN");
    set_state(&agent, "b", "1: DOWN");
    eventually("the other GPU's ports stand in", || {
        agent
            .ctl("bind --gpu 0")
            .stdout
            .contains("NCCL_IB_HCA==c:1,d:1\n")
    });
}

#[test]
fn efa_devices_add_up_and_are_not_given_to_verbs() {
    let machine = machine_without_nics();
    for bus in BUSES {
        for function in 0..2 {
            let name = format!("rdmap{bus}s{function}");
            Nic {
                name: &name,
                link_layer: "Unknown",
                gigabits: 100,
            }
            .add_beside(&machine, bus, function);
        }
    }
    let agent = Agent::start(machine, "");
    assert!(
        !agent
            .ctl("bind")
            .expect(0, "ROCR_VISIBLE_DEVICES")
            .stdout
            .contains("NCCL_IB_HCA")
    );
    twins(&agent)
        .ctl("place --gpus 4")
        .expect(0, "at most 50 GB/s");
}

#[test]
fn slingshot_nics_are_seen_and_checked() {
    let machine = machine_without_nics();
    let function = add_function_beside(&machine, BUSES[0], 0);
    write_all(
        &machine,
        &format!("{function}/net/hsn0"),
        &[("operstate", "up"), ("speed", "200000")],
    );
    machine.link("sys/class/cxi/cxi0/device", &function);
    let agent = Agent::start(machine, "");
    let port = &agent.node().nics[0].ports[0];
    assert_eq!(
        (port.state(), port.bytes_per_second),
        (PortState::Active, Some(25_000_000_000))
    );
    twins(&agent)
        .ctl("place --gpus 4")
        .expect(0, "at most 25 GB/s");

    agent
        .machine
        .write(&format!("{function}/net/hsn0/operstate"), "down\n");
    agent.wait_for_findings(&["n fail nic-down [0,1]"]);
}

#[test]
fn a_job_is_not_spread_over_two_link_layers() {
    let cluster = Edited::new("hgx-h100=3", |nodes| {
        let ports = nodes[0].nics.iter_mut().flat_map(|nic| &mut nic.ports);
        ports.for_each(|port| port.link_layer = "Ethernet".into());
    });
    cluster
        .ctl("place --gpus 16 -o hostlist")
        .expect(0, "hgx-h100-[2-3]\n");
    cluster
        .ctl("place --gpus 24")
        .expect(1, "different link layers");
}

#[test]
fn a_lone_rail_that_dies_fails_the_node_though_slow_ports_are_left() {
    let machine = machine();
    for (name, function) in [("slow_0", 0), ("slow_1", 1)] {
        Nic {
            name,
            link_layer: "Ethernet",
            gigabits: 25,
        }
        .add_beside(&machine, BUSES[1], function);
    }
    let agent = Agent::start(machine, "");
    set_state(&agent, "slow_0", "1: DOWN");
    set_state(&agent, "slow_1", "1: DOWN");
    eventually("both are down", || {
        agent.findings() == ["n warn nic-down []"; 2]
    });
    set_state(&agent, "mlx5_0", "1: DOWN");
    eventually("it fails", || {
        agent.findings().contains(&"n fail nic-down [0,1]".into())
    });
}
