//! A cluster view that keeps itself current.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use gputopo_proto::v1::{WatchTopologyResponse, watch_topology_response};
use tokio::sync::{broadcast, watch};
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use crate::discovery::hosts::{Target, natural_order};
use crate::discovery::members::Members;
use crate::input::InputError;
use crate::transport::client::Client;
use crate::transport::connection::{Failure, FailureKind};
use crate::transport::streams::{NodeStream, Update};
use crate::view::cluster::Cluster;
use crate::view::entry::Entry;
use gputopo_proto::v1::EventBatch;

/// Changes are published together, at most this often.
const PUBLISH_INTERVAL: Duration = Duration::from_millis(100);
/// With nothing but heartbeats, a view is published this often, to keep its ages true.
const REFRESH_INTERVAL: Duration = Duration::from_secs(5);
const EVENT_BACKLOG: usize = 4096;

#[derive(Clone, Default)]
struct Published {
    cluster: Arc<Cluster>,
    /// True once every member has answered or failed.
    is_settled: bool,
}

/// Watches every member. Clones share one set of connections, which close with the last clone.
#[derive(Clone)]
pub struct LiveCluster {
    published: watch::Receiver<Published>,
    events: broadcast::WeakSender<(String, EventBatch)>,
    _keeper: Arc<AbortOnDropHandle<()>>,
}

impl LiveCluster {
    pub fn start(client: &Client, members: Members) -> Result<Self, InputError> {
        let (publisher, published) = watch::channel(Published::default());
        let events = broadcast::Sender::new(EVENT_BACKLOG);
        let weak_events = events.downgrade();
        let keeper = tokio::spawn(keep_current(client.watch(members)?, publisher, events));
        Ok(Self {
            published,
            events: weak_events,
            _keeper: Arc::new(AbortOnDropHandle::new(keeper)),
        })
    }

    /// The cluster now, with its nodes in name order. This never waits on the network.
    pub fn view(&self) -> Arc<Cluster> {
        self.published.borrow().cluster.clone()
    }

    /// The first view in which every member has answered or failed.
    pub async fn settled(&mut self) -> Arc<Cluster> {
        drop(
            self.published
                .wait_for(|published| published.is_settled)
                .await,
        );
        self.view()
    }

    /// The next view that this handle has not seen.
    pub async fn changed(&mut self) -> Arc<Cluster> {
        if self.published.changed().await.is_err() {
            std::future::pending().await
        }
        self.view()
    }

    /// Events from now on, with their node's name. A reader that lags is told how many it lost.
    pub fn events(&self) -> broadcast::Receiver<(String, EventBatch)> {
        self.events
            .upgrade()
            .unwrap_or_else(|| broadcast::Sender::new(1))
            .subscribe()
    }
}

/// `entry` after a message from its agent, and whether that changed anything.
pub(crate) fn apply(
    target: &Target,
    entry: Entry,
    message: WatchTopologyResponse,
) -> (Entry, bool) {
    let node = match message.update {
        Some(watch_topology_response::Update::Node(node)) => Ok(node),
        Some(watch_topology_response::Update::Change(change)) => change
            .devices
            .into_iter()
            .try_fold(entry.node().unwrap_or_default(), |mut node, gpu| {
                let place = node
                    .devices
                    .get_mut(gpu.index as usize)
                    .ok_or_else(|| Failure::garbled("a change to an unknown GPU"))?;
                *place = gpu;
                Ok(node)
            }),
        None if entry
            .data
            .as_ref()
            .is_none_or(|data| data.verdict.depends_on_time) =>
        {
            Ok(entry.node().unwrap_or_default())
        }
        None => {
            let state = entry.state();
            let entry = entry.with_heartbeat(message.freshness);
            let changed = entry.state() != state;
            return (entry, changed);
        }
    };
    (
        node.and_then(|node| Entry::from_watch(target, node, message.freshness))
            .unwrap_or_else(|failure| entry.with_failure(failure)),
        true,
    )
}

async fn keep_current(
    mut updates: NodeStream<WatchTopologyResponse>,
    publisher: watch::Sender<Published>,
    events: broadcast::Sender<(String, EventBatch)>,
) {
    // The flag is true until the node has answered or failed.
    let mut entries = HashMap::<Arc<Target>, (Entry, bool)>::new();
    let (mut published_at, mut has_changed, mut has_answers) = (Instant::now(), true, false);
    loop {
        let due = published_at
            + if has_changed {
                PUBLISH_INTERVAL
            } else {
                REFRESH_INTERVAL
            };
        let next = tokio::select! {
            biased;
            () = sleep_until(due) => None,
            next = updates.next() => next,
        };
        let Some((target, update)) = next else {
            let mut sorted: Vec<Entry> = entries.values().map(|(entry, _)| entry.clone()).collect();
            sorted.sort_unstable_by(|a, b| {
                (natural_order(a.name()), a.address()).cmp(&(natural_order(b.name()), b.address()))
            });
            let is_settled =
                (has_answers || entries.is_empty()) && entries.values().all(|(_, is_new)| !is_new);
            publisher.send_replace(Published {
                cluster: Arc::new(Cluster::new(sorted)),
                is_settled,
            });
            (published_at, has_changed) = (Instant::now(), false);
            continue;
        };
        let before = entries.remove(&target).map(|(entry, _)| entry);
        let is_new = matches!(update, Update::Joined);
        let (entry, changed) = match (update, before) {
            (Update::Joined, _) => (
                Some(Entry::failed(
                    &target,
                    Failure::new(FailureKind::Silent, "no answer yet"),
                )),
                true,
            ),
            (Update::Failed(failure), Some(entry)) => (Some(entry.with_failure(failure)), true),
            (Update::Message { mut message, .. }, Some(entry)) => {
                let news = message.events.take().filter(|batch| {
                    !batch.events.is_empty() || batch.missed > 0 || batch.agent_restarted
                });
                let (entry, changed) = apply(&target, entry, message);
                if let Some(batch) = news {
                    // An error only means that nobody listens.
                    let _ = events.send((entry.name().into(), batch));
                    has_changed = true;
                }
                (Some(entry), changed)
            }
            (_, before) => (None, before.is_some()),
        };
        entries.extend(entry.map(|entry| (target, (entry, is_new))));
        has_changed |= changed;
        has_answers |= !is_new;
    }
}
