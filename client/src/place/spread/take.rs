//! Taking a job's GPUs from some pools, and from as few of their nodes as will do.

use std::cmp::Reverse;
use std::collections::HashMap;

use gputopo_proto::v1::Guarantees;
use gputopo_shared::ids::gpu_set::GpuSet;

use super::pool::Pool;
use super::sizes::Sizes;
use crate::place::candidate::Candidate;
use crate::place::grades::Condition;
use crate::place::ids::{NodeId, ShapeId};
use crate::place::job::{Job, Size};
use crate::place::node_set;
use crate::place::search::Query;
use crate::place::selection::{NodeShare, Selection};

/// A node that is taken, and how much it gives towards the job's demand.
#[derive(Clone, Copy)]
struct Portion<'a> {
    candidate: &'a Candidate,
    amount: u32,
}

/// Meets the job's demand from these pools, and fills the largest first.
pub fn from_pools(job: &Job, pools: &[Pool]) -> Option<Selection> {
    let mut pools = pools.to_vec();
    pools.sort_by_key(|pool| Reverse(pool.supply));
    let portions = match job.segment_nodes() {
        1 => take(job, &pools, job.demand())?,
        segment_nodes => take_segments(job, &pools, segment_nodes)?,
    };
    pick_gpus(job, &portions)
}

/// Each pool gives the segments that hold its included nodes. Then each in turn gives as many more
/// as the job can use.
fn take_segments<'a>(job: &Job, pools: &[Pool<'a>], nodes: u32) -> Option<Vec<Portion<'a>>> {
    let least_amounts = pools
        .iter()
        .map(|pool| pool.included_nodes.next_multiple_of(nodes));
    let mut missing = job.demand().checked_sub(least_amounts.clone().sum())?;
    let mut portions = Vec::new();
    for (pool, least) in pools.iter().zip(least_amounts) {
        let more = pool.supply.checked_sub(least)?.min(missing);
        missing -= more;
        portions.extend(take(job, &[*pool], least + more)?);
    }
    (missing == 0).then_some(portions)
}

/// A node's faults, where they only break a tie. The lesser is the better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Blemish {
    condition: Reverse<Condition>,
    has_finding: bool,
}

/// A node's place in the order in which nodes are taken. The lesser comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct TakingOrder {
    supply: Reverse<u8>,
    blemish: Blemish,
    pool_position: u32,
    free_gpus: u8,
    member_position: u32,
}

impl TakingOrder {
    fn supply(self) -> u32 {
        self.supply.0.into()
    }

    fn portion<'a>(self, pools: &[Pool<'a>], amount: u32) -> Portion<'a> {
        let members = pools[self.pool_position as usize].members;
        let candidate = &members[self.member_position as usize];
        Portion { candidate, amount }
    }
}

/// Takes the nodes with included GPUs, and then the largest. The last is the one that the rest of
/// the demand fits most tightly, so that larger nodes stay whole.
fn take<'a>(job: &Job, pools: &[Pool<'a>], demand: u32) -> Option<Vec<Portion<'a>>> {
    let mut portions = take_included(job, pools, demand)?;
    let mut missing = demand - portions.iter().map(|portion| portion.amount).sum::<u32>();
    if missing == 0 {
        return Some(portions);
    }

    let mut optional = optional_nodes(job, pools);
    let sizes: Sizes = optional.iter().map(|node| node.supply()).collect();
    let all_but_one = sizes.nodes_for(missing)? as usize - 1;
    optional.select_nth_unstable(all_but_one);
    let (largest, rest) = optional.split_at(all_but_one);
    for node in largest {
        portions.push(node.portion(pools, node.supply()));
        missing -= node.supply();
    }
    let large_enough = rest.iter().filter(|node| node.supply() >= missing);
    let last = large_enough.min_by_key(|node| (node.blemish, node.supply(), **node))?;
    portions.push(last.portion(pools, missing));
    Some(portions)
}

fn optional_nodes(job: &Job, pools: &[Pool]) -> Vec<TakingOrder> {
    let mut nodes = Vec::with_capacity(pools.iter().map(|pool| pool.members.len()).sum());
    for (pool, pool_position) in pools.iter().zip(0..) {
        for (member, member_position) in pool.members.iter().zip(0..) {
            if job.includes(member.node) {
                continue;
            }
            let grades = job.grades_of(member);
            nodes.push(TakingOrder {
                supply: Reverse(job.supply(member) as u8),
                blemish: Blemish {
                    condition: Reverse(grades.condition_of(member.free)),
                    has_finding: grades.has_finding,
                },
                pool_position,
                free_gpus: member.free.len() as u8,
                member_position,
            });
        }
    }
    nodes
}

/// Each node gives its included GPUs. Then each in turn gives as much more as the job can use.
fn take_included<'a>(job: &Job, pools: &[Pool<'a>], demand: u32) -> Option<Vec<Portion<'a>>> {
    let required = pools.iter().filter(|pool| pool.is_required());
    let members = required.flat_map(|pool| pool.members);
    let mut missing = demand;
    let mut portions = Vec::new();
    for candidate in members.filter(|member| job.includes(member.node)) {
        let amount = least_amount(job, candidate.node)?;
        missing = missing.checked_sub(amount)?;
        portions.push(Portion { candidate, amount });
    }
    for portion in &mut portions {
        let spare = job.supply(portion.candidate).checked_sub(portion.amount)?;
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

/// All that decides which GPUs a node gives.
#[derive(PartialEq, Eq, Hash)]
struct Question {
    shape: ShapeId,
    query: Query,
    sounder: GpuSet,
}

impl Question {
    /// Leaves out the GPUs that are in a worse condition than the portion needs.
    fn new(job: &Job, portion: &Portion) -> Option<Self> {
        let Candidate { node, free, .. } = *portion.candidate;
        let count = match job.size {
            Size::PerNode { gpus, .. } => gpus,
            Size::Total(_) | Size::Partitions(_) => portion.amount,
        };
        let required = job.included_on(node);
        let conditions = &job.grades_of(portion.candidate).conditions;
        conditions.values_among(free).find_map(|worst| {
            let free = free & conditions.at_least(worst);
            (free.len() >= count && free.contains_all(required)).then(|| Self {
                shape: job.placer.facts(node).shape,
                query: Query {
                    free,
                    required,
                    count,
                },
                sounder: free & conditions.better_than(worst),
            })
        })
    }

    /// The guarantees play no part here. They are about the whole job, and the choice of nodes has
    /// kept them.
    fn answer(&self, job: &Job) -> Option<GpuSet> {
        let shape = &job.placer.index.shapes[self.shape.position()].shape;
        let found = node_set::soundest(&Guarantees::default(), shape, self.query, self.sounder)?;
        Some(found.gpus)
    }
}

/// Picks the GPUs on each node that is taken.
fn pick_gpus(job: &Job, portions: &[Portion]) -> Option<Selection> {
    let mut selection = Selection::default();
    let mut answers = HashMap::<Question, Option<GpuSet>>::new();
    for portion in portions {
        let question = Question::new(job, portion)?;
        let query = question.query;
        let gpus = if query.count == query.free.len() {
            query.free
        } else {
            let answer = answers.entry(question);
            (*answer.or_insert_with_key(|question| question.answer(job)))?
        };
        selection.is_approximate |= query.is_approximate();
        let node = portion.candidate.node;
        selection.shares.push(NodeShare { node, gpus });
    }
    job.placer.sort_by_rank(&mut selection.shares);
    Some(selection)
}
