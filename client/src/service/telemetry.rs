//! The members' telemetry, passed on as one stream.

use futures_util::{Stream, StreamExt};
use gputopo_proto::v1::{
    StreamClusterTelemetryRequest, StreamClusterTelemetryResponse, StreamTelemetryRequest,
    StreamTelemetryResponse,
};
use tonic::Status;

use super::paging::select;
use crate::discovery::hosts::Target;
use crate::discovery::members::Members;
use crate::transport::client::Client;
use crate::transport::streams::Update;
use crate::view::cluster::Cluster;
use crate::view::entry::Entry;

/// Opens streams to the members on a caller's behalf.
pub(super) struct Relay {
    client: Client,
    members: Members,
}

impl Relay {
    pub fn new(client: Client, members: Members) -> Self {
        Self { client, members }
    }

    pub fn open(
        &self,
        cluster: &Cluster,
        request: &StreamClusterTelemetryRequest,
    ) -> Result<impl Stream<Item = StreamClusterTelemetryResponse> + use<>, Status> {
        let members = self.members_named(cluster, &request.nodes)?;
        let request = StreamTelemetryRequest {
            groups: request.groups.clone(),
            interval_ms: request.interval_ms,
            ..StreamTelemetryRequest::default()
        };
        let updates = self
            .client
            .telemetry(members, request)
            .map_err(|error| Status::unavailable(error.to_string()))?;
        Ok(updates.filter_map(|(target, update)| std::future::ready(reply_to(&target, update))))
    }

    /// The addresses come from the view, so that a caller never chooses where the server connects.
    fn members_named(&self, cluster: &Cluster, host_list: &str) -> Result<Members, Status> {
        if host_list.is_empty() {
            return Ok(self.members.clone());
        }
        let positions = select(cluster, host_list)?.into_iter();
        let entries = positions.map(|position| &cluster.entries()[position]);
        Ok(Members::List(entries.filter_map(target_of).collect()))
    }
}

fn target_of(entry: &Entry) -> Option<Target> {
    Some(Target {
        name: Some(entry.name().into()),
        address: entry.address().parse().ok()?,
    })
}

fn reply_to(
    target: &Target,
    update: Update<StreamTelemetryResponse>,
) -> Option<StreamClusterTelemetryResponse> {
    match update {
        Update::Message { message, gap } => Some(StreamClusterTelemetryResponse {
            node: target.name_given(message.agent.as_ref()),
            sample: Some(message),
            gap_ms: gap.map(|gap| gap.as_millis() as u64),
            error: String::new(),
        }),
        Update::Failed(failure) => Some(StreamClusterTelemetryResponse {
            node: target.label(),
            error: failure.detail,
            ..StreamClusterTelemetryResponse::default()
        }),
        Update::Joined | Update::Left => None,
    }
}
