//! A view made by asking each agent once.

use futures_util::StreamExt;
use gputopo_proto::v1::GetTopologyRequest;
use gputopo_proto::wire::gpu_topology_client::GpuTopologyClient;

use crate::discovery::hosts::Target;
use crate::transport::client::{Client, MAX_REPLY_BYTES};
use crate::view::cluster::Cluster;
use crate::view::entry::Entry;

impl Client {
    /// Every target appears in the result: with its node, or with the reason why not.
    pub async fn fetch(&self, targets: Vec<Target>) -> Cluster {
        self.fetch_with_progress(targets, || {}).await
    }

    /// `on_node` is called as each node answers or fails.
    pub async fn fetch_with_progress(&self, targets: Vec<Target>, on_node: impl Fn()) -> Cluster {
        let numbered = targets.into_iter().enumerate().collect();
        let answers = self.sweep(
            numbered,
            |client, (position, target): (usize, Target)| async move {
                (position, client.fetch_one(&target).await)
            },
        );
        let mut entries: Vec<(usize, Entry)> = answers.inspect(|_| on_node()).collect().await;
        entries.sort_unstable_by_key(|(position, _)| *position);
        Cluster::new(entries.into_iter().map(|(_, entry)| entry))
    }

    async fn fetch_one(&self, target: &Target) -> Entry {
        let get = |connection| async {
            GpuTopologyClient::new(connection)
                .max_decoding_message_size(MAX_REPLY_BYTES)
                .get_topology(GetTopologyRequest {})
                .await
        };
        let reply = self.call(&target.address, get).await;
        reply
            .and_then(|reply| Entry::from_reply(target, reply.into_inner()))
            .unwrap_or_else(|failure| Entry::failed(target, failure))
    }
}
