//! Whether a job that is refused now could fit later.

use gputopo_proto::v1::{Gap, Guarantees, Prospect};
use gputopo_shared::health::Code;

use crate::place::candidates::Candidates;
use crate::place::guarantee::allow_network;
use crate::place::ids::{KindId, NodeId};
use crate::place::job::{Job, Size};
use crate::place::listed::ListedGpus;
use crate::place::offer::Kind;
use crate::place::{solve, spread};

/// A scheduler drops a job that can never fit, so that is said only where nothing hidden could
/// change it.
pub fn of(job: &Job) -> Prospect {
    let nothing = ListedGpus::nothing_in(job.placer);
    let mut idle = job.with_busy(&nothing);
    if solve::best(&idle).is_some() {
        return Prospect::WhenFree;
    }
    if doubtful_nodes(job).next().is_none() {
        return Prospect::Never;
    }
    idle.assumes_repairs = true;
    if solve::best(&idle).is_some() {
        return Prospect::AfterRepair;
    }
    if doubtful_nodes(job).any(|node| may_hide_gpus(job, node)) || may_fit_if_rewired(&idle) {
        Prospect::Unknown
    } else {
        Prospect::Never
    }
}

/// The nodes that the job may have, and that may be better than they look.
fn doubtful_nodes(job: &Job) -> impl Iterator<Item = NodeId> {
    let doubtful = job.placer.index.doubtful.iter().copied();
    doubtful.filter(|node| !job.excludes(*node))
}

/// Whether a node may have GPUs that would suit the job, and that do not count for it now.
fn may_hide_gpus(job: &Job, node: NodeId) -> bool {
    let offer = job.placer.offer(node);
    let assessed = job.placer.assessed(node);
    let is_short = assessed.fitness().has_gap(Gap::UnlistedGpu)
        || assessed.gpus() != job.placer.facts(node).all_gpus();
    let asks_what_is_unknown = offer.kinds.iter().any(|share| {
        let asks_model = share.kind.is_model_unknown() && !job.request.model.is_empty();
        asks_model || (share.kind.memory_bytes.is_none() && job.request.min_memory_bytes > 0)
    });
    offer.may_have_any_model || asks_what_is_unknown || (is_short && has_suitable_kind(job, node))
}

fn has_suitable_kind(job: &Job, node: NodeId) -> bool {
    let mut shares = job.placer.offer(node).kinds.iter();
    shares.any(|share| suitable_kinds(job).any(|kind| *kind == share.kind))
}

fn suitable_kinds<'a>(job: &'a Job) -> impl Iterator<Item = &'a Kind> {
    let kinds = job.placer.index.kinds.iter().enumerate();
    kinds
        .filter(|(position, _)| job.classes.of(KindId::at(*position)).is_some())
        .map(|(_, kind)| kind)
}

/// Overlooking a fault does not bring back the links, the ports or the domain that it took away, and
/// a file may not show them. So this asks only whether there are enough GPUs in the right places.
fn may_fit_if_rewired(repaired: &Job) -> bool {
    let mut suitable = doubtful_nodes(repaired).filter(|node| has_suitable_kind(repaired, *node));
    if suitable.next().is_none() {
        return false;
    }
    let asked = repaired.guarantees;
    let loose = repaired.with_guarantees(Guarantees {
        one_node: true,
        ..Guarantees::default()
    });
    let may_fit_one_node = solve::best(&loose).is_some();
    if may_fit_one_node || asked.one_node || !loose.size.may_span_nodes() {
        return may_fit_one_node;
    }
    let candidates = Candidates::within_nodes(&loose);
    if !candidates.classes().any(|class| loose.has_enough_in(class)) {
        return false;
    }
    if allow_network(&asked) && repaired.segment_nodes() == 1 {
        return true;
    }
    let strays = doubtful_nodes(repaired).filter(|node| may_belong_to_any_domain(repaired, *node));
    let of_strays: u32 = strays
        .map(|node| match loose.size {
            Size::PerNode { .. } => 1,
            Size::Total(_) | Size::Partitions(_) => loose.placer.facts(node).all_gpus().len(),
        })
        .sum();
    if allow_network(&asked) {
        return of_strays > 0 || asked.nic_near_each_gpu;
    }
    spread::most_supply_in_a_domain(&loose, &candidates) + of_strays >= loose.demand()
}

fn may_belong_to_any_domain(job: &Job, node: NodeId) -> bool {
    let assessed = job.placer.assessed(node);
    let mut codes = assessed.findings().filter_map(Code::of);
    job.placer.offer(node).is_imported
        || assessed.fitness().has_gap(Gap::FabricDomain)
        || codes.any(|code| matches!(code, Code::FabricSplit | Code::PodMismatch))
}
