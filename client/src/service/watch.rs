//! One subscriber to `WatchCluster`. It holds no queue of changes, only the last view that it sent,
//! so one that falls behind skips to the present.

use std::sync::Arc;

use futures_util::{Stream, stream};
use gputopo_proto::v1::{EventBatch, NodeEvents, WatchClusterResponse};
use prost::Message;
use tokio::sync::broadcast::{self, error::TryRecvError};

use super::rpcs::{PAGE_BYTES, node_message};
use crate::view::cluster::Cluster;
use crate::view::live::LiveCluster;

struct Watcher {
    live: LiveCluster,
    events: broadcast::Receiver<(String, EventBatch)>,
    states_only: bool,
    /// The view that the client has, once it has the entries in `unsent`.
    view: Option<Arc<Cluster>>,
    /// Positions in `view`, the next one last.
    unsent: Vec<usize>,
}

pub fn subscribe(live: LiveCluster, states_only: bool) -> impl Stream<Item = WatchClusterResponse> {
    let watcher = Watcher {
        events: live.events(),
        live,
        states_only,
        view: None,
        unsent: Vec::new(),
    };
    stream::unfold(watcher, |mut watcher| async move {
        Some((watcher.next().await, watcher))
    })
}

impl Watcher {
    async fn next(&mut self) -> WatchClusterResponse {
        let mut reply = WatchClusterResponse::default();
        if self.unsent.is_empty() {
            let now = if self.view.is_none() {
                self.live.view()
            } else {
                self.live.changed().await
            };
            let before = self.view.replace(now.clone()).unwrap_or_default();
            let has_changed = |position: &usize| {
                before
                    .get(now.entries()[*position].name())
                    .is_none_or(|old| !old.is_same_as(&now.entries()[*position]))
            };
            self.unsent = (0..now.entries().len()).rev().filter(has_changed).collect();
            reply.removed = before
                .entries()
                .iter()
                .map(|entry| entry.name())
                .filter(|name| now.get(name).is_none())
                .map(String::from)
                .collect();
        }
        let mut bytes = reply.encoded_len();
        while let Some((view, position)) = self
            .view
            .as_ref()
            .filter(|_| bytes < PAGE_BYTES)
            .and_then(|view| Some((view, self.unsent.pop()?)))
        {
            let node = node_message(&view.entries()[position], self.states_only);
            bytes += node.encoded_len();
            reply.nodes.push(node);
        }
        while bytes < PAGE_BYTES {
            match self.events.try_recv() {
                Ok((node, batch)) => {
                    bytes += batch.encoded_len();
                    reply.events.push(NodeEvents {
                        node,
                        batch: Some(batch),
                    });
                }
                Err(TryRecvError::Lagged(batches)) => reply.missed_event_batches += batches,
                Err(_) => break,
            }
        }
        WatchClusterResponse {
            complete: self.unsent.is_empty(),
            ..reply
        }
    }
}
