//! The RPCs of `ClusterTopology`.

use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use gputopo_proto::v1::cluster_topology_server::ClusterTopology;
use gputopo_proto::v1::place_response::Outcome;
use gputopo_proto::v1::{
    ListDomainsRequest, ListDomainsResponse, ListFindingsRequest, ListFindingsResponse,
    ListNodesRequest, ListNodesResponse, PlaceRequest, PlaceResponse,
    StreamClusterTelemetryRequest, StreamClusterTelemetryResponse, WatchClusterRequest,
    WatchClusterResponse,
};
use gputopo_shared::runtime::listener::StreamLimit;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status};

use super::paging::{Remaining, Room, bytes_in_list};
use super::telemetry::Relay;
use super::views::{Detail, Views};
use super::watch;
use crate::place::PlaceError;

const MAX_WATCHES: usize = 256;
/// There are few, because each holds a connection to every node that it streams.
const MAX_TELEMETRY_STREAMS: usize = 16;

type Reply<Message> = Result<Response<Message>, Status>;
type Replies<Message> = BoxStream<'static, Result<Message, Status>>;

pub(super) struct Service {
    views: Arc<Views>,
    relay: Relay,
    watches: StreamLimit,
    telemetry_streams: StreamLimit,
    shutdown: CancellationToken,
}

impl Service {
    pub fn new(views: Views, relay: Relay, shutdown: CancellationToken) -> Self {
        Self {
            views: Arc::new(views),
            relay,
            watches: StreamLimit::new(MAX_WATCHES),
            telemetry_streams: StreamLimit::new(MAX_TELEMETRY_STREAMS),
            shutdown,
        }
    }
}

#[tonic::async_trait]
impl ClusterTopology for Service {
    async fn list_nodes(&self, request: Request<ListNodesRequest>) -> Reply<ListNodesResponse> {
        let request = request.into_inner();
        let detail = Detail::from_states_only(request.states_only);
        let max_nodes = match request.page_size {
            0 => usize::MAX,
            size => size as usize,
        };
        let view = self.views.current();
        let remaining = Remaining::new(view.cluster(), &request.nodes, &request.page_token)?;
        let page = remaining.page(Room::default(), max_nodes, |position| {
            vec![view.message(position, detail)]
        });
        Ok(Response::new(ListNodesResponse {
            nodes: page.items,
            next_page_token: page.next_token,
        }))
    }

    async fn list_domains(&self, _: Request<ListDomainsRequest>) -> Reply<ListDomainsResponse> {
        let domains = self.views.current().assessment().domains();
        Ok(Response::new(ListDomainsResponse { domains }))
    }

    async fn list_findings(
        &self,
        request: Request<ListFindingsRequest>,
    ) -> Reply<ListFindingsResponse> {
        let request = request.into_inner();
        let view = self.views.current();
        let remaining = Remaining::new(view.cluster(), &request.nodes, &request.page_token)?;
        let is_first_page = request.page_token.is_empty();
        let not_checked = if is_first_page {
            view.assessment().report().not_checked.clone()
        } else {
            Vec::new()
        };
        let mut room = Room::default();
        room.reserve(not_checked.iter().map(bytes_in_list).sum());
        let page = remaining.page(room, usize::MAX, |position| {
            view.node(position).findings().cloned().collect()
        });
        Ok(Response::new(ListFindingsResponse {
            findings: page.items,
            not_checked,
            next_page_token: page.next_token,
        }))
    }

    async fn place(&self, request: Request<PlaceRequest>) -> Reply<PlaceResponse> {
        let outcome = match self.views.current().placer().place(request.get_ref()) {
            Ok(placement) => Outcome::Placement(placement),
            Err(PlaceError::Refused(refusal)) => Outcome::Refusal(*refusal),
            // The API promises this code for unknown names too, unlike the calls that list nodes.
            Err(PlaceError::Invalid(error)) => {
                return Err(Status::invalid_argument(error.to_string()));
            }
        };
        Ok(Response::new(PlaceResponse {
            outcome: Some(outcome),
        }))
    }

    type WatchClusterStream = Replies<WatchClusterResponse>;

    async fn watch_cluster(
        &self,
        request: Request<WatchClusterRequest>,
    ) -> Reply<Self::WatchClusterStream> {
        let detail = Detail::from_states_only(request.get_ref().states_only);
        let replies = watch::subscribe(self.views.clone(), detail);
        self.watches
            .admit(&request, replies.map(Ok), &self.shutdown)
            .map(Response::new)
    }

    type StreamClusterTelemetryStream = Replies<StreamClusterTelemetryResponse>;

    async fn stream_cluster_telemetry(
        &self,
        request: Request<StreamClusterTelemetryRequest>,
    ) -> Reply<Self::StreamClusterTelemetryStream> {
        let cluster = self.views.live().view();
        let replies = self.relay.open(&cluster, request.get_ref())?;
        self.telemetry_streams
            .admit(&request, replies.map(Ok), &self.shutdown)
            .map(Response::new)
    }
}
