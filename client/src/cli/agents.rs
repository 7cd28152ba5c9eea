//! The agents that a command follows or questions, directly or through `--cluster`.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::StreamExt;
use futures_util::stream::{self, LocalBoxStream};
use gputopo_proto::v1::{
    GetClusterFabricRequest, GetFabricResponse, ListClusterEventsRequest, ListEventsResponse,
    StreamClusterTelemetryRequest, StreamTelemetryRequest, StreamTelemetryResponse,
    WatchTopologyResponse,
};

use super::context::Context;
use crate::discovery::hosts::{Target, compress};
use crate::discovery::members::Members;
use crate::transport::aggregator::Replies;
use crate::transport::failure::Failure;
use crate::transport::streams::NodeStream;

#[derive(Clone)]
pub struct Agents {
    /// Who the members are at the start.
    pub targets: Vec<Target>,
    scope: Scope,
}

/// Who the members are later.
#[derive(Clone)]
enum Scope {
    Fixed,
    /// Whoever these files and DNS names list.
    Listed(Members),
    /// Whoever is a member of the aggregator.
    WholeCluster,
}

impl Agents {
    /// These agents, and no others later. `Entry::target` gives that of a node in a view.
    pub fn only(targets: Vec<Target>) -> Self {
        Self {
            targets,
            scope: Scope::Fixed,
        }
    }

    /// The length of the longest name that is known before any agent has answered.
    pub fn longest_name(&self) -> usize {
        let names = self.targets.iter().flat_map(|target| &target.name);
        names.map(String::len).max().unwrap_or(0)
    }

    fn into_members(self) -> Members {
        match self.scope {
            Scope::Listed(members) => members,
            Scope::Fixed | Scope::WholeCluster => self.targets.into(),
        }
    }

    /// How a request to the aggregator names them.
    fn host_list(&self) -> String {
        match self.scope {
            Scope::WholeCluster => String::new(),
            Scope::Fixed | Scope::Listed(_) => compress(
                self.targets
                    .iter()
                    .filter_map(|target| target.name.as_deref()),
            ),
        }
    }
}

/// What one agent has answered to a question that was put to many.
pub struct Answer<Reply> {
    /// The node's name. `None` if it goes by the one that its agent gives.
    pub name: Option<String>,
    /// What to call it if the reply does not say.
    pub label: String,
    pub reply: Result<Reply, Failure>,
}

impl<Reply> Answer<Reply> {
    fn direct(target: Target, reply: Result<Reply, Failure>) -> Self {
        Self {
            label: target.label(),
            name: target.name,
            reply,
        }
    }

    fn relayed(node: String, reply: Option<Reply>, error: String) -> Self {
        Self {
            name: Some(node.clone()),
            label: node,
            reply: reply.ok_or_else(|| Failure::relayed(error)),
        }
    }
}

/// The answers as they come. An error is the aggregator's, and ends them.
pub type Answers<'a, Reply> = LocalBoxStream<'a, Result<Answer<Reply>>>;

fn relayed<'a, Message: 'a, Reply: 'a>(
    replies: Replies<Message>,
    answer_of: fn(Message) -> Answer<Reply>,
) -> Answers<'a, Reply> {
    let answers = stream::try_unfold(replies, move |mut replies| async move {
        let next = replies.next().await?;
        Ok(next.map(|message| (answer_of(message), replies)))
    });
    answers.boxed_local()
}

impl Context {
    /// The agents to follow, for a command that needs live data.
    pub async fn agents(&self) -> Result<Agents> {
        ensure!(
            self.common.from.is_empty(),
            "this command needs live agents, and cannot read --from"
        );
        let Some(aggregator) = self.aggregator() else {
            let members = self.named_members().pinned()?;
            return Ok(Agents {
                targets: self.targets(&members)?,
                scope: Scope::Listed(members),
            });
        };
        let names = self.typed_names()?;
        Ok(Agents {
            targets: aggregator
                .targets(compress(names.iter().map(String::as_str)))
                .await?,
            scope: match names[..] {
                [] => Scope::WholeCluster,
                _ => Scope::Fixed,
            },
        })
    }

    /// The agents' samples as one stream. Of `request`, only the groups and the interval count.
    pub fn telemetry(
        &self,
        agents: Agents,
        request: StreamTelemetryRequest,
    ) -> Result<NodeStream<StreamTelemetryResponse>> {
        self.samples(agents, request, None)
    }

    /// The same, but each node is left alone once it has given `count` samples.
    pub fn samples(
        &self,
        agents: Agents,
        request: StreamTelemetryRequest,
        count: Option<u64>,
    ) -> Result<NodeStream<StreamTelemetryResponse>> {
        match self.aggregator() {
            // To the aggregator, an empty list means all nodes.
            Some(aggregator) if !agents.targets.is_empty() => {
                let request = StreamClusterTelemetryRequest {
                    nodes: agents.host_list(),
                    groups: request.groups,
                    interval_ms: request.interval_ms,
                    count: count.unwrap_or(0),
                };
                Ok(aggregator.telemetry(request, agents.targets))
            }
            _ => Ok(self.client.samples(agents.into_members(), request, count)?),
        }
    }

    /// The agents' nodes, changes and events as one stream.
    pub fn watch(&self, agents: Agents) -> Result<NodeStream<WatchTopologyResponse>> {
        match self.aggregator() {
            Some(aggregator) => Ok(aggregator.watch(agents.host_list(), agents.targets)),
            None => Ok(self.client.watch(agents.into_members())?),
        }
    }

    /// Each agent's events of the last `period`.
    pub async fn past_events(
        &self,
        agents: Agents,
        period: Duration,
    ) -> Result<Answers<'_, ListEventsResponse>> {
        let Some(aggregator) = self.aggregator() else {
            let answers = self
                .client
                .sweep(agents.targets, move |client, target| async move {
                    let reply = client.events(&target.address, period).await;
                    Answer::direct(target, reply)
                });
            return Ok(answers.map(Ok).boxed_local());
        };
        let request = ListClusterEventsRequest {
            nodes: agents.host_list(),
            max_age_ms: period.as_millis().try_into().ok(),
        };
        let replies = aggregator
            .open(|mut service| async move { service.list_cluster_events(request).await });
        Ok(relayed(replies.await?, |own| {
            Answer::relayed(own.node, own.reply, own.error)
        }))
    }

    /// Each agent's fabric, with its counters.
    pub async fn fabrics(&self, agents: Agents) -> Result<Answers<'_, GetFabricResponse>> {
        let Some(aggregator) = self.aggregator().filter(|_| !agents.targets.is_empty()) else {
            let answers = self
                .client
                .sweep(agents.targets, |client, target| async move {
                    let reply = client.fabric(&target.address).await;
                    Answer::direct(target, reply)
                });
            return Ok(answers.map(Ok).boxed_local());
        };
        let request = GetClusterFabricRequest {
            nodes: agents.host_list(),
        };
        let replies =
            aggregator.open(|mut service| async move { service.get_cluster_fabric(request).await });
        Ok(relayed(replies.await?, |own| {
            Answer::relayed(own.node, own.reply, own.error)
        }))
    }
}
