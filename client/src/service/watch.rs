//! One subscriber to `WatchCluster`. It holds no queue of changes, only the last view that it sent,
//! so one that falls behind skips to the present.

use std::collections::VecDeque;
use std::sync::Arc;

use futures_util::{Stream, stream};
use gputopo_proto::v1::{EventBatch, NodeEvents, WatchClusterResponse};
use prost::Message;
use tokio::sync::broadcast::{self, error::TryRecvError};

use super::paging::{Room, bytes_in_list};
use super::views::{Detail, View, Views};
use crate::analysis::assessment::AssessedNode;
use crate::view::entry::Entry;
use crate::view::live::LiveCluster;

/// Gives every node, and then the changes and events. The stream never ends.
pub(super) fn subscribe(
    views: Arc<Views>,
    detail: Detail,
) -> impl Stream<Item = WatchClusterResponse> {
    stream::unfold(Watcher::new(views, detail), |mut watcher| async move {
        Some((watcher.next_reply().await, watcher))
    })
}

struct Watcher {
    views: Arc<Views>,
    /// This handle remembers which views the subscriber has been woken for.
    live: LiveCluster,
    detail: Detail,
    /// The client has this view once it has the nodes in `unsent`.
    view: View,
    /// These are positions in `view`.
    unsent: VecDeque<usize>,
    events: broadcast::Receiver<(String, EventBatch)>,
    /// These did not fit in the last reply.
    held_events: Option<NodeEvents>,
    has_replied: bool,
}

impl Watcher {
    fn new(views: Arc<Views>, detail: Detail) -> Self {
        let live = views.live().clone();
        let events = live.events();
        let view = views.current();
        Self {
            views,
            live,
            detail,
            unsent: (0..view.cluster().entries().len()).collect(),
            view,
            events,
            held_events: None,
            has_replied: false,
        }
    }

    async fn next_reply(&mut self) -> WatchClusterResponse {
        let mut reply = WatchClusterResponse::default();
        if self.has_replied && self.unsent.is_empty() {
            if self.held_events.is_none() {
                self.live.changed().await;
            }
            reply.removed = self.move_to_present();
        }
        let mut room = Room::default();
        room.reserve(reply.encoded_len());
        self.add_nodes(&mut reply, &mut room);
        self.add_events(&mut reply, &mut room);
        reply.complete = self.unsent.is_empty();
        self.has_replied = true;
        reply
    }

    /// Notes the nodes that are new or have changed, and gives the names of those that have left.
    fn move_to_present(&mut self) -> Vec<String> {
        let before = std::mem::replace(&mut self.view, self.views.current());
        if self.view.shares_assessment_with(&before) {
            return Vec::new();
        }
        let cluster = self.view.cluster();
        for position in 0..cluster.entries().len() {
            let node = self.view.node(position);
            let sent = before.assessment().node(node.name());
            if !sent.is_some_and(|sent| is_unchanged(sent, node)) {
                self.unsent.push_back(position);
            }
        }
        let old_names = before.cluster().entries().iter().map(Entry::name);
        old_names
            .filter(|name| cluster.get(name).is_none())
            .map(String::from)
            .collect()
    }

    fn add_nodes(&mut self, reply: &mut WatchClusterResponse, room: &mut Room) {
        while let Some(position) = self.unsent.front() {
            let node = self.view.message(*position, self.detail);
            if !room.take(bytes_in_list(&node)) {
                return;
            }
            reply.nodes.push(node);
            self.unsent.pop_front();
        }
    }

    fn add_events(&mut self, reply: &mut WatchClusterResponse, room: &mut Room) {
        while let Some(events) = self.next_events(&mut reply.missed_event_batches) {
            if !room.take(bytes_in_list(&events)) {
                self.held_events = Some(events);
                return;
            }
            reply.events.push(events);
        }
    }

    /// Gives the oldest unsent batch, and adds those that were dropped before it to `missed_batches`.
    fn next_events(&mut self, missed_batches: &mut u64) -> Option<NodeEvents> {
        if let Some(held) = self.held_events.take() {
            return Some(held);
        }
        loop {
            match self.events.try_recv() {
                Ok((node, batch)) => {
                    let batch = Some(batch);
                    return Some(NodeEvents { node, batch });
                }
                Err(TryRecvError::Lagged(batches)) => *missed_batches += batches,
                Err(TryRecvError::Empty | TryRecvError::Closed) => return None,
            }
        }
    }
}

/// Some findings compare a node with others, so they can change while the node itself does not.
fn is_unchanged(sent: AssessedNode, now: AssessedNode) -> bool {
    sent.entry().is_same_as(now.entry()) && sent.findings().eq(now.findings())
}
