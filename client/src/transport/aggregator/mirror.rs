//! `WatchCluster`, as the stream that the agents themselves would give.

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::mem::take;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gputopo_proto::v1::{
    ClusterNode, EventBatch, Freshness, Node, WatchClusterRequest, WatchClusterResponse,
    WatchTopologyResponse, watch_topology_response,
};
use gputopo_shared::text::counted;
use tokio::time::sleep;

use super::calls::{Aggregator, AggregatorError, present_freshness, target_of};
use crate::discovery::hosts::Target;
use crate::transport::failure::Failure;
use crate::transport::streams::{HEARTBEAT_MS, NodeStream, Outlet, Update, retry_backoff};

/// A changed node waits for its events, which come last. Past this many, it goes on without them.
const MAX_HELD_NODES: usize = 512;

impl Aggregator {
    /// Watches the nodes of a host list, which are `targets` at first. While the aggregator cannot
    /// be reached, each of them has failed.
    pub fn watch(&self, nodes: String, targets: Vec<Target>) -> NodeStream<WatchTopologyResponse> {
        NodeStream::fed_by(|outlet| {
            let mirror = Mirror {
                aggregator: self.clone(),
                request: WatchClusterRequest {
                    nodes,
                    ..WatchClusterRequest::default()
                },
                outlet,
                members: BTreeMap::new(),
                held_nodes: Vec::new(),
                held_events: HashMap::new(),
                is_cut_off: false,
            };
            mirror.run(targets)
        })
    }
}

/// What the aggregator has said of one node.
struct Member {
    target: Arc<Target>,
    freshness: Option<Freshness>,
    /// Why its agent does not answer. Empty while it does.
    error: String,
    /// When its agent was last heard, if the reader has been told of an outage since.
    outage_since: Option<Instant>,
    /// Whether the reader has been told that the aggregator is lost, and nothing since.
    is_cut_off: bool,
    /// True from the start of a listing of all nodes until this one comes.
    is_in_doubt: bool,
}

impl Member {
    async fn tell(
        &self,
        outlet: &Outlet<WatchTopologyResponse>,
        updates: Vec<Update<WatchTopologyResponse>>,
    ) {
        for update in updates {
            outlet.send(self.target.clone(), update).await;
        }
    }

    fn message(
        &mut self,
        node: Option<Node>,
        events: Option<EventBatch>,
    ) -> Update<WatchTopologyResponse> {
        let outage = self.outage_since.take().map(|since| since.elapsed());
        // An agent can be back before the aggregator has told anyone that it was gone.
        let has_restarted = events.as_ref().is_some_and(|batch| batch.agent_restarted);
        Update::Message {
            gap: outage.or(has_restarted.then_some(Duration::ZERO)),
            message: WatchTopologyResponse {
                freshness: self.freshness,
                update: node.map(watch_topology_response::Update::Node),
                events,
                ..WatchTopologyResponse::default()
            },
        }
    }

    /// What a new description of the node tells the reader.
    fn absorb(
        &mut self,
        node: ClusterNode,
        events: Option<EventBatch>,
    ) -> Vec<Update<WatchTopologyResponse>> {
        let mut updates = Vec::new();
        let freshness = present_freshness(&node);
        let silence = Duration::from_millis(node.silent_ms());
        let is_later = uptime_ms(freshness) != uptime_ms(self.freshness);
        let has_been_heard =
            node.node.is_some() && (node.error.is_empty() || is_later || events.is_some());
        if has_been_heard {
            self.freshness = freshness;
            updates.push(self.message(node.node, events));
        }
        let is_news = has_been_heard || self.is_cut_off || node.error != self.error;
        if is_news && !node.error.is_empty() {
            updates.push(Update::Failed(Failure::relayed(&node.error)));
            self.note_outage(silence);
        }
        self.error = node.error;
        self.is_cut_off = false;
        updates
    }

    /// A node that has never answered has no gap to report later.
    fn note_outage(&mut self, silence: Duration) {
        if self.outage_since.is_none() && self.freshness.is_some() {
            self.outage_since = Instant::now().checked_sub(silence);
        }
    }

    /// Tells the reader how things stand, for a node that has not changed.
    fn restate(&mut self, events: Option<EventBatch>) -> Vec<Update<WatchTopologyResponse>> {
        let mut updates = Vec::new();
        self.is_cut_off = false;
        if self.freshness.is_some() && (self.error.is_empty() || events.is_some()) {
            updates.push(self.message(None, events));
        }
        if !self.error.is_empty() {
            updates.push(Update::Failed(Failure::relayed(&self.error)));
            self.note_outage(Duration::ZERO);
        }
        updates
    }
}

fn uptime_ms(freshness: Option<Freshness>) -> Option<u64> {
    freshness.map(|freshness| freshness.uptime_ms)
}

struct Mirror {
    aggregator: Aggregator,
    /// It has the cursor of the last reply.
    request: WatchClusterRequest,
    outlet: Outlet<WatchTopologyResponse>,
    members: BTreeMap<String, Member>,
    held_nodes: Vec<ClusterNode>,
    /// By node, in one batch for each.
    held_events: HashMap<String, EventBatch>,
    is_cut_off: bool,
}

impl Mirror {
    async fn run(mut self, targets: Vec<Target>) {
        for target in targets {
            self.admit(target).await;
        }
        let mut backoff = retry_backoff();
        loop {
            let Err(error) = self.relay_one_connection().await;
            self.release_held().await;
            if !std::mem::replace(&mut self.is_cut_off, true) {
                backoff.reset();
                self.cut_off(&error.for_a_node()).await;
            }
            sleep(backoff.next_wait_with_jitter()).await;
        }
    }

    async fn cut_off(&mut self, failure: &Failure) {
        for member in self.members.values_mut() {
            member.is_cut_off = true;
            member.note_outage(Duration::ZERO);
            let update = Update::Failed(failure.clone());
            self.outlet.send(member.target.clone(), update).await;
        }
    }

    async fn relay_one_connection(&mut self) -> Result<Infallible, AggregatorError> {
        let request = self.request.clone();
        let aggregator = self.aggregator.clone();
        let opening =
            aggregator.open(|mut service| async move { service.watch_cluster(request).await });
        let mut replies = opening.await?;
        let patience = aggregator.patience() + Duration::from_millis(HEARTBEAT_MS.into());
        while let Some(reply) = aggregator.within(patience, replies.next()).await?? {
            self.absorb(reply).await;
        }
        Err(aggregator.ended_early())
    }

    async fn absorb(&mut self, reply: WatchClusterResponse) {
        self.request.resume = reply.cursor;
        if reply.resync {
            for member in self.members.values_mut() {
                member.is_in_doubt = true;
            }
        }
        if reply.missed_event_batches > 0 {
            let times = counted(reply.missed_event_batches, "time");
            tracing::warn!("the aggregator has dropped a node's events {times}");
        }
        for name in &reply.removed {
            self.dismiss(name).await;
        }
        self.held_nodes.extend(reply.nodes);
        for events in reply.events {
            let held = self.held_events.entry(events.node).or_default();
            append(held, events.batch.unwrap_or_default());
        }
        if reply.complete || self.held_nodes.len() >= MAX_HELD_NODES {
            self.release_held().await;
        }
        if reply.complete {
            self.settle_the_unmentioned().await;
        }
    }

    async fn release_held(&mut self) {
        for node in take(&mut self.held_nodes) {
            self.relay_node(node).await;
        }
        for (name, events) in take(&mut self.held_events) {
            if let Some(member) = self.members.get_mut(&name) {
                let updates = member.restate(Some(events));
                member.tell(&self.outlet, updates).await;
            }
        }
    }

    async fn relay_node(&mut self, node: ClusterNode) {
        // Until it answers, a new member may not even have its lasting name.
        let is_newcomer = node.error == Failure::not_answered_yet().detail;
        let Some(target) = target_of(&node) else {
            return;
        };
        let known = self.members.get(&node.name).map(|member| &*member.target);
        if known != Some(&target) {
            self.dismiss(&node.name).await;
            if !is_newcomer {
                self.admit(target).await;
            }
        }
        let Some(member) = self.members.get_mut(&node.name) else {
            return;
        };
        member.is_in_doubt = false;
        if !is_newcomer {
            let events = self.held_events.remove(&node.name);
            let updates = member.absorb(node, events);
            member.tell(&self.outlet, updates).await;
        }
    }

    /// After a listing of all nodes, one that it lacks has left. After a watch has resumed, one that
    /// it has not mentioned is as it was.
    async fn settle_the_unmentioned(&mut self) {
        self.is_cut_off = false;
        let mut gone = Vec::new();
        for (name, member) in &mut self.members {
            if member.is_in_doubt {
                gone.push(name.clone());
            } else if member.is_cut_off {
                let updates = member.restate(None);
                member.tell(&self.outlet, updates).await;
            }
        }
        for name in gone {
            self.dismiss(&name).await;
        }
    }

    async fn admit(&mut self, target: Target) {
        let target = Arc::new(target);
        let member = Member {
            target: target.clone(),
            freshness: None,
            error: String::new(),
            outage_since: None,
            is_cut_off: false,
            is_in_doubt: false,
        };
        self.members.insert(target.label(), member);
        self.outlet.send(target, Update::Joined).await;
    }

    async fn dismiss(&mut self, name: &str) {
        if let Some(member) = self.members.remove(name) {
            self.outlet.send(member.target, Update::Left).await;
        }
    }
}

fn append(batch: &mut EventBatch, later: EventBatch) {
    batch.events.extend(later.events);
    batch.node_events.extend(later.node_events);
    batch.missed = batch.missed.saturating_add(later.missed);
    batch.agent_restarted |= later.agent_restarted;
    batch.cursor = later.cursor;
}
