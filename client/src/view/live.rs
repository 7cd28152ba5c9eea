//! A cluster view that keeps itself current.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use gputopo_proto::v1::{
    EventBatch, Node, NodeChange, WatchTopologyResponse, watch_topology_response,
};
use tokio::sync::{broadcast, watch};
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use super::cluster::Cluster;
use super::entry::Entry;
use crate::discovery::hosts::{Target, natural_order};
use crate::discovery::members::Members;
use crate::input::InputError;
use crate::transport::client::Client;
use crate::transport::failure::{Failure, FailureKind};
use crate::transport::streams::{NodeStream, Update};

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

/// A view that watches every member. Clones share one set of connections, which close with the last clone.
///
/// ```no_run
/// use gputopo_client::{Assessment, Client, LiveCluster};
///
/// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
/// let mut live = LiveCluster::start(&Client::default(), "127.1.0.[1-4]".parse()?)?;
/// let mut view = live.settled().await;
/// loop {
///     for node in Assessment::new(&view).nodes() {
///         println!("{} can use GPUs {}", node.name(), node.fitness().usable());
///     }
///     view = live.changed().await;
/// }
/// # }
/// ```
#[derive(Clone)]
pub struct LiveCluster {
    published: watch::Receiver<Published>,
    events: broadcast::WeakSender<(String, EventBatch)>,
    _keeper: Arc<AbortOnDropHandle<()>>,
}

impl LiveCluster {
    /// Starts to watch, on a task of the current Tokio runtime. The view is empty at first, so wait
    /// for [`Self::settled`] before you rely on it.
    ///
    /// # Errors
    /// The members' file cannot be read, or makes no sense.
    pub fn start(client: &Client, members: Members) -> Result<Self, InputError> {
        let (publisher, published) = watch::channel(Published::default());
        let events = broadcast::Sender::new(EVENT_BACKLOG);
        let weak_events = events.downgrade();
        let keeper = Keeper {
            members: HashMap::new(),
            publisher,
            events,
            has_news: true,
            has_heard_from_any: false,
        };
        let task = tokio::spawn(keeper.run(client.watch(members)?));
        Ok(Self {
            published,
            events: weak_events,
            _keeper: Arc::new(AbortOnDropHandle::new(task)),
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
        let sender = self.events.upgrade();
        sender
            .unwrap_or_else(|| broadcast::Sender::new(1))
            .subscribe()
    }
}

impl fmt::Debug for LiveCluster {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_tuple("LiveCluster").field(&self.view()).finish()
    }
}

/// An entry after a message from its agent. [`Entry::is_same_as`] tells whether that changed it.
pub(crate) fn apply(target: &Target, entry: Entry, message: WatchTopologyResponse) -> Entry {
    // An agent that sends no findings is judged here, and some findings come with time alone.
    let must_be_judged_again = entry
        .data
        .as_ref()
        .is_none_or(|data| data.verdict.changes_with_time);
    let node = match message.update {
        Some(watch_topology_response::Update::Node(node)) => Ok(node),
        Some(watch_topology_response::Update::Change(change)) => {
            changed_node(entry.node().unwrap_or_default(), change)
        }
        None if must_be_judged_again => Ok(entry.node().unwrap_or_default()),
        None => return entry.with_heartbeat(message.freshness),
    };
    node.and_then(|node| Entry::from_watch(target, node, message.freshness))
        .unwrap_or_else(|failure| entry.with_failure(failure))
}

fn changed_node(mut node: Node, change: NodeChange) -> Result<Node, Failure> {
    for gpu in change.devices {
        let Some(place) = node.devices.get_mut(gpu.index as usize) else {
            return Err(Failure::garbled("a change to an unknown GPU"));
        };
        *place = gpu;
    }
    Ok(node)
}

fn has_news(batch: &EventBatch) -> bool {
    !batch.events.is_empty()
        || !batch.node_events.is_empty()
        || batch.missed > 0
        || batch.agent_restarted
}

struct Member {
    entry: Entry,
    /// False until the node has answered or failed.
    is_settled: bool,
}

/// The task that turns the members' messages into views.
struct Keeper {
    members: HashMap<Arc<Target>, Member>,
    publisher: watch::Sender<Published>,
    events: broadcast::Sender<(String, EventBatch)>,
    /// Whether anything has happened since the last view.
    has_news: bool,
    /// Whether any member has answered, failed or left.
    has_heard_from_any: bool,
}

impl Keeper {
    async fn run(mut self, mut updates: NodeStream<WatchTopologyResponse>) {
        let mut published_at = Instant::now();
        loop {
            let interval = if self.has_news {
                PUBLISH_INTERVAL
            } else {
                REFRESH_INTERVAL
            };
            tokio::select! {
                biased;
                () = sleep_until(published_at + interval) => {
                    self.publish();
                    published_at = Instant::now();
                }
                Some((target, update)) = updates.next() => self.absorb(target, update),
            }
        }
    }

    fn absorb(&mut self, target: Arc<Target>, update: Update<WatchTopologyResponse>) {
        let is_settled = !matches!(update, Update::Joined);
        self.has_heard_from_any |= is_settled;
        let before = self.members.remove(&target).map(|member| member.entry);
        let entry = match (update, before.clone()) {
            (Update::Joined, _) => {
                Entry::failed(&target, Failure::new(FailureKind::Silent, "no answer yet"))
            }
            (Update::Failed(failure), Some(entry)) => entry.with_failure(failure),
            (Update::Message { message, .. }, Some(entry)) => {
                self.absorb_message(&target, entry, message)
            }
            (Update::Left, _) | (_, None) => {
                self.has_news |= before.is_some();
                return;
            }
        };
        self.has_news |= before.is_none_or(|before| !before.is_same_as(&entry));
        self.members.insert(target, Member { entry, is_settled });
    }

    fn absorb_message(
        &mut self,
        target: &Target,
        entry: Entry,
        mut message: WatchTopologyResponse,
    ) -> Entry {
        let batch = message.events.take().filter(has_news);
        let entry = apply(target, entry, message);
        if let Some(batch) = batch {
            // An error only means that nobody listens.
            let _ = self.events.send((entry.name().into(), batch));
            self.has_news = true;
        }
        entry
    }

    fn publish(&mut self) {
        let members = self.members.values();
        let mut entries: Vec<Entry> = members.clone().map(|member| member.entry.clone()).collect();
        entries.sort_unstable_by(|a, b| {
            let by_name = natural_order(a.name()).cmp(&natural_order(b.name()));
            by_name.then_with(|| a.address().cmp(b.address()))
        });
        let is_settled = (self.has_heard_from_any || entries.is_empty())
            && members.into_iter().all(|member| member.is_settled);
        self.publisher.send_replace(Published {
            cluster: Arc::new(Cluster::new(entries)),
            is_settled,
        });
        self.has_news = false;
    }
}
