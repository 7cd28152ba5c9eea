//! The best set on any one node: by its cut, links and closeness, then a node with no failure,
//! then the tightest fit, then the cluster's order.

use std::cmp::Reverse;

use super::job::{Candidate, Job};
use super::search::{EXACT_LIMIT, Found};
use super::{Selection, shape::Shape};

/// For fewer nodes of one shape, its ceiling costs more to find than it saves.
const NODES_WORTH_A_CEILING: usize = 8;

/// The cut in bytes a second, or in links where the rate is unknown; then the cohesion.
pub type Quality = (u64, i64);

/// Higher is better: the quality, then no failure, then the fewest free GPUs, then the first node.
type Rank = (Quality, Reverse<(bool, u32, u32)>);

pub fn quality(shape: &Shape, found: Found) -> Quality {
    (
        shape
            .bytes_per_second(found.cut)
            .unwrap_or(found.cut as u64),
        found.cohesion,
    )
}

/// What is known of one shape during one request.
struct Memo {
    /// The best that a wholly free node could do. `None` when even that is not enough.
    ceiling: Option<Quality>,
    /// Recent free sets and their answers, at a position that their bits give.
    answers: [(u64, Option<Found>); 256],
}

pub(super) fn best(job: &Job, classes: &[Vec<Candidate>], count: u32) -> Option<Selection> {
    let placer = job.placer;
    let only_node = job.included.keys().next();
    let fits = |candidate: &&Candidate| {
        candidate.free.count_ones() >= count
            && only_node.is_none_or(|node| *node == candidate.node as usize)
    };
    let mut memos: Vec<Option<Box<Memo>>> = Vec::new();
    let mut best: Option<(Rank, u64, bool)> = None;

    for candidate in classes
        .iter()
        .flatten()
        .filter(fits)
        .take_while(|_| job.included.len() <= 1)
    {
        let facts = &placer.nodes[candidate.node as usize];
        let (shape, nodes_alike) = &placer.shapes[facts.shape as usize];
        let search = |free| job.search(shape, free, job.required(candidate.node), count, |_| true);
        let fit = Reverse((
            facts.is_failing,
            candidate.free.count_ones(),
            candidate.node,
        ));
        let found = if *nodes_alike >= NODES_WORTH_A_CEILING && shape.gpus <= EXACT_LIMIT as usize {
            memos.resize_with(placer.shapes.len(), || None);
            let memo = memos[facts.shape as usize].get_or_insert_with(|| {
                Box::new(Memo {
                    ceiling: search(facts.all).map(|found| quality(shape, found)),
                    answers: [(0, None); 256],
                })
            });
            if memo
                .ceiling
                .is_none_or(|ceiling| best.is_some_and(|(rank, ..)| (ceiling, fit) <= rank))
            {
                continue;
            }
            let answer = &mut memo.answers[(candidate.free ^ candidate.free >> 8) as usize % 256];
            if answer.0 != candidate.free {
                *answer = (candidate.free, search(candidate.free));
            }
            answer.1
        } else {
            search(candidate.free)
        };
        best = best.max(found.map(|found| {
            (
                (quality(shape, found), fit),
                found.set,
                candidate.free.count_ones() > EXACT_LIMIT.max(count),
            )
        }));
    }
    best.map(
        |((_, Reverse((_, _, node))), set, is_approximate)| Selection {
            nodes: vec![(node as usize, set)],
            partitions: Vec::new(),
            is_approximate,
        },
    )
}
