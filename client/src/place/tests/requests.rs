//! What a scheduler can ask: loose names, candidates, scores, several jobs, and a refusal's prospect.

use gputopo_proto::v1::{Effect, Guarantees, PlaceRequest, Prospect, UnknownName, UnknownNameKind};

use super::{
    TestNode, avoiding, by_name, chosen, including, job_of, job_on_nodes, on, placer_of, refusal,
};
use crate::place::{MAX_JOBS_IN_A_CALL, Placer};

fn three_nodes() -> Placer {
    placer_of(["n1", "n2", "n3"].map(|name| TestNode::new(name, 2)))
}

fn kinds(unknown: &[UnknownName]) -> Vec<(&str, UnknownNameKind)> {
    unknown
        .iter()
        .map(|name| (name.node.as_str(), name.kind()))
        .collect()
}

#[test]
fn a_node_that_has_left_is_ignored_and_an_unknown_gpu_makes_its_node_busy() {
    let placer = three_nodes();
    let mut request = PlaceRequest {
        busy: vec![on("gone", &[0]), by_name("n1", "GPU-swapped")],
        excluded_nodes: vec!["n[2,4]".into()],
        ..job_of(1)
    };
    let expected = [
        ("gone", UnknownNameKind::Node),
        ("n1", UnknownNameKind::Gpu),
        ("n4", UnknownNameKind::Node),
    ];
    let placement = placer.place(&request).unwrap();
    assert_eq!(placement.nodes[0].name, "n3");
    assert_eq!(kinds(&placement.unknown_names), expected);

    request.gpus = 3;
    assert_eq!(kinds(&refusal(&placer, request).unknown_names), expected);
}

#[test]
fn host_lists_past_the_limit_are_refused_and_unknown_nodes_are_listed_only_so_far() {
    let excluding = |count| PlaceRequest {
        excluded_nodes: vec!["x[1-60000]".into(); count],
        ..job_of(1)
    };
    let placement = three_nodes().place(&excluding(1)).unwrap();
    assert_eq!(placement.unknown_names.len(), 1000);
    let error = three_nodes().place(&excluding(2)).unwrap_err();
    assert!(error.to_string().contains("more than 100000"), "{error}");
}

#[test]
fn an_empty_allocation_holds_nothing_and_an_empty_busy_entry_holds_all() {
    let list = vec![on("n1", &[]), on("n2", &[0])];
    let allocated = PlaceRequest {
        allocations: list.clone(),
        ..job_of(2)
    };
    assert_eq!(chosen(&three_nodes(), allocated), ["n1:0-1"]);
    let busy = PlaceRequest {
        busy: list,
        ..job_of(2)
    };
    assert_eq!(chosen(&three_nodes(), busy), ["n3:0-1"]);
}

#[test]
fn a_job_gets_only_its_candidates_even_if_all_have_left() {
    let among = |list: &str| PlaceRequest {
        candidate_nodes: vec![list.into()],
        ..job_of(4)
    };
    assert_eq!(
        chosen(&three_nodes(), among("n[2-3]")),
        ["n2:0-1", "n3:0-1"]
    );
    assert!(three_nodes().place(&among("gone")).is_err());
}

#[test]
fn scores_order_the_candidates_as_placement_does() {
    let placer = placer_of([
        TestNode::new("roomy", 4),
        TestNode::new("tight", 2),
        TestNode::new("warned", 2).with_warning(0),
        TestNode::new("failed", 2).with_failure("xid", Effect::NoJobs, 1),
        TestNode::new("other", 2),
    ]);
    let request = PlaceRequest {
        candidate_nodes: vec!["roomy,tight,warned,failed,gone".into()],
        ..job_of(2)
    };
    let scores = placer.score(&request).unwrap();
    let lines = scores.nodes.iter().map(|each| {
        format!(
            "{} {} {:?} {}",
            each.node, each.score, each.indexes, each.reason
        )
    });
    assert_eq!(
        Vec::from_iter(lines),
        [
            "roomy 66 [0, 1] ",
            "tight 100 [0, 1] ",
            "warned 33 [0, 1] it has the finding link-errors",
            "failed 0 [] no set has the size, the kind and the guarantees asked for; it has 2 \
             GPUs, of which 1 usable and not busy; \
             it has the finding xid",
        ]
    );
    assert_eq!(
        kinds(&scores.unknown_names),
        [("gone", UnknownNameKind::Node)]
    );
    assert_eq!(chosen(&placer, request), ["tight:0-1"]);
}

#[test]
fn a_share_of_a_larger_job_is_scored_by_its_network_too() {
    let placer = placer_of([
        TestNode::new("slow", 2).with_nics("InfiniBand", 25),
        TestNode::new("fast", 2).with_nics("InfiniBand", 50),
        TestNode::new("cut-off", 2)
            .with_nics("InfiniBand", 50)
            .with_dead_port(0),
    ]);
    let scores = placer.score(&job_on_nodes(2, 2)).unwrap().nodes;
    assert_eq!(
        Vec::from_iter(scores.iter().map(|node| node.score)),
        [50, 100, 0]
    );
}

#[test]
fn jobs_of_one_call_share_no_gpu_and_no_partition() {
    let placer = placer_of([TestNode::new("a", 3).with_partitions(2)]);
    let partition = PlaceRequest {
        partitions: 1,
        ..PlaceRequest::default()
    };
    let jobs = [
        partition.clone(),
        job_of(2),
        job_of(1),
        partition.clone(),
        partition,
    ];
    let outcomes = placer.place_jobs(&jobs, &[on("a", &[2])], &[]).unwrap();
    let given = outcomes.iter().map(|outcome| {
        let gpu = &outcome.as_ref().ok()?.nodes[0].gpus[0];
        Some((gpu.index, gpu.partitions.first().map(|each| each.index)))
    });
    let expected = [
        Some((0, Some(0))),
        None,
        Some((1, None)),
        Some((0, Some(1))),
        None,
    ];
    assert_eq!(Vec::from_iter(given), expected);

    let error = placer
        .place_jobs(&[job_of(1), job_of(0)], &[], &[])
        .unwrap_err();
    assert!(error.to_string().starts_with("job 2: "), "{error}");
    assert!(
        placer
            .place_jobs(&vec![job_of(1); MAX_JOBS_IN_A_CALL + 1], &[], &[])
            .is_err()
    );
}

#[test]
fn a_refusal_tells_not_now_from_after_a_repair_and_from_never() {
    let placer = placer_of([
        TestNode::new("a", 2).in_rack("r").with_model("new"),
        TestNode::new("b", 2)
            .in_rack("r")
            .with_model("new")
            .with_failure("xid", Effect::NoJobs, 0),
    ]);
    let guaranteed = |guarantees, gpus| PlaceRequest {
        guarantees: Some(guarantees),
        ..job_of(gpus)
    };
    let one_node = Guarantees {
        one_node: true,
        ..Guarantees::default()
    };
    let fast = Guarantees {
        min_bytes_per_second: 51,
        ..Guarantees::default()
    };
    let other_model = PlaceRequest {
        model: "old".into(),
        ..job_of(1)
    };
    for (request, expected) in [
        (avoiding(on("a", &[0]), job_of(3)), Prospect::WhenFree),
        (avoiding(on("a", &[0]), job_of(4)), Prospect::AfterRepair),
        (job_of(5), Prospect::Never),
        (other_model, Prospect::Never),
        (guaranteed(one_node, 3), Prospect::Never),
        // The failed GPU might come back with more links.
        (guaranteed(fast, 2), Prospect::Unknown),
    ] {
        let refusal = refusal(&placer, request);
        assert_eq!(refusal.prospect(), expected, "{}", refusal.message);
    }
}

#[test]
fn a_busy_entry_may_name_a_host_list() {
    assert_eq!(
        chosen(&three_nodes(), avoiding(on("n[1-2]", &[0]), job_of(2))),
        ["n3:0-1"]
    );
}

#[test]
fn a_node_that_has_left_rules_out_never_and_holds_up_no_other_job() {
    let refused = refusal(&three_nodes(), avoiding(on("gone", &[0]), job_of(8)));
    assert_eq!(refused.prospect(), Prospect::Unknown);

    let jobs = [including(on("gone", &[0]), job_of(1)), job_of(1)];
    let outcomes = three_nodes().place_jobs(&jobs, &[], &[]).unwrap();
    assert_eq!(outcomes[0].as_ref().unwrap_err().unmet, "included");
    assert!(outcomes[1].is_ok());
}

#[test]
fn a_node_outside_any_domain_scores_nothing_for_a_job_that_needs_one() {
    let placer = placer_of([
        TestNode::new("lone", 2),
        TestNode::new("tray", 2).in_rack("r"),
    ]);
    for (one_domain, segment_nodes) in [(true, 0), (false, 2)] {
        let request = PlaceRequest {
            guarantees: Some(Guarantees {
                one_domain,
                segment_nodes,
                ..Guarantees::default()
            }),
            ..job_on_nodes(2, 2)
        };
        let scores = placer.score(&request).unwrap().nodes;
        assert_eq!([scores[0].score, scores[1].score], [0, 100]);
    }
}
