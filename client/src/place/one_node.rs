//! The best set of GPUs on any one node.

use std::cmp::Reverse;

use gputopo_shared::ids::gpu_set::GpuSet;

use super::candidates::{Candidate, Candidates};
use super::guarantee::best_set;
use super::ids::NodeId;
use super::job::Job;
use super::placer::SharedShape;
use super::search::{Found, MAX_GPUS_FOR_EXACT_SEARCH, Quality, Query};
use super::selection::{NodeShare, Selection};

/// For fewer nodes of one shape, a [`Memo`] costs more than it saves.
const NODES_WORTH_A_MEMO: usize = 8;

/// A memo has room for every set of 8 GPUs.
const MEMO_SLOTS: usize = 256;

/// What decides between nodes whose sets are equally good. The lesser is the better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Fit {
    is_failing: bool,
    free_gpus: u32,
    node: NodeId,
}

/// The greater is the better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    quality: Quality,
    fit: Reverse<Fit>,
}

/// A candidate's best set. The greater is the better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Contender {
    rank: Rank,
    gpus: GpuSet,
    out_of: GpuSet,
}

pub fn best(job: &Job, candidates: &Candidates, count: u32) -> Option<Selection> {
    if job.included.len() > 1 {
        return None;
    }
    let only_node = job.included.keys().next().copied();
    let mut comparison = Comparison {
        search: NodeSearch {
            job,
            required: job.included.values().next().copied().unwrap_or_default(),
            count,
        },
        memos: Vec::new(),
        best: None,
    };
    for class in candidates.classes() {
        for candidate in class {
            if candidate.free.len() >= count && only_node.is_none_or(|node| node == candidate.node)
            {
                comparison.consider(*candidate);
            }
        }
    }
    comparison.into_selection()
}

/// What is asked of each node.
struct NodeSearch<'a> {
    job: &'a Job<'a>,
    required: GpuSet,
    count: u32,
}

impl NodeSearch<'_> {
    fn query(&self, free: GpuSet) -> Query {
        Query {
            free,
            required: self.required,
            count: self.count,
        }
    }

    fn run(&self, shared: &SharedShape, free: GpuSet) -> Option<Found> {
        let guarantees = &self.job.guarantees;
        best_set(guarantees, &shared.shape, self.query(free), |_| true)
    }
}

/// The best of the candidates that have been considered so far.
struct Comparison<'a> {
    search: NodeSearch<'a>,
    /// There is a place for each shape, from the time that the first memo is made.
    memos: Vec<Option<Box<Memo>>>,
    best: Option<Contender>,
}

impl Comparison<'_> {
    #[inline]
    fn consider(&mut self, candidate: Candidate) {
        let placer = self.search.job.placer;
        let facts = placer.facts(candidate.node);
        let shared = &placer.shapes[facts.shape.position()];
        let fit = Reverse(Fit {
            is_failing: facts.is_failing,
            free_gpus: candidate.free.len(),
            node: candidate.node,
        });
        let found = if is_worth_a_memo(shared) {
            if self.memos.is_empty() {
                self.memos.resize_with(placer.shapes.len(), || None);
            }
            let memo = self.memos[facts.shape.position()]
                .get_or_insert_with(|| Memo::new(&self.search, shared, facts.all_gpus()));
            if !memo.might_beat(self.best.as_ref(), fit) {
                return;
            }
            memo.answer(&self.search, shared, candidate.free)
        } else {
            self.search.run(shared, candidate.free)
        };
        let Some(found) = found else { return };
        let quality = found.quality(&shared.shape);
        let contender = Contender {
            rank: Rank { quality, fit },
            gpus: found.gpus,
            out_of: candidate.free,
        };
        if self.best.is_none_or(|best| contender > best) {
            self.best = Some(contender);
        }
    }

    fn into_selection(self) -> Option<Selection> {
        let best = self.best?;
        let Reverse(Fit { node, .. }) = best.rank.fit;
        Some(Selection {
            shares: vec![NodeShare {
                node,
                gpus: best.gpus,
            }],
            partitions: Vec::new(),
            is_approximate: self.search.query(best.out_of).is_approximate(),
        })
    }
}

/// Only an exact search can give a memo its ceiling.
fn is_worth_a_memo(shared: &SharedShape) -> bool {
    shared.node_count >= NODES_WORTH_A_MEMO && shared.shape.gpu_count() <= MAX_GPUS_FOR_EXACT_SEARCH
}

/// What one request has learnt about the nodes of one shape.
struct Memo {
    /// The best that a wholly free node could do. It is `None` when even that is not enough.
    ceiling: Option<Quality>,
    recent: [Answer; MEMO_SLOTS],
}

/// The best set among some free GPUs.
#[derive(Clone, Copy, Default)]
struct Answer {
    free: GpuSet,
    found: Option<Found>,
}

impl Memo {
    fn new(search: &NodeSearch, shared: &SharedShape, all_gpus: GpuSet) -> Box<Self> {
        let on_a_free_node = search.run(shared, all_gpus);
        Box::new(Self {
            ceiling: on_a_free_node.map(|found| found.quality(&shared.shape)),
            recent: [Answer::default(); MEMO_SLOTS],
        })
    }

    #[inline]
    fn might_beat(&self, best: Option<&Contender>, fit: Reverse<Fit>) -> bool {
        let Some(quality) = self.ceiling else {
            return false;
        };
        best.is_none_or(|best| Rank { quality, fit } > best.rank)
    }

    #[inline]
    fn answer(&mut self, search: &NodeSearch, shared: &SharedShape, free: GpuSet) -> Option<Found> {
        // A node with a memo has at most 16 GPUs, so these two bytes hold the whole set.
        let [low, high, ..] = free.bits().to_le_bytes();
        let slot = &mut self.recent[usize::from(low ^ high)];
        if slot.free != free {
            let found = search.run(shared, free);
            *slot = Answer { free, found };
        }
        slot.found
    }
}
