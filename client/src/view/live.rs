//! A cluster view that keeps itself current.

mod keeper;
mod stall;

use std::fmt;
use std::sync::Arc;

use gputopo_proto::v1::{EventBatch, WatchTopologyResponse};
use keeper::Keeper;
pub(crate) use keeper::Published;
#[cfg(feature = "service")]
pub(crate) use stall::LONGEST_PAUSE;
use tokio::sync::{broadcast, watch};
use tokio_util::task::AbortOnDropHandle;

use super::cluster::Cluster;
use crate::discovery::members::Members;
use crate::input::InputError;
use crate::transport::client::Client;
use crate::transport::streams::NodeStream;

const EVENT_BACKLOG: usize = 4096;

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
        Ok(Self::follow(client.watch(members)?))
    }

    pub(crate) fn follow(updates: NodeStream<WatchTopologyResponse>) -> Self {
        let (publisher, published) = watch::channel(Published::empty());
        let events = broadcast::Sender::new(EVENT_BACKLOG);
        let weak_events = events.downgrade();
        let task = tokio::spawn(Keeper::new(publisher, events).run(updates));
        Self {
            published,
            events: weak_events,
            _keeper: Arc::new(AbortOnDropHandle::new(task)),
        }
    }

    /// The cluster now, with its nodes in name order. This never waits on the network.
    pub fn view(&self) -> Arc<Cluster> {
        self.published.borrow().cluster.clone()
    }

    /// Whether [`Self::view`] can be relied on. It cannot until every member has answered or failed.
    /// Nor can it after this process has stood still for two seconds, as under SIGSTOP, until every
    /// member has been heard from again.
    pub fn is_current(&self) -> bool {
        self.published.borrow().current_since().is_some()
    }

    /// The first view that is [current](Self::is_current), and in which every member, new ones too,
    /// has answered or failed.
    pub async fn settled(&mut self) -> Arc<Cluster> {
        drop(self.published.wait_for(Published::is_settled).await);
        self.view()
    }

    /// The latest view, with what is known of its age.
    #[cfg(feature = "service")]
    pub(crate) fn published(&self) -> Published {
        self.published.borrow().clone()
    }

    /// The next view that this handle has not seen.
    pub async fn changed(&mut self) -> Arc<Cluster> {
        if self.published.changed().await.is_err() {
            std::future::pending().await
        }
        self.view()
    }

    /// Events from now on, with their node's name. They come with the view that shows their effect.
    /// A reader that lags is told how many it lost.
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
