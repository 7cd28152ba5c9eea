//! Watches that resume from a cursor, and watches of some nodes.

use gputopo_proto::v1::{
    ClusterNode, EventKind, NodeState, WatchClusterRequest, WatchClusterResponse,
};
use gputopo_tests::{Agent, Fleet, amd_board, in_time};

use super::{Mirror, Served, WATCH_STATES, set_members};

fn resuming(mirror: &Mirror) -> WatchClusterRequest {
    WatchClusterRequest {
        resume: mirror.cursor,
        ..WATCH_STATES
    }
}

async fn first_reply(served: &mut Served, request: WatchClusterRequest) -> WatchClusterResponse {
    served.open_watch(request).await.advance().await
}

fn names(reply: &WatchClusterResponse) -> Vec<&str> {
    reply.nodes.iter().map(|node| node.name.as_str()).collect()
}

async fn wait_until_fresh(mirror: &mut Mirror, name: &str) {
    in_time("the node comes", async {
        while mirror.nodes.get(name).map(ClusterNode::state) != Some(NodeState::Fresh) {
            mirror.advance().await;
        }
    })
    .await;
}

#[tokio::test]
async fn a_resumed_watch_gets_only_what_it_has_missed() {
    let fleet = Fleet::start("hgx-h100=3");
    let mut served = Served::start(set_members(&fleet, &[1, 2])).await;
    let mut witness = served.watch(WATCH_STATES).await;
    let from_the_start = resuming(&witness);

    let nothing = first_reply(&mut served, from_the_start.clone()).await;
    assert!(nothing.complete && !nothing.resync && nothing.nodes.is_empty());

    set_members(&fleet, &[1, 3]);
    wait_until_fresh(&mut witness, "hgx-h100-3").await;
    let missed = first_reply(&mut served, from_the_start).await;
    assert!(missed.complete && !missed.resync);
    assert_eq!(names(&missed), ["hgx-h100-3"]);
    assert_eq!(missed.removed, ["hgx-h100-2"]);
}

#[tokio::test]
async fn a_cursor_that_does_not_fit_gives_every_node_and_says_so() {
    let fleet = Fleet::start("hgx-h100=2");
    let mut served = Served::start(fleet.targets().into()).await;
    let mut other_process = Served::start(fleet.targets().into()).await;
    let request = resuming(&served.watch(WATCH_STATES).await);

    let mut too_old = request.clone();
    too_old.resume.as_mut().unwrap().revision = 1;
    let mut from_the_future = request.clone();
    from_the_future.resume.as_mut().unwrap().revision = u64::MAX;
    from_the_future.resume.as_mut().unwrap().event_batches = u64::MAX;
    let for_more_detail = WatchClusterRequest {
        states_only: false,
        ..request.clone()
    };
    let for_other_nodes = WatchClusterRequest {
        nodes: "hgx-h100-[1-9]".into(),
        ..request.clone()
    };
    for reply in [
        first_reply(&mut served, WATCH_STATES).await,
        first_reply(&mut other_process, request).await,
        first_reply(&mut served, too_old).await,
        first_reply(&mut served, from_the_future).await,
        first_reply(&mut served, for_more_detail).await,
        first_reply(&mut served, for_other_nodes).await,
    ] {
        assert!(reply.resync);
        assert_eq!(names(&reply), ["hgx-h100-1", "hgx-h100-2"]);
    }
}

#[tokio::test]
async fn a_listing_that_was_cut_short_starts_again() {
    let fleet = Fleet::start("hgx-h100=20");
    let mut served = Served::start(fleet.targets().into()).await;
    let part = first_reply(&mut served, WatchClusterRequest::default()).await;
    assert!(!part.complete);

    let request = WatchClusterRequest {
        resume: part.cursor,
        ..WatchClusterRequest::default()
    };
    assert!(first_reply(&mut served, request.clone()).await.resync);
    assert_eq!(served.watch(request).await.nodes.len(), 20);
}

fn ports_gone_down(reply: WatchClusterResponse) -> usize {
    let batches = reply.events.into_iter();
    let events = batches.flat_map(|events| events.batch.unwrap().node_events);
    events
        .filter(|event| event.kind() == EventKind::PortDown)
        .count()
}

#[tokio::test]
async fn a_resumed_watch_gets_each_event_once() {
    let agent = Agent::start(amd_board::machine(), "");
    let mut served = Served::start(agent.address().parse().unwrap()).await;
    let mut witness = served.watch(WATCH_STATES).await;
    let before_the_event = resuming(&witness);

    let state = "sys/class/infiniband/mlx5_0/ports/1/state";
    agent.machine.write(state, "1: DOWN");
    in_time("the port's event comes", async {
        while ports_gone_down(witness.advance().await) == 0 {}
    })
    .await;

    for (request, count) in [
        (before_the_event, 1),
        (resuming(&witness), 0),
        (WATCH_STATES, 0),
    ] {
        let reply = first_reply(&mut served, request).await;
        assert_eq!(reply.missed_event_batches, 0);
        assert_eq!(ports_gone_down(reply), count);
    }
}

#[tokio::test]
async fn a_watch_of_some_nodes_hears_of_no_others_and_waits_for_those_that_are_absent() {
    let fleet = Fleet::start("hgx-h100=4");
    let mut served = Served::start(set_members(&fleet, &[1, 2])).await;
    let request = WatchClusterRequest {
        nodes: "hgx-h100-[1,4]".into(),
        ..WATCH_STATES
    };
    let mut mirror = served.watch(request).await;
    assert_eq!(Vec::from_iter(mirror.nodes.keys()), ["hgx-h100-1"]);

    set_members(&fleet, &[3, 4]);
    let mut removed = Vec::new();
    while !mirror.nodes.contains_key("hgx-h100-4") {
        removed.extend(mirror.advance().await.removed);
    }
    assert_eq!(removed, ["hgx-h100-1"]);
    assert_eq!(Vec::from_iter(mirror.nodes.keys()), ["hgx-h100-4"]);
}
