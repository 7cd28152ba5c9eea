//! A job's candidates, pool by pool.

use std::cmp::Reverse;

use super::sizes::Sizes;
use crate::place::candidate::Candidate;
use crate::place::grades::Condition;
use crate::place::ids::{GroupId, PoolId};
use crate::place::job::Job;

/// The candidates in one pool.
#[derive(Clone, Copy)]
pub struct Pool<'a> {
    pub members: &'a [Candidate],
    /// How much they can give towards the job's demand, in whole segments.
    pub supply: u32,
    /// How many of them have GPUs that the job must get.
    pub included_nodes: u32,
}

impl<'a> Pool<'a> {
    /// `candidates` are in rank order, which keeps each pool together.
    pub fn all_in(job: &Job, candidates: &'a [Candidate]) -> Vec<Self> {
        let runs = candidates.chunk_by(|one, next| one.pool == next.pool);
        runs.map(|members| Self::new(job, members)).collect()
    }

    fn new(job: &Job, members: &'a [Candidate]) -> Self {
        let supply = job.total_supply(members);
        let included = members.iter().filter(|member| job.includes(member.node));
        Self {
            members,
            supply: supply - supply % job.segment_nodes(),
            included_nodes: included.count() as u32,
        }
    }

    pub fn id(&self) -> PoolId {
        self.members[0].pool
    }

    pub fn is_required(&self) -> bool {
        self.included_nodes > 0
    }

    /// The lowest group that holds all of the pool.
    pub fn group(&self, job: &Job) -> Option<GroupId> {
        job.placer.index.pools[self.id().position()].group
    }

    /// How much its sound GPUs can give.
    pub fn sound_supply(&self, job: &Job) -> u32 {
        let sound_parts = self.members.iter().map(|member| {
            let conditions = &job.grades_of(member).conditions;
            member.among(conditions.at_least(Condition::Sound))
        });
        sound_parts.map(|part| job.supply(&part)).sum()
    }

    /// The sizes of the nodes that the job is free to take or leave.
    pub fn optional_sizes(&self, job: &Job) -> Sizes {
        let members = self.members.iter();
        let optional = members.filter(|member| !job.includes(member.node));
        optional.map(|member| job.supply(member)).collect()
    }

    /// How much of the job's demand is left for those nodes, and for other pools.
    pub fn demand_after_included(job: &Job, pools: &[Self]) -> u32 {
        let required = pools.iter().filter(|pool| pool.is_required());
        let members = required.flat_map(|pool| pool.members);
        let included = members.filter(|member| job.includes(member.node));
        let supply = included.map(|member| job.supply(member)).sum();
        job.demand().saturating_sub(supply)
    }
}

/// The fewest of these pools that can supply the job, counting all that it must use.
pub fn fewest_needed(job: &Job, pools: &[Pool]) -> Option<usize> {
    let mut missing = job.demand();
    let mut count = 0;
    let mut optional_supplies = Vec::with_capacity(pools.len());
    for pool in pools {
        if !pool.is_required() {
            optional_supplies.push(pool.supply);
            continue;
        }
        // Only segments can leave a pool too little for the nodes that the job must get.
        if pool.supply < pool.included_nodes {
            return None;
        }
        missing = missing.saturating_sub(pool.supply);
        count += 1;
    }
    optional_supplies.sort_unstable_by_key(|supply| Reverse(*supply));
    let mut largest_first = optional_supplies.into_iter();
    while missing > 0 {
        missing = missing.saturating_sub(largest_first.next()?);
        count += 1;
    }
    Some(count)
}
