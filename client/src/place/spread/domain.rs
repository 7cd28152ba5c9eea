//! Jobs on several nodes of one fabric domain.

use std::cmp::Reverse;

use super::narrow::Shortlist;
use super::pool::Pool;
use super::take;
use crate::place::candidate::Candidate;
use crate::place::candidates::Candidates;
use crate::place::grades::{Condition, Rate};
use crate::place::job::Job;
use crate::place::selection::Selection;

/// How well a domain suits a job. The lesser is the better.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Cost {
    condition: Reverse<Condition>,
    link_rate: Reverse<Rate>,
    /// The part of the job's demand that the domain's sound GPUs cannot meet.
    lack_of_sound_gpus: u32,
    is_whole: bool,
    free_gpus: u32,
    nodes: Option<u32>,
}

struct Plan {
    cost: Cost,
    members: Vec<Candidate>,
}

/// Places the job on the soundest and fastest GPUs that any domain has enough of. Of the domains
/// that do, it takes the fullest, so that whole racks stay whole.
pub fn in_one_domain(job: &Job, candidates: &Candidates) -> Option<Selection> {
    let plans = candidates.classes().filter_map(|class| plan(job, class));
    let best = plans.min_by(|one, other| one.cost.cmp(&other.cost))?;
    take::from_pools(job, &Pool::all_in(job, &best.members))
}

fn plan(job: &Job, class: &[Candidate]) -> Option<Plan> {
    let mut members = parts_in_domains(job, class);
    // No other domain can have all the included GPUs.
    if let Some(node) = job.included.keys().next() {
        let pool = job.placer.facts(*node).place.pool;
        members.retain(|member| member.pool == pool);
    }
    let mut list = Shortlist::new(job, members, |members| {
        let mut domains = members.chunk_by(|one, next| one.pool == next.pool);
        domains.any(|domain| job.total_supply(domain) >= job.demand())
    })?;
    let condition = list.narrow_by(|grades| &grades.conditions)?;
    let link_rate = list.narrow_by(|grades| &grades.links)?;

    let members = list.into_members();
    let domains = Pool::all_in(job, &members);
    let fitting = domains.iter().filter(|pool| pool.supply >= job.demand());
    let (cost, domain) = fitting
        .map(|domain| (cost(job, domain, condition, link_rate), domain))
        .min_by(|(one, _), (other, _)| one.cmp(other))?;
    let members = domain.members.to_vec();
    Some(Plan { cost, members })
}

fn cost(job: &Job, domain: &Pool, condition: Condition, link_rate: Rate) -> Cost {
    let room = job.rooms().of(domain.id());
    let demand = Pool::demand_after_included(job, &[*domain]);
    Cost {
        condition: Reverse(condition),
        link_rate: Reverse(link_rate),
        lack_of_sound_gpus: job.demand().saturating_sub(domain.sound_supply(job)),
        is_whole: room.is_whole,
        free_gpus: room.free_sound_gpus,
        nodes: domain.optional_sizes(job).nodes_for(demand),
    }
}

/// The most that any one domain could give towards the job's demand.
pub fn most_supply_in_a_domain(job: &Job, candidates: &Candidates) -> u32 {
    let mut most = 0;
    for class in candidates.classes() {
        let members = parts_in_domains(job, class);
        for domain in Pool::all_in(job, &members) {
            most = most.max(job.total_supply(domain.members));
        }
    }
    most
}

/// The most nodes that the domains could give the job in whole segments.
pub fn most_nodes_in_segments(job: &Job, candidates: &Candidates) -> u32 {
    let supplies = candidates.classes().map(|class| {
        let members = parts_in_domains(job, class);
        let domains = Pool::all_in(job, &members);
        domains.iter().map(|domain| domain.supply).sum()
    });
    supplies.max().unwrap_or(0)
}

/// The GPUs of each candidate that are in its node's domain, and whose links are fast enough.
pub fn parts_in_domains(job: &Job, class: &[Candidate]) -> Vec<Candidate> {
    let least_rate = job.guarantees.min_bytes_per_second;
    let mut parts = Vec::new();
    for alike in class.chunk_by(|one, next| one.grades == next.grades) {
        let grades = job.grades_of(&alike[0]);
        if grades.in_domain.is_empty() {
            continue;
        }
        // A GPU that is lost shows no domain, but a repair would bring it back to its node's.
        if job.assumes_repairs && least_rate == 0 {
            parts.extend(alike.iter().filter(|candidate| job.can_use(candidate)));
            continue;
        }
        let mut gpus = grades.in_domain;
        if least_rate > 0 {
            gpus &= grades.links.at_least(Some(least_rate));
        }
        let each = alike.iter().map(|candidate| candidate.among(gpus));
        parts.extend(each.filter(|part| job.can_use(part)));
    }
    parts
}
