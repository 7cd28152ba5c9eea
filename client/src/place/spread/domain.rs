//! Jobs on several nodes of one fabric domain.

use gputopo_shared::ids::gpu_set::GpuSet;

use super::take::{TakingOrder, demand, pick_gpus, supply, take};
use crate::place::candidates::{Candidate, Candidates, have_all_included};
use crate::place::ids::DomainId;
use crate::place::job::Job;
use crate::place::selection::Selection;
use crate::place::shape::Shape;

/// What one domain has for a job, in one class.
#[derive(Clone, Copy, Default)]
struct Capacity {
    supply: u32,
    free_gpus: u32,
}

/// A domain that has enough for the job in one class.
struct Fitting<'a> {
    domain: DomainId,
    class: &'a [Candidate],
    free_gpus: u32,
}

/// Places the job in the domain with the fewest free GPUs that will do, so that whole racks stay
/// whole.
pub fn in_one_domain(job: &Job, candidates: &Candidates) -> Option<Selection> {
    let tightest = candidates
        .classes()
        .flat_map(|class| fitting_domains(job, class))
        .min_by_key(|fitting| (fitting.free_gpus, fitting.domain))?;

    let mut members = Vec::new();
    for candidate in tightest.class {
        if job.placer.facts(candidate.node).domain == Some(tightest.domain) {
            members.push(part_in_domain(job, candidate));
        }
    }
    if !have_all_included(job, &members) {
        return None;
    }
    members.sort_unstable_by_key(|member| TakingOrder::of(job, member));
    pick_gpus(job, &take(job, &members)?)
}

/// The most GPUs that any one domain could give the job.
pub fn most_free_in_a_domain(job: &Job, candidates: &Candidates) -> u32 {
    let all = candidates
        .classes()
        .flat_map(|class| capacities(job, class));
    all.map(|capacity| capacity.free_gpus).max().unwrap_or(0)
}

fn fitting_domains<'a>(job: &Job, class: &'a [Candidate]) -> impl Iterator<Item = Fitting<'a>> {
    let capacities = capacities(job, class).into_iter().enumerate();
    capacities
        .filter(|(_, capacity)| capacity.supply >= demand(job))
        .map(move |(position, capacity)| Fitting {
            domain: DomainId::at(position),
            class,
            free_gpus: capacity.free_gpus,
        })
        .filter(|fitting| has_first_included_node(job, fitting.domain))
}

/// No other domain can have all the included GPUs. Any domain will do for a job that includes none.
fn has_first_included_node(job: &Job, domain: DomainId) -> bool {
    let first = job.included.keys().next();
    first.is_none_or(|node| job.placer.facts(*node).domain == Some(domain))
}

/// The capacity of each domain by its position. It is empty if the class is in no domain.
fn capacities(job: &Job, class: &[Candidate]) -> Vec<Capacity> {
    let mut capacities = Vec::new();
    for candidate in class {
        let Some(domain) = job.placer.facts(candidate.node).domain else {
            continue;
        };
        if capacities.is_empty() {
            capacities = vec![Capacity::default(); job.placer.domains.len()];
        }
        let part = part_in_domain(job, candidate);
        let capacity = &mut capacities[domain.position()];
        capacity.supply += supply(job, &part);
        capacity.free_gpus += part.free.len();
    }
    capacities
}

/// The GPUs of a candidate that are in its node's domain, and whose links are fast enough.
#[inline]
fn part_in_domain(job: &Job, candidate: &Candidate) -> Candidate {
    let node = candidate.node;
    let mut free = candidate.free & job.placer.facts(node).in_domain;
    let least_rate = job.guarantees.min_bytes_per_second;
    if least_rate > 0 {
        free = fast_enough(job.placer.shape(node), free, least_rate);
    }
    Candidate { node, free }
}

fn fast_enough(shape: &Shape, gpus: GpuSet, least_bytes_per_second: u64) -> GpuSet {
    gpus.iter()
        .filter(|gpu| shape.bytes_per_second_to_switch(*gpu) >= Some(least_bytes_per_second))
        .collect()
}
