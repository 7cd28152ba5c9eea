//! The RPCs of `ClusterTopology`.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, PoisonError};

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use gputopo_proto::v1::cluster_topology_server::ClusterTopology;
use gputopo_proto::v1::*;
use gputopo_shared::runtime::listener::StreamLimit;
use prost::Message;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status};

use crate::analysis::{check, domains};
use crate::discovery::groups::Groups;
use crate::discovery::hosts::{Target, expand, natural_order};
use crate::discovery::members::Members;
use crate::place::{PlaceError, Placer};
use crate::transport::client::Client;
use crate::transport::streams::Update;
use crate::view::cluster::Cluster;
use crate::view::entry::Entry;
use crate::view::live::LiveCluster;

/// Below the 4 MiB at which gRPC clients refuse a message.
pub const PAGE_BYTES: usize = 3_000_000;
const MAX_WATCHES: usize = 256;
/// Each holds a connection to every node that it streams.
const MAX_TELEMETRY_STREAMS: usize = 16;

type Reply<M> = Result<Response<M>, Status>;

pub struct Service {
    live: LiveCluster,
    client: Client,
    members: Members,
    groups: Groups,
    /// For the newest view that a request has needed one for.
    placer: Mutex<Option<Arc<Placer>>>,
    watches: StreamLimit,
    telemetry_streams: StreamLimit,
    shutdown: CancellationToken,
}

impl Service {
    pub fn new(
        live: LiveCluster,
        client: Client,
        members: Members,
        groups: Groups,
        shutdown: CancellationToken,
    ) -> Self {
        let (watches, telemetry_streams) = (
            StreamLimit::new(MAX_WATCHES),
            StreamLimit::new(MAX_TELEMETRY_STREAMS),
        );
        let service = Self {
            live,
            client,
            members,
            groups,
            placer: Mutex::default(),
            watches,
            telemetry_streams,
            shutdown,
        };
        // The first index decodes every node, which no caller should wait for.
        service.placer();
        service
    }

    fn placer(&self) -> Arc<Placer> {
        let (view, mut placer) = (
            self.live.view(),
            self.placer.lock().unwrap_or_else(PoisonError::into_inner),
        );
        placer.take_if(|placer| !placer.cluster().has_same_nodes(&view));
        placer
            .get_or_insert_with(|| Arc::new(Placer::new(view, self.groups.clone())))
            .clone()
    }
}

/// The entries that a host list names, after the one that a page token names. Names make the
/// token, so paging goes on correctly while nodes come and go.
fn entries_after<'a>(
    view: &'a Cluster,
    list: &str,
    token: &str,
) -> Result<Vec<(usize, &'a Entry)>, Status> {
    let names = expand(list).map_err(|error| Status::invalid_argument(error.to_string()))?;
    let position = |name: &String| {
        view.position(name)
            .ok_or_else(|| Status::not_found(format!("no node is named {name:?}")))
    };
    let wanted = names
        .iter()
        .map(position)
        .collect::<Result<HashSet<_>, _>>()?;
    let is_listed = |(position, entry): &(usize, &Entry)| {
        (wanted.is_empty() || wanted.contains(position))
            && (token.is_empty() || natural_order(entry.name()) > natural_order(token))
    };
    let mut entries: Vec<_> = view
        .entries()
        .iter()
        .enumerate()
        .filter(is_listed)
        .collect();
    entries.sort_by_key(|(_, entry)| natural_order(entry.name()));
    Ok(entries)
}

/// What `items` gives for each entry until the page is full, and the token for the next page.
fn page<M: Message>(
    entries: &[(usize, &Entry)],
    most_entries: usize,
    items: impl Fn(usize, &Entry) -> Vec<M>,
) -> (Vec<M>, String) {
    let (mut page, mut bytes) = (Vec::new(), 0);
    for (count, (position, entry)) in (1..).zip(entries) {
        let items = items(*position, entry);
        bytes += items
            .iter()
            .map(|item| item.encoded_len() + 4)
            .sum::<usize>();
        page.extend(items);
        if (bytes >= PAGE_BYTES || count == most_entries) && count < entries.len() {
            return (page, entry.name().into());
        }
    }
    (page, String::new())
}

pub fn node_message(entry: &Entry, states_only: bool) -> ClusterNode {
    if states_only {
        entry.to_message_without_node()
    } else {
        entry.to_message()
    }
}

#[tonic::async_trait]
impl ClusterTopology for Service {
    async fn list_nodes(&self, request: Request<ListNodesRequest>) -> Reply<ListNodesResponse> {
        let (request, view) = (request.into_inner(), self.live.view());
        let entries = entries_after(&view, &request.nodes, &request.page_token)?;
        let (nodes, next_page_token) = page(&entries, request.page_size as usize, |_, entry| {
            vec![node_message(entry, request.states_only)]
        });
        Ok(Response::new(ListNodesResponse {
            nodes,
            next_page_token,
        }))
    }

    async fn list_domains(&self, _: Request<ListDomainsRequest>) -> Reply<ListDomainsResponse> {
        Ok(Response::new(ListDomainsResponse {
            domains: domains::list(&self.live.view()),
        }))
    }

    async fn list_findings(
        &self,
        request: Request<ListFindingsRequest>,
    ) -> Reply<ListFindingsResponse> {
        let (request, view) = (request.into_inner(), self.live.view());
        let report = check::run(&view, &check::Options::default());
        let (entries, by_node) = (
            entries_after(&view, &request.nodes, &request.page_token)?,
            report.by_position(&view),
        );
        let (findings, next_page_token) = page(&entries, 0, |position, _| {
            by_node[position].iter().copied().cloned().collect()
        });
        let not_checked = if request.page_token.is_empty() {
            report.not_checked
        } else {
            Vec::new()
        };
        Ok(Response::new(ListFindingsResponse {
            findings,
            not_checked,
            next_page_token,
        }))
    }

    async fn place(&self, request: Request<PlaceRequest>) -> Reply<PlaceResponse> {
        let outcome = match self.placer().place(request.get_ref()) {
            Ok(placement) => place_response::Outcome::Placement(placement),
            Err(PlaceError::Refused(refusal)) => place_response::Outcome::Refusal(*refusal),
            Err(PlaceError::Invalid(error)) => {
                return Err(Status::invalid_argument(error.to_string()));
            }
        };
        Ok(Response::new(PlaceResponse {
            outcome: Some(outcome),
        }))
    }

    type WatchClusterStream = BoxStream<'static, Result<WatchClusterResponse, Status>>;

    async fn watch_cluster(
        &self,
        request: Request<WatchClusterRequest>,
    ) -> Reply<Self::WatchClusterStream> {
        self.watches
            .admit(
                &request,
                super::watch::subscribe(self.live.clone(), request.get_ref().states_only).map(Ok),
                &self.shutdown,
            )
            .map(Response::new)
    }

    type StreamClusterTelemetryStream =
        BoxStream<'static, Result<StreamClusterTelemetryResponse, Status>>;

    async fn stream_cluster_telemetry(
        &self,
        request: Request<StreamClusterTelemetryRequest>,
    ) -> Reply<Self::StreamClusterTelemetryStream> {
        let StreamClusterTelemetryRequest {
            nodes,
            groups,
            interval_ms,
        } = request.get_ref().clone();
        let view = self.live.view();
        // Only members' addresses: a caller never chooses where we connect.
        let target = |(_, entry): (usize, &Entry)| {
            Some(Target {
                name: Some(entry.name().into()),
                address: entry.address().parse().ok()?,
            })
        };
        let members = if nodes.is_empty() {
            self.members.clone()
        } else {
            Members::List(
                entries_after(&view, &nodes, "")?
                    .into_iter()
                    .filter_map(target)
                    .collect(),
            )
        };
        let updates = self.client.telemetry(
            members,
            StreamTelemetryRequest {
                groups,
                interval_ms,
                ..Default::default()
            },
        );
        let replies = updates
            .map_err(|error| Status::unavailable(error.to_string()))?
            .filter_map(|(target, update)| {
                let reply = match update {
                    Update::Message { message, gap } => Some(StreamClusterTelemetryResponse {
                        node: target.name_given(message.agent.as_ref()),
                        sample: Some(message),
                        gap_ms: gap.map(|gap| gap.as_millis() as u64),
                        error: String::new(),
                    }),
                    Update::Failed(failure) => Some(StreamClusterTelemetryResponse {
                        node: target.label(),
                        error: failure.detail,
                        ..Default::default()
                    }),
                    Update::Joined | Update::Left => None,
                };
                std::future::ready(reply.map(Ok))
            });
        self.telemetry_streams
            .admit(&request, replies, &self.shutdown)
            .map(Response::new)
    }
}
