//! The best set of GPUs on a given node: the soundest, and then the best joined.

use gputopo_proto::v1::Guarantees;
use gputopo_shared::ids::gpu_set::GpuSet;

use super::guarantee::{is_fast_enough, least_cut};
use super::search::{self, Found, Query, Requirement};
use super::shape::Shape;

/// The best set that keeps the guarantees, and that has as few GPUs outside `sounder` as it can.
pub fn soundest(
    guarantees: &Guarantees,
    shape: &Shape,
    query: Query,
    sounder: GpuSet,
) -> Option<Found> {
    (fewest_outside(query, sounder)..=query.count).find_map(|allowed| {
        best(guarantees, shape, query, |gpus| {
            (gpus - sounder).len() <= allowed
        })
    })
}

/// The fewest GPUs outside `sounder` that any set has.
#[inline]
pub fn fewest_outside(query: Query, sounder: GpuSet) -> u32 {
    if sounder.is_empty() {
        return query.count;
    }
    let lacking = query.count.saturating_sub((query.free & sounder).len());
    lacking.max((query.required - sounder).len())
}

/// The best set that keeps the guarantees, and that `is_acceptable` as well.
///
/// The search knows nothing of the rate to the CPU, which ranks just below the cut. So it is run again
/// without the slower GPUs, to see whether the cut can do without them.
pub fn best(
    guarantees: &Guarantees,
    shape: &Shape,
    query: Query,
    is_acceptable: impl Fn(GpuSet) -> bool,
) -> Option<Found> {
    // One GPU has no bottleneck, and nothing to be linked to.
    let guarantees = match query.count {
        0 | 1 => &Guarantees::default(),
        _ => guarantees,
    };
    let least_rate = guarantees.min_bytes_per_second;
    let requirement = Requirement {
        least_cut: least_cut(guarantees, shape),
        accepts: &|gpus, cut| is_acceptable(gpus) && is_fast_enough(shape, gpus, cut, least_rate),
    };
    let mut best = search::best_where(shape, query, requirement)?;
    while let Some(faster) = with_faster_host_links(shape, query, requirement, best) {
        best = faster;
    }
    Some(best)
}

/// The best set that has the cut of `found`, and only GPUs that are faster than its slowest.
fn with_faster_host_links(
    shape: &Shape,
    query: Query,
    requirement: Requirement,
    found: Found,
) -> Option<Found> {
    let slowest = shape.host_rates.worst_of(found.gpus)?;
    let free = query.free & shape.host_rates.better_than(slowest);
    if !free.contains_all(query.required) {
        return None;
    }
    let faster = search::best_where(shape, Query { free, ..query }, requirement)?;
    (faster.cut >= found.cut).then_some(faster)
}
