//! The best set of GPUs within one node.
//!
//! The best has the heaviest minimum cut, then the most links, and then the closest GPUs. After
//! that it leaves the most links and closeness for later jobs, and then it has the lowest indexes.
//!
//! Every set is visited, at a few nanoseconds each. A set's weakest GPU bounds its cut, and the
//! other criteria are sums over pairs, so both are updated as each GPU is added. The real cut is
//! worked out only for a set that may be the best so far.

mod lanes;
mod score;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;

use gputopo_shared::MAX_GPUS_PER_NODE;
use gputopo_shared::ids::gpu_set::GpuSet;

use super::grades::Rate;
use super::shape::{Shape, Weight};
use lanes::{Lanes, PartialSet};
use score::{Cohesion, Score};

/// With more free GPUs than this, the search is greedy.
pub const MAX_GPUS_FOR_EXACT_SEARCH: usize = 16;

/// Most nodes have no more GPUs than this, and they get smaller and faster tables.
const USUAL_GPUS: usize = 8;

const REMEMBERED_CUTS: usize = 4;

/// Which sets to choose among.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Query {
    pub free: GpuSet,
    /// The GPUs that the set must have. They are all free.
    pub required: GpuSet,
    pub count: u32,
}

impl Query {
    /// Whether the search may miss the best set.
    pub fn is_approximate(self) -> bool {
        let free_count = self.free.len();
        free_count as usize > MAX_GPUS_FOR_EXACT_SEARCH && free_count > self.count
    }
}

/// What a set must have to be of any use.
#[derive(Clone, Copy)]
pub struct Requirement<'a> {
    pub least_cut: Weight,
    /// It is asked about a set and its cut only when that set would become the best.
    pub accepts: &'a dyn Fn(GpuSet, Weight) -> bool,
}

/// The best set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Found {
    pub gpus: GpuSet,
    pub cut: Weight,
    cohesion: Cohesion,
}

/// How good a set is, in terms that can be compared between nodes. The greater is the better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Quality {
    /// The minimum cut in bytes a second or, where the rate is unknown, in links.
    cut: u64,
    /// The rate between the slowest GPU and its CPU.
    host_rate: Rate,
    cohesion: Cohesion,
}

impl Found {
    /// `shape` is the one that the set was found in.
    pub fn quality(self, shape: &Shape) -> Quality {
        Quality {
            cut: shape.bytes_per_second(self.cut).unwrap_or(self.cut as u64),
            host_rate: shape.host_rates.worst_of(self.gpus).flatten(),
            cohesion: self.cohesion,
        }
    }
}

pub fn best_where(shape: &Shape, query: Query, requirement: Requirement) -> Option<Found> {
    let free_count = query.free.len();
    if free_count < query.count {
        return None;
    }
    let missing = query.count.checked_sub(query.required.len())? as usize;
    let mut contest = Contest::new(shape, query.free, requirement);
    if free_count as usize <= USUAL_GPUS {
        let lanes = lanes_for::<USUAL_GPUS>(shape, query);
        enter_every_set(&mut contest, &lanes, missing);
    } else if free_count as usize <= MAX_GPUS_FOR_EXACT_SEARCH {
        let lanes = lanes_for::<MAX_GPUS_FOR_EXACT_SEARCH>(shape, query);
        enter_every_set(&mut contest, &lanes, missing);
    } else {
        enter_greedy_sets(&mut contest, query, missing);
    }
    contest.winner()
}

#[inline]
fn lanes_for<const N: usize>(shape: &Shape, query: Query) -> Lanes<N> {
    let optional = query.free - query.required;
    Lanes::new(shape, optional, query.required, query.count)
}

fn enter_every_set<const N: usize>(contest: &mut Contest, lanes: &Lanes<N>, missing: usize) {
    if missing == 0 {
        contest.enter(&lanes.start);
    } else {
        enter_completions(contest, lanes, &lanes.start, 0, missing);
    }
}

/// Enters each set that adds `missing` GPUs to `set`, from `first_lane` on. Lower indexes come
/// first, and so win ties.
///
/// It is inlined, so that adding the last GPU, which is most of the work, takes no call.
#[inline(always)]
fn enter_completions<const N: usize>(
    contest: &mut Contest,
    lanes: &Lanes<N>,
    set: &PartialSet<N>,
    first_lane: usize,
    missing: usize,
) {
    if missing > 1 {
        branch_on_next_gpu(contest, lanes, set, first_lane, missing - 1);
        return;
    }
    for lane in first_lane..lanes.optional_count() {
        contest.enter(&lanes.add(set, lane));
    }
}

/// Tries each GPU as the next of `set`, if enough follow it for those that are `still_missing`.
fn branch_on_next_gpu<const N: usize>(
    contest: &mut Contest,
    lanes: &Lanes<N>,
    set: &PartialSet<N>,
    first_lane: usize,
    still_missing: usize,
) {
    for lane in first_lane..lanes.optional_count().saturating_sub(still_missing) {
        let larger = lanes.add(set, lane);
        enter_completions(contest, lanes, &larger, lane + 1, still_missing);
    }
}

/// Grows a set from each GPU in turn, always by the GPU that adds most to its score.
///
/// It is not inlined, so that only this rare search has its large tables on the stack.
#[inline(never)]
fn enter_greedy_sets(contest: &mut Contest, query: Query, missing: usize) {
    let lanes = lanes_for::<MAX_GPUS_PER_NODE>(contest.shape, query);
    if missing == 0 {
        contest.enter(&lanes.start);
        return;
    }
    for first_lane in 0..lanes.optional_count() {
        let mut set = lanes.add(&lanes.start, first_lane);
        while set.gpus.len() < query.count
            && let Some(lane) = most_gainful_lane(&lanes, &set)
        {
            set = lanes.add(&set, lane);
        }
        contest.enter(&set);
    }
}

fn most_gainful_lane<const N: usize>(lanes: &Lanes<N>, set: &PartialSet<N>) -> Option<usize> {
    let outside = lanes.outside(set);
    outside.min_by_key(|lane| Reverse(set.gains[*lane]))
}

/// The best of the sets that have been entered so far.
struct Contest<'a> {
    shape: &'a Shape,
    free: GpuSet,
    requirement: Requirement<'a>,
    best_gpus: Option<GpuSet>,
    best_cut: Weight,
    best_score: Score,
    /// One side of each of some recent minimum cuts. One of them usually shows at once that the
    /// next set is weak too.
    weak_sides: [GpuSet; REMEMBERED_CUTS],
}

impl<'a> Contest<'a> {
    fn new(shape: &'a Shape, free: GpuSet, requirement: Requirement<'a>) -> Self {
        Self {
            shape,
            free,
            requirement,
            best_gpus: None,
            // Exactly the sets that have the least cut will beat this.
            best_cut: requirement.least_cut - 1,
            best_score: Score::MAX,
            weak_sides: [GpuSet::NONE; REMEMBERED_CUTS],
        }
    }

    #[inline(always)]
    fn enter<const N: usize>(&mut self, set: &PartialSet<N>) {
        if self.would_lead(set.cut_ceiling(), set.score) {
            self.examine(set.gpus, set.score);
        }
    }

    #[inline]
    fn would_lead(&self, cut: Weight, score: Score) -> bool {
        cut > self.best_cut || (cut == self.best_cut && score > self.best_score)
    }

    /// Few sets get this far. It is not inlined, so that the loop over all of them stays small.
    #[inline(never)]
    fn examine(&mut self, gpus: GpuSet, score: Score) {
        let mut weak_sides = self.weak_sides.iter();
        if let Some(position) = weak_sides.position(|side| self.loses_at(*side, gpus, score)) {
            self.weak_sides.swap(0, position);
            return;
        }
        let cut = self.shape.min_cut(gpus);
        // A cut around one GPU is not worth remembering, because a set's ceiling covers it.
        if cut.side.len() > 1 {
            self.weak_sides.rotate_right(1);
            self.weak_sides[0] = self.widen(cut.side, gpus - cut.side);
        }
        if self.would_lead(cut.weight, score) && (self.requirement.accepts)(gpus, cut.weight) {
            self.best_gpus = Some(gpus);
            self.best_cut = cut.weight;
            self.best_score = score;
        }
    }

    /// Whether `side` splits a set so easily that the set cannot lead.
    fn loses_at(&self, side: GpuSet, gpus: GpuSet, score: Score) -> bool {
        let one = gpus & side;
        let other = gpus - side;
        !one.is_empty()
            && !other.is_empty()
            && !self.would_lead(self.shape.weight_between(one, other), score)
    }

    /// Puts every other free GPU on the side of a cut that holds it more tightly, so that the cut
    /// suits other sets too. It returns what `one` has become.
    fn widen(&self, mut one: GpuSet, mut other: GpuSet) -> GpuSet {
        for gpu in (self.free - one - other).iter().map(GpuSet::only) {
            if self.shape.weight_between(gpu, one) > self.shape.weight_between(gpu, other) {
                one |= gpu;
            } else {
                other |= gpu;
            }
        }
        one
    }

    fn winner(&self) -> Option<Found> {
        Some(Found {
            gpus: self.best_gpus?,
            cut: self.best_cut,
            cohesion: self.best_score.cohesion(),
        })
    }
}
