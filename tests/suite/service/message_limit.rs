//! Replies fit into gRPC's usual limit on a message.

use futures_util::stream::{self, BoxStream, StreamExt};
use gputopo_proto::v1::gpu_topology_server::{GpuTopology, GpuTopologyServer};
use gputopo_proto::v1::watch_topology_response::Update;
use gputopo_proto::v1::{self as proto, Finding};
use gputopo_tests::in_time;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status};

use super::{Reply, Served, assert_nodes_carry};

#[tokio::test]
async fn replies_stay_within_the_message_limit_however_many_findings_there_are() {
    let incoming = TcpIncoming::bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = incoming.local_addr().unwrap();
    let agent = GpuTopologyServer::new(WordyAgent);
    tokio::spawn(tonic::transport::Server::builder().serve_with_incoming(agent, incoming));
    let members: Vec<String> = ('a'..='z')
        .map(|name| format!("{name}={address}"))
        .collect();
    let mut served = Served::start(members.join(",").parse().unwrap()).await;

    let findings = served.findings().await;
    assert_eq!(findings.len(), members.len() * WordyAgent::FINDINGS);
    assert_nodes_carry(&mut served, &findings).await;

    let parts = served.client.summarize(proto::SummarizeRequest {}).await;
    let mut parts = parts.unwrap().into_inner();
    let mut summarized = Vec::new();
    while let Some(reply) = in_time("a part comes", parts.message()).await.unwrap() {
        summarized.extend(reply.part.unwrap().findings);
    }
    assert!(summarized == findings);
}

/// An agent whose findings take 200 kB, so that those of 21 such nodes pass 4 MiB. Its epoch is 0,
/// so each of its names counts as a node of its own.
struct WordyAgent;

impl WordyAgent {
    const FINDINGS: usize = 200;
    const MESSAGE_BYTES: usize = 1000;
}

type Replies<Message> = BoxStream<'static, Result<Message, Status>>;

fn only_watches<Message>() -> Reply<Message> {
    Err(Status::unimplemented("this agent can only be watched"))
}

#[tonic::async_trait]
impl GpuTopology for WordyAgent {
    type WatchTopologyStream = Replies<proto::WatchTopologyResponse>;
    type StreamTelemetryStream = Replies<proto::StreamTelemetryResponse>;

    async fn watch_topology(
        &self,
        _: Request<proto::WatchTopologyRequest>,
    ) -> Reply<Self::WatchTopologyStream> {
        let finding = Finding {
            severity: proto::Severity::Warn.into(),
            message: "x".repeat(Self::MESSAGE_BYTES),
            ..Finding::default()
        };
        let node = proto::Node {
            agent: Some(proto::Agent::default()),
            findings: vec![finding; Self::FINDINGS],
            judged: true,
            ..proto::Node::default()
        };
        let first = proto::WatchTopologyResponse {
            update: Some(Update::Node(node)),
            ..proto::WatchTopologyResponse::default()
        };
        let heartbeats = stream::repeat(()).then(|()| async {
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
            proto::WatchTopologyResponse::default()
        });
        let replies = stream::iter([first]).chain(heartbeats);
        Ok(Response::new(replies.map(Ok).boxed()))
    }

    async fn list_events(
        &self,
        _: Request<proto::ListEventsRequest>,
    ) -> Reply<proto::ListEventsResponse> {
        only_watches()
    }

    async fn list_devices(
        &self,
        _: Request<proto::ListDevicesRequest>,
    ) -> Reply<proto::ListDevicesResponse> {
        only_watches()
    }

    async fn get_nvlinks(
        &self,
        _: Request<proto::GetNvlinksRequest>,
    ) -> Reply<proto::GetNvlinksResponse> {
        only_watches()
    }

    async fn get_gpc_masks(
        &self,
        _: Request<proto::GetGpcMasksRequest>,
    ) -> Reply<proto::GetGpcMasksResponse> {
        only_watches()
    }

    async fn get_fabric(
        &self,
        _: Request<proto::GetFabricRequest>,
    ) -> Reply<proto::GetFabricResponse> {
        only_watches()
    }

    async fn get_topology(
        &self,
        _: Request<proto::GetTopologyRequest>,
    ) -> Reply<proto::GetTopologyResponse> {
        only_watches()
    }

    async fn stream_telemetry(
        &self,
        _: Request<proto::StreamTelemetryRequest>,
    ) -> Reply<Self::StreamTelemetryStream> {
        only_watches()
    }
}
