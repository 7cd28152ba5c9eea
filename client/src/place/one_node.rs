//! The best set of GPUs on any one node.

use std::cmp::Reverse;

use gputopo_shared::ids::gpu_set::GpuSet;

use super::candidate::Candidate;
use super::candidates::Candidates;
use super::grades::Condition;
use super::ids::NodeId;
use super::job::Job;
use super::node_set;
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
    is_in_a_whole_pool: bool,
    has_finding: bool,
    free_gpus: u32,
    free_gpus_in_pool: u32,
}

/// How good a node's set is, among those whose worst GPUs are in one condition. The greater is the
/// better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    gpus_in_worst_condition: Reverse<u32>,
    quality: Quality,
    fit: Reverse<Fit>,
}

/// A candidate's best set. The greater is the better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Contender {
    pub rank: Rank,
    node: Reverse<NodeId>,
    gpus: GpuSet,
    is_approximate: bool,
}

impl Contender {
    pub fn share(self) -> NodeShare {
        let Reverse(node) = self.node;
        let gpus = self.gpus;
        NodeShare { node, gpus }
    }

    fn into_selection(self) -> Selection {
        Selection {
            shares: vec![self.share()],
            partitions: Vec::new(),
            is_approximate: self.is_approximate,
        }
    }
}

pub fn best(job: &Job, candidates: &Candidates, count: u32) -> Option<Selection> {
    if job.included.len() > 1 {
        return None;
    }
    let only_node = job.included.keys().next().copied();
    let mut comparison = Comparison::new(job, count);
    let mut large_enough = Vec::new();
    for class in candidates.classes() {
        large_enough.extend(class.iter().filter(|candidate| {
            candidate.free.len() >= count && only_node.is_none_or(|node| node == candidate.node)
        }));
    }
    let best = Condition::BEST_FIRST.into_iter().find_map(|worst| {
        let mut best = None;
        for candidate in &large_enough {
            if let Some(better) = comparison.improve_on(best.as_ref(), candidate, worst) {
                best = Some(better);
            }
        }
        best
    });
    best.map(Contender::into_selection)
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

    fn run(&self, shared: &SharedShape, free: GpuSet, sounder: GpuSet) -> Option<Found> {
        let guarantees = &self.job.guarantees;
        node_set::soundest(guarantees, &shared.shape, self.query(free), sounder)
    }
}

/// Finds the best sets of many nodes, and shares the work between nodes that are wired alike.
pub struct Comparison<'a> {
    search: NodeSearch<'a>,
    /// There is a place for each shape, from the time that the first memo is made.
    memos: Vec<Option<Box<Memo>>>,
}

impl<'a> Comparison<'a> {
    /// The job may include GPUs of one node, and then only that node may be considered.
    pub fn new(job: &'a Job<'a>, count: u32) -> Self {
        Self {
            search: NodeSearch {
                job,
                required: job.included.values().next().copied().unwrap_or_default(),
                count,
            },
            memos: Vec::new(),
        }
    }

    /// A candidate's best set among its GPUs that are no worse than `worst`, if it beats `best`.
    #[inline]
    pub fn improve_on(
        &mut self,
        best: Option<&Contender>,
        candidate: &Candidate,
        worst: Condition,
    ) -> Option<Contender> {
        let job = self.search.job;
        let grades = job.grades_of(candidate);
        let free = candidate.free & grades.conditions.at_least(worst);
        if !free.contains_all(self.search.required) {
            return None;
        }
        let sounder = free & grades.conditions.better_than(worst);
        let query = self.search.query(free);
        let room = job.rooms().of(candidate.pool);
        let node = Reverse(candidate.node);
        let fit = Reverse(Fit {
            is_in_a_whole_pool: room.is_whole,
            has_finding: grades.has_finding,
            free_gpus: candidate.free.len(),
            free_gpus_in_pool: room.free_sound_gpus,
        });

        let facts = job.placer.facts(candidate.node);
        let shared = &job.placer.index.shapes[facts.shape.position()];
        let found = if is_worth_a_memo(shared) {
            if self.memos.is_empty() {
                let shape_count = job.placer.index.shapes.len();
                self.memos.resize_with(shape_count, || None);
            }
            let memo = self.memos[facts.shape.position()]
                .get_or_insert_with(|| Memo::new(&self.search, shared, facts.all_gpus()));
            let hope = Rank {
                gpus_in_worst_condition: Reverse(node_set::fewest_outside(query, sounder)),
                quality: memo.ceiling?,
                fit,
            };
            if best.is_some_and(|best| (hope, node) < (best.rank, best.node)) {
                return None;
            }
            memo.answer(&self.search, shared, free, sounder)?
        } else {
            self.search.run(shared, free, sounder)?
        };

        let contender = Contender {
            rank: Rank {
                gpus_in_worst_condition: Reverse((found.gpus - sounder).len()),
                quality: found.quality(&shared.shape),
                fit,
            },
            node,
            gpus: found.gpus,
            is_approximate: query.is_approximate(),
        };
        best.is_none_or(|best| contender > *best)
            .then_some(contender)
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
    sounder: GpuSet,
    found: Option<Found>,
}

impl Memo {
    fn new(search: &NodeSearch, shared: &SharedShape, all_gpus: GpuSet) -> Box<Self> {
        let on_a_free_node = search.run(shared, all_gpus, GpuSet::NONE);
        Box::new(Self {
            ceiling: on_a_free_node.map(|found| found.quality(&shared.shape)),
            recent: [Answer::default(); MEMO_SLOTS],
        })
    }

    #[inline]
    fn answer(
        &mut self,
        search: &NodeSearch,
        shared: &SharedShape,
        free: GpuSet,
        sounder: GpuSet,
    ) -> Option<Found> {
        // A node with a memo has at most 16 GPUs, so these two bytes hold the whole set.
        let [low, high, ..] = free.bits().to_le_bytes();
        let slot = &mut self.recent[usize::from(low ^ high)];
        if slot.free != free || slot.sounder != sounder {
            let found = search.run(shared, free, sounder);
            *slot = Answer {
                free,
                sounder,
                found,
            };
        }
        slot.found
    }
}
