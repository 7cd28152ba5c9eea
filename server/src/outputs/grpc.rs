//! The `GpuTopology` service. A call is answered from the hub, and never reaches a driver.

mod telemetry;
mod watch;

use std::sync::{Arc, OnceLock};

use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt};
use gputopo_proto::Encoded;
use gputopo_proto::v1::{
    Freshness, GetFabricRequest, GetFabricResponse, GetGpcMasksRequest, GetGpcMasksResponse,
    GetNvlinksRequest, GetNvlinksResponse, GetTopologyRequest, GetTopologyResponse,
    ListDevicesRequest, ListDevicesResponse, ListEventsRequest, ListEventsResponse, Node,
    StreamTelemetryRequest, StreamTelemetryResponse, WatchTopologyRequest, WatchTopologyResponse,
};
use gputopo_proto::wire::gpu_topology_server::{GpuTopology, GpuTopologyServer, SERVICE_NAME};
use gputopo_shared::ids::gpu_set::GpuSet;
use gputopo_shared::ids::selector::GpuSelector;
use gputopo_shared::runtime::listener::{
    Grpc, HttpService, Listeners, MAX_REQUEST_BYTES, StreamLimit,
};
use gputopo_shared::topology::replies;
use prost::Message;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status};

use crate::hub::{Hub, Topology, unix_time_ms};

type Reply<M> = Result<Response<Encoded<M>>, Status>;
type Replies<M> = BoxStream<'static, Result<Encoded<M>, Status>>;

/// What the services of all nodes in this process share.
#[derive(Clone)]
pub struct Services {
    grpc: Grpc,
    streams: StreamLimit,
    shutdown: CancellationToken,
}

impl Services {
    pub async fn new(listeners: &Listeners, max_streams: usize) -> anyhow::Result<Self> {
        Ok(Self {
            grpc: Grpc::new(SERVICE_NAME).await?,
            streams: StreamLimit::new(max_streams),
            shutdown: listeners.shutdown_token(),
        })
    }

    pub fn streams(&self) -> StreamLimit {
        self.streams.clone()
    }

    pub fn for_node(&self, hub: Arc<Hub>) -> impl HttpService + use<> {
        let service = NodeService {
            hub,
            streams: self.streams.clone(),
            shutdown: self.shutdown.clone(),
        };
        self.grpc
            .wrap(GpuTopologyServer::new(service).max_decoding_message_size(MAX_REQUEST_BYTES))
    }
}

struct NodeService {
    hub: Arc<Hub>,
    streams: StreamLimit,
    shutdown: CancellationToken,
}

fn select(names: &[String], node: &Node) -> Result<GpuSet, Status> {
    let mut selected = GpuSet::NONE;
    for name in names {
        let selector = name
            .parse::<GpuSelector>()
            .map_err(|error| Status::invalid_argument(error.to_string()))?;
        let Some(gpu) = node.devices.iter().find(|gpu| selector.matches(gpu)) else {
            return Err(Status::not_found(format!(
                "this node has no GPU {selector}"
            )));
        };
        selected.insert(gpu.index);
    }
    Ok(selected)
}

impl NodeService {
    /// A reply about the GPUs named. The one about all of them is built once for each revision.
    fn reply<M: Message + Default>(
        &self,
        names: &[String],
        cache: impl FnOnce(&Topology) -> &OnceLock<Encoded<M>>,
        build: impl FnOnce(Node, GpuSet) -> M,
        freshness: impl FnOnce(Option<Freshness>) -> M,
    ) -> Reply<M> {
        let topology = self.hub.topology();
        let freshness = freshness(Some(self.hub.freshness()));
        if names.is_empty() {
            let whole =
                cache(&topology).get_or_init(|| Encoded::new(&build(topology.node(), GpuSet::ALL)));
            return Ok(Response::new(whole.with(&freshness)));
        }
        let node = topology.node();
        let selected = select(names, &node)?;
        Ok(Response::new(
            Encoded::new(&build(node, selected)).with(&freshness),
        ))
    }

    fn stream<M: 'static>(
        &self,
        request: &Request<impl Sized>,
        replies: impl Stream<Item = Encoded<M>> + Send + 'static,
    ) -> Result<Response<Replies<M>>, Status> {
        self.streams
            .admit(request, replies.map(Ok), &self.shutdown)
            .map(Response::new)
    }
}

#[tonic::async_trait]
impl GpuTopology for NodeService {
    async fn list_devices(
        &self,
        request: Request<ListDevicesRequest>,
    ) -> Reply<ListDevicesResponse> {
        self.reply(
            &request.get_ref().devices,
            |topology| &topology.devices,
            replies::devices,
            |freshness| ListDevicesResponse {
                freshness,
                ..Default::default()
            },
        )
    }

    async fn get_nvlinks(&self, request: Request<GetNvlinksRequest>) -> Reply<GetNvlinksResponse> {
        self.reply(
            &request.get_ref().devices,
            |topology| &topology.links,
            replies::links,
            |freshness| GetNvlinksResponse {
                freshness,
                ..Default::default()
            },
        )
    }

    async fn get_gpc_masks(
        &self,
        request: Request<GetGpcMasksRequest>,
    ) -> Reply<GetGpcMasksResponse> {
        self.reply(
            &request.get_ref().devices,
            |topology| &topology.gpcs,
            replies::gpcs,
            |freshness| GetGpcMasksResponse {
                freshness,
                ..Default::default()
            },
        )
    }

    async fn get_fabric(&self, request: Request<GetFabricRequest>) -> Reply<GetFabricResponse> {
        let names = &request.get_ref().devices;
        let topology = self.hub.topology();
        let counters = self.hub.fabric_counters();
        let reply = if names.is_empty() {
            topology.fabric_reply(&counters, || {
                replies::fabric(topology.node(), GpuSet::ALL, &counters)
            })
        } else {
            let node = topology.node();
            let selected = select(names, &node)?;
            Encoded::new(&replies::fabric(node, selected, &counters))
        };
        Ok(Response::new(reply.with(&GetFabricResponse {
            freshness: Some(self.hub.freshness()),
            ..Default::default()
        })))
    }

    async fn get_topology(&self, _: Request<GetTopologyRequest>) -> Reply<GetTopologyResponse> {
        Ok(Response::new(self.hub.topology().whole.with(
            &GetTopologyResponse {
                freshness: Some(self.hub.freshness()),
                node: None,
            },
        )))
    }

    async fn list_events(&self, request: Request<ListEventsRequest>) -> Reply<ListEventsResponse> {
        let max_age_ms = request.get_ref().max_age_ms.unwrap_or(u64::MAX);
        let since_ms = unix_time_ms().saturating_sub(max_age_ms);
        let history = self.hub.history();
        let recent = history
            .events
            .iter()
            .filter(|event| event.time_unix_ms >= since_ms);
        Ok(Response::new(Encoded::new(&ListEventsResponse {
            agent: Some(self.hub.agent.clone()),
            events: recent.cloned().collect(),
            dropped_until_unix_ms: history
                .dropped_until_unix_ms
                .filter(|until_ms| *until_ms >= since_ms),
        })))
    }

    type StreamTelemetryStream = Replies<StreamTelemetryResponse>;

    async fn stream_telemetry(
        &self,
        request: Request<StreamTelemetryRequest>,
    ) -> Result<Response<Self::StreamTelemetryStream>, Status> {
        // Decoding the node takes memory that a stream would keep, so it is done only for names.
        let gpus = match &request.get_ref().devices[..] {
            [] => GpuSet::ALL,
            names => select(names, &self.hub.topology().node())?,
        };
        self.stream(
            &request,
            telemetry::subscribe(self.hub.clone(), gpus, request.get_ref()),
        )
    }

    type WatchTopologyStream = Replies<WatchTopologyResponse>;

    async fn watch_topology(
        &self,
        request: Request<WatchTopologyRequest>,
    ) -> Result<Response<Self::WatchTopologyStream>, Status> {
        self.stream(
            &request,
            watch::subscribe(self.hub.clone(), request.get_ref()),
        )
    }
}
