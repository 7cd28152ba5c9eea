//! The `GpuTopology` service. A call is answered from the hub, and never reaches a driver.

mod telemetry;
mod watch;

use std::borrow::Borrow;
use std::sync::{Arc, OnceLock};

use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt};
use gputopo_proto::Encoded;
use gputopo_proto::v1::*;
use gputopo_proto::wire::gpu_topology_server::{GpuTopology, GpuTopologyServer, SERVICE_NAME};
use gputopo_shared::ids::selector::GpuSelector;
use gputopo_shared::runtime::listener::{
    Grpc, HttpService, Listeners, MAX_REQUEST_BYTES, StreamLimit,
};
use gputopo_shared::topology::replies;
use prost::Message;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status};

use crate::hub::{Hub, Topology};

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

/// The GPUs that `names` select, as bits by index.
/// `node` is called only for names: decoding it dirties pages that a stream's buffers leave untouched.
fn select<N: Borrow<Node>>(names: &[String], node: impl FnOnce() -> N) -> Result<u64, Status> {
    if names.is_empty() {
        return Ok(u64::MAX);
    }
    let node = node();
    names.iter().try_fold(0, |selected, name| {
        let selector: GpuSelector = name
            .parse()
            .map_err(|error| Status::invalid_argument(format!("{error}")))?;
        let gpu = node
            .borrow()
            .devices
            .iter()
            .find(|gpu| selector.matches(gpu));
        Ok(selected
            | 1 << gpu
                .ok_or_else(|| Status::not_found(format!("this node has no GPU {selector}")))?
                .index)
    })
}

impl NodeService {
    /// A reply about the GPUs named. The one about all of them is built once for each revision.
    fn reply<M: Message + Default>(
        &self,
        names: &[String],
        cache: impl FnOnce(&Topology) -> &OnceLock<Encoded<M>>,
        build: impl FnOnce(Node, u64) -> M,
        freshness: impl FnOnce(Option<Freshness>) -> M,
    ) -> Reply<M> {
        let topology = self.hub.topology();
        let freshness = freshness(self.hub.freshness());
        if names.is_empty() {
            let whole =
                cache(&topology).get_or_init(|| Encoded::new(&build(topology.node(), u64::MAX)));
            return Ok(Response::new(whole.with(&freshness)));
        }
        let node = topology.node();
        let selected = select(names, || &node)?;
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
        let freshness = |freshness| ListDevicesResponse {
            freshness,
            ..Default::default()
        };
        self.reply(
            &request.get_ref().devices,
            |topology| &topology.devices,
            replies::devices,
            freshness,
        )
    }

    async fn get_nvlinks(&self, request: Request<GetNvlinksRequest>) -> Reply<GetNvlinksResponse> {
        let freshness = |freshness| GetNvlinksResponse {
            freshness,
            ..Default::default()
        };
        self.reply(
            &request.get_ref().devices,
            |topology| &topology.links,
            replies::links,
            freshness,
        )
    }

    async fn get_gpc_masks(
        &self,
        request: Request<GetGpcMasksRequest>,
    ) -> Reply<GetGpcMasksResponse> {
        let freshness = |freshness| GetGpcMasksResponse {
            freshness,
            ..Default::default()
        };
        self.reply(
            &request.get_ref().devices,
            |topology| &topology.gpcs,
            replies::gpcs,
            freshness,
        )
    }

    async fn get_fabric(&self, request: Request<GetFabricRequest>) -> Reply<GetFabricResponse> {
        let (names, topology, counters) = (
            &request.get_ref().devices,
            self.hub.topology(),
            self.hub.fabric_counters(),
        );
        let reply = if names.is_empty() {
            topology.fabric_reply(&counters, || {
                replies::fabric(topology.node(), u64::MAX, &counters)
            })
        } else {
            let node = topology.node();
            let selected = select(names, || &node)?;
            Encoded::new(&replies::fabric(node, selected, &counters))
        };
        Ok(Response::new(reply.with(&GetFabricResponse {
            freshness: self.hub.freshness(),
            ..Default::default()
        })))
    }

    async fn get_topology(&self, _: Request<GetTopologyRequest>) -> Reply<GetTopologyResponse> {
        Ok(Response::new(self.hub.topology().whole.with(
            &GetTopologyResponse {
                freshness: self.hub.freshness(),
                node: None,
            },
        )))
    }

    type StreamTelemetryStream = Replies<StreamTelemetryResponse>;

    async fn stream_telemetry(
        &self,
        request: Request<StreamTelemetryRequest>,
    ) -> Result<Response<Self::StreamTelemetryStream>, Status> {
        let gpus = select(&request.get_ref().devices, || self.hub.topology().node())?;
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
