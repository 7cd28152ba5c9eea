//! The live view, and `topoctl serve`.

use std::fs;

use gputopo_client::{Cluster, Connection, LiveCluster, Members};
use gputopo_proto::v1::cluster_topology_client::ClusterTopologyClient;
use gputopo_proto::v1::place_response::Outcome;
use gputopo_proto::v1::{
    LinkState, ListFindingsRequest, ListNodesRequest, NodeState, PlaceRequest, Placement,
    WatchClusterRequest, WatchClusterResponse,
};
use gputopo_tests::{Agent, Fleet, Machine, h100s, in_time, patient_client, reserved_address};
use serde_json::json;
use tonic::Streaming;

type Service = ClusterTopologyClient<Connection>;

async fn settled(members: Members) -> LiveCluster {
    let mut live = LiveCluster::start(&patient_client(), members).unwrap();
    in_time("the view settles", live.settled()).await;
    live
}

async fn until(live: &mut LiveCluster, holds: impl Fn(&Cluster) -> bool) {
    in_time("the view converges", async {
        while !holds(&live.view()) {
            live.changed().await;
        }
    })
    .await;
}

fn fresh_names(cluster: &Cluster) -> Vec<&str> {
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
    let listed = fs::read_to_string(fleet.path("nodes.txt")).unwrap();
    let nodes: Vec<&str> = listed.lines().collect();
    let changing = fleet.path("changing");
    let vanishing = fleet.path("vanishing");
    fs::write(&changing, nodes[0]).unwrap();
    fs::write(&vanishing, nodes[1]).unwrap();
    let files = [changing.clone(), vanishing.clone()].map(Members::File);
    let mut live = settled(Members::Union(files.into())).await;
    assert_eq!(fresh_names(&live.view()), ["mi300x-1", "mi300x-2"]);

    // A file that can no longer be read keeps its members, and holds up no other.
    fs::remove_file(vanishing).unwrap();
    fs::write(&changing, nodes[2]).unwrap();
    until(&mut live, |cluster| {
        fresh_names(cluster) == ["mi300x-2", "mi300x-3"] && cluster.entries().len() == 2
    })
    .await;
}

#[tokio::test]
async fn a_member_of_two_lists_is_watched_once() {
    let fleet = Fleet::start("mi300x=2");
    let file = Members::File(fleet.path("nodes.txt"));
    let live = settled(Members::Union(vec![file, fleet.targets().into()])).await;
    assert_eq!(fresh_names(&live.view()), ["mi300x-1", "mi300x-2"]);
}

#[tokio::test]
async fn members_of_a_dns_name_take_their_agents_names() {
    let port = reserved_address().port();
    let _agent = Agent::start(Machine::default(), &format!("--listen 127.0.0.1:{port}"));
    let live = settled(format!("dns:localhost:{port}").parse().unwrap()).await;
    assert_eq!(fresh_names(&live.view()), ["n"]);
}

/// Whether link 3 of GPU 1 is in this state.
fn has_link(cluster: &Cluster, state: LinkState) -> bool {
    let node = cluster.get("n").and_then(|entry| entry.node());
    let gpu = node.as_ref().and_then(|node| node.devices.get(1));
    let link = gpu.and_then(|gpu| gpu.links.get(3));
    link.is_some_and(|link| link.state() == state)
}

#[tokio::test]
async fn a_view_goes_stale_and_converges_after_a_restart() {
    let mut agent = Agent::nvidia(&h100s(2));
    let mut live = settled(agent.address().parse().unwrap()).await;
    until(&mut live, |cluster| has_link(cluster, LinkState::Up)).await;
    agent
        .machine
        .set(&json!({ "gpus": [{}, { "down_links": [3] }] }));
    until(&mut live, |cluster| has_link(cluster, LinkState::Down)).await;
    assert_eq!(live.view().get("n").unwrap().node().unwrap(), agent.node());

    agent.process.0.kill().unwrap();
    until(&mut live, |cluster| {
        cluster.entries()[0].state() == NodeState::Stale && has_link(cluster, LinkState::Down)
    })
    .await;
    agent.machine.set(&h100s(2));
    agent.restart();
    until(&mut live, |cluster| {
        fresh_names(cluster) == ["n"] && has_link(cluster, LinkState::Up)
    })
    .await;
}

async fn watch_states(service: &mut Service) -> Streaming<WatchClusterResponse> {
    let request = WatchClusterRequest {
        states_only: true,
        ..Default::default()
    };
    service.watch_cluster(request).await.unwrap().into_inner()
}

async fn next_change(changes: &mut Streaming<WatchClusterResponse>) -> WatchClusterResponse {
    let change = in_time("the cluster changes", changes.message()).await;
    change.unwrap().expect("the watch goes on")
}

async fn finding_codes(service: &mut Service) -> Vec<String> {
    let reply = service.list_findings(ListFindingsRequest::default()).await;
    let findings = reply.unwrap().into_inner().findings;
    findings.into_iter().map(|finding| finding.code).collect()
}

async fn place(service: &mut Service, request: PlaceRequest) -> Placement {
    match service.place(request).await.unwrap().into_inner().outcome {
        Some(Outcome::Placement(placement)) => placement,
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn the_cluster_service_pages_and_places() {
    // So many nodes do not fit one message.
    let fleet = Fleet::start("hgx-h100=450");
    let names: Vec<String> = (1..=450).map(|node| format!("hgx-h100-{node}")).collect();
    let (_server, mut service) = fleet.serve().await;

    let mut request = ListNodesRequest::default();
    let mut pages: Vec<Vec<String>> = Vec::new();
    while pages.is_empty() || !request.page_token.is_empty() {
        assert!(pages.len() < names.len(), "the pages never end");
        let reply = service.list_nodes(request.clone()).await;
        let page = reply.unwrap().into_inner();
        request.page_token = page.next_page_token;
        pages.push(page.nodes.into_iter().map(|node| node.name).collect());
    }
    assert!(pages.len() > 1);
    assert_eq!(pages.concat(), names);

    let mut changes = watch_states(&mut service).await;
    assert_eq!(next_change(&mut changes).await.nodes.len(), names.len());

    let (last, others) = names.split_last().unwrap();
    let request = PlaceRequest {
        gpus: 7,
        excluded_nodes: others.to_vec(),
        ..PlaceRequest::default()
    };
    assert_eq!(place(&mut service, request).await.nodes[0].name, *last);
    let refusal = service.place(PlaceRequest::default()).await.unwrap_err();
    assert_eq!(refusal.code(), tonic::Code::InvalidArgument);
}

async fn place_on_one_node(service: &mut Service, gpus: u32) -> Vec<u32> {
    let request = PlaceRequest {
        gpus,
        ..PlaceRequest::default()
    };
    let node = place(service, request).await.nodes.remove(0);
    node.gpus.iter().map(|gpu| gpu.index).collect()
}

#[tokio::test]
async fn the_cluster_service_follows_a_fault() {
    let mut scenario = h100s(8);
    let agent = Agent::nvidia(&scenario);
    let (_server, mut service) = agent.serve().await;
    let mut changes = watch_states(&mut service).await;
    assert_eq!(next_change(&mut changes).await.nodes.len(), 1);
    assert_eq!(finding_codes(&mut service).await, [""; 0]);
    assert_eq!(place_on_one_node(&mut service, 8).await.len(), 8);

    scenario["gpus"][2] = json!({ "lost": true });
    agent.machine.set(&scenario);
    in_time("the watch and the findings show the lost GPU", async {
        loop {
            let has_changed = !next_change(&mut changes).await.nodes.is_empty();
            if has_changed && finding_codes(&mut service).await == ["gpu-lost"] {
                break;
            }
        }
    })
    .await;
    let chosen = place_on_one_node(&mut service, 7).await;
    assert_eq!(chosen, [0, 1, 3, 4, 5, 6, 7]);
}
