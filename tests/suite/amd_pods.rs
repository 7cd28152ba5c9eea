//! AMD's UALink pods, on a made-up sysfs and the stand-in for libamd_smi.

use gputopo_proto::v1::*;
use gputopo_tests::{Agent, Machine};
use serde_json::json;

use crate::Edited;
use gputopo_tests::amd_board::*;

pub fn pod_machine(amdsmi_version: Option<u32>) -> Machine {
    let machine = machine();
    let members = (0..72)
        .map(|id| id.to_string())
        .collect::<Vec<_>>()
        .join(" ");
    let [member, unset] = BUSES.map(|bus| format!("{}/ualink", directory(bus, 6)));
    write_all(
        &machine,
        &member,
        &[
            ("link_type", "UALoE"),
            ("accel_id", "0"),
            ("bandwidth", "800000"),
            ("latency", "900"),
            ("ppod_id", "00112233-4455-6677-8899-aabbccddeeff"),
            ("ppod_size", "72"),
            ("vpod_id", "7"),
            ("vpod_size", "72"),
            ("vpod_active_accels", &members),
            ("local_accels", "1 0"),
            ("addr_mode", "source-identification"),
            ("accel_state", "active"),
        ],
    );
    write_all(
        &machine,
        &unset,
        &[
            ("link_type", "UALink"),
            ("accel_id", "4294967295"),
            ("ppod_id", "99999999-9999-9999-9999-999999999999"),
            ("vpod_id", "0"),
            ("vpod_active_accels", ""),
            ("addr_mode", "invalid"),
            ("accel_state", "ready"),
        ],
    );
    machine.write("sys/bus/pci/drivers/ifoe/0000:0c:00.1", "");
    if let Some(version) = amdsmi_version {
        machine.install(&format!("libamd_smi.so.{}", version.min(27)));
        machine.set(&json!({ "amd_buses": BUSES, "amdsmi_version": version }));
    }
    machine
}

#[test]
fn pod_fields_are_complete_and_sentinels_are_absent() {
    let agent = Agent::start(pod_machine(None), "");
    let [member, unset] = [0, 1].map(|gpu| agent.node().devices[gpu].fabric.clone().unwrap());
    let expected = json!({
        "linkType": "UALINK_TYPE_UALOE", "state": "ACCELERATOR_STATE_ACTIVE", "acceleratorId": 0, "bytesPerSecond": "100000000000", "latencyNs": 900,
        "ppodId": "00112233-4455-6677-8899-aabbccddeeff", "ppodSize": 72, "vpodId": 7, "vpodSize": 72, "vpodActiveAccelerators": (0..72).collect::<Vec<_>>(),
        "localAccelerators": [1, 0], "addressMode": "ADDRESS_MODE_SOURCE_IDENTIFICATION", "ifoePciAddress": "0000:0c:00.1",
    });
    assert_eq!(
        (json!(member.ualink), member.domain_id.as_str()),
        (expected, "00112233-4455-6677-8899-aabbccddeeff.7")
    );
    let nothing_known = UalinkFabric {
        link_type: UalinkType::Ualink.into(),
        state: AcceleratorState::Ready.into(),
        ..Default::default()
    };
    assert_eq!(
        (unset.ualink, unset.domain_id.as_str()),
        (Some(nothing_known), "")
    );
    agent.ctl("fabric").expect(0, "no libamd_smi.so.27");
}

#[test]
fn fabric_counters_come_from_either_known_library() {
    for version in [26, 27] {
        let sets = Agent::start(pod_machine(Some(version)), "")
            .ctl("fabric -o json")
            .json()["nodes"][0]["devices"][1]["counterSets"]
            .take();
        assert_eq!(
            (
                sets.as_array().unwrap().len(),
                &sets[4]["category"],
                &sets[4]["timeUnixMs"]
            ),
            (
                7,
                &json!("FABRIC_COUNTER_CATEGORY_NETPORT"),
                &json!("1800000000250")
            )
        );
        assert_eq!(
            sets[4]["instances"][0]["counters"],
            json!([{ "id": "67108865", "name": "NETPORT_TX_TOTAL_BYTES", "value": "3440" }])
        );
        assert_eq!(
            sets[6]["instances"][1],
            json!({ "name": "port1", "logicalIndex": 1, "counters": [{ "id": "100663298", "name": "", "value": "3461" }] })
        );
    }
    Agent::start(pod_machine(Some(28)), "")
        .ctl("fabric")
        .expect(0, "only 26 and 27 are known");
}

#[test]
fn a_gpu_may_rest_outside_any_pod_but_not_half_way_into_one() {
    let machine = pod_machine(None);
    for (gpu, state) in BUSES
        .map(gpu_directory)
        .into_iter()
        .zip(["ready", "ppod_configured"])
    {
        machine.write(&format!("{gpu}/ualink/accel_state"), state);
    }
    let snapshot = Agent::start(machine, "").ctl("snapshot").stdout;
    let mut snapshot: Snapshot = serde_json::from_str(&snapshot).unwrap();
    let freshness = snapshot.nodes[0].freshness.as_mut().unwrap();
    freshness.uptime_ms += 180_000;
    let later = Edited::from_text(serde_json::to_string(&snapshot).unwrap());
    assert_eq!(
        later.ctl("check -o json").findings(),
        ["n warn fabric-unhealthy [0]"]
    );
    later.ctl("place --gpus 1 --include n:1").expect(0, "");
    later.ctl("export labels").expect(0, "gputopo.io/");
}
