//! What the view does not hold, asked of the members on a caller's behalf.
//!
//! The addresses come from the view or the members, so that a caller never chooses where the server
//! connects.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::{Stream, StreamExt};
use gputopo_proto::v1::{
    GetClusterFabricRequest, GetClusterFabricResponse, ListClusterEventsRequest,
    ListClusterEventsResponse, StreamClusterTelemetryRequest, StreamClusterTelemetryResponse,
    StreamTelemetryRequest, StreamTelemetryResponse,
};
use tonic::Status;

use super::paging::select;
use super::view::View;
use super::views::Views;
use crate::discovery::hosts::{Address, Target};
use crate::discovery::members::Members;
use crate::transport::client::Client;
use crate::transport::failure::Failure;
use crate::transport::streams::Update;
use crate::view::entry::Entry;

/// A caller that stops reading makes us hold this many answers.
const MAX_CALLS_UNDER_WAY: usize = 256;

pub(super) struct Relay {
    client: Client,
    members: Members,
}

impl Relay {
    pub fn new(client: Client, members: Members) -> Self {
        Self { client, members }
    }

    pub fn telemetry(
        &self,
        views: Views,
        request: &StreamClusterTelemetryRequest,
    ) -> Result<impl Stream<Item = StreamClusterTelemetryResponse> + use<>, Status> {
        let targets = targets(&views.latest(), &request.nodes)?;
        let mut labeller = Labeller::new(views, &targets);
        let members = match request.nodes.as_str() {
            "" => self.members.clone(),
            _ => targets.into(),
        };
        let count = (request.count > 0).then_some(request.count);
        let request = StreamTelemetryRequest {
            groups: request.groups.clone(),
            interval_ms: request.interval_ms,
            ..StreamTelemetryRequest::default()
        };
        let updates = self
            .client
            .samples(members, request, count)
            .map_err(|error| Status::unavailable(error.to_string()))?;
        Ok(updates.filter_map(move |(target, update)| {
            std::future::ready(labeller.reply(&target, update))
        }))
    }

    pub fn events(
        &self,
        view: &View,
        request: &ListClusterEventsRequest,
    ) -> Result<impl Stream<Item = ListClusterEventsResponse> + use<>, Status> {
        let revision = view.revision();
        let period = request
            .max_age_ms
            .map_or(Duration::MAX, Duration::from_millis);
        self.ask_each(view, &request.nodes, move |client, target| async move {
            let reply = client.events(&target.address, period).await;
            ListClusterEventsResponse {
                node: target.label(),
                error: error_of(&reply),
                reply: reply.ok(),
                revision,
            }
        })
    }

    pub fn fabric(
        &self,
        view: &View,
        request: &GetClusterFabricRequest,
    ) -> Result<impl Stream<Item = GetClusterFabricResponse> + use<>, Status> {
        let revision = view.revision();
        self.ask_each(view, &request.nodes, move |client, target| async move {
            let reply = client.fabric(&target.address).await;
            GetClusterFabricResponse {
                node: target.label(),
                error: error_of(&reply),
                reply: reply.ok(),
                revision,
            }
        })
    }

    /// The answers of the members that a host list names, as they come.
    fn ask_each<Ask, Answer>(
        &self,
        view: &View,
        host_list: &str,
        ask: Ask,
    ) -> Result<impl Stream<Item = Answer::Output> + use<Ask, Answer>, Status>
    where
        Ask: Fn(Client, Target) -> Answer,
        Answer: Future<Output: Send> + Send + 'static,
    {
        let targets = targets(view, host_list)?;
        let client = self.client.clone();
        Ok(client.sweep_within(MAX_CALLS_UNDER_WAY, targets, ask))
    }
}

fn targets(view: &View, host_list: &str) -> Result<Vec<Target>, Status> {
    let entries = view.cluster().entries();
    let positions = select(view, host_list)?;
    let selected = positions.iter().map(|position| &entries[*position]);
    Ok(selected.filter_map(Entry::target).collect())
}

fn error_of<Reply>(outcome: &Result<Reply, Failure>) -> String {
    let failure = outcome.as_ref().err();
    failure.map(Failure::to_string).unwrap_or_default()
}

/// Says whose each update of a telemetry stream is.
struct Labeller {
    views: Views,
    /// A member that takes its name from its agent keeps that name when it fails.
    last_names: HashMap<Address, String>,
}

impl Labeller {
    fn new(views: Views, targets: &[Target]) -> Self {
        let names = targets
            .iter()
            .map(|target| (target.address.clone(), target.label()));
        Self {
            views,
            last_names: names.collect(),
        }
    }

    fn reply(
        &mut self,
        target: &Target,
        update: Update<StreamTelemetryResponse>,
    ) -> Option<StreamClusterTelemetryResponse> {
        let mut reply = StreamClusterTelemetryResponse {
            address: target.address.to_string(),
            revision: self.views.latest().revision(),
            ..StreamClusterTelemetryResponse::default()
        };
        match update {
            Update::Message { message, gap } => {
                reply.node = target.name_given(message.agent.as_ref());
                reply.sample = Some(message);
                reply.gap_ms = gap.map(|gap| gap.as_millis() as u64);
                self.last_names
                    .insert(target.address.clone(), reply.node.clone());
            }
            Update::Failed(failure) => {
                let name = target
                    .name
                    .as_ref()
                    .or(self.last_names.get(&target.address));
                reply.node = name.cloned().unwrap_or_else(|| target.label());
                reply.error = failure.detail;
            }
            Update::Joined => return None,
            Update::Left => {
                self.last_names.remove(&target.address);
                return None;
            }
        }
        Some(reply)
    }
}
