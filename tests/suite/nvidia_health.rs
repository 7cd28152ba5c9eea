//! What is and is not a fault on NVIDIA's machines, on the stand-in libraries.

use gputopo_proto::v1::DeviceStatus;
use gputopo_tests::{Agent, Lines, Machine, Process, eventually, h100s, mesh_of_four};
use serde_json::{Value, json};

use crate::Edited;

fn all_of(count: usize, gpu: Value) -> Value {
    json!({ "gpus": vec![gpu; count] })
}

fn pci_directory(slot: u32) -> String {
    format!("sys/bus/pci/devices/0000:{:02x}:00.0", 0x1a + 0x10 * slot)
}

fn put_on_the_bus(machine: &Machine, gpus: u32) {
    for directory in (0..gpus).map(pci_directory) {
        machine.write(&format!("{directory}/class"), "0x030200\n");
        machine.write(&format!("{directory}/vendor"), "0x10de\n");
        machine.link(&format!("{directory}/driver"), "sys/bus/pci/drivers/nvidia");
    }
}

#[test]
fn mig_on_some_gpus_is_no_fault_at_the_start_or_later() {
    for mut scenario in [h100s(4), mesh_of_four()] {
        scenario["gpus"][3]["mig_places"] = json!([0, 1]);
        let agent = Agent::nvidia(&scenario);
        assert_eq!(agent.findings(), [""; 0]);

        let mut watch = agent.watch();
        scenario["gpus"][2]["mig_places"] = json!([0]);
        agent.machine.set(&scenario);
        eventually("MIG is seen", || {
            agent.node().devices[2].partitions.len() == 1
        });
        scenario["gpus"][0]["xids"] = json!([31]);
        agent.machine.set(&scenario);
        watch.until(|line| line["kind"] == "xid");
        assert!(
            !json!(watch.seen).to_string().contains("LINK_DOWN"),
            "{:?}",
            watch.seen
        );
        assert_eq!(agent.findings(), [""; 0]);
    }
}

#[test]
fn a_lone_module_raises_no_alert_for_links_that_lead_nowhere() {
    let agent = Agent::nvidia(&all_of(1, json!({ "down_links": Vec::from_iter(0..18) })));
    assert_eq!(agent.findings(), [""; 0]);
    assert!(
        !agent
            .metrics()
            .lines()
            .any(|line| line.starts_with("gputopo_link_up"))
    );
}

#[test]
fn links_that_await_the_fabric_manager_are_not_failed() {
    let training = json!({ "links_enabled": false, "fabric": [2, 0, 0, 0, 0, 0] });
    let agent = Agent::nvidia(&all_of(4, training));
    assert_eq!(agent.findings(), ["n warn fabric-starting [0,1,2,3]"]);
    agent.machine.set(&h100s(4));
    agent.wait_for_findings(&[]);
    assert_eq!(
        agent.ctl("matrix -o json").json()["nodes"][0]["matrix"][0][3],
        "NV18"
    );
}

#[test]
fn modules_with_no_nvlink_at_all_are_noticed() {
    let agent = Agent::nvidia(&all_of(
        4,
        json!({ "links": 0, "fabric": [0, 0, 0, 0, 0, 0] }),
    ));
    assert_eq!(agent.findings(), ["n warn links-missing [0,1,2,3]"]);
}

#[test]
fn each_recovery_action_has_its_severity() {
    let gpus = [3, 5, 6, 7].map(|action| json!({ "recovery": [action, 0, 0] }));
    let agent = Agent::nvidia(&json!({ "gpus": gpus }));
    agent.wait_for_findings(&[
        "n fail needs-recovery [2]",
        "n fail needs-recovery [3]",
        "n warn needs-recovery [0]",
        "n warn needs-recovery [1]",
    ]);
    agent.ctl("check").expect(1, "IMEX");
    agent.ctl("place --gpus 2").expect(0, "");
}

#[test]
fn a_failing_call_does_not_take_back_a_recovery_action() {
    let agent = Agent::nvidia(&all_of(1, json!({ "recovery": [1, 0, 0] })));
    let failing = json!({ "recovery": [1, 0, 0], "failing": ["nvmlDeviceGetFieldValues"] });
    agent.machine.set(&all_of(1, failing));
    let calls = agent.machine.driver_calls();
    eventually("it has been polled again", || {
        agent.machine.driver_calls() > calls + 50
    });
    assert_eq!(agent.findings(), ["n fail needs-recovery [0]"]);
}

#[test]
fn the_events_of_newer_drivers_arrive() {
    let agent = Agent::nvidia(&h100s(2));
    let mut watch = agent.watch();
    agent
        .machine
        .set(&json!({ "gpus": [{ "events": [0x8000] }, {}] }));
    assert_eq!(
        watch.until(|line| line["kind"] == "xid")["event"]["xid"]["code"],
        154
    );
    agent
        .machine
        .set(&json!({ "gpus": [{}, { "events": [0x4000] }] }));
    eventually("it fails", || {
        agent
            .findings()
            .contains(&"n fail needs-recovery [1]".into())
    });
}

#[test]
fn a_c2c_link_that_sisters_have_is_missed() {
    let gpus = [5, 4].map(|up| json!({ "grace": true, "c2c_links_up": up }));
    assert_eq!(
        Agent::nvidia(&json!({ "gpus": gpus })).findings(),
        ["n fail c2c-down [1]"]
    );
}

#[test]
fn a_library_with_only_the_first_platform_struct_gives_the_rack_position() {
    let agent = Agent::nvidia(&json!({ "platform_version": 1, "gpus": [{ "grace": true }] }));
    let gpu = &agent.node().devices[0];
    assert_eq!(
        (gpu.rack_position.as_ref().unwrap().slot, &gpu.problems),
        (Some(19), &vec![])
    );
}

#[test]
fn a_link_that_stays_slow_under_load_is_found_and_an_idle_one_is_not() {
    let gpu = |percent| json!({ "pcie_generation": 1, "gpu_percent": percent });
    let agent = Agent::nvidia(&json!({ "gpus": [gpu(0), gpu(95), {}, {}] }));
    agent.wait_for_findings(&["n warn pcie-speed [1]"]);
}

/// A container that has the device file of one GPU of four.
fn container(visible_devices: &str) -> Agent {
    let machine = Machine::nvidia(&json!({ "gpus": [{ "slot": 2 }] }));
    put_on_the_bus(&machine, 4);
    for minor in [0, 2, 3, 4, 5, 6, 7] {
        machine.remove(&format!("dev/nvidia{minor}"));
    }
    let process = Process::spawn(
        machine
            .topod()
            .env("NVIDIA_VISIBLE_DEVICES", visible_devices),
    );
    let agent = Agent { process, machine };
    agent.wait_until_read();
    agent
}

#[test]
fn a_container_is_not_failed_for_the_gpus_of_others() {
    let agent = container("2");
    agent.ctl("check").expect(0, "");
    agent.ctl("place --gpus 2").expect(1, "are 1");

    // With no bus to look at, three GPUs may be a container's share of a board.
    assert_eq!(
        Agent::nvidia(&h100s(3)).findings(),
        ["n warn gpu-missing []"]
    );
}

#[test]
fn a_gpu_that_the_driver_drops_is_not_taken_for_a_withheld_one() {
    let machine = Machine::nvidia(&h100s(3));
    put_on_the_bus(&machine, 4);
    assert_eq!(
        Agent::start(machine, "").findings(),
        ["n unknown gpu-unreadable [3]"]
    );
    assert_eq!(
        container("all").findings(),
        ["n unknown gpu-unreadable [0,1,3]"]
    );
}

#[test]
fn a_lost_gpu_costs_the_others_neither_readings_nor_xids() {
    let mut scenario = h100s(4);
    let agent = Agent::nvidia(&scenario);
    scenario["init_milliseconds"] = 3000.into();
    scenario["gpus"][1]["lost"] = true.into();
    agent.machine.set(&scenario);
    agent.wait_for_findings(&["n fail gpu-lost [1]"]);

    let mut watch = agent.watch();
    let mut samples = Lines::of(&format!(
        "telemetry --interval 500ms --nodes {}",
        agent.address()
    ));
    let mut collectors = agent.process.children();
    let at_first = collectors.len();
    // The Xids go on until a fresh collector has been tried, and given up.
    for count in 1.. {
        scenario["gpus"][3]["xids"] = json!(vec![31; count]);
        agent.machine.set(&scenario);
        watch.until(|line| line["kind"] == "xid");
        samples.until(|sample| sample["devices"][3]["power"]["drawWatts"] == 312.5);
        let now = agent.process.children();
        collectors.extend(
            now.iter()
                .filter(|id| !collectors.contains(id))
                .collect::<Vec<_>>(),
        );
        if collectors.len() > at_first && now.len() <= at_first {
            let metrics = agent.metrics();
            let total = metrics
                .lines()
                .find(|line| line.starts_with("gputopo_gpu_xids_total"));
            assert!(total.unwrap().ends_with(&format!(" {count}")), "{metrics}");
            break;
        }
    }
    assert_eq!(agent.node().devices[3].status(), DeviceStatus::Ok);
}

#[test]
fn a_suspended_gpu_gets_no_driver_call() {
    let machine = Machine::nvidia(&h100s(1));
    put_on_the_bus(&machine, 1);
    let agent = Agent::start(machine, "");
    let status = format!("{}/power/runtime_status", pci_directory(0));
    agent.machine.write(&status, "suspended\n");
    eventually("it is left alone", || {
        agent.readings().to_string().contains("suspended")
    });

    let calls = agent.machine.driver_calls();
    agent
        .ctl("telemetry --count 10 --interval 200ms")
        .expect(0, "");
    assert_eq!(
        (agent.machine.driver_calls(), agent.findings()),
        (calls, vec![])
    );
    agent.machine.write(&status, "active\n");
    eventually("it is read again", || {
        agent.readings()[0]["power"]["drawWatts"] == 312.5
    });
}

#[test]
fn a_fabric_state_that_is_unknown_does_not_excuse_dead_links() {
    let gpu = json!({ "links_enabled": false, "fabric": [9, 0, 0, 0, 0, 0] });
    assert_eq!(
        Agent::nvidia(&all_of(8, gpu)).findings(),
        [
            "n fail nvlink-down [0,1,2,3,4,5,6,7]",
            "n warn fabric-unhealthy [0,1,2,3,4,5,6,7]"
        ]
    );
}

#[test]
fn a_narrow_link_is_found_at_idle_beside_a_sister_that_keeps_its_lanes() {
    let idle = |width| json!({ "pcie_generation": 1, "gpu_percent": 0, "pcie_width": width });
    let agent = Agent::nvidia(&all_of(2, idle(16)));
    let baseline = Edited::from_text(agent.ctl("snapshot").stdout);
    agent.machine.set(&json!({ "gpus": [idle(16), idle(4)] }));
    agent.wait_for_findings(&["n warn pcie-width [1]"]);
    agent
        .ctl(&format!("check --baseline {baseline}"))
        .expect(1, "x16 -> x4");
}

#[test]
fn a_direct_link_that_dies_in_its_sleep_is_found() {
    let pair = |down: &[u32]| {
        let gpu = |peer| json!({ "peer": peer, "sleeping_links": Vec::from_iter(0..18), "down_links": down });
        json!({ "gpus": [gpu(1), gpu(0)] })
    };
    let agent = Agent::nvidia(&pair(&[]));
    agent.machine.set(&pair(&[0]));
    eventually("it fails", || {
        agent.ctl("check").stdout.contains("nvlink-down")
    });
}

#[test]
fn links_that_the_driver_starts_to_count_appear() {
    let agent = Agent::nvidia(&all_of(4, json!({ "links": 0 })));
    agent.machine.set(&h100s(4));
    eventually("all have them", || {
        agent.node().devices.iter().all(|gpu| gpu.links.len() == 18)
    });
}
