//! Which nodes a job gets when no one node will do.

use gputopo_proto::v1::{Effect, Guarantees, PlaceRequest};

use crate::discovery::groups::Groups;
use crate::place::tests::{
    TestNode, avoiding, chosen, including, job_of, job_on_nodes, on, placer_of, placer_with_groups,
    refusal,
};
use crate::place::{Guarantee, Placer, Unmet};

/// Nodes named `a`, `b` and so on, with so many GPUs each.
fn nodes(gpu_counts: &[u32]) -> Vec<TestNode> {
    let named = gpu_counts.iter().zip('a'..);
    named
        .map(|(count, name)| TestNode::new(&name.to_string(), *count))
        .collect()
}

/// A fabric domain of nodes with two GPUs each. They are named after it, and numbered from 1.
fn rack(name: &str, node_count: u32) -> impl Iterator<Item = TestNode> {
    (1..=node_count).map(move |number| TestNode::new(&format!("{name}{number}"), 2).in_rack(name))
}

/// The racks `x`, `y` and `z` have 8, 4 and 6 GPUs.
fn three_racks() -> Placer {
    placer_of(rack("x", 4).chain(rack("y", 2)).chain(rack("z", 3)))
}

fn grouped(gpu_counts: &[u32], groups: &str) -> Placer {
    placer_with_groups(nodes(gpu_counts), Groups::parse(groups).unwrap())
}

#[test]
fn the_largest_nodes_are_taken_and_the_last_is_the_tightest() {
    let placer = placer_of(nodes(&[1, 4, 8, 2, 8]));
    assert_eq!(chosen(&placer, job_of(10)), ["c:0-7", "d:0-1"]);
    assert_eq!(chosen(&placer, job_of(11)), ["b:0-2", "c:0-7"]);
    assert_eq!(chosen(&placer, job_of(17)), ["a:0", "c:0-7", "e:0-7"]);
}

#[test]
fn a_job_of_so_many_nodes_takes_the_tightest_that_are_large_enough() {
    let placer = placer_of(nodes(&[8, 1, 4, 2]));
    assert_eq!(chosen(&placer, job_on_nodes(2, 2)), ["c:0-1", "d:0-1"]);
    let refusal = refusal(&placer, job_on_nodes(4, 2));
    assert_eq!(Unmet::of(&refusal), Some(Unmet::Capacity));
}

#[test]
fn a_failing_node_is_passed_over_though_it_is_the_tightest() {
    let placer = placer_of([
        TestNode::new("a", 2).with_failure("xid", Effect::NoJobs, 1),
        TestNode::new("b", 4),
        TestNode::new("c", 4),
    ]);
    assert_eq!(chosen(&placer, job_of(5)), ["b:0-3", "c:0"]);
}

#[test]
fn a_node_with_included_gpus_gives_all_it_can_before_another_is_taken() {
    let placer = placer_of(nodes(&[8, 2, 4]));
    let request = including(on("c", &[3]), job_of(6));
    assert_eq!(chosen(&placer, request), ["b:0-1", "c:0-3"]);
}

#[test]
fn included_gpus_leave_room_for_each_other() {
    let placer = placer_of(nodes(&[8, 4]));
    let request = including(on("a", &[7]), including(on("b", &[2, 3]), job_of(4)));
    assert_eq!(chosen(&placer, request), ["a:0,7", "b:2-3"]);
}

#[test]
fn no_more_gpus_can_be_included_than_the_job_wants() {
    let placer = placer_of(nodes(&[4, 4]));
    for job in [job_of(2), job_on_nodes(2, 1)] {
        let request = including(on("a", &[0, 1]), including(on("b", &[0]), job));
        assert_eq!(Unmet::of(&refusal(&placer, request)), Some(Unmet::Included));
    }
}

#[test]
fn the_domain_with_the_fewest_free_gpus_that_will_do_is_taken() {
    let placer = three_racks();
    assert_eq!(chosen(&placer, job_of(4)), ["y1:0-1", "y2:0-1"]);
    assert_eq!(
        chosen(&placer, avoiding(on("y1", &[0]), job_of(4))),
        ["z1:0-1", "z2:0-1"]
    );
    assert_eq!(
        chosen(&placer, including(on("x3", &[1]), job_of(4))),
        ["x1:0-1", "x3:0-1"]
    );
}

#[test]
fn a_job_too_large_for_any_domain_takes_the_largest_and_then_the_tightest() {
    assert_eq!(
        chosen(&three_racks(), job_of(11)),
        ["x1:0-1", "x2:0-1", "x3:0-1", "x4:0-1", "y1:0-1", "y2:0"]
    );
}

#[test]
fn a_gpu_with_slow_links_does_not_count_towards_a_guaranteed_rate() {
    let mut members: Vec<TestNode> = rack("x", 2).collect();
    members[0].devices[0].links[0].nominal_bytes_per_second = Some(25);
    let placer = placer_of(members);
    let mut request = PlaceRequest {
        guarantees: Some(Guarantees {
            min_bytes_per_second: 50,
            ..Guarantees::default()
        }),
        allow_degraded: true,
        ..job_of(3)
    };
    assert_eq!(chosen(&placer, request.clone()), ["x1:1", "x2:0-1"]);

    request.gpus = 4;
    let unmet = Unmet::of(&refusal(&placer, request));
    assert_eq!(unmet, Some(Unmet::Guarantee(Guarantee::MinBytesPerSecond)));
}

#[test]
fn one_leaf_comes_before_fewer_nodes() {
    let groups = "SwitchName=l1 Nodes=a\nSwitchName=l2 Nodes=b\nSwitchName=l3 Nodes=c,d,e";
    let placer = grouped(&[4, 4, 2, 2, 2], groups);
    assert_eq!(chosen(&placer, job_of(6)), ["c:0-1", "d:0-1", "e:0-1"]);
}

#[test]
fn among_leaves_that_will_do_the_one_that_needs_the_fewest_nodes_is_taken() {
    let groups = "SwitchName=l1 Nodes=a,b,c\nSwitchName=l2 Nodes=d,e";
    let placer = grouped(&[2, 2, 2, 4, 4], groups);
    assert_eq!(chosen(&placer, job_of(6)), ["d:0-3", "e:0-1"]);
}

#[test]
fn leaves_under_one_switch_come_before_leaves_that_are_far_apart() {
    let groups = "SwitchName=l1 Nodes=a\nSwitchName=l2 Nodes=b\nSwitchName=l3 Nodes=c\n\
                  SwitchName=spine Switches=l[2-3]\nSwitchName=top Switches=l1,spine";
    let placer = grouped(&[2, 2, 2], groups);
    assert_eq!(chosen(&placer, job_of(4)), ["b:0-1", "c:0-1"]);
    assert_eq!(
        chosen(&placer, including(on("a", &[0]), job_of(4))),
        ["a:0-1", "b:0-1"]
    );
}

#[test]
fn nodes_outside_every_group_are_not_taken_for_neighbours() {
    let groups = "SwitchName=l1 Nodes=d\nSwitchName=l2 Nodes=e\nSwitchName=spine Switches=l[1-2]";
    let placer = grouped(&[2, 2, 2, 2, 2], groups);
    assert_eq!(chosen(&placer, job_of(4)), ["d:0-1", "e:0-1"]);
}

#[test]
fn islands_stay_apart_and_so_do_nodes_that_could_be_on_either() {
    let placer = grouped(
        &[2, 2, 2, 2],
        "SwitchName=l1 Nodes=a\nSwitchName=l2 Nodes=b,c",
    );
    assert_eq!(chosen(&placer, job_of(4)), ["b:0-1", "c:0-1"]);
    let refusal = refusal(&placer, job_of(5));
    assert_eq!(
        refusal.message,
        "it would need nodes that have no switch in common"
    );

    let one_island = grouped(&[2, 2], "SwitchName=l1 Nodes=a");
    assert_eq!(chosen(&one_island, job_of(4)), ["a:0-1", "b:0-1"]);
    let blocks = grouped(&[2, 2], "BlockName=b1 Nodes=a\nBlockName=b2 Nodes=b");
    assert_eq!(chosen(&blocks, job_of(4)), ["a:0-1", "b:0-1"]);
}

#[test]
fn a_node_with_no_rdma_port_does_not_join_those_that_have_one() {
    let mut all = nodes(&[2]);
    all.extend(["b", "c"].map(|name| TestNode::new(name, 2).with_nics("InfiniBand", 50)));
    let placer = placer_of(all);
    assert_eq!(chosen(&placer, job_of(4)), ["b:0-1", "c:0-1"]);
    assert!(
        refusal(&placer, job_of(6))
            .message
            .contains("only some have an RDMA port")
    );
}

#[test]
fn ranks_go_leaf_by_leaf_and_the_first_leaf_is_filled() {
    let groups = "SwitchName=odd Nodes=a,c,e,g\nSwitchName=even Nodes=b,d,f,h\n\
                  SwitchName=spine Switches=odd,even";
    let placement = grouped(&[1; 8], groups).place(&job_on_nodes(6, 1)).unwrap();
    let nodes = placement.nodes.iter();
    let ranks: Vec<String> = nodes
        .map(|node| format!("{}@{}", node.name, node.leaf))
        .collect();
    assert_eq!(
        ranks,
        ["a@odd", "c@odd", "e@odd", "g@odd", "b@even", "d@even"]
    );
}

fn in_segments(segment_nodes: u32, request: PlaceRequest) -> PlaceRequest {
    let guarantees = Guarantees {
        segment_nodes,
        ..Guarantees::default()
    };
    PlaceRequest {
        guarantees: Some(guarantees),
        ..request
    }
}

#[test]
fn a_domain_gives_only_whole_segments() {
    let placer = three_racks();
    let expected = ["x1:0-1", "x2:0-1", "x3:0-1", "z1:0-1", "z2:0-1", "z3:0-1"];
    assert_eq!(
        chosen(&placer, in_segments(3, job_on_nodes(6, 2))),
        expected
    );
    assert_eq!(chosen(&placer, in_segments(3, job_of(12))), expected);

    let refusal = refusal(&placer, in_segments(3, job_on_nodes(9, 2)));
    assert_eq!(
        Unmet::of(&refusal),
        Some(Unmet::Guarantee(Guarantee::SegmentNodes))
    );
    assert!(
        refusal.message.ends_with("only 6 free healthy nodes"),
        "{refusal:?}"
    );
    for uneven in [job_on_nodes(4, 2), job_of(8), job_of(7)] {
        let error = placer.place(&in_segments(3, uneven)).unwrap_err();
        assert!(error.to_string().contains("segments of 3"), "{error}");
    }
}

#[test]
fn nodes_outside_domains_make_no_segment() {
    let placer = placer_of(nodes(&[4, 4]));
    for job in [job_of(2), job_of(8), job_on_nodes(2, 4)] {
        let unmet = Unmet::of(&refusal(&placer, in_segments(2, job)));
        assert_eq!(unmet, Some(Unmet::Guarantee(Guarantee::SegmentNodes)));
    }
}

#[test]
fn no_job_breaks_a_whole_rack_while_begun_ones_have_room() {
    let racks = rack("w", 3).chain(rack("x", 3)).chain(rack("y", 3));
    let placer = placer_of(racks.chain(rack("z", 2)));
    for (gpus, expected) in [
        (1, &["x2:0"][..]),
        (2, &["x2:0-1"]),
        (4, &["x2:0-1", "x3:0-1"]),
        (8, &["x2:0-1", "x3:0-1", "y2:0-1", "y3:0-1"]),
    ] {
        let request = avoiding(on("x1", &[]), avoiding(on("y1", &[]), job_of(gpus)));
        assert_eq!(chosen(&placer, request), expected);
    }
}
