//! The live view, and `topoctl serve`.

use std::time::Duration;

use gputopo_client::{Client, Cluster, LiveCluster, Members};
use gputopo_proto::v1::*;
use gputopo_tests::{Agent, Fleet, h100s};

async fn until(live: &mut LiveCluster, holds: impl Fn(&Cluster) -> bool) {
    let waiting = async {
        while !holds(&live.view()) {
            live.changed().await;
        }
    };
    tokio::time::timeout(Duration::from_secs(40), waiting)
        .await
        .expect("the view converges");
}

fn names(cluster: &Cluster) -> Vec<&str> {
    cluster
        .entries()
        .iter()
        .filter(|entry| entry.state() == NodeState::Fresh)
        .map(|entry| entry.name())
        .collect()
}

#[tokio::test]
async fn members_join_and_leave_as_their_file_changes() {
    let fleet = Fleet::start("mi300x=3");
    let (all, path) = (
        std::fs::read_to_string(fleet.path("nodes.txt")).unwrap(),
        fleet.path("members"),
    );
    let keep = |skipped: usize| {
        std::fs::write(
            &path,
            all.lines()
                .skip(skipped)
                .take(2)
                .collect::<Vec<_>>()
                .join("\n"),
        )
        .unwrap()
    };
    keep(0);
    // A source that fails later keeps its members, and holds up no other.
    let broken = fleet.path("more");
    std::fs::write(&broken, all.lines().nth(1).unwrap()).unwrap();
    let mut live = LiveCluster::start(
        &Client::default(),
        Members::Union(vec![
            Members::File(path.clone()),
            Members::File(broken.clone()),
        ]),
    )
    .unwrap();
    assert_eq!(names(&*live.settled().await), ["mi300x-1", "mi300x-2"]);
    std::fs::remove_file(broken).unwrap();
    keep(1);
    until(&mut live, |cluster| {
        names(cluster) == ["mi300x-2", "mi300x-3"] && cluster.entries().len() == 2
    })
    .await;
}

#[tokio::test]
async fn members_of_a_dns_name_take_their_agents_names() {
    let port = gputopo_tests::reserved_address().port();
    let _agent = Agent::start(Default::default(), &format!("--listen 127.0.0.1:{port}"));
    let mut live = LiveCluster::start(
        &Client::default(),
        format!("dns:localhost:{port}").parse().unwrap(),
    )
    .unwrap();
    assert_eq!(names(&*live.settled().await), ["n"]);
}

#[tokio::test]
async fn a_view_goes_stale_and_converges_after_a_restart() {
    let mut agent = Agent::nvidia(&h100s(2));
    let mut live =
        LiveCluster::start(&Client::default(), agent.address().parse().unwrap()).unwrap();
    let link_state =
        |cluster: &Cluster| Some(cluster.get("n")?.node()?.devices[1].links[3].state());
    until(&mut live, |cluster| {
        link_state(cluster) == Some(LinkState::Up)
    })
    .await;
    agent
        .machine
        .set(&serde_json::json!({ "gpus": [{}, { "down_links": [3] }] }));
    until(&mut live, |cluster| {
        link_state(cluster) == Some(LinkState::Down)
    })
    .await;
    assert_eq!(live.view().get("n").unwrap().node().unwrap(), agent.node());

    agent.process.0.kill().unwrap();
    until(&mut live, |cluster| {
        cluster.entries()[0].state() == NodeState::Stale
            && link_state(cluster) == Some(LinkState::Down)
    })
    .await;
    agent.machine.set(&h100s(2));
    agent.restart();
    until(&mut live, |cluster| {
        names(cluster) == ["n"] && link_state(cluster) == Some(LinkState::Up)
    })
    .await;
}

#[tokio::test]
async fn the_cluster_service_pages_places_and_follows_faults() {
    let fleet = Fleet::start("hgx-h100=450 --fault hgx-h100-450:gpu-lost@12s");
    let (_server, mut service) = fleet.serve().await;

    // More than fits one message.
    let (mut request, mut pages) = (ListNodesRequest::default(), Vec::new());
    while pages.is_empty() || !request.page_token.is_empty() {
        let page = service
            .list_nodes(request.clone())
            .await
            .unwrap()
            .into_inner();
        request.page_token = page.next_page_token;
        pages.push(page.nodes);
    }
    assert!(
        pages.len() > 1
            && pages
                .concat()
                .iter()
                .map(|node| node.name.clone())
                .eq((1..=450).map(|number| format!("hgx-h100-{number}")))
    );

    let mut changes = service
        .watch_cluster(WatchClusterRequest { states_only: true })
        .await
        .unwrap()
        .into_inner();
    assert_eq!(changes.message().await.unwrap().unwrap().nodes.len(), 450);
    while service
        .list_findings(ListFindingsRequest::default())
        .await
        .unwrap()
        .into_inner()
        .findings
        .is_empty()
    {
        changes.message().await.unwrap();
    }
    let outcome = service
        .place(PlaceRequest {
            gpus: 7,
            excluded_nodes: (1..450)
                .map(|number| format!("hgx-h100-{number}"))
                .collect(),
            ..Default::default()
        })
        .await
        .unwrap()
        .into_inner()
        .outcome;
    let Some(place_response::Outcome::Placement(placement)) = outcome else {
        panic!("{outcome:?}")
    };
    assert_eq!(
        (
            placement.nodes[0].name.as_str(),
            placement.nodes[0].gpus[2].index
        ),
        ("hgx-h100-450", 3)
    );
    assert_eq!(
        service
            .place(PlaceRequest::default())
            .await
            .unwrap_err()
            .code(),
        tonic::Code::InvalidArgument
    );
}
