//! NICs that are cabled to another rail than their sisters.

use fastrand::Rng;
use gputopo_client::check::{Code, Report};
use gputopo_client::{Assessment, Groups};
use gputopo_proto::v1::ListFindingsRequest;
use gputopo_tests::Fleet;
use gputopo_tests::fabric::Fabric;

use super::cluster_of;
use crate::Edited;

const RAILS: [&str; 4] = ["a", "b", "c", "d"];

/// Seven nodes that are cabled alike, and an eighth that has its NICs on these leaves.
fn unit_with(leaves: &[&str]) -> Fabric {
    let mut fabric = Fabric::default();
    fabric.add_nodes(1..=7, &RAILS);
    fabric.add_nodes(8..=8, leaves);
    fabric
}

fn report(fabric: &Fabric) -> Report {
    let names: Vec<String> = (1..=64).map(|node| format!("hgx-h100-{node}")).collect();
    let groups = Groups::parse(&fabric.records()).unwrap();
    Assessment::with_groups(&cluster_of(&names), &groups).into_report()
}

fn miscabled(fabric: &Fabric) -> Vec<String> {
    let findings = report(fabric).findings.into_iter();
    findings
        .filter(|finding| Code::of(finding) == Some(Code::NicMiscabled))
        .map(|finding| format!("{} {}", finding.node, finding.subject.unwrap().nic))
        .collect()
}

#[test]
fn check_names_two_swapped_cables_and_the_gpus_that_use_them() {
    let fleet = Fleet::start("hgx-h100=8");
    let fabric = unit_with(&["a", "c", "b", "d"]);
    for text in [fabric.records(), fabric.port_rows()] {
        let file = Edited::from_text(text);
        assert_eq!(
            fleet
                .ctl(&format!("check -o json --groups {file}"))
                .findings(),
            [
                "hgx-h100-8 warn nic-miscabled [1]",
                "hgx-h100-8 warn nic-miscabled [2]"
            ]
        );
        let message = "mlx5_1 port 1 is cabled to port 8 of c, the rail of mlx5_2 port 1; 7 sisters have it on b";
        fleet
            .ctl(&format!("check --quiet --fail-on warn --groups {file}"))
            .expect(1, message);
    }
}

#[test]
fn a_nic_that_the_fabric_calls_otherwise_is_found_by_its_guid() {
    let mut fabric = unit_with(&["a", "b", "c"]);
    let guid = fabric.plug("hgx-h100-8 mlx5_3", "a");
    let file = Edited::from_text(fabric.records().replace("mlx5_", "HCA-"));
    let cluster = Edited::new("hgx-h100=8", |nodes| {
        nodes[7].nics[5].guid = format!("0000:0000:0000:{guid:04x}");
    });
    let checked = cluster.ctl(&format!("check -o json --groups {file}"));
    assert_eq!(checked.findings(), ["hgx-h100-8 warn nic-miscabled [5]"]);
    assert_eq!(checked.json()["findings"][0]["subject"]["nic"], "mlx5_5");
}

#[tokio::test]
async fn the_service_lists_the_finding() {
    let fleet = Fleet::start("hgx-h100=8");
    let file = Edited::from_text(unit_with(&["a", "b", "c", "c"]).records());
    let (_server, mut client) = fleet.serve_with(&format!("--groups {file}")).await;
    let reply = client.list_findings(ListFindingsRequest::default()).await;
    let findings = reply.unwrap().into_inner().findings;
    let found: Vec<_> = findings
        .iter()
        .map(|finding| (finding.node.as_str(), finding.code.as_str()))
        .collect();
    assert_eq!(found, [("hgx-h100-8", "nic-miscabled")]);
}

#[test]
fn check_refuses_groups_that_show_no_cables() {
    let file = Edited::from_text("SwitchName=a Nodes=hgx-h100-1");
    Fleet::start("hgx-h100=1")
        .ctl(&format!("check --groups {file}"))
        .expect(2, "the output of ibnetdiscover");
}

#[test]
fn a_cable_to_another_unit_is_wrong_only_on_another_rail() {
    for (leaf, expected) in [("h", &[][..]), ("g", &["hgx-h100-8 mlx5_3"][..])] {
        let mut fabric = unit_with(&["a", "b", "c", leaf]);
        fabric.add_nodes(9..=16, &["e", "f", "g", "h"]);
        assert_eq!(miscabled(&fabric), expected);
    }
}

#[test]
fn two_rails_need_more_sisters_than_four() {
    for (rails, least_nodes) in [(2, 16), (4, 5), (8, 4)] {
        for nodes in [least_nodes - 1, least_nodes] {
            let mut leaves: Vec<String> = (0..rails).map(|rail| format!("r{rail}")).collect();
            let mut fabric = Fabric::default();
            fabric.add_nodes(2..=nodes, &leaves);
            leaves.swap(0, 1);
            fabric.add_nodes(1..=1, &leaves);
            let expected = if nodes == least_nodes { 2 } else { 0 };
            assert_eq!(miscabled(&fabric).len(), expected, "{rails} {nodes}");
        }
    }
}

#[test]
fn a_node_that_has_numbered_its_nics_anew_is_not_checked() {
    let fabric = unit_with(&["a", "c", "d"]);
    assert_eq!(miscabled(&fabric), [""; 0]);
    let not_checked = report(&fabric).not_checked;
    let rails = not_checked.iter().find(|skipped| skipped.check == "rails");
    assert_eq!(rails.unwrap().nodes, "hgx-h100-[8-64]");
}

#[test]
fn storage_ports_in_any_order_neither_give_a_finding_nor_hide_one() {
    let mut random = Rng::with_seed(7);
    for _ in 0..20 {
        let mut fabric = Fabric::default();
        for node in 1..=64 {
            let mut leaves =
                ["a", "b", "c", "d", "x", "y"].map(|leaf| format!("{leaf}{}", node / 16));
            random.shuffle(&mut leaves[4..]);
            if node == 20 {
                leaves.swap(0, 3);
            }
            fabric.add_nodes(node..=node, &leaves);
        }
        assert_eq!(
            miscabled(&fabric),
            ["hgx-h100-20 mlx5_0", "hgx-h100-20 mlx5_3"]
        );
    }
}

/// The leaf of one NIC, given the node, the NIC, and the NICs of each node.
type Scheme = fn(usize, usize, usize) -> usize;

#[test]
fn a_fabric_without_rails_has_no_finding() {
    let schemes: [Scheme; 4] = [
        |node, _, _| node / 4,
        |node, nic, nics| (node * nics + nic) / 30,
        |node, nic, nics| (node * nics + nic) % 5,
        |node, nic, nics| (node + nic) % nics,
    ];
    for nics in [1, 2, 4, 8] {
        for scheme in schemes {
            let mut fabric = Fabric::default();
            for node in 1..=64 {
                let leaves = (0..nics).map(|nic| format!("s{}", scheme(node, nic, nics)));
                fabric.add_nodes(node..=node, &leaves.collect::<Vec<_>>());
            }
            assert_eq!(miscabled(&fabric), [""; 0]);
        }
    }
}

#[test]
fn cables_that_go_to_a_racks_switches_in_any_order_have_no_finding() {
    let mut random = Rng::with_seed(5);
    for _ in 0..100 {
        let nics = random.usize(2..=4);
        let nodes_per_rack = random.usize(4..=16);
        let mut fabric = Fabric::default();
        for node in 1..=random.usize(4..=64) {
            let rack = node / nodes_per_rack;
            let mut leaves: Vec<String> = (0..nics).map(|nic| format!("r{rack}-{nic}")).collect();
            random.shuffle(&mut leaves);
            fabric.add_nodes(node..=node, &leaves);
        }
        assert_eq!(miscabled(&fabric), [""; 0]);
    }
}
