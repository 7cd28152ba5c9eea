//! Whether a job that is refused now could fit later.

use gputopo_proto::v1::{Gap, Guarantees, Prospect};

use crate::place::candidates::Candidates;
use crate::place::guarantee::allow_network;
use crate::place::ids::{KindId, NodeId};
use crate::place::job::{Job, Size};
use crate::place::listed::ListedGpus;
use crate::place::offer::Kind;
use crate::place::solve;
use crate::place::spread::most_free_in_a_domain;

/// A scheduler drops a job that can never fit, so that is said only where nothing hidden could
/// change it.
pub fn of(job: &Job) -> Prospect {
    let nothing = ListedGpus::nothing_in(job.placer);
    let mut idle = job.with_busy(&nothing);
    if solve::best(&idle).is_some() {
        return Prospect::WhenFree;
    }
    idle.assumes_repairs = true;
    if troubled_nodes(job).next().is_some() && solve::best(&idle).is_some() {
        return Prospect::AfterRepair;
    }
    if may_have_unseen_gpus(job) || may_have_unseen_domain(&idle) || may_have_unseen_links(&idle) {
        Prospect::Unknown
    } else {
        Prospect::Never
    }
}

fn may_have_unseen_gpus(job: &Job) -> bool {
    let mut allowed = troubled_nodes(job);
    let is_any_unknown = allowed.any(|node| job.placer.offer(node).may_have_any_model);
    is_any_unknown || suitable_troubled_nodes(job).any(|node| has_gap(job, node, Gap::UnlistedGpu))
}

/// A node that has not joined its fabric may belong to any domain.
fn may_have_unseen_domain(repaired: &Job) -> bool {
    let outside = suitable_troubled_nodes(repaired)
        .filter(|node| has_gap(repaired, *node, Gap::FabricDomain));
    let gpus: u32 = outside
        .map(|node| repaired.placer.facts(node).all_gpus().len())
        .sum();
    if gpus == 0 {
        return false;
    }
    let wanted = match repaired.size {
        Size::PerNode { nodes, gpus } => nodes.saturating_mul(gpus),
        Size::Total(count) | Size::Partitions(count) => count,
    };
    let in_largest = most_free_in_a_domain(repaired, &Candidates::within_nodes(repaired));
    repaired.segment_nodes() > 1
        || (!allow_network(&repaired.guarantees) && in_largest + gpus >= wanted)
}

fn has_gap(job: &Job, node: NodeId, gap: Gap) -> bool {
    job.placer.assessed(node).fitness().has_gap(gap)
}

/// Overlooking a fault does not bring back the links or the ports that it took away. That
/// matters only to a job whose guarantees are what is in its way.
fn may_have_unseen_links(repaired: &Job) -> bool {
    let mut nodes = suitable_troubled_nodes(repaired).map(|node| repaired.placer.assessed(node));
    if nodes.all(|node| node.fitness().usable_across_nodes() == node.gpus()) {
        return false;
    }
    let asked = repaired.guarantees;
    let of_place_only = Guarantees {
        one_node: asked.one_node,
        one_domain: !allow_network(&asked),
        segment_nodes: asked.segment_nodes,
        ..Guarantees::default()
    };
    of_place_only != asked && solve::best(&repaired.with_guarantees(of_place_only)).is_some()
}

/// The nodes that the job may have, and that may be hiding something.
fn troubled_nodes(job: &Job) -> impl Iterator<Item = NodeId> {
    let troubled = job.placer.index.troubled.iter().copied();
    troubled.filter(|node| !job.excludes(*node))
}

/// Those of them that have a kind of GPU which suits the job.
fn suitable_troubled_nodes(job: &Job) -> impl Iterator<Item = NodeId> {
    let suitable_kinds: Vec<&Kind> = (job.placer.index.kinds.iter().enumerate())
        .filter(|(position, _)| job.classes.of(KindId::at(*position)).is_some())
        .map(|(_, kind)| kind)
        .collect();
    troubled_nodes(job).filter(move |node| {
        let mut shares = job.placer.offer(*node).kinds.iter();
        shares.any(|share| suitable_kinds.contains(&&share.kind))
    })
}
