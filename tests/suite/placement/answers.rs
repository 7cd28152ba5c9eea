//! What `place`, `explain` and `bind` say of faults, and of where a job is.

use std::fs;

use gputopo_tests::{Aggregator, Fleet, eventually, reserved_address, topoctl};

use super::{assert_nodes, place};
use crate::Edited;

const ODD_AND_EVEN: &str = "SwitchName=odd Nodes=hgx-h100-[1,3,5,7]\n\
    SwitchName=even Nodes=hgx-h100-[2,4,6,8]\nSwitchName=spine Switches=odd,even\n";

#[test]
fn sound_nodes_go_first_and_the_warnings_on_the_rest_are_listed() {
    let fleet = Fleet::start("hgx-h100=4 --fault hgx-h100-1:pcie-width:0,hgx-h100-2:nic-slow:5");
    assert_nodes(&fleet, "--gpus 1", "hgx-h100-3");
    assert_nodes(&fleet, "--gpus 8", "hgx-h100-3");
    assert_nodes(&fleet, "--gpus 16", "hgx-h100-[3-4]");

    let three_nodes = "--node-count 3 --gpus-per-node 8";
    place(&fleet, three_nodes)
        .expect(0, "at hgx-h100-1: the PCIe link of gpu0")
        .expect(0, "warning: hgx-h100-1 gpu0 0000:19:00.0 has pcie-width: ");
    let in_brief = place(&fleet, &format!("{three_nodes} -o hostlist")).expect(0, "has pcie-width");
    assert_eq!(in_brief.stdout, "hgx-h100-[1,3-4]\n");
    let json = place(&fleet, "--gpus 32 -o json").expect(0, "").json();
    assert_eq!(json["warnings"][1]["code"], "nic-slow");
    assert_eq!(json["warnings"][1]["severity"], "warn");
    assert_eq!(
        json["bottleneck"]["location"],
        "hgx-h100-2: the port mlx5_5:1 of gpu5"
    );
}

#[test]
fn the_faster_network_wins_whichever_model_is_listed_first() {
    assert_nodes(
        &Fleet::start("dgx1-v100=2,hgx-h100=2"),
        "--gpus 16",
        "hgx-h100-[1-2]",
    );
}

#[test]
fn nodes_come_in_rank_order_with_their_leaves_and_domains() {
    let fleet = Fleet::start("hgx-h100=8");
    let groups = Edited::from_text(ODD_AND_EVEN);
    let job = format!("--groups {groups} --node-count 6 --gpus-per-node 8");
    assert_nodes(&fleet, &job, "hgx-h100-[1,3,5,7],hgx-h100-[2,4]");
    place(&fleet, &job).expect(
        0,
        "  hgx-h100-[1,3,5,7] under odd\n  hgx-h100-[2,4] under even\n",
    );

    let racks = Fleet::start("gb200-nvl72=36");
    assert_nodes(&racks, "--gpus 128", "gb200-nvl72-[1-32]");
    assert_nodes(
        &racks,
        "--gpus 128 --segment 16",
        "gb200-nvl72-[1-16,19-34]",
    );
    let json = place(&racks, "--gpus 128 --segment 16 -o json").json();
    assert_eq!(json["nodes"][0]["domainId"], json["nodes"][15]["domainId"]);
    assert_ne!(json["nodes"][15]["domainId"], json["nodes"][16]["domainId"]);
    place(&racks, "--gpus 144 --segment 12").expect(1, "only 24 free healthy nodes");
    place(&racks, "--gpus 100 --segment 16").expect(2, "whole segments of 16 nodes");
    assert_nodes(
        &racks,
        "--gpus 4 --busy gb200-nvl72-[19-35]",
        "gb200-nvl72-36",
    );
}

#[test]
fn a_refusal_says_whether_to_ask_again() {
    let fleet = Fleet::start("gb200-nvl72=2 --fault gb200-nvl72-2:gpu-lost");
    for (arguments, expected) in [
        (
            "--gpus 7 --busy gb200-nvl72-1:0",
            "once other jobs have ended",
        ),
        ("--gpus 8 --same-domain", "until something is repaired"),
        ("--gpus 9", "never"),
    ] {
        place(&fleet, arguments).expect(1, expected);
    }
    let whole_tray = [0, 1, 2, 3].map(|gpu| format!("gb200-nvl72-2:fabric-failed:{gpu}"));
    let outside = Fleet::start(&format!("gb200-nvl72=2 --fault {}", whole_tray.join(",")));
    place(&outside, "--gpus 8 --same-domain").expect(1, "cannot be seen now");
    place(&outside, "--gpus 9 --same-domain").expect(1, "never");
    let unseen = fleet.ctl_without("gb200-nvl72-2", "place --gpus 9 -o json");
    assert_eq!(unseen.json()["refusal"]["prospect"], "PROSPECT_UNKNOWN");
}

#[test]
fn a_fault_that_hides_what_a_node_could_do_does_not_give_never() {
    for (preset, fault, arguments) in [
        ("gb200-nvl72", "fabric-split", "--gpus 12 --same-domain"),
        ("gb200-nvl72", "fabric-split", "--gpus 12 --segment 3"),
        (
            "hgx-h100",
            "link-slow",
            "--gpus 8 --min-bandwidth 450GB/s --exclude hgx-h100-[1,3]",
        ),
        ("hgx-h100", "flat-topology", "--gpus 24 --near-nic"),
        ("hgx-h100", "no-gpus", "--gpus 24 --busy hgx-h100-2:0"),
        ("hgx-h100", "duplicate-gpu", "--gpus 24"),
    ] {
        let fleet = Fleet::start(&format!("{preset}=3 --fault {preset}-2:{fault}"));
        let output = place(&fleet, arguments).expect(1, "no placement");
        assert!(!output.stderr.contains("never"), "{fault}: {output:#?}");
    }
    let pasted = Edited::from_text("\tGPU0\tGPU1\nGPU0\t X \tNV18\nGPU1\tNV18\t X \n");
    for flag in [
        "--model H100",
        "--min-memory 10GB",
        "--min-bandwidth 100GB/s",
    ] {
        pasted
            .ctl(&format!("place --gpus 2 {flag}"))
            .expect(1, "cannot be seen now");
    }
    pasted.ctl("place --gpus 3").expect(1, "never");
}

#[test]
fn the_aggregator_does_not_say_never_just_after_a_node_has_left() {
    let fleet = Fleet::start("hgx-h100=2");
    let aggregator = fleet.aggregator();
    aggregator.ctl("place --gpus 17").expect(1, "never");
    let members = fs::read_to_string(fleet.path("nodes.txt")).unwrap();
    fs::write(fleet.path("fewer.txt"), members.lines().next().unwrap()).unwrap();
    fs::rename(fleet.path("fewer.txt"), fleet.path("nodes.txt")).unwrap();
    eventually("the node has left", || {
        aggregator.ctl("place --gpus 16").code == 1
    });
    aggregator
        .ctl("place --gpus 16")
        .expect(1, "cannot be seen now");
}

#[test]
fn a_node_whose_ports_are_all_slow_is_no_better_than_one_with_a_warning() {
    let cluster = Edited::new("hgx-h100=3 --fault hgx-h100-2:link-slow", |nodes| {
        for port in nodes[0].nics.iter_mut().flat_map(|nic| &mut nic.ports) {
            port.bytes_per_second = Some(1_250_000_000);
            port.best_bytes_per_second = None;
        }
    });
    cluster
        .ctl("check")
        .expect(0, "fastest RDMA port in Gb/s: 10; 2 other");
    cluster
        .ctl("place --gpus 16")
        .expect(0, "16 GPUs on hgx-h100-[2-3]");
}

#[test]
fn explain_counts_the_ports_that_are_left_and_sees_two_vendors() {
    let fleet = Fleet::start("hgx-h100=2,mi300x=1 --fault hgx-h100-2:nic-down");
    fleet
        .ctl("explain hgx-h100-[1-2]")
        .expect(1, "at most 350 GB/s each way, at hgx-h100-2: its NICs");
    fleet
        .ctl("explain hgx-h100-1 mi300x-1")
        .expect(0, "it has GPUs of two vendors");
}

#[test]
fn a_name_may_be_that_of_a_node_which_has_not_answered() {
    let fleet = Fleet::start("hgx-h100=2");
    let members = format!("{} --nodes {}", fleet.nodes_flag(), reserved_address());
    let ask = |flags: &str| topoctl(&format!("place --gpus 8 -o hostlist {members} {flags}"));
    let output = ask("--busy hgx-h100-[1,3]:0").expect(0, "hgx-h100-3: ignored");
    assert_eq!(output.stdout, "hgx-h100-2\n");
    ask("--busy hgx-h100-3 --exclude hgx-h100-4").expect(2, "no node is named `hgx-h100-[3-4]`");
    ask("--busy 127.9.9.9").expect(2, "no node is named");
    let by_address = format!(
        "--nodes {},{}",
        fleet.targets()[0].address,
        reserved_address()
    );
    topoctl(&format!("place --gpus 8 --busy hgx-h100-1 {by_address}"))
        .expect(2, "does not start with a node");
    place(&fleet, "--gpus 8 --exclude hgx-h100-3").expect(2, "no node is named");

    let empty = Edited::from_text("");
    place(&fleet, &format!("--gpus 8 --busy @{empty}")).expect(0, "is empty");
}

#[test]
fn explain_leads_with_its_answer_and_blames_no_sound_node() {
    let fleet = Fleet::start("hgx-h100=8 --fault hgx-h100-4:pcie-width:3,hgx-h100-8:xid:0");
    let report = fleet
        .ctl("explain hgx-h100-[3-5]")
        .expect(0, "at hgx-h100-4: the PCIe link of gpu3");
    let answer = "24 GPUs on hgx-h100-[3-5]: 1 warning on hgx-h100-4\n";
    assert!(report.stdout.starts_with(answer), "{report:#?}");
    fleet
        .ctl("explain hgx-h100-[1-3]")
        .expect(0, "no fault found")
        .expect(0, "at hgx-h100-[1-3]: the NICs of each");
    fleet
        .ctl("explain hgx-h100-8:1-2")
        .expect(0, "another part of hgx-h100-8 has failed");

    let apart = Edited::from_text(ODD_AND_EVEN.replace("odd,even", "odd"));
    fleet
        .ctl(&format!("explain hgx-h100-[1-2] --groups {apart}"))
        .expect(0, "it has nodes that have no switch in common")
        .expect(0, "hgx-h100-2 under even");
}

#[test]
fn explain_names_a_straggler_directly_and_through_the_aggregator() {
    let fleet = Fleet::start("hgx-h100=8 --fault hgx-h100-5:gpu-throttled:1");
    let aggregator = fleet.aggregator();
    let command = "explain hgx-h100-[1-8] --timeout 30s";
    for output in [fleet.ctl(command), aggregator.ctl(command)] {
        let lines: Vec<&str> = output.stdout.lines().collect();
        assert!(
            lines[0].contains("1 straggler on hgx-h100-5"),
            "{output:#?}"
        );
        assert!(lines[1].starts_with("hgx-h100-5 gpu1: 345 MHz, the other 63 at 1,"));
        assert!(lines[1].ends_with("thermal"), "{output:#?}");
    }
    let json = fleet.ctl(&format!("{command} -o json")).json();
    assert_eq!(json["stragglers"][0]["computeMhz"], 345);

    let snapshot = Edited::from_text(fleet.ctl("snapshot").stdout);
    assert!(snapshot.ctl("explain -o json").json()["stragglers"].is_null());
}

#[test]
fn an_old_snapshot_says_when_it_is_from() {
    let mut snapshot = Fleet::start("hgx-h100=1").ctl("snapshot").json();
    assert_eq!(
        Edited::from_text(snapshot.to_string())
            .ctl("place --gpus 1")
            .stderr,
        ""
    );
    snapshot["timeUnixMs"] = "1592222400000".into();
    let old = Edited::from_text(snapshot.to_string());
    for command in ["place --gpus 1", "status"] {
        old.ctl(command)
            .expect(0, "the snapshot is from 2020-06-15");
    }
}

#[test]
fn bind_fails_on_a_failed_gpu_and_warns_beside_it() {
    let fleet = Fleet::start("hgx-h100=1 --fault hgx-h100-1:needs-recovery:0");
    fleet
        .ctl("bind --gpu 0")
        .expect(1, "has needs-recovery")
        .expect(1, "CUDA_VISIBLE_DEVICES=");
    fleet.ctl("bind --gpu 1").expect(0, "has needs-recovery");
}

#[test]
fn through_the_aggregator_the_answers_are_the_same_and_use_its_groups() {
    let fleet = Fleet::start("hgx-h100=8 --fault hgx-h100-3:pcie-width");
    fs::write(fleet.path("groups"), ODD_AND_EVEN).unwrap();
    let groups = format!("--groups {}", fleet.path("groups").display());
    let flags = format!("{} {groups}", fleet.nodes_flag());
    let aggregator = Aggregator::start(&fleet.path("serve.sock"), &flags);
    eventually("it has every node", || aggregator.ctl("status").code == 0);
    for (command, status) in [
        ("place --gpus 48 --busy hgx-h100-1:0", 0),
        ("place --gpus 64 -o json", 0),
        ("place --gpus 65", 1),
        ("place --gpus 1 --busy hgx-h100-9", 2),
        ("place --gpus 1 --busy hgx-h100-1:8", 2),
        ("place --gpus 1 --exclude hgx-h100-9", 2),
        ("explain hgx-h100-[1-4]", 0),
        ("explain --gpu 1 -o csv", 0),
        ("explain hgx-h100-1:8", 2),
    ] {
        let direct = fleet.ctl(&format!("{command} {groups} --timeout 30s"));
        let relayed = aggregator.ctl(&format!("{command} --timeout 30s"));
        assert_eq!(
            (direct.code, relayed.code),
            (status, status),
            "{relayed:#?}"
        );
        assert_eq!(
            (direct.stdout, direct.stderr),
            (relayed.stdout, relayed.stderr)
        );
    }
    let among_two = aggregator.ctl("place --gpus 16 -o hostlist --nodes hgx-h100-[5-6]");
    assert_eq!(among_two.stdout, "hgx-h100-[5-6]\n");
    aggregator
        .ctl("place --gpus 1 --nodes hgx-h100-9")
        .expect(2, "no node is named");
    aggregator
        .ctl("bind --gpu 4 --nodes hgx-h100-2")
        .expect(0, "NCCL_IB_HCA==mlx5_4:1");
}
