//! What a merged stream gives its reader.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;

use crate::discovery::hosts::Target;
use crate::transport::failure::Failure;

/// What a merged stream says of one node.
#[derive(Debug)]
pub enum Update<M> {
    /// The node has become a member, and has not answered yet.
    Joined,
    /// The node's agent has sent a message.
    Message {
        /// The message, as the agent sent it.
        message: M,
        /// On the first message after an outage, or after the reader has stalled, this is the time
        /// since the message before.
        gap: Option<Duration>,
    },
    /// The node has failed, or now fails with another [`FailureKind`](crate::FailureKind). The
    /// stream keeps trying to reach it.
    Failed(Failure),
    /// The node is no longer a member.
    Left,
}

/// An update, after the node that it is about.
pub(super) type Item<M> = (Arc<Target>, Update<M>);

/// Where updates go on their way to the reader of a merged stream.
pub(crate) struct Outlet<M>(pub(super) mpsc::Sender<Item<M>>);

impl<M> Outlet<M> {
    pub async fn send(&self, target: Arc<Target>, update: Update<M>) {
        // It fails only when the stream has been dropped, which also ends the task that feeds it.
        let _ = self.0.send((target, update)).await;
    }
}
