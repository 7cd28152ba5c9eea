//! Sound hardware goes first, and the answer says what is wrong with the rest.

use gputopo_proto::v1::{Effect, FabricHealth, Guarantees, PcieLink, PciePath, PlaceRequest};

use super::{TestNode, avoiding, chosen, job_of, on, placer_of};
use crate::place::{Placer, bottleneck_text};

fn warnings(placer: &Placer, request: &PlaceRequest) -> Vec<String> {
    let warnings = placer.place(request).unwrap().warnings.into_iter();
    warnings
        .map(|each| format!("{} {}", each.node, each.code))
        .collect()
}

fn bottleneck(placer: &Placer, request: &PlaceRequest) -> String {
    bottleneck_text(&placer.place(request).unwrap().bottleneck.unwrap())
}

#[test]
fn a_job_on_one_node_takes_the_best_condition_and_then_the_fewest_gpus_in_it() {
    let placer = placer_of([
        TestNode::new("degraded", 4).with_failure("nvlink-down", Effect::DegradedJobsOnly, 0),
        TestNode::new("twice-warned", 4)
            .with_warning(0)
            .with_warning(1),
        TestNode::new("warned", 4).with_warning(0),
        TestNode::new("failing", 5).with_failure("xid", Effect::NoJobs, 0),
        TestNode::new("sound", 8),
    ]);
    let mut request = PlaceRequest {
        allow_degraded: true,
        ..job_of(4)
    };
    for (node, gpus, expected) in [
        ("sound", "0-3", &[][..]),
        ("failing", "1-4", &["failing xid"]),
        ("warned", "0-3", &["warned link-errors"]),
        ("twice-warned", "0-3", &["twice-warned link-errors"; 2]),
        ("degraded", "0-3", &["degraded nvlink-down"]),
    ] {
        assert_eq!(chosen(&placer, request.clone()), [format!("{node}:{gpus}")]);
        assert_eq!(warnings(&placer, &request), expected);
        request = avoiding(on(node, &[]), request);
    }
}

#[test]
fn a_warned_gpu_is_the_last_of_its_node_to_be_taken() {
    // So many nodes are alike that they share a memo.
    let names = ('a'..='j').map(String::from);
    let placer =
        placer_of(names.map(|name| TestNode::new(&name, 4).with_warning(0).with_warning(1)));
    assert_eq!(chosen(&placer, job_of(2)), ["a:2-3"]);
    assert_eq!(warnings(&placer, &job_of(2)), [""; 0]);
    assert_eq!(chosen(&placer, job_of(3)), ["a:0,2-3"]);
}

#[test]
fn partitions_of_a_sound_gpu_come_first() {
    let placer = placer_of([TestNode::new("a", 2).with_warning(0).with_partitions(2)]);
    for (partitions, expected) in [(2, "a:1"), (3, "a:0-1")] {
        let request = PlaceRequest {
            partitions,
            ..PlaceRequest::default()
        };
        assert_eq!(chosen(&placer, request), [expected]);
    }
}

fn with_pcie_lanes(mut node: TestNode, lanes: &[u32]) -> TestNode {
    for (gpu, lanes) in node.devices.iter_mut().zip(lanes) {
        let link = PcieLink {
            generation: Some(5),
            width: Some(*lanes),
            ..PcieLink::default()
        };
        gpu.pcie = Some(PciePath {
            link: Some(link),
            ..PciePath::default()
        });
    }
    node
}

#[test]
fn a_slower_pcie_link_counts_even_with_no_finding() {
    let placer = placer_of([
        with_pcie_lanes(TestNode::new("a", 2), &[8, 8]),
        with_pcie_lanes(TestNode::new("b", 4), &[4, 16, 8, 16]),
    ]);
    assert_eq!(chosen(&placer, job_of(1)), ["b:1"]);
    assert_eq!(chosen(&placer, job_of(2)), ["b:1,3"]);
    assert_eq!(chosen(&placer, job_of(3)), ["b:1-3"]);
}

#[test]
fn the_bottleneck_names_the_slowest_rail_and_all_nodes_of_a_tie() {
    let node = |name| TestNode::new(name, 2).with_nics("InfiniBand", 50_000_000_000);
    let alike = placer_of(["n1", "n2", "n3"].map(node));
    assert_eq!(
        bottleneck(&alike, &job_of(6)),
        "unknown rate, at n[1-3]: PCIe (path unknown) between gpu0 and gpu1"
    );

    let linked = |name| node(name).in_rack(name).with_link_rate(900_000_000_000);
    let mut nodes = ["n1", "n2", "n3"].map(linked);
    assert_eq!(
        bottleneck(&placer_of(["n1", "n2", "n3"].map(linked)), &job_of(6)),
        "at most 100 GB/s each way, at n[1-3]: the NICs of each"
    );
    nodes[1].nics[1].ports[0].bytes_per_second = Some(10_000_000_000);
    assert_eq!(
        bottleneck(&placer_of(nodes), &job_of(6)),
        "at most 20 GB/s each way, at n2: the port mlx5_1:1 of gpu1"
    );
    let narrow = [linked("n1"), with_pcie_lanes(linked("n2"), &[16, 8])];
    assert_eq!(
        bottleneck(&placer_of(narrow), &job_of(4)),
        "at most 63 GB/s each way, at n2: the PCIe link of gpu1"
    );
}

#[test]
fn a_fabric_with_lowered_bandwidth_promises_no_rate() {
    let mut nodes = ["a", "b"].map(|name| TestNode::new(name, 2).in_rack("r"));
    let fabric = nodes[1].devices[0].fabric.as_mut().unwrap();
    fabric.nvlink.as_mut().unwrap().health = Some(FabricHealth {
        bandwidth_degraded: Some(true),
        ..FabricHealth::default()
    });
    let placer = placer_of(nodes);
    let text = bottleneck(&placer, &job_of(4));
    assert!(text.starts_with("at most"), "{text}");
    assert!(
        text.ends_with("b: the fabric of gpu0, which reports lowered bandwidth"),
        "{text}"
    );

    let guaranteed = |gpus| PlaceRequest {
        guarantees: Some(Guarantees {
            min_bytes_per_second: 50,
            ..Guarantees::default()
        }),
        ..job_of(gpus)
    };
    assert_eq!(chosen(&placer, guaranteed(3)), ["a:0-1", "b:1"]);
    assert!(placer.place(&guaranteed(4)).is_err());
}
