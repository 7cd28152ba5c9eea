//! A view made by asking an aggregator once.

use gputopo_proto::v1::{ClusterNode, WatchClusterRequest};
use gputopo_shared::health::Verdict;

use super::cluster::Cluster;
use super::entry::Entry;
use crate::discovery::hosts::compress;
use crate::transport::aggregator::{Aggregator, AggregatorError, present_freshness};

impl Aggregator {
    /// The nodes with these names, in their order. With no name, all in the order of its members.
    pub async fn fetch(&self, names: &[String]) -> Result<Cluster, AggregatorError> {
        // The start of a watch has all nodes from one view, which pages do not.
        let request = WatchClusterRequest {
            nodes: compress(names.iter().map(String::as_str)),
            ..WatchClusterRequest::default()
        };
        let opening = self.open(|mut service| async move { service.watch_cluster(request).await });
        let mut replies = opening.await?;
        let mut entries = Vec::new();
        loop {
            let reply = replies.next().await?.ok_or_else(|| self.ended_early())?;
            entries.extend(reply.nodes.into_iter().map(entry_of));
            if reply.complete {
                break;
            }
        }
        let cluster = Cluster::new(entries);
        cluster
            .only(names)
            .map_err(|name| AggregatorError::BadRequest(format!("no node is named {name:?}")))
    }
}

fn entry_of(mut node: ClusterNode) -> Entry {
    node.freshness = present_freshness(&node);
    let name = node.name.clone();
    let address = node.address.clone();
    Entry::judged_by(Verdict::of_live, node)
        .unwrap_or_else(|failure| Entry::without_node(&name, &address, failure))
}
