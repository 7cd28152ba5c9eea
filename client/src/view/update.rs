//! What a message of `WatchTopology` does to an entry.

use gputopo_proto::v1::{Node, NodeChange, WatchTopologyResponse, watch_topology_response};

use super::entry::Entry;
use super::stored::Compressor;
use crate::discovery::hosts::Target;
use crate::transport::failure::Failure;

/// An entry after a message from its agent. [`Entry::is_same_as`] tells whether that changed it.
pub(crate) fn apply(
    target: &Target,
    entry: Entry,
    message: WatchTopologyResponse,
    compressor: &mut Compressor,
) -> Entry {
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
    node.and_then(|node| Entry::from_watch(target, node, message.freshness, compressor))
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
