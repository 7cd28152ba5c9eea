//! The `ClusterTopology` service as a program runs it, through real gRPC.

mod message_limit;
mod readiness;
mod resuming;

use std::collections::BTreeMap;
use std::fs;

use gputopo_client::hosts::Address;
use gputopo_client::service::{ListenAddress, ListenError, Options, ServeError, Server};
use gputopo_client::{Connection, GpuSet, Members};
use gputopo_proto::v1::cluster_topology_client::ClusterTopologyClient;
use gputopo_proto::v1::{
    self as proto, ClusterNode, EventKind, Finding, ListDomainsRequest, ListFindingsRequest,
    ListNodesRequest, NodeState, PlaceRequest, WatchClusterRequest, WatchClusterResponse,
};
use gputopo_tests::{Agent, Fleet, connect, eventually_async, h100s, in_time, patient_client};
use tempfile::TempDir;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tonic::{Code, Response, Status, Streaming};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use gputopo_tests::amd_board;

type Reply<Message> = Result<Response<Message>, Status>;

/// A server in this process. Its client has gRPC's usual limit of 4 MiB on a message.
struct Served {
    client: ClusterTopologyClient<Connection>,
    stop: oneshot::Sender<()>,
    task: JoinHandle<Result<(), ServeError>>,
    directory: TempDir,
}

impl Served {
    async fn start(members: Members) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let socket = directory.path().join("socket");
        let options = Options::new(vec![ListenAddress::Unix(socket.clone())]);
        let server = Server::bind(patient_client(), members, options).unwrap();
        let (stop, stopped) = oneshot::channel();
        let task = tokio::spawn(server.run_until(async { stopped.await.unwrap_or_default() }));
        let connection = connect(&Address::Unix(socket)).await;
        eventually_async("it is ready", async || is_serving(&connection).await).await;
        Self {
            client: ClusterTopologyClient::new(connection),
            stop,
            task,
            directory,
        }
    }

    async fn node_pages(&mut self, mut request: ListNodesRequest) -> Vec<Vec<ClusterNode>> {
        let mut pages = Vec::new();
        while pages.is_empty() || !request.page_token.is_empty() {
            let reply = in_time("a page comes", self.client.list_nodes(request.clone())).await;
            let page = reply.unwrap().into_inner();
            assert_ne!(page.nodes, []);
            request.page_token = page.next_page_token;
            pages.push(page.nodes);
        }
        pages
    }

    async fn nodes(&mut self, request: ListNodesRequest) -> Vec<ClusterNode> {
        self.node_pages(request).await.concat()
    }

    async fn findings(&mut self) -> Vec<Finding> {
        let mut request = ListFindingsRequest::default();
        let mut findings = Vec::new();
        loop {
            let reply = in_time("a page comes", self.client.list_findings(request.clone())).await;
            let page = reply.unwrap().into_inner();
            findings.extend(page.findings);
            if page.next_page_token.is_empty() {
                return findings;
            }
            assert_ne!(page.next_page_token, request.page_token);
            request.page_token = page.next_page_token;
        }
    }

    async fn open_watch(&mut self, request: WatchClusterRequest) -> Mirror {
        let reply = in_time("the watch opens", self.client.watch_cluster(request)).await;
        Mirror {
            replies: reply.unwrap().into_inner(),
            nodes: BTreeMap::new(),
            cursor: None,
        }
    }

    async fn watch(&mut self, request: WatchClusterRequest) -> Mirror {
        let mut mirror = self.open_watch(request).await;
        while !mirror.advance().await.complete {}
        mirror
    }
}

async fn is_serving(connection: &Connection) -> bool {
    let mut health = HealthClient::new(connection.clone());
    let reply = health.check(HealthCheckRequest::default()).await.unwrap();
    reply.get_ref().status() == ServingStatus::Serving
}

/// A subscriber's copy of the cluster.
struct Mirror {
    replies: Streaming<WatchClusterResponse>,
    nodes: BTreeMap<String, ClusterNode>,
    cursor: Option<proto::ClusterCursor>,
}

impl Mirror {
    async fn advance(&mut self) -> WatchClusterResponse {
        let reply = in_time("a reply comes", self.replies.message()).await;
        let reply = reply.unwrap().expect("the watch goes on");
        self.cursor = reply.cursor;
        for name in &reply.removed {
            self.nodes.remove(name);
        }
        for node in &reply.nodes {
            self.nodes.insert(node.name.clone(), node.clone());
        }
        reply
    }

    async fn wait_for_codes(&mut self, name: &str, expected: &[&str]) {
        in_time(&format!("{name} has the findings {expected:?}"), async {
            while codes(&self.nodes[name]) != expected {
                self.advance().await;
            }
        })
        .await;
    }
}

const WATCH_STATES: WatchClusterRequest = WatchClusterRequest {
    states_only: true,
    nodes: String::new(),
    resume: None,
};

fn list_states() -> ListNodesRequest {
    ListNodesRequest {
        states_only: true,
        ..ListNodesRequest::default()
    }
}

fn codes(node: &ClusterNode) -> Vec<&str> {
    let findings = node.findings.iter();
    findings.map(|finding| finding.code.as_str()).collect()
}

fn findings_of<'a>(nodes: impl IntoIterator<Item = &'a ClusterNode>) -> Vec<Finding> {
    let nodes = nodes.into_iter();
    nodes.flat_map(|node| node.findings.clone()).collect()
}

/// Checks that each way to get nodes gives these findings, with the nodes' descriptions or without.
async fn assert_nodes_carry(served: &mut Served, findings: &[Finding]) {
    for states_only in [false, true] {
        let request = ListNodesRequest {
            states_only,
            ..ListNodesRequest::default()
        };
        let listed = served.nodes(request).await;
        let watched = served
            .watch(WatchClusterRequest {
                states_only,
                ..WATCH_STATES
            })
            .await;
        assert!(findings_of(&listed) == findings);
        assert!(findings_of(watched.nodes.values()) == findings);
        for node in listed.iter().chain(watched.nodes.values()) {
            assert_eq!(node.node.is_none(), states_only);
        }
    }
}

#[tokio::test]
async fn nodes_carry_their_own_findings_and_those_that_compare_them() {
    let fleet = Fleet::start("hgx-h100=3 --fault hgx-h100-1:pcie-width,hgx-h100-3:odd-node");
    let mut served = Served::start(fleet.targets().into()).await;
    let nodes = served.nodes(list_states()).await;
    let codes: Vec<_> = nodes.iter().map(codes).collect();
    assert_eq!(codes, [vec!["pcie-width"], vec![], vec!["odd-node"]]);

    let findings = served.findings().await;
    assert_nodes_carry(&mut served, &findings).await;
}

#[tokio::test]
async fn states_alone_tell_which_gpus_are_usable() {
    let faults =
        "hgx-h100-2:gpu-lost:0,hgx-h100-3:nvlink-down:1,hgx-h100-4:nic-down:2,hgx-h100-5:stale";
    let fleet = Fleet::start(&format!("hgx-h100=5 --fault {faults}"));
    let mut served = Served::start(fleet.targets().into()).await;
    let mut described = Vec::new();
    for node in served.watch(WATCH_STATES).await.nodes.into_values() {
        let usable = node.usable.unwrap();
        let lists = [usable.on_node, usable.across_nodes, usable.degraded];
        described.push(lists.map(|list| GpuSet::from_iter(list).to_string()));
    }
    let expected = [
        ["0-7", "0-7", ""],
        ["1-7", "1-7", ""],
        ["0,2-7", "0,2-7", "1"],
        ["0-7", "0-1,3-7", ""],
        ["", "", ""],
    ];
    assert_eq!(described, expected);
}

#[tokio::test]
async fn every_reply_has_the_revision_of_its_view() {
    let fleet = Fleet::start("hgx-h100=2");
    let mut served = Served::start(set_members(&fleet, &[1])).await;
    let mut mirror = served.watch(WATCH_STATES).await;
    let first = mirror.cursor.unwrap().revision;
    assert_eq!(revisions(&mut served.client).await, [first; 8]);

    set_members(&fleet, &[1, 2]);
    while mirror.nodes.get("hgx-h100-2").map(ClusterNode::state) != Some(NodeState::Fresh) {
        mirror.advance().await;
    }
    let second = mirror.cursor.unwrap().revision;
    assert!(second > first);
    assert_eq!(revisions(&mut served.client).await, [second; 8]);
}

async fn revisions(client: &mut ClusterTopologyClient<Connection>) -> [u64; 8] {
    let job = PlaceRequest {
        gpus: 1,
        ..PlaceRequest::default()
    };
    let nodes = client.list_nodes(list_states()).await;
    let domains = client.list_domains(ListDomainsRequest {}).await;
    let findings = client.list_findings(ListFindingsRequest::default()).await;
    let placed = client.place(job).await;
    let summary = client.summarize(proto::SummarizeRequest {}).await;
    let events = proto::ListClusterEventsRequest::default();
    let events = client.list_cluster_events(events).await;
    let fabric = proto::GetClusterFabricRequest::default();
    let fabric = client.get_cluster_fabric(fabric).await;
    let samples = proto::StreamClusterTelemetryRequest::default();
    let samples = client.stream_cluster_telemetry(samples).await;
    [
        nodes.unwrap().get_ref().revision,
        domains.unwrap().get_ref().revision,
        findings.unwrap().get_ref().revision,
        placed.unwrap().get_ref().revision,
        first_of(summary).await.revision,
        first_of(events).await.revision,
        first_of(fabric).await.revision,
        first_of(samples).await.revision,
    ]
}

async fn first_of<Message>(replies: Reply<Streaming<Message>>) -> Message {
    let mut replies = replies.unwrap().into_inner();
    let first = in_time("a reply comes", replies.message()).await;
    first.unwrap().unwrap()
}

#[tokio::test]
async fn domains_and_placements_agree_on_what_is_usable() {
    let fleet = Fleet::start("gb200-nvl72=2 --fault gb200-nvl72-1:nvlink-down");
    let mut served = Served::start(fleet.targets().into()).await;
    let domains = served.client.list_domains(ListDomainsRequest {}).await;
    assert_eq!(domains.unwrap().into_inner().domains[0].usable_gpus, 7);

    for (gpus, fits) in [(7, true), (8, false)] {
        let request = PlaceRequest {
            gpus,
            ..PlaceRequest::default()
        };
        let outcome = served.client.place(request).await.unwrap().into_inner();
        let is_placed = matches!(
            outcome.outcome,
            Some(proto::place_response::Outcome::Placement(_))
        );
        assert_eq!(is_placed, fits);
    }
}

/// Lists these nodes of a fleet in a file, which is replaced in one step.
fn set_members(fleet: &Fleet, numbers: &[usize]) -> Members {
    let all = fs::read_to_string(fleet.path("nodes.txt")).unwrap();
    let lines: Vec<&str> = all.lines().collect();
    let chosen: Vec<&str> = numbers.iter().map(|number| lines[number - 1]).collect();
    fs::write(fleet.path("new"), chosen.join("\n")).unwrap();
    fs::rename(fleet.path("new"), fleet.path("members")).unwrap();
    Members::File(fleet.path("members"))
}

#[tokio::test]
async fn a_watch_resends_a_node_whose_findings_change_because_of_another() {
    let fleet = Fleet::start("hgx-h100=3 --fault hgx-h100-3:odd-node");
    let mut served = Served::start(set_members(&fleet, &[1, 3])).await;
    let mut mirror = served.watch(WATCH_STATES).await;
    assert_eq!(findings_of(mirror.nodes.values()), []);
    let bystander = mirror.nodes["hgx-h100-1"].clone();

    set_members(&fleet, &[1, 2, 3]);
    mirror.wait_for_codes("hgx-h100-3", &["odd-node"]).await;
    set_members(&fleet, &[1, 3]);
    mirror.wait_for_codes("hgx-h100-3", &[]).await;

    assert!(!mirror.nodes.contains_key("hgx-h100-2"));
    // Had it been resent, it would have a later heartbeat.
    assert_eq!(mirror.nodes["hgx-h100-1"], bystander);
}

#[tokio::test]
async fn a_watch_resends_a_node_when_another_claims_its_gpu() {
    let fleet = Fleet::start("hgx-h100=2 --fault hgx-h100-2:duplicate-gpu");
    let mut served = Served::start(set_members(&fleet, &[1])).await;
    let mut mirror = served.watch(WATCH_STATES).await;
    assert_eq!(findings_of(mirror.nodes.values()), []);

    set_members(&fleet, &[1, 2]);
    mirror
        .wait_for_codes("hgx-h100-1", &["duplicate-gpu"])
        .await;
}

#[tokio::test]
async fn a_watch_carries_the_events_of_a_nic() {
    let agent = Agent::start(amd_board::machine(), "");
    let mut served = Served::start(agent.address().parse().unwrap()).await;
    let mut mirror = served.watch(WATCH_STATES).await;

    let state = "sys/class/infiniband/mlx5_0/ports/1/state";
    agent.machine.write(state, "1: DOWN");
    let port_down = in_time("the port's event comes", async {
        loop {
            let batches = mirror.advance().await.events.into_iter();
            let mut events = batches.flat_map(|events| events.batch.unwrap().node_events);
            if let Some(event) = events.find(|event| event.kind() == EventKind::PortDown) {
                return event;
            }
        }
    })
    .await;
    assert_eq!(port_down.subject.unwrap().nic, "mlx5_0");
}

#[tokio::test]
async fn samples_are_relayed_over_the_connection_of_the_watch_and_stop_at_their_count() {
    let agent = Agent::nvidia(&h100s(1));
    let (server, mut client) = agent.serve().await;
    let endless = proto::StreamClusterTelemetryRequest {
        interval_ms: 100,
        ..proto::StreamClusterTelemetryRequest::default()
    };
    client.list_nodes(list_states()).await.unwrap();
    let open_files = server.open_files();
    let samples = client.stream_cluster_telemetry(endless.clone()).await;
    let mut samples = samples.unwrap().into_inner();
    in_time("a sample comes", samples.message()).await.unwrap();
    assert!(server.open_files() <= open_files);
    assert_eq!(agent.open_streams(), 2);

    let counted = proto::StreamClusterTelemetryRequest {
        count: 2,
        ..endless
    };
    let counted = client.stream_cluster_telemetry(counted).await;
    let mut counted = counted.unwrap().into_inner();
    drop(samples);
    for _ in 0..2 {
        let reply = in_time("a sample comes", counted.message()).await;
        assert!(reply.unwrap().unwrap().sample.is_some());
    }
    eventually_async("only the watch is left", async || agent.open_streams() == 1).await;
}

#[tokio::test]
async fn listed_nodes_show_their_latest_heartbeat() {
    let fleet = Fleet::start("hgx-h100=1");
    let mut served = Served::start(fleet.targets().into()).await;
    let first = served.nodes(list_states()).await[0].freshness;
    eventually_async("a later heartbeat shows", async || {
        served.nodes(list_states()).await[0].freshness != first
    })
    .await;
}

#[tokio::test]
async fn pages_keep_to_their_size_and_to_the_nodes_asked_for() {
    let fleet = Fleet::start("hgx-h100=5");
    let mut served = Served::start(fleet.targets().into()).await;
    let request = ListNodesRequest {
        nodes: "hgx-h100-[4-5],hgx-h100-[1-2],hgx-h100-1".into(),
        page_size: 2,
        ..list_states()
    };
    let mut names: Vec<Vec<String>> = Vec::new();
    for page in served.node_pages(request).await {
        names.push(page.into_iter().map(|node| node.name).collect());
    }
    let expected = [["hgx-h100-1", "hgx-h100-2"], ["hgx-h100-4", "hgx-h100-5"]];
    assert_eq!(names, expected);
}

#[tokio::test]
async fn an_unknown_name_is_not_found_in_a_list_and_invalid_where_a_job_must_include_it() {
    let fleet = Fleet::start("hgx-h100=1");
    let mut served = Served::start(fleet.targets().into()).await;
    let list = ListNodesRequest {
        nodes: "nobody".into(),
        ..ListNodesRequest::default()
    };
    let refusal = served.client.list_nodes(list).await.unwrap_err();
    assert_eq!(refusal.code(), Code::NotFound);

    let job = PlaceRequest {
        gpus: 1,
        included: vec![proto::NodeGpus {
            node: "nobody".into(),
            ..proto::NodeGpus::default()
        }],
        ..PlaceRequest::default()
    };
    let refusal = served.client.place(job).await.unwrap_err();
    assert_eq!(refusal.code(), Code::InvalidArgument);
}

#[tokio::test]
async fn shutdown_ends_watches_and_removes_the_socket() {
    let fleet = Fleet::start("hgx-h100=1");
    let mut served = Served::start(fleet.targets().into()).await;
    let mut mirror = served.watch(WATCH_STATES).await;

    served.stop.send(()).unwrap();
    let farewell = in_time("the watch ends", async {
        loop {
            if let Err(status) = mirror.replies.message().await {
                return status;
            }
        }
    })
    .await;
    assert_eq!(farewell.code(), Code::Unavailable);
    let outcome = in_time("the server stops", served.task).await;
    outcome.unwrap().unwrap();
    assert!(!served.directory.path().join("socket").exists());
}

#[tokio::test]
async fn plaintext_for_other_machines_is_refused_by_default() {
    let options = Options::new(vec!["0.0.0.0:0".parse().unwrap()]);
    let error = Server::bind(patient_client(), Vec::new().into(), options).unwrap_err();
    assert!(matches!(error, ServeError::Listen(ListenError::Exposed(_))));
}
