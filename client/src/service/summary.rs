//! The replies of `Summarize`.

use std::cmp::Reverse;
use std::mem::take;

use gputopo_proto::Encoded;
use gputopo_proto::v1::{ClusterSummary, SummarizeResponse};
use prost::Message;

use super::paging::{Room, bytes_in_list};
use super::view::View;
use crate::analysis::summary::Summary;
use crate::view::cluster::Cluster;

/// With small parts, the caller decodes one while the next is on its way.
const PART_BYTES: usize = 256 * 1024;

pub(super) fn parts(view: &View) -> Vec<Encoded<SummarizeResponse>> {
    let mut summary = Summary::new(view.assessment()).to_message();
    sort_by_membership(&mut summary, view.cluster());

    let mut parts = Vec::new();
    split_off(&mut summary, |part| &mut part.nodes, &mut parts);
    split_off(&mut summary, |part| &mut part.families, &mut parts);
    split_off(&mut summary, |part| &mut part.findings, &mut parts);
    split_off(&mut summary, |part| &mut part.not_checked, &mut parts);
    split_off(&mut summary, |part| &mut part.troubles, &mut parts);
    parts.push(summary);

    let replies = parts.into_iter().map(|part| SummarizeResponse {
        part: Some(part),
        revision: view.revision(),
    });
    replies.map(|reply| Encoded::new(&reply)).collect()
}

fn member_number(cluster: &Cluster, name: &str) -> Option<u64> {
    cluster.get(name).map(|entry| entry.member_number)
}

/// This is the order that `topoctl` shows when it asks each member itself.
fn sort_by_membership(summary: &mut ClusterSummary, cluster: &Cluster) {
    summary
        .nodes
        .sort_by_cached_key(|node| member_number(cluster, &node.name));
    summary
        .troubles
        .sort_by_cached_key(|trouble| member_number(cluster, &trouble.node));
    summary.findings.sort_by_cached_key(|finding| {
        let number = member_number(cluster, &finding.node);
        (Reverse(finding.severity()), number)
    });
}

/// Moves one list of the summary into parts of its own.
fn split_off<Item: Message>(
    summary: &mut ClusterSummary,
    list_of: fn(&mut ClusterSummary) -> &mut Vec<Item>,
    parts: &mut Vec<ClusterSummary>,
) {
    let mut items = take(list_of(summary)).into_iter().peekable();
    while items.peek().is_some() {
        let mut part = ClusterSummary::default();
        let mut room = Room::new(PART_BYTES);
        while let Some(item) = items.next_if(|item| room.take(bytes_in_list(item))) {
            list_of(&mut part).push(item);
        }
        parts.push(part);
    }
}
