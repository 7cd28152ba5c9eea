//! The fabric domains of a cluster.

use std::collections::BTreeMap;

use gputopo_proto::v1::{Domain, NodeState};

use crate::analysis::check::{self, Report};
use crate::discovery::hosts::compress;
use crate::view::cluster::Cluster;

/// A domain's members: each node's position, and its GPUs in the domain as bits.
pub(crate) fn members(cluster: &Cluster) -> BTreeMap<&str, Vec<(usize, u64)>> {
    let mut domains = BTreeMap::<&str, Vec<(usize, u64)>>::new();
    for (position, entry) in cluster.distinct() {
        for (id, gpus) in entry.data.iter().flat_map(|data| &data.domains) {
            let gpus = gpus & cluster.counted_gpus(position);
            if gpus != 0 {
                domains.entry(id).or_default().push((position, gpus));
            }
        }
    }
    domains
}

/// The fabric domains, by id. A GPU whose fabric is not up is in none.
pub fn list(cluster: &Cluster) -> Vec<Domain> {
    list_with(cluster, &check::run(cluster, &check::Options::default()))
}

pub(crate) fn list_with(cluster: &Cluster, report: &Report) -> Vec<Domain> {
    let verdicts = report.by_position(cluster);
    let domain = |(id, members): (&str, Vec<(usize, u64)>)| {
        let entry = |position: usize| &cluster.entries()[position];
        let usable = |&(position, gpus): &(usize, u64)| {
            let is_fresh = entry(position).state() == NodeState::Fresh;
            if is_fresh {
                (gpus & !check::unusable_gpus(&verdicts[position], |_| true)).count_ones()
            } else {
                0
            }
        };
        let mut nodes_by_code = BTreeMap::<&str, Vec<&str>>::new();
        for finding in members
            .iter()
            .flat_map(|(position, _)| &verdicts[*position])
        {
            nodes_by_code
                .entry(&finding.code)
                .or_default()
                .push(&finding.node);
        }
        Domain {
            id: id.into(),
            nodes: members
                .iter()
                .map(|(position, _)| entry(*position).name().into())
                .collect(),
            gpus: members.iter().map(|(_, gpus)| gpus.count_ones()).sum(),
            usable_gpus: members.iter().map(usable).sum(),
            notes: nodes_by_code
                .into_iter()
                .map(|(code, nodes)| format!("{code} on {}", compress(nodes)))
                .collect(),
        }
    };
    members(cluster).into_iter().map(domain).collect()
}
