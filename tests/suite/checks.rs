//! Findings, snapshots and differences.

use gputopo_proto::v1::*;
use gputopo_tests::{Fleet, topoctl};

use crate::Edited;

const FAULTS: &str = "hgx-h100=4,gb200-nvl72=2,dgx1-v100=2,mi300x=1,ualoe-pod=2 \
    --fault hgx-h100-1:nvlink-down:5,hgx-h100-2:gpu-lost:0,hgx-h100-3:pcie-width:7,gb200-nvl72-2:fabric-stuck \
    --fault dgx1-v100-1:gpu-lost:1,dgx1-v100-2:nvlink-down:4,mi300x-1:nvlink-down:6,ualoe-pod-1:fabric-stuck";

#[test]
fn every_injected_fault_is_found_on_the_right_gpu() {
    let fleet = Fleet::start(FAULTS);
    let expected = [
        "hgx-h100-1 fail nvlink-down [5]",
        "hgx-h100-2 fail gpu-lost [0]",
        "gb200-nvl72-2 fail fabric-stuck [0,1,2,3]",
        "dgx1-v100-1 fail gpu-lost [1]",
        "dgx1-v100-2 fail nvlink-down [0]",
        "dgx1-v100-2 fail nvlink-down [4]",
        "mi300x-1 fail xgmi-down [0]",
        "mi300x-1 fail xgmi-down [6]",
        "ualoe-pod-1 fail fabric-stuck [0,1,2,3]",
        "hgx-h100-3 warn pcie-width [7]",
    ];
    assert_eq!(fleet.ctl("check -o json").findings(), expected);
    assert_eq!(
        fleet.ctl("check -o hostlist").expect(1, "").stdout,
        "dgx1-v100-[1-2],gb200-nvl72-2,hgx-h100-[1-2],mi300x-1,ualoe-pod-1\n"
    );

    let prolog = |gpus| {
        topoctl(&format!(
            "check --quiet --gpu {gpus} --nodes n={}",
            fleet.targets()[0].address
        ))
    };
    assert_eq!(prolog("0-4").expect(0, "").stdout, "");
    assert_eq!(
        prolog("4,5").expect(1, "").stdout,
        "n nvlink-down gpu5 0000:bb:00.0: link 0 is down, leaving 17 of 18 links up; 7 other GPUs have 18\n"
    );
}

#[test]
fn a_failure_outranks_a_node_that_did_not_answer() {
    let fleet = Fleet::start("hgx-h100=2 --fault hgx-h100-1:pcie-width,hgx-h100-2:gpu-lost");
    let warned = &fleet.targets()[0].address;
    topoctl(&format!("check --nodes {warned}")).expect(0, "pcie-width");
    fleet
        .ctl_without("hgx-h100-2", "check")
        .expect(3, "unreachable");
    fleet
        .ctl_without("hgx-h100-1", "check")
        .expect(1, "unreachable");
}

#[test]
fn nodes_are_compared_with_their_sisters() {
    let cluster = Edited::new("pcie-l40s=6,mi300x=3,dgx1-v100=1", |nodes| {
        nodes[0].devices.pop();
        nodes[1]
            .devices
            .iter_mut()
            .for_each(|gpu| gpu.driver_version = "550.1".into());
        nodes[2].devices[3]
            .pcie
            .as_mut()
            .unwrap()
            .link
            .as_mut()
            .unwrap()
            .max_generation = Some(3);
        nodes[4].devices[1].uuid = nodes[3].devices[0].uuid.clone();
        nodes[5].devices[6].recent_errors = [13, 79]
            .map(|xid| RecentError {
                kind: ErrorKind::Xid.into(),
                count: 1,
                link: None,
                xid: Some(xid),
            })
            .into();
        nodes[9].devices[0].links.remove(0);
    });
    let expected = [
        "pcie-l40s-1 fail gpu-missing []",
        "pcie-l40s-6 fail xid [6]",
        "dgx1-v100-1 fail link-asymmetric [0]",
        "dgx1-v100-1 fail links-missing [0]",
        "pcie-l40s-4 unknown duplicate-gpu [0]",
        "pcie-l40s-5 unknown duplicate-gpu [1]",
        "pcie-l40s-2 warn odd-node []",
        "pcie-l40s-3 warn pcie-speed [3]",
    ];
    assert_eq!(cluster.ctl("check -o json").findings(), expected);
    cluster.ctl("status").expect(0, "; 78 GPUs");
    cluster.ctl("place --gpus 1 --busy pcie-l40s-1:3").expect(
        0,
        "pcie-l40s-1 was left out: a GPU is missing that we never saw, so indexes may have shifted",
    );
    cluster
        .ctl(
            "place --gpus 1 --model L40S --busy pcie-l40s-1:0000:06:00.0 --exclude pcie-l40s-[2-6]",
        )
        .expect(0, "1 GPU on pcie-l40s-1");
}

#[test]
fn fabrics_that_are_split_or_disagree_are_found() {
    let cluster = Edited::new("gb200-nvl72=3,ualoe-pod=3", |nodes| {
        nodes[2]
            .devices
            .iter_mut()
            .for_each(|gpu| gpu.fabric.as_mut().unwrap().domain_id.push('0'));
        nodes[0].devices[1].c2c.as_mut().unwrap().links_up = Some(4);
        let mut pod = |node: usize, gpu: usize, edit: fn(&mut UalinkFabric)| {
            edit(
                nodes[node].devices[gpu]
                    .fabric
                    .as_mut()
                    .unwrap()
                    .ualink
                    .as_mut()
                    .unwrap(),
            )
        };
        pod(3, 2, |pod| {
            pod.set_address_mode(AddressMode::SourceIdentification)
        });
        pod(5, 0, |pod| pod.accelerator_id = Some(4));
    });
    let failures = [
        "gb200-nvl72-1 fail c2c-down [1]",
        "ualoe-pod-1 fail pod-mismatch [2]",
        "ualoe-pod-2 fail pod-mismatch [0]",
        "ualoe-pod-3 fail pod-mismatch [0]",
    ];
    assert_eq!(
        cluster.ctl("check -o json").findings(),
        [&failures[..], &["gb200-nvl72-3 warn fabric-split []"]].concat()
    );
    assert_eq!(
        cluster.ctl("check -o json --domain-nodes 1").findings(),
        failures
    );
    cluster
        .ctl("check --domain-nodes 2 -o hostlist")
        .expect(1, "gb200-nvl72-[1,3],");
}

#[test]
fn a_diff_shows_hardware_and_not_noise() {
    let before = Edited::new("hgx-h100=3", |_| {});
    let after = Edited::new("hgx-h100=3", |nodes| {
        for gpu in &mut nodes[0].devices {
            (gpu.nvml_index, gpu.minor, gpu.cuda) =
                (Some(7 - gpu.index), Some(gpu.index ^ 1), None);
            gpu.pcie.as_mut().unwrap().link.as_mut().unwrap().generation = Some(1);
        }
        nodes[1].devices[1].uuid = "GPU-new".into();
        nodes[2]
            .devices
            .iter_mut()
            .for_each(|gpu| gpu.links.truncate(14));
    });
    let changes = topoctl(&format!("diff {before} {after} -o csv")).stdout;
    let rows: Vec<&str> = changes.lines().skip(1).collect();
    assert!(
        rows[0].starts_with("hgx-h100-2,0000:3b:00.0,replaced: UUID GPU-")
            && rows[0].ends_with("-> GPU-new,false"),
        "{changes}"
    );
    assert_eq!(
        (rows.len(), rows[8]),
        (9, "hgx-h100-3,0000:db:00.0,links up 18 -> 14,true")
    );
    // All of the node shares the fault, so only the baseline makes it a failure.
    assert_eq!(after.ctl("check -o hostlist").expect(0, "").stdout, "");
    assert_eq!(
        after
            .ctl(&format!("check -o hostlist --baseline {before}"))
            .expect(1, "")
            .stdout,
        "hgx-h100-3\n"
    );
    Fleet::start("hgx-h100=3 --fault hgx-h100-1:pcie-width")
        .ctl(&format!("diff {before}"))
        .expect(0, "hgx-h100-1  0000:4c:00.0  pcie x16 -> x8\n");
}

#[test]
fn a_snapshot_keeps_everything_and_a_newer_one_is_refused() {
    let fleet = Fleet::start(FAULTS);
    let path = fleet.path("saved.json");
    fleet
        .ctl_without("hgx-h100-4", &format!("snapshot {}", path.display()))
        .expect(3, "hgx-h100-4");
    let text = std::fs::read_to_string(&path).unwrap();
    let nodes = |text: &str| serde_json::from_str::<Snapshot>(text).unwrap().nodes;
    assert_eq!(
        nodes(&Edited::from_text(&text).ctl("snapshot").stdout),
        nodes(&text)
    );

    Edited::from_text(text.replace("\"formatVersion\":1", "\"formatVersion\":2"))
        .ctl("status")
        .expect(2, "format version 2");
    Edited::from_text(r#"{"nodes": "changed", "formatVersion": 3}"#)
        .ctl("status")
        .expect(2, "format version 3");
    Edited::from_text(&text[..text.len() / 2])
        .ctl("status")
        .expect(2, "at line");
    topoctl(&format!(
        "snapshot {} --nodes unix:/nonexistent",
        path.display()
    ))
    .expect(3, "not written");
    assert_eq!(std::fs::read_to_string(&path).unwrap(), text);
}

/// The file was written by the first release. Do not write it again.
#[test]
fn a_version_1_snapshot_opens_whole() {
    let text = include_str!("snapshot-v1.json");
    let reopened = Edited::from_text(text).ctl("snapshot").json();
    fn is_within(old: &serde_json::Value, new: &serde_json::Value) -> bool {
        match old {
            serde_json::Value::Object(fields) => fields
                .iter()
                .all(|(key, value)| is_within(value, &new[key])),
            serde_json::Value::Array(items) => items
                .iter()
                .enumerate()
                .all(|(position, item)| is_within(item, &new[position])),
            _ => old == new,
        }
    }
    assert!(is_within(
        &serde_json::from_str::<serde_json::Value>(text).unwrap()["nodes"],
        &reopened["nodes"]
    ));
}

#[test]
fn a_newer_agents_fields_and_values_read_as_unknown() {
    let text = Fleet::start("gb200-nvl72=1").ctl("snapshot").stdout;
    let newer = Edited::from_text(
        text.replace("LINK_STATE_UP", "LINK_STATE_FUTURE")
            .replace("REGISTRATION_STATE_COMPLETED", "LATER")
            .replace("\"serial\"", "\"novel\":{},\"serial\""),
    );
    assert!(newer.ctl("matrix -o json").json()["nodes"][0]["matrix"][0][1].is_null());
    newer
        .ctl("check")
        .expect(0, "link state")
        .expect(0, "this release does not know");
}

#[test]
fn outside_text_stays_text() {
    let hostile = "=x\"\x1b]0;t\x07\n$(y)";
    let cluster = Edited::new("hgx-h100=1 --fault hgx-h100-1:gpu-lost", |nodes| {
        nodes[0]
            .devices
            .iter_mut()
            .for_each(|gpu| gpu.model = hostile.into());
        nodes[0].devices[2].problems[0].detail = hostile.into();
        nodes[0].nics[0].name = hostile.into();
    });
    for command in [
        "status",
        "devices",
        "devices -o csv",
        "matrix",
        "check",
        "check -q",
        "graph",
        "place --gpus 7",
    ] {
        let shown = cluster.ctl(command).stdout;
        assert!(
            shown.contains("$(y)")
                && !shown.contains(['\x1b', '\x07'])
                && !shown.contains("\n$(y)")
                && !shown.contains(",\"=x"),
            "{command}: {shown}"
        );
    }
    assert_eq!(
        cluster
            .ctl("bind --gpu 0")
            .expect(2, "a shell would act on")
            .stdout,
        ""
    );
}

#[test]
fn a_picture_shows_faults_in_red() {
    let fleet = Fleet::start(FAULTS);
    fleet
        .ctl("graph hgx-h100-1")
        .expect(0, r#""GPU 5" -- "switches" [label="17 of 18", color=red"#)
        .expect(0, r#""GPU 4" -- "switches" [label="18", color=forestgreen"#);
    fleet.ctl("graph").expect(
        0,
        r##"[label="hgx-h100-2\ngpu-lost", fillcolor="#ffd6d6", color=red"##,
    );
}

#[test]
fn what_could_not_be_read_drains_nobody() {
    let before = Edited::new("hgx-h100=1", |_| {});
    let after = Edited::new("hgx-h100=1", |nodes| {
        let problem = |aspect: Aspect| {
            vec![Problem {
                aspect: aspect.into(),
                cause: Cause::NoPermission.into(),
                detail: "denied".into(),
                cuda_error: None,
            }]
        };
        (nodes[0].devices[0].links, nodes[0].devices[0].problems) =
            (Vec::new(), problem(Aspect::Links));
        (nodes[0].devices[1].status, nodes[0].devices[1].problems) =
            (DeviceStatus::Unreadable.into(), problem(Aspect::Device));
    });
    after
        .ctl(&format!("check --baseline {before}"))
        .expect(0, "not checked");

    // The node that is stuck may be the second of the smaller part.
    let split = Edited::new(
        "gb200-nvl72=4 --fault gb200-nvl72-4:fabric-stuck",
        |nodes| {
            nodes[2]
                .devices
                .iter_mut()
                .for_each(|gpu| gpu.fabric.as_mut().unwrap().domain_id.push('0'));
        },
    );
    assert_eq!(
        split.ctl("check --domain-nodes 2 -o hostlist").stdout,
        "gb200-nvl72-4\n"
    );
    Edited::from_text(r#"{"formatVersion": 1, "nodes": []}"#)
        .ctl("check")
        .expect(2, "holds no node");
}
