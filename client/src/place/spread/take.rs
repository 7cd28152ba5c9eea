//! Taking a job's GPUs from some nodes, and from as few of them as will do.

use std::collections::HashMap;

use gputopo_shared::MAX_GPUS_PER_NODE;
use gputopo_shared::ids::gpu_set::GpuSet;

use crate::place::candidates::Candidate;
use crate::place::ids::{NodeId, ShapeId};
use crate::place::job::{Job, Size};
use crate::place::search::{self, Query};
use crate::place::selection::{NodeShare, Selection};

/// How much a job needs. It counts nodes if the job gives a number of nodes, and otherwise GPUs.
pub fn demand(job: &Job) -> u32 {
    match job.size {
        Size::PerNode { nodes, .. } => nodes,
        Size::Total(count) | Size::Partitions(count) => count,
    }
}

/// How much a node can give towards the job's [`demand`].
pub fn supply(job: &Job, candidate: &Candidate) -> u32 {
    match job.size {
        Size::PerNode { gpus, .. } => u32::from(candidate.free.len() >= gpus),
        Size::Total(_) | Size::Partitions(_) => candidate.free.len(),
    }
}

/// How much some nodes can give together: GPUs or, if the job gives a number of nodes, nodes.
pub fn total_supply(job: &Job, candidates: &[Candidate]) -> u32 {
    let supplies = candidates.iter().map(|candidate| supply(job, candidate));
    supplies.sum()
}

fn is_failing(job: &Job, candidate: &Candidate) -> bool {
    job.placer.facts(candidate.node).is_failing
}

/// A node's place in the order in which nodes are taken. The lesser comes first.
///
/// Nodes with included GPUs come first. Then the order is by the largest supply, by having no
/// `fail` finding, by the fewest free GPUs, and by the view's order. Sorting by this is most of the
/// work of a large job, so the five are packed into one number.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct TakingOrder(u64);

impl TakingOrder {
    #[inline]
    pub fn of(job: &Job, candidate: &Candidate) -> Self {
        let is_optional = job.included.is_empty() || job.included_on(candidate.node).is_empty();
        let short_of_largest_supply = MAX_GPUS_PER_NODE as u32 - supply(job, candidate);
        let criteria = u32::from_be_bytes([
            u8::from(is_optional),
            short_of_largest_supply as u8,
            u8::from(is_failing(job, candidate)),
            candidate.free.len() as u8,
        ]);
        Self(u64::from(criteria) << u32::BITS | candidate.node.position() as u64)
    }

    pub fn node(self) -> NodeId {
        NodeId::at(self.0 as u32 as usize)
    }

    /// A number that sorts as the order does.
    pub fn as_number(self) -> u64 {
        self.0
    }
}

/// A node that is taken, and how much it gives towards the job's [`demand`].
#[derive(Clone, Copy)]
pub struct Portion {
    pub candidate: Candidate,
    pub amount: u32,
}

/// Meets the job's demand from the fewest of `candidates`, which must be in taking order.
pub fn take(job: &Job, candidates: &[Candidate]) -> Option<Vec<Portion>> {
    let (included, optional) = candidates.split_at_checked(job.included.len())?;
    let mut portions = take_included(job, included)?;
    let mut missing = demand(job) - portions.iter().map(|portion| portion.amount).sum::<u32>();
    let mut rest = optional;
    while missing > 0 {
        let (largest, smaller) = rest.split_first()?;
        let amount = supply(job, largest).min(missing);
        if amount == 0 {
            return None;
        }
        let candidate = if amount == missing {
            tightest(job, rest, missing)?
        } else {
            *largest
        };
        portions.push(Portion { candidate, amount });
        missing -= amount;
        rest = smaller;
    }
    Some(portions)
}

/// Each node gives its included GPUs. Then each in turn gives as much more as the job can use.
fn take_included(job: &Job, candidates: &[Candidate]) -> Option<Vec<Portion>> {
    let mut missing = demand(job);
    let mut portions = Vec::new();
    for &candidate in candidates {
        let amount = least_amount(job, candidate.node)?;
        missing = missing.checked_sub(amount)?;
        portions.push(Portion { candidate, amount });
    }
    for portion in &mut portions {
        let spare = supply(job, &portion.candidate).checked_sub(portion.amount)?;
        let more = spare.min(missing);
        portion.amount += more;
        missing -= more;
    }
    Some(portions)
}

/// What a node must give for the job to get its included GPUs. It is `None` if there are more of
/// them than the job wants on a node.
fn least_amount(job: &Job, node: NodeId) -> Option<u32> {
    let included = job.included_on(node).len();
    match job.size {
        Size::PerNode { gpus, .. } => (included <= gpus).then_some(1),
        Size::Total(_) | Size::Partitions(_) => Some(included),
    }
}

/// The last node is the one that the rest of the job fits most tightly, so that larger nodes stay
/// whole. A node with a `fail` finding is still the last choice.
fn tightest(job: &Job, candidates: &[Candidate], missing: u32) -> Option<Candidate> {
    let large_enough = candidates.partition_point(|candidate| supply(job, candidate) >= missing);
    candidates[..large_enough]
        .iter()
        .min_by_key(|candidate| (is_failing(job, candidate), supply(job, candidate)))
        .copied()
}

/// Picks the GPUs on each node that is taken.
///
/// The guarantees play no part here. They are about the whole job, and the choice of nodes has
/// kept them.
pub fn pick_gpus(job: &Job, portions: &[Portion]) -> Option<Selection> {
    let mut selection = Selection::default();
    let mut answers = HashMap::<(ShapeId, Query), Option<GpuSet>>::new();
    for portion in portions {
        let node = portion.candidate.node;
        let query = query_for(job, portion);
        let gpus = if query.count == query.free.len() {
            query.free
        } else {
            let answer = answers
                .entry((job.placer.facts(node).shape, query))
                .or_insert_with(|| Some(search::best(job.placer.shape(node), query)?.gpus));
            (*answer)?
        };
        selection.is_approximate |= query.is_approximate();
        selection.shares.push(NodeShare { node, gpus });
    }
    selection.shares.sort_unstable_by_key(|share| share.node);
    Some(selection)
}

fn query_for(job: &Job, portion: &Portion) -> Query {
    Query {
        free: portion.candidate.free,
        required: job.included_on(portion.candidate.node),
        count: match job.size {
            Size::PerNode { gpus, .. } => gpus,
            Size::Total(_) | Size::Partitions(_) => portion.amount,
        },
    }
}
