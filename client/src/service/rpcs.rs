//! The RPCs of `ClusterTopology`. Each takes the current view, and leaves the rest to its module.

use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};
use gputopo_proto::Encoded;
use gputopo_proto::v1::{
    ExplainRequest, ExplainResponse, GetClusterFabricRequest, GetClusterFabricResponse,
    ListClusterEventsRequest, ListClusterEventsResponse, ListDomainsRequest, ListDomainsResponse,
    ListFindingsRequest, ListFindingsResponse, ListNodesRequest, ListNodesResponse,
    PlaceJobsRequest, PlaceJobsResponse, PlaceRequest, PlaceResponse, ScoreRequest, ScoreResponse,
    StreamClusterTelemetryRequest, StreamClusterTelemetryResponse, SummarizeRequest,
    SummarizeResponse, WatchClusterRequest, WatchClusterResponse,
};
use gputopo_proto::wire::cluster_topology_server::ClusterTopology;
use gputopo_shared::runtime::listener::StreamLimit;
use prost::Message;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status};

use super::relay::Relay;
use super::views::{Views, off_thread};
use super::watch::Watches;
use super::{lists, place, summary};

const MAX_WATCHES: usize = 256;
/// Each holds all its parts until they are read.
const MAX_SUMMARIES: usize = 64;
/// There are few, because each makes a call to every node that it is about.
const MAX_RELAYS: usize = 16;

type Reply<M> = Result<Response<Encoded<M>>, Status>;
type Replies<M> = BoxStream<'static, Result<Encoded<M>, Status>>;
type StreamReply<M> = Result<Response<Replies<M>>, Status>;

fn reply<M: Message + Default>(message: M) -> Reply<M> {
    Ok(Response::new(Encoded::new(&message)))
}

pub(super) struct Service {
    views: Views,
    relay: Relay,
    watches: Watches,
    watch_limit: StreamLimit,
    summary_limit: StreamLimit,
    relay_limit: StreamLimit,
    shutdown: CancellationToken,
}

impl Service {
    pub fn new(views: Views, relay: Relay, shutdown: CancellationToken) -> Self {
        Self {
            views,
            relay,
            watches: Watches::default(),
            watch_limit: StreamLimit::new(MAX_WATCHES),
            summary_limit: StreamLimit::new(MAX_SUMMARIES),
            relay_limit: StreamLimit::new(MAX_RELAYS),
            shutdown,
        }
    }

    fn relayed<M: Message + Default + 'static>(
        &self,
        request: &Request<impl Sized>,
        replies: impl Stream<Item = M> + Send + 'static,
    ) -> StreamReply<M> {
        let replies = replies.map(|message| Encoded::new(&message)).map(Ok);
        self.relay_limit
            .admit(request, replies, &self.shutdown)
            .map(Response::new)
    }
}

#[tonic::async_trait]
impl ClusterTopology for Service {
    async fn list_nodes(&self, request: Request<ListNodesRequest>) -> Reply<ListNodesResponse> {
        let view = self.views.current().await?;
        lists::nodes(&view, request.get_ref()).map(Response::new)
    }

    async fn list_domains(&self, _: Request<ListDomainsRequest>) -> Reply<ListDomainsResponse> {
        let view = self.views.current().await?;
        reply(lists::domains(&view))
    }

    async fn list_findings(
        &self,
        request: Request<ListFindingsRequest>,
    ) -> Reply<ListFindingsResponse> {
        let view = self.views.current().await?;
        reply(lists::findings(&view, request.get_ref())?)
    }

    async fn place(&self, request: Request<Encoded<PlaceRequest>>) -> Reply<PlaceResponse> {
        let view = self.views.current().await?;
        place::place(&view, request.get_ref()).map(Response::new)
    }

    async fn place_jobs(&self, request: Request<PlaceJobsRequest>) -> Reply<PlaceJobsResponse> {
        let view = self.views.current().await?;
        off_thread(move || reply(place::place_jobs(&view, request.get_ref())?)).await
    }

    async fn score(&self, request: Request<ScoreRequest>) -> Reply<ScoreResponse> {
        let view = self.views.current().await?;
        off_thread(move || reply(place::score(&view, request.into_inner())?)).await
    }

    async fn explain(&self, request: Request<ExplainRequest>) -> Reply<ExplainResponse> {
        let view = self.views.current().await?;
        off_thread(move || reply(place::explain(&view, request.get_ref())?)).await
    }

    type WatchClusterStream = Replies<WatchClusterResponse>;

    async fn watch_cluster(
        &self,
        request: Request<WatchClusterRequest>,
    ) -> StreamReply<WatchClusterResponse> {
        self.views.current().await?;
        let views = self.views.clone();
        let replies = self.watches.subscribe(views, request.get_ref()).await?;
        self.watch_limit
            .admit(&request, replies, &self.shutdown)
            .map(Response::new)
    }

    type SummarizeStream = Replies<SummarizeResponse>;

    async fn summarize(
        &self,
        request: Request<SummarizeRequest>,
    ) -> StreamReply<SummarizeResponse> {
        let view = self.views.current().await?;
        let parts = stream::once(off_thread(move || summary::parts(&view)));
        let replies = parts.flat_map(stream::iter).map(Ok);
        self.summary_limit
            .admit(&request, replies, &self.shutdown)
            .map(Response::new)
    }

    type StreamClusterTelemetryStream = Replies<StreamClusterTelemetryResponse>;

    async fn stream_cluster_telemetry(
        &self,
        request: Request<StreamClusterTelemetryRequest>,
    ) -> StreamReply<StreamClusterTelemetryResponse> {
        self.views.current().await?;
        let views = self.views.clone();
        self.relayed(&request, self.relay.telemetry(views, request.get_ref())?)
    }

    type ListClusterEventsStream = Replies<ListClusterEventsResponse>;

    async fn list_cluster_events(
        &self,
        request: Request<ListClusterEventsRequest>,
    ) -> StreamReply<ListClusterEventsResponse> {
        let view = self.views.current().await?;
        self.relayed(&request, self.relay.events(&view, request.get_ref())?)
    }

    type GetClusterFabricStream = Replies<GetClusterFabricResponse>;

    async fn get_cluster_fabric(
        &self,
        request: Request<GetClusterFabricRequest>,
    ) -> StreamReply<GetClusterFabricResponse> {
        let view = self.views.current().await?;
        self.relayed(&request, self.relay.fabric(&view, request.get_ref())?)
    }
}
