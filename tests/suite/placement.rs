//! `topoctl place`, `bind` and `explain`.

use gputopo_tests::{Fleet, Output};

use crate::Edited;

/// As `node:0,1 node:2`.
fn chosen(output: Output) -> String {
    let json = output.expect(0, "").json();
    let node = |node: &serde_json::Value| {
        let gpus: Vec<String> = node["gpus"]
            .as_array()
            .unwrap()
            .iter()
            .map(|gpu| gpu["index"].to_string())
            .collect();
        format!("{}:{}", node["name"].as_str().unwrap(), gpus.join(","))
    };
    json["nodes"]
        .as_array()
        .unwrap()
        .iter()
        .map(node)
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn within_a_node_links_come_first_and_then_closeness() {
    let fleet = Fleet::start("dgx1-v100=1,pcie-l40s=1");
    let place = |arguments: &str| chosen(fleet.ctl(&format!("place -o json {arguments}")));
    assert_eq!(place("--gpus 2"), "dgx1-v100-1:2,3");
    assert_eq!(
        place("--gpus 4 --busy dgx1-v100-1:0"),
        "dgx1-v100-1:4,5,6,7"
    );
    assert_eq!(place("--gpus 2 --include dgx1-v100-1:1"), "dgx1-v100-1:1,2");
    assert_eq!(
        place("--gpus 2 --model l40s --busy pcie-l40s-1:0"),
        "pcie-l40s-1:2,3"
    );
    assert_eq!(
        place("--gpus 1 --min-memory 40GB --busy pcie-l40s-1:4"),
        "pcie-l40s-1:5"
    );
    fleet.ctl("place --gpus 4").expect(
        0,
        "bottleneck: 100 GB/s each way, at dgx1-v100-1: the links between",
    );
    fleet
        .ctl("explain dgx1-v100-1:0,7")
        .expect(
            0,
            "15.8 GB/s each way, at dgx1-v100-1: PCIe (SYS) between gpu0 and gpu7",
        )
        .expect(0, "if free, dgx1-v100-1:2-3 would have 50 GB/s");
}

#[test]
fn failed_gpus_are_not_handed_out() {
    let fleet = Fleet::start(
        "hgx-h100=3 --fault hgx-h100-1:nvlink-down:0,hgx-h100-2:gpu-lost:7,hgx-h100-3:silent",
    );
    let place = |arguments: &str| fleet.ctl(&format!("place --timeout 1s {arguments}"));
    assert_eq!(
        chosen(place("--gpus 7 -o json")),
        "hgx-h100-1:1,2,3,4,5,6,7"
    );
    place("--gpus 8 --same-node").expect(1, "the most free healthy GPUs on one are 7");
    place("--gpus 8 --same-node --allow-degraded")
        .expect(0, "425 GB/s")
        .expect(0, "hgx-h100-3: no answer");
    place("--gpus 1 --include hgx-h100-2:7").expect(1, "hgx-h100-2 gpu7 has the finding gpu-lost");
    place("--gpus 1 --include hgx-h100-2:1 --busy hgx-h100-2").expect(1, "hgx-h100-2 gpu1 is busy");
    place("--gpus 1 --busy hgx-h100-1,hgx-h100-2:0").expect(2, "put a space between nodes");
    place("--gpus 1 --model A100").expect(1, "no GPU is known to be of that");
    place("--gpus 15").expect(1, "are 14");
}

#[test]
fn larger_jobs_take_the_tightest_domain_and_then_the_fewest() {
    let fleet = Fleet::start("gb200-nvl72=40,hgx-h100=12,mi300x=12");
    let nodes = |arguments: &str| {
        fleet
            .ctl(&format!("place -o hostlist {arguments}"))
            .expect(0, "")
            .stdout
            .trim()
            .to_owned()
    };
    assert_eq!(nodes("--gpus 16"), "gb200-nvl72-[37-40]");
    assert_eq!(
        nodes("--gpus 20 --busy gb200-nvl72-[19-22]"),
        "gb200-nvl72-[23-27]"
    );
    assert_eq!(
        nodes("--gpus 9 --busy gb200-nvl72-39:0,1,2"),
        "gb200-nvl72-[37-39]"
    );
    assert_eq!(
        nodes(
            "--node-count 2 --gpus-per-node 3 --busy gb200-nvl72-40:1 --include gb200-nvl72-38:3"
        ),
        "gb200-nvl72-[38,40]"
    );
    assert_eq!(
        nodes("--node-count 2 --gpus-per-node 8 --vendor amd --exclude mi300x-1"),
        "mi300x-[2-3]"
    );
    fleet
        .ctl("place --gpus 88")
        .expect(0, "40]\n")
        .expect(0, "at most 800 GB/s each way");
    // One model, unless more are allowed, and never two vendors.
    fleet.ctl("place --gpus 161").expect(1, "are 160");
    fleet
        .ctl("place --gpus 256 --mixed-models")
        .expect(0, "256 GPUs");
    fleet
        .ctl("place --gpus 257 --mixed-models")
        .expect(1, "are 256");
    fleet
        .ctl("place --gpus 1 --model B200")
        .expect(1, "no GPU is known to be of that");
}

#[test]
fn groups_keep_a_job_under_few_switches() {
    let fleet = Fleet::start("hgx-h100=12");
    let groups = Edited::from_text(
        (0..4)
            .map(|leaf| {
                format!(
                    "SwitchName=l{leaf} Nodes=hgx-h100-[{}-{}]\n",
                    3 * leaf + 1,
                    3 * leaf + 3
                )
            })
            .collect::<String>()
            + "SwitchName=a Switches=l[0,2]\nSwitchName=b Switches=l[1,3]\n",
    );
    let nodes = |arguments: &str| {
        fleet
            .ctl(&format!("place -o hostlist --groups {groups} {arguments}"))
            .expect(0, "")
            .stdout
            .trim()
            .to_owned()
    };
    assert_eq!(nodes("--gpus 24 --busy hgx-h100-2:0"), "hgx-h100-[4-6]");
    assert_eq!(nodes("--gpus 16 --busy hgx-h100-11"), "hgx-h100-[10,12]");
    assert_eq!(
        nodes("--gpus 48 --busy hgx-h100-8:0"),
        "hgx-h100-[4-6,10-12]"
    );
}

#[test]
fn a_guarantee_is_never_relaxed() {
    let fleet = Fleet::start("gb200-nvl72=19,pcie-l40s=1");
    for (arguments, unmet, message) in [
        (
            "--gpus 73 --same-domain",
            "one_domain",
            "the largest free healthy domain has 72 GPUs",
        ),
        ("--gpus 9 --same-node", "one_node", "on one are 8"),
        ("--gpus 2 --model L40S --linked", "linked", "PCIe (PIX)"),
        (
            "--gpus 8 --min-bandwidth 1TB/s",
            "min_bytes_per_second",
            "no set is sure to have 1000 GB/s",
        ),
        (
            "--gpus 73 --min-bandwidth 1GB/s",
            "min_bytes_per_second",
            "at most",
        ),
        (
            "--gpus 5 --model L40S --near-nic",
            "nic_near_each_gpu",
            "NIC",
        ),
    ] {
        let refusal = fleet
            .ctl(&format!("place -o json {arguments}"))
            .expect(1, message)
            .json()["refusal"]
            .take();
        assert!(
            refusal["unmet"] == unmet && refusal["bestOnOffer"]["nodes"].is_array(),
            "{arguments}: {refusal}"
        );
    }
    assert_eq!(
        chosen(fleet.ctl("place -o json --gpus 4 --model L40S --near-nic")),
        "pcie-l40s-1:0,1,4,5"
    );
    assert_eq!(
        chosen(fleet.ctl("place -o json --gpus 5 --linked --near-nic --busy gb200-nvl72-[3-18]")),
        "gb200-nvl72-1:0,1,2,3 gb200-nvl72-2:0"
    );
}

#[test]
fn a_busy_list_reads_as_typed_and_a_mistake_in_it_is_an_error() {
    let fleet = Fleet::start("gb200-nvl72=3");
    let busy = Edited::from_text(
        "\u{feff}# running\r\ngb200-nvl72-1\r\n\r\ngb200-nvl72-2 : 0, 1-2\ngb200-nvl72-3:\n",
    );
    assert_eq!(
        chosen(fleet.ctl(&format!("place -o json --gpus 1 --busy @{busy}"))),
        "gb200-nvl72-2:3"
    );
    fleet
        .ctl("place --gpus 1 --busy gb200-nvl72-4:0")
        .expect(2, "does not start with a node");
    fleet
        .ctl("place --gpus 1 --busy gb200-nvl72-1:4")
        .expect(2, "no GPU 4");
    fleet.ctl("place --gpus 0").expect(2, "give a number");
    fleet
        .ctl("place --gpus 2 --min-bandwidth 400Gb/s")
        .expect(2, "unit in bytes");
}

#[test]
fn grace_binds_to_the_numa_node_that_has_cpus() {
    Fleet::start("gb200-nvl72=1").ctl("bind --gpu 2,3").expect(
        0,
        "NCCL_IB_HCA==mlx5_2:1,mlx5_3:1\nTOPO_CPUS=72-143\nTOPO_NUMA=1\n",
    );
}

#[test]
fn a_gpu_that_may_be_busy_or_cannot_start_is_withheld() {
    use gputopo_proto::v1::RegistrationState;
    let cluster = Edited::new("hgx-h100=4", |nodes| {
        let uuids: Vec<String> = nodes[0]
            .devices
            .iter()
            .map(|gpu| gpu.uuid.clone())
            .collect();
        nodes[1]
            .devices
            .iter_mut()
            .zip(uuids)
            .for_each(|(gpu, uuid)| gpu.uuid = uuid);
        for fabric in nodes[2].devices.iter_mut().flat_map(|gpu| &mut gpu.fabric) {
            fabric
                .nvlink
                .as_mut()
                .unwrap()
                .set_state(RegistrationState::InProgress);
            fabric.state_since_uptime_ms = Some(u64::MAX);
        }
        nodes[3].devices.truncate(6);
    });
    cluster
        .ctl("check")
        .expect(1, "6 GPUs on a board for 8")
        .expect(1, "fabric-starting");
    cluster.ctl("place --gpus 7").expect(1, "are 6");
    cluster
        .ctl("place --gpus 1 --busy hgx-h100-4:3")
        .expect(2, "indexes may have shifted");
}

#[test]
fn an_agent_that_has_moved_keeps_its_name_and_its_busy_gpus() {
    let mut snapshot = Fleet::start("ualoe-pod=1").ctl("snapshot").json();
    let (mut old, new) = (snapshot["nodes"][0].clone(), snapshot["nodes"][0].clone());
    (old["error"], old["node"]["agent"]["epoch"]) = ("gone".into(), "1".into());
    old["node"]["devices"][0]["uuid"] = "GPU-replaced".into();
    snapshot["nodes"] = serde_json::json!([old, new]);
    let cluster = Edited::from_text(snapshot.to_string());
    assert_eq!(
        chosen(cluster.ctl("place -o json --gpus 1 --busy ualoe-pod-1:0-2")),
        "ualoe-pod-1:3"
    );
    assert_eq!(
        cluster.ctl("check -o hostlist").expect(3, "stale").stdout,
        ""
    );
}

#[test]
fn a_node_that_is_about_to_be_drained_is_the_last_choice() {
    let fleet = Fleet::start("hgx-h100=3 --fault hgx-h100-1:nvlink-down:0");
    for (gpus, expected) in [
        (2, "hgx-h100-2\n"),
        (10, "hgx-h100-[2-3]\n"),
        (17, "hgx-h100-[1-3]\n"),
    ] {
        assert_eq!(
            fleet
                .ctl(&format!("place --gpus {gpus} -o hostlist"))
                .stdout,
            expected
        );
    }
}

#[test]
fn names_beside_a_file_must_match_it() {
    let (fleet, directory) = (Fleet::start("hgx-h100=3"), tempfile::tempdir().unwrap());
    let [snapshot, groups] =
        ["s.json", "g.conf"].map(|name| directory.path().join(name).display().to_string());
    std::fs::write(&snapshot, fleet.ctl("snapshot").stdout).unwrap();
    std::fs::write(&groups, "SwitchName=a Nodes=h100-[1-3]").unwrap();
    let run = |arguments: String| gputopo_tests::topoctl(&format!("{arguments} --from {snapshot}"));
    assert_eq!(
        chosen(run("place --gpus 1 -o json --nodes hgx-h100-3".into())),
        "hgx-h100-3:0"
    );
    run("place --gpus 1 --nodes hgx-h100-4".into()).expect(2, "hold no node hgx-h100-4");
    run(format!("place --gpus 9 --groups {groups}")).expect(2, "names none of the nodes");
    run(format!("diff {snapshot} --nodes hgx-h100-1"))
        .expect(0, "no hardware changes\nnot asked: hgx-h100-[2-3]");
}

#[test]
fn a_busy_list_may_have_idle_nodes_spaces_and_repeats() {
    let fleet = Fleet::start("hgx-h100=200");
    let place = |busy: &str| {
        let file = crate::Edited::from_text(busy);
        fleet.ctl(&format!(
            "place --gpus 8 -o hostlist --timeout 30s --busy @{file}"
        ))
    };
    place("hgx-h100-1: hgx-h100-2:0").expect(0, "hgx-h100-1\n");
    place("hgx-h100-1 : 0 , 1 hgx-h100-2: hgx-h100-3").expect(0, "hgx-h100-2\n");
    place("hgx-h100-1: hgx-h10-2:0").expect(2, "hgx-h10-2:0");

    let repeats = format!("hgx-h100-[1-199]:{}\n", ["0-7"; 512].join(","));
    place(&repeats.repeat(100)).expect(0, "hgx-h100-200\n");
    let partitions: Vec<String> = (0..9000).map(|number| format!("0.{number}")).collect();
    place(&format!("hgx-h100-[1-200]:{}", partitions.join(","))).expect(2, "past the limit");
}
