//! The order in which placements are tried.

use super::candidates::Candidates;
use super::guarantee::allow_network;
use super::job::{Job, Size};
use super::selection::Selection;
use super::{one_node, partitions, spread};

/// The best selection that keeps the job's guarantees, if there is any.
pub fn best(job: &Job) -> Option<Selection> {
    if let Size::Partitions(count) = job.size {
        return partitions::best(job, count);
    }

    if job.guarantees.one_node && job.size.on_one_node().is_none() {
        return None;
    }

    let candidates = Candidates::within_nodes(job);
    if let Some(count) = job.size.on_one_node()
        && job.segment_nodes() == 1
        && let Some(selection) = one_node::best(job, &candidates, count)
    {
        return Some(selection);
    }
    if job.guarantees.one_node || !job.size.may_span_nodes() {
        return None;
    }

    let candidates = candidates.across_nodes(job);
    if let Some(selection) = spread::in_one_domain(job, &candidates) {
        return Some(selection);
    }
    if !allow_network(&job.guarantees) {
        return None;
    }
    spread::over_network(job, &candidates)
}
