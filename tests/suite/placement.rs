//! `topoctl place`, `bind` and `explain`.

mod answers;

use gputopo_proto::v1::{Node, PlacedNode, RegistrationState, Snapshot};
use gputopo_tests::{Fleet, Output, topoctl};

use crate::Edited;

/// The GPUs in the output of `place -o json`, as `node:0,1 node:2`.
#[track_caller]
fn gpus_in(output: Output) -> String {
    let nodes = output.expect(0, "").json()["nodes"].take();
    let nodes: Vec<PlacedNode> = serde_json::from_value(nodes).unwrap();
    let shares: Vec<String> = nodes.iter().map(share_text).collect();
    shares.join(" ")
}

fn share_text(node: &PlacedNode) -> String {
    let indexes: Vec<String> = node.gpus.iter().map(|gpu| gpu.index.to_string()).collect();
    format!("{}:{}", node.name, indexes.join(","))
}

fn place(fleet: &Fleet, arguments: &str) -> Output {
    fleet.ctl(&format!("place {arguments}"))
}

#[track_caller]
fn assert_gpus(fleet: &Fleet, arguments: &str, expected: &str) {
    let output = place(fleet, &format!("-o json {arguments}"));
    assert_eq!(gpus_in(output), expected, "{arguments}");
}

#[track_caller]
fn assert_nodes(fleet: &Fleet, arguments: &str, expected: &str) {
    let output = place(fleet, &format!("-o hostlist {arguments}")).expect(0, "");
    assert_eq!(output.stdout, format!("{expected}\n"), "{arguments}");
}

#[test]
fn within_a_node_links_come_first_and_then_closeness() {
    let fleet = Fleet::start("dgx1-v100=1,pcie-l40s=1");
    for (arguments, expected) in [
        ("--gpus 2", "dgx1-v100-1:2,3"),
        ("--gpus 4 --busy dgx1-v100-1:0", "dgx1-v100-1:4,5,6,7"),
        ("--gpus 2 --include dgx1-v100-1:1", "dgx1-v100-1:1,2"),
        (
            "--gpus 2 --model l40s --busy pcie-l40s-1:0",
            "pcie-l40s-1:2,3",
        ),
        (
            "--gpus 1 --min-memory 40GB --busy pcie-l40s-1:4",
            "pcie-l40s-1:5",
        ),
    ] {
        assert_gpus(&fleet, arguments, expected);
    }
    place(&fleet, "--gpus 4").expect(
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
    let fleet = Fleet::start("hgx-h100=2 --fault hgx-h100-1:nvlink-down:0,hgx-h100-2:gpu-lost:7");
    assert_gpus(&fleet, "--gpus 7", "hgx-h100-1:1,2,3,4,5,6,7");
    place(&fleet, "--gpus 8 --same-node").expect(1, "the most free healthy GPUs on one are 7");
    place(&fleet, "--gpus 8 --same-node --allow-degraded").expect(0, "425 GB/s");
    place(&fleet, "--gpus 1 --include hgx-h100-2:7")
        .expect(1, "hgx-h100-2 gpu7 has the finding gpu-lost");
    place(&fleet, "--gpus 1 --include hgx-h100-2:1 --busy hgx-h100-2")
        .expect(1, "hgx-h100-2 gpu1 is busy");
    place(&fleet, "--gpus 1 --busy hgx-h100-1,hgx-h100-2:0").expect(2, "put a space between nodes");
    place(&fleet, "--gpus 1 --model A100").expect(1, "no GPU is known to be of that");
    place(&fleet, "--gpus 15").expect(1, "are 14");
}

#[test]
fn a_silent_node_is_named_and_a_job_is_placed_without_it() {
    // Only the silent node is asked with a short timeout, so a busy machine cannot fail the other.
    let fleet = Fleet::start("hgx-h100=1,pcie-l40s=1 --fault hgx-h100-1:silent");
    let targets = fleet.targets();
    let mut snapshot = snapshot_of(&format!(
        "hgx-h100-1={} --timeout 100ms",
        targets[0].address
    ));
    let sound = snapshot_of(&format!("pcie-l40s-1={}", targets[1].address));
    snapshot.nodes.extend(sound.nodes);
    let cluster = Edited::from_text(serde_json::to_string(&snapshot).unwrap());

    cluster
        .ctl("place --gpus 8")
        .expect(0, "8 GPUs on pcie-l40s-1")
        .expect(0, "hgx-h100-1: no answer");
    cluster.ctl("place --gpus 9").expect(1, "are 8");
    cluster
        .ctl("place --gpus 1 --include hgx-h100-1:0")
        .expect(1, "cannot be: hgx-h100-1: no answer");
}

/// `arguments` are the value of `--nodes`, and any further flags.
fn snapshot_of(arguments: &str) -> Snapshot {
    let output = topoctl(&format!("snapshot --nodes {arguments}"));
    serde_json::from_str(&output.stdout).unwrap()
}

#[test]
fn a_gpu_whose_port_is_dead_stays_out_of_jobs_that_span_nodes_and_of_no_others() {
    let fleet = Fleet::start("hgx-h100=2 --fault hgx-h100-1:nic-down:3");
    assert_gpus(
        &fleet,
        "--gpus 8 --busy hgx-h100-2",
        "hgx-h100-1:0,1,2,3,4,5,6,7",
    );
    assert_gpus(&fleet, "--gpus 1 --include hgx-h100-1:3", "hgx-h100-1:3");
    assert_gpus(
        &fleet,
        "--gpus 15",
        "hgx-h100-1:0,1,2,4,5,6,7 hgx-h100-2:0,1,2,3,4,5,6,7",
    );
    place(&fleet, "--gpus 16").expect(1, "are 15; that leaves out 1 GPU");
    place(&fleet, "--node-count 2 --gpus-per-node 8").expect(1, "are 1; that leaves out 1 node");
    place(&fleet, "--gpus 9 --include hgx-h100-1:3").expect(
        1,
        "hgx-h100-1 gpu3 has the finding nic-down, so it cannot join a job that spans nodes",
    );
}

#[test]
fn larger_jobs_take_the_tightest_domain_and_then_the_fewest() {
    let fleet = Fleet::start("gb200-nvl72=40,hgx-h100=12,mi300x=12");
    for (arguments, expected) in [
        ("--gpus 16", "gb200-nvl72-[37-40]"),
        (
            "--gpus 20 --busy gb200-nvl72-[19-22]",
            "gb200-nvl72-[23-27]",
        ),
        (
            "--gpus 9 --busy gb200-nvl72-39:0,1,2",
            "gb200-nvl72-[37-39]",
        ),
        (
            "--node-count 2 --gpus-per-node 3 --busy gb200-nvl72-40:1 --include gb200-nvl72-38:3",
            "gb200-nvl72-[38,40]",
        ),
        (
            "--node-count 2 --gpus-per-node 8 --vendor amd --exclude mi300x-1",
            "mi300x-[2-3]",
        ),
        // One whole rack must go, and the rest comes from the rack that is begun.
        (
            "--gpus 88 --busy gb200-nvl72-1:0",
            "gb200-nvl72-[2-5,19-36]",
        ),
    ] {
        assert_nodes(&fleet, arguments, expected);
    }
    place(&fleet, "--gpus 88").expect(0, "at most 800 GB/s each way");
}

#[test]
fn a_job_gets_one_model_unless_more_are_allowed_and_never_two_vendors() {
    let fleet = Fleet::start("gb200-nvl72=40,hgx-h100=12,mi300x=12");
    place(&fleet, "--gpus 161").expect(1, "are 160");
    place(&fleet, "--gpus 256 --mixed-models").expect(0, "256 GPUs");
    place(&fleet, "--gpus 257 --mixed-models").expect(1, "are 256");
    place(&fleet, "--gpus 1 --model B200").expect(1, "no GPU is known to be of that");
}

#[test]
fn groups_keep_a_job_under_few_switches() {
    let fleet = Fleet::start("hgx-h100=12");
    let groups = Edited::from_text(concat!(
        "SwitchName=l0 Nodes=hgx-h100-[1-3]\n",
        "SwitchName=l1 Nodes=hgx-h100-[4-6]\n",
        "SwitchName=l2 Nodes=hgx-h100-[7-9]\n",
        "SwitchName=l3 Nodes=hgx-h100-[10-12]\n",
        "SwitchName=a Switches=l[0,2]\n",
        "SwitchName=b Switches=l[1,3]\n",
    ));
    for (arguments, expected) in [
        ("--gpus 24 --busy hgx-h100-2:0", "hgx-h100-[7-9]"),
        ("--gpus 16 --busy hgx-h100-11", "hgx-h100-[10,12]"),
        ("--gpus 48 --busy hgx-h100-8:0", "hgx-h100-[4-6,10-12]"),
    ] {
        assert_nodes(&fleet, &format!("--groups {groups} {arguments}"), expected);
    }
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
        let output = place(&fleet, &format!("-o json {arguments}")).expect(1, message);
        let refusal = &output.json()["refusal"];
        assert_eq!(refusal["unmet"], unmet, "{arguments}");
        assert!(refusal["bestOnOffer"]["nodes"].is_array(), "{refusal}");
    }
    assert_gpus(
        &fleet,
        "--gpus 4 --model L40S --near-nic",
        "pcie-l40s-1:0,1,4,5",
    );
    assert_gpus(
        &fleet,
        "--gpus 5 --linked --near-nic --busy gb200-nvl72-[3-18]",
        "gb200-nvl72-1:0,1,2,3 gb200-nvl72-2:0",
    );
}

#[test]
fn a_busy_list_reads_as_typed_and_a_mistake_in_it_is_an_error() {
    let fleet = Fleet::start("gb200-nvl72=3");
    let busy = Edited::from_text(
        "\u{feff}# running\r\ngb200-nvl72-1\r\n\r\ngb200-nvl72-2 : 0, 1-2\ngb200-nvl72-3:\n",
    );
    assert_gpus(
        &fleet,
        &format!("--gpus 1 --busy @{busy}"),
        "gb200-nvl72-2:3",
    );
    place(&fleet, "--gpus 1 --busy gb200-nvl72-4:0").expect(2, "does not start with a node");
    place(&fleet, "--gpus 1 --busy gb200-nvl72-1:4").expect(2, "no GPU 4");
    place(&fleet, "--gpus 0").expect(2, "give a number");
    place(&fleet, "--gpus 2 --min-bandwidth 400Gb/s").expect(2, "unit in bytes");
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
    let cluster = Edited::new("hgx-h100=4", |nodes| {
        let [original, copy, starting, short] = nodes else {
            panic!("the fleet has four nodes");
        };
        copy_uuids(original, copy);
        restart_fabric(starting);
        short.devices.truncate(6);
    });
    cluster
        .ctl("check")
        .expect(1, "6 GPUs on a board for 8")
        .expect(1, "fabric-starting");
    cluster.ctl("place --gpus 7").expect(1, "are 6");
    cluster.ctl("place --gpus 1 --busy hgx-h100-4:3").expect(
        1,
        "hgx-h100-4 was left out: a GPU is missing that we never saw, so indexes may have shifted",
    );
}

fn copy_uuids(from: &Node, to: &mut Node) {
    for (original, copy) in from.devices.iter().zip(&mut to.devices) {
        copy.uuid.clone_from(&original.uuid);
    }
}

fn restart_fabric(node: &mut Node) {
    for fabric in node.devices.iter_mut().flat_map(|gpu| &mut gpu.fabric) {
        let nvlink = fabric.nvlink.as_mut().unwrap();
        nvlink.set_state(RegistrationState::InProgress);
        // A time in the future stays recent, however long the agent has been up.
        fabric.state_since_uptime_ms = Some(u64::MAX);
    }
}

#[test]
fn an_agent_that_has_moved_keeps_its_name_and_its_busy_gpus() {
    let mut snapshot = Fleet::start("ualoe-pod=1").ctl("snapshot").json();
    let new = snapshot["nodes"][0].take();
    let mut old = new.clone();
    old["error"] = "gone".into();
    old["node"]["agent"]["epoch"] = "1".into();
    old["node"]["devices"][0]["uuid"] = "GPU-replaced".into();
    snapshot["nodes"] = serde_json::json!([old, new]);
    let cluster = Edited::from_text(snapshot.to_string());
    assert_eq!(
        gpus_in(cluster.ctl("place -o json --gpus 1 --busy ualoe-pod-1:0-2")),
        "ualoe-pod-1:3"
    );
    let failed_nodes = cluster.ctl("check -o hostlist").expect(3, "stale").stdout;
    assert_eq!(failed_nodes, "");
}

#[test]
fn a_node_that_is_about_to_be_drained_is_the_last_choice() {
    let fleet = Fleet::start("hgx-h100=3 --fault hgx-h100-1:nvlink-down:0");
    assert_nodes(&fleet, "--gpus 2", "hgx-h100-2");
    assert_nodes(&fleet, "--gpus 10", "hgx-h100-[2-3]");
    assert_nodes(&fleet, "--gpus 17", "hgx-h100-[1-3]");
}

#[test]
fn names_beside_a_file_must_match_it() {
    let snapshot = Edited::from_text(Fleet::start("hgx-h100=3").ctl("snapshot").stdout);
    let groups = Edited::from_text("SwitchName=a Nodes=h100-[1-3]");
    assert_eq!(
        gpus_in(snapshot.ctl("place --gpus 1 -o json --nodes hgx-h100-3")),
        "hgx-h100-3:0"
    );
    snapshot
        .ctl("place --gpus 1 --nodes hgx-h100-4")
        .expect(2, "hold no node hgx-h100-4");
    snapshot
        .ctl(&format!("place --gpus 9 --groups {groups}"))
        .expect(2, "names none of the nodes");
    snapshot
        .ctl(&format!("diff {snapshot} --nodes hgx-h100-1"))
        .expect(0, "no hardware changes\nnot asked: hgx-h100-[2-3]");
}

fn place_a_whole_node(fleet: &Fleet, busy: &str) -> Output {
    let file = Edited::from_text(busy);
    place(
        fleet,
        &format!("--gpus 8 -o hostlist --timeout 30s --busy @{file}"),
    )
}

#[test]
fn a_busy_list_may_have_idle_nodes_spaces_and_repeats() {
    let fleet = Fleet::start("hgx-h100=200");
    place_a_whole_node(&fleet, "hgx-h100-1: hgx-h100-2:0").expect(0, "hgx-h100-1\n");
    place_a_whole_node(&fleet, "hgx-h100-1 : 0 , 1 hgx-h100-2: hgx-h100-3")
        .expect(0, "hgx-h100-2\n");
    place_a_whole_node(&fleet, "hgx-h100-1: hgx-h10-2:0").expect(2, "hgx-h10-2:0");

    let repeats = format!("hgx-h100-[1-199]:{}\n", ["0-7"; 512].join(","));
    place_a_whole_node(&fleet, &repeats.repeat(100)).expect(0, "hgx-h100-200\n");

    let partitions: Vec<String> = (0..9000).map(|number| format!("0.{number}")).collect();
    let too_many = format!("hgx-h100-[1-200]:{}", partitions.join(","));
    place_a_whole_node(&fleet, &too_many).expect(2, "past the limit");
}
