//! Any number of nodes' streams as one, each reconnecting by itself.

mod follower;
mod messages;
mod roster;
mod subscription;
mod update;

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use follower::Feed;
#[cfg(feature = "cli")]
pub(super) use follower::retry_backoff;
use futures_util::Stream;
use gputopo_proto::v1::{
    StreamTelemetryRequest, StreamTelemetryResponse, WatchTopologyRequest, WatchTopologyResponse,
};
use roster::Roster;
use subscription::Subscription;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
use update::Item;
pub(super) use update::Outlet;
pub use update::Update;

use crate::discovery::hosts::Target;
use crate::discovery::members::{Members, Membership};
use crate::input::InputError;
use crate::transport::client::Client;

/// How often an agent with no news tells a watch that it is still there.
pub(crate) const HEARTBEAT_MS: u32 = 5000;

/// The updates of all members, each after the node that it is about.
///
/// It never ends; drop it to disconnect. A node that fails is tried again after 0.2 to 5 seconds.
/// If nothing is read for three seconds, the connections close. They open again at the present
/// when reading resumes, and no event is lost that the agent still holds.
#[derive(Debug)]
pub struct NodeStream<M> {
    updates: mpsc::Receiver<Item<M>>,
    _feeder: AbortOnDropHandle<()>,
}

impl<M> NodeStream<M> {
    /// The stream of what a task sends to its outlet. The task ends when the stream is dropped.
    pub(super) fn fed_by<Task: Future<Output = ()> + Send + 'static>(
        start: impl FnOnce(Outlet<M>) -> Task,
    ) -> Self {
        // There is no queue, because what waited in one would be old by the time it was read.
        let (sender, receiver) = mpsc::channel(1);
        Self {
            updates: receiver,
            _feeder: AbortOnDropHandle::new(tokio::spawn(start(Outlet(sender)))),
        }
    }
}

impl<M> Stream for NodeStream<M> {
    type Item = (Arc<Target>, Update<M>);

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Self::Item>> {
        self.updates.poll_recv(context)
    }
}

impl Client {
    /// The members' telemetry, as one stream. Each event comes once, also across reconnections.
    ///
    /// Every agent gets `request`, except for its `resume`, which the stream sets for each node.
    ///
    /// ```no_run
    /// use futures_util::StreamExt;
    /// use gputopo_client::proto::StreamTelemetryRequest;
    /// use gputopo_client::{Client, Update};
    ///
    /// # async fn example() -> Result<(), gputopo_client::InputError> {
    /// let request = StreamTelemetryRequest { interval_ms: 500, ..Default::default() };
    /// let mut stream = Client::default().telemetry("127.0.0.[1-4]".parse()?, request)?;
    /// while let Some((target, update)) = stream.next().await {
    ///     match update {
    ///         Update::Message { message, .. } => {
    ///             println!("{}: {} GPUs read", target.label(), message.devices.len());
    ///         }
    ///         Update::Failed(failure) => println!("{}: {failure}", target.label()),
    ///         Update::Joined | Update::Left => {}
    ///     }
    /// }
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// It fails if a file of `members` cannot be used, as in [`Members::resolve`]. A DNS name that
    /// cannot be looked up is no error: it has no members until it can.
    pub fn telemetry(
        &self,
        members: Members,
        request: StreamTelemetryRequest,
    ) -> Result<NodeStream<StreamTelemetryResponse>, InputError> {
        self.samples(members, request, None)
    }

    /// The same, but each node is left alone once it has given `count` samples.
    pub(crate) fn samples(
        &self,
        members: Members,
        request: StreamTelemetryRequest,
        count: Option<u64>,
    ) -> Result<NodeStream<StreamTelemetryResponse>, InputError> {
        self.merge(members, request, count)
    }

    /// The members' nodes, changes and events, as one stream. Each connection starts with the
    /// whole node, and a heartbeat comes every five seconds while nothing changes.
    ///
    /// # Errors
    ///
    /// The errors are those of [`Client::telemetry`].
    pub fn watch(&self, members: Members) -> Result<NodeStream<WatchTopologyResponse>, InputError> {
        let request = WatchTopologyRequest {
            resume: None,
            heartbeat_ms: HEARTBEAT_MS,
        };
        self.merge(members, request, None)
    }

    fn merge<S: Subscription>(
        &self,
        members: Members,
        subscription: S,
        max_messages: Option<u64>,
    ) -> Result<NodeStream<S::Message>, InputError> {
        let membership = Membership::new(members)?;
        Ok(NodeStream::fed_by(|outlet| {
            let feed = Feed {
                client: self.clone(),
                subscription,
                max_messages,
                outlet,
            };
            Roster::new(feed).run(membership)
        }))
    }
}
