//! Trees from the output of `ibnetdiscover`.

use std::fs;

use fastrand::Rng;
use gputopo_client::{Groups, InputErrorKind, hosts};
use gputopo_tests::fabric::{Fabric, RailPlan};

use super::{assert_refused, conf};

const TWO_PODS: RailPlan = RailPlan {
    pods: 2,
    units_per_pod: 2,
    nodes_per_unit: 8,
    rails: 4,
    spines_per_pod: 2,
};

const TREE_OF_TWO_PODS: [&str; 7] = [
    "SwitchName=u1-rail0 Nodes=hgx-h100-[1-8]",
    "SwitchName=u2-rail0 Nodes=hgx-h100-[9-16]",
    "SwitchName=u3-rail0 Nodes=hgx-h100-[17-24]",
    "SwitchName=u4-rail0 Nodes=hgx-h100-[25-32]",
    "SwitchName=p1-spine1 Switches=u1-rail0,u2-rail0",
    "SwitchName=p2-spine1 Switches=u3-rail0,u4-rail0",
    "SwitchName=core1 Switches=p1-spine1,p2-spine1",
];

fn tree(text: &str) -> Vec<String> {
    conf(text, &["hgx-h100-1"])
}

#[track_caller]
fn assert_has(fabric: &Fabric, statements: &[&str]) {
    let tree = tree(&fabric.records());
    for statement in statements {
        assert!(tree.iter().any(|own| own == statement), "{tree:#?}");
    }
}

#[test]
fn nodes_that_share_their_rails_are_one_leaf_in_every_form() {
    let fabric = TWO_PODS.build();
    let records = fabric.records();
    let rows = fabric.port_rows();
    let mut shuffled: Vec<&str> = rows.lines().collect();
    Rng::with_seed(1).shuffle(&mut shuffled);
    for text in [
        &records,
        &rows,
        &shuffled.join("\n"),
        &format!("[root@login ~]# ibnetdiscover\nibwarn: [7] no answer\n{records}$ \n"),
        &format!("\u{feff}{}", rows.replace('\n', " \r\n")),
        &records.replace('\t', "    "),
        &rows.replace(' ', "\u{a0}"),
        &records.repeat(2),
    ] {
        assert_eq!(tree(text), TREE_OF_TWO_PODS);
    }
}

#[test]
fn a_dead_port_and_a_stray_cable_leave_a_node_with_its_sisters() {
    let mut fabric = TWO_PODS.build();
    fabric.add_nodes(33..=33, &["u1-rail0", "u1-rail1"]);
    fabric.add_nodes(34..=34, &["u2-rail0", "u2-rail1", "u2-rail2", "u4-rail3"]);
    let mut expected = TREE_OF_TWO_PODS;
    expected[0] = "SwitchName=u1-rail0 Nodes=hgx-h100-[1-8,33]";
    expected[1] = "SwitchName=u2-rail0 Nodes=hgx-h100-[9-16,34]";
    assert_eq!(tree(&fabric.records()), expected);
}

#[test]
fn a_server_on_a_core_switch_and_a_nearly_empty_leaf_keep_the_pods_apart() {
    let mut fabric = TWO_PODS.build();
    fabric.plug("manager mlx5_0", "core2");
    fabric.plug("late mlx5_0", "new-leaf");
    fabric.link("new-leaf", "p2-spine1");
    fabric.link("new-leaf", "p2-spine2");
    assert_has(
        &fabric,
        &[
            "SwitchName=p1-spine1 Switches=u1-rail0,u2-rail0",
            "SwitchName=p2-spine1 Switches=new-leaf,u3-rail0,u4-rail0",
            "SwitchName=core1 Switches=core2,p1-spine1,p2-spine1",
        ],
    );
}

#[test]
fn a_storage_switch_that_all_nodes_share_does_not_make_them_one_group() {
    let mut fabric = TWO_PODS.build();
    for node in 1..=32 {
        fabric.plug(&format!("hgx-h100-{node} mlx5_9"), "z-storage");
    }
    assert_eq!(tree(&fabric.records()), TREE_OF_TWO_PODS);
}

#[test]
fn storage_switches_that_divide_a_unit_do_not_split_its_group() {
    let mut fabric = Fabric::default();
    fabric.add_nodes(1..=4, &["a", "b", "c", "d", "x"]);
    fabric.add_nodes(5..=8, &["a", "b", "c", "d", "y"]);
    assert_eq!(
        tree(&fabric.records()),
        ["SwitchName=a Nodes=hgx-h100-[1-8]"]
    );
}

#[test]
fn rails_that_never_meet_are_one_island_for_the_nodes_that_are_on_all() {
    let mut fabric = Fabric::default();
    fabric.add_nodes(1..=4, &["a1", "b1"]);
    fabric.add_nodes(5..=8, &["a2", "b2"]);
    for (leaf, spine) in [("a1", "sa"), ("a2", "sa"), ("b1", "sb"), ("b2", "sb")] {
        fabric.link(leaf, spine);
    }
    assert_has(&fabric, &["SwitchName=sa Switches=a[1-2]"]);
}

#[test]
fn a_server_on_two_fabrics_does_not_join_them() {
    let mut fabric = Fabric::default();
    fabric.add_nodes(1..=4, &["a"]);
    fabric.add_nodes(5..=7, &["b"]);
    fabric.plug("storage mlx5_0", "a");
    fabric.plug("storage mlx5_1", "b");
    let tree = tree(&fabric.records());
    assert_eq!(tree[3..], ["SwitchName=a-3 Switches=a,a-2"], "{tree:#?}");
}

#[test]
fn a_long_chain_of_switches_is_one_island() {
    let mut fabric = Fabric::default();
    fabric.add_nodes(1..=1, &["s0"]);
    fabric.add_nodes(2..=2, &["s100"]);
    for switch in 0..100 {
        fabric.link(&format!("s{switch}"), &format!("s{}", switch + 1));
    }
    assert_has(&fabric, &["SwitchName=s50 Switches=s[0,100]"]);
}

#[test]
fn an_adapter_that_names_no_one_machine_is_left_out() {
    let mut fabric = Fabric::default();
    for description in [
        "hgx-h100-1 mlx5_0",
        "bare-name",
        "MT4129 ConnectX7   Mellanox Technologies",
        "Mellanox Technologies Aggregation Node",
        "localhost.localdomain HCA-1",
        " HCA-1",
        "clone mlx5_0",
        "clone mlx5_0",
        "a,b[1] mlx5_0",
    ] {
        fabric.plug(description, "leaf");
    }
    assert_eq!(
        tree(&fabric.records()),
        ["SwitchName=leaf Nodes=bare-name,hgx-h100-1"]
    );
}

#[test]
fn a_node_is_found_whatever_its_domain_and_case_and_keeps_the_clusters_name() {
    let mut fabric = Fabric::default();
    fabric.plug("GPU1 mlx5_0", "leaf");
    fabric.plug("gpu2.ib.example mlx5_0", "leaf");
    assert_eq!(
        conf(&fabric.records(), &["gpu1.example", "gpu2"]),
        ["SwitchName=leaf Nodes=gpu2,gpu1.example"]
    );
}

#[test]
fn the_name_from_a_name_map_is_the_one_in_the_switchs_record() {
    let mut fabric = Fabric::default();
    fabric.plug("old-name mlx5_0", "leaf");
    let mapped = fabric.records().replacen("old-name", "hgx-h100-1", 1);
    assert_eq!(tree(&mapped), ["SwitchName=leaf Nodes=hgx-h100-1"]);
}

#[test]
fn a_switch_without_a_name_of_its_own_goes_by_its_guid() {
    let mut fabric = Fabric::default();
    fabric.add_nodes(1..=1, &["x"]);
    let records = fabric.records();
    for (description, name) in [
        ("Quantum Mellanox Technologies", "switch-1000"),
        ("MF0;big:MCS8500/L02/U1", "big-L02"),
        ("rack 4: \"top\"", "rack-4-top"),
        ("", "switch-1000"),
    ] {
        let text = records.replace("MF0;x:MQM9700/U1", description);
        assert_eq!(tree(&text), [format!("SwitchName={name} Nodes=hgx-h100-1")]);
    }
}

#[test]
fn any_fabric_becomes_a_tree_with_each_node_once() {
    let mut random = Rng::with_seed(3);
    for _ in 0..200 {
        let mut fabric = Fabric::default();
        let switches = random.usize(2..12);
        let nodes = random.usize(1..30);
        for node in 1..=nodes {
            let leaves = (0..random.usize(1..4)).map(|_| format!("s{}", random.usize(..switches)));
            fabric.add_nodes(node..=node, &leaves.collect::<Vec<_>>());
        }
        for _ in 0..random.usize(..12) {
            let one = random.usize(..switches);
            let other = one + random.usize(1..6);
            fabric.link(&format!("s{one}"), &format!("s{other}"));
        }
        let tree = tree(&fabric.records());
        let mut members = Vec::new();
        for statement in &tree {
            members.extend(hosts::expand(statement.rsplit_once('=').unwrap().1).unwrap());
        }
        let listed = members.len();
        members.sort();
        members.dedup();
        assert_eq!(members.len(), listed, "{tree:#?}");
        members.retain(|member| member.starts_with("hgx"));
        assert_eq!(members.len(), nodes, "{tree:#?}");
    }
}

#[test]
fn output_that_cannot_be_trusted_is_refused() {
    let records = TWO_PODS.build().records();
    let first_spine = records.find("# \"MF0;p1-spine1").unwrap();
    assert_refused(&records[..first_spine], "line 17: `[9]");
    let second_record = records.match_indices("vendid").nth(1).unwrap().0;
    assert_refused(&records[..second_record], "cut short");
    assert_refused("Ca\t1 \"H-0000000000001001\"\t# \"n1 HCA-1\"", "no switch");
    assert_refused("Ca\t : 0x1001 ports 1 \"n1 HCA-1\"", "has no cables");
    let mut nameless = Fabric::default();
    nameless.plug("MT4123 ConnectX6 Mellanox Technologies", "leaf");
    assert_refused(&nameless.records(), "rdma-ndd");
}

#[test]
fn a_fabric_may_be_larger_than_a_file_of_slurms() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let records = TWO_PODS.build().records();
    for (start, limit_mib) in [("SwitchName=a Nodes=n\n", 16), (&records, 256)] {
        fs::write(&file, start).unwrap();
        file.as_file().set_len((limit_mib << 20) + 1).unwrap();
        let error = Groups::read(file.path()).unwrap_err();
        assert_eq!(error.kind(), InputErrorKind::TooLarge);
        assert!(error.to_string().ends_with(&format!(" {limit_mib} MiB")));
    }
}
