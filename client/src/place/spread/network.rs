//! Jobs whose nodes must reach each other through their NICs.

use std::collections::BTreeSet;

use super::neighbourhood::{Region, SortedCandidates, best_region};
use super::take::{Portion, demand, pick_gpus, take, total_supply};
use crate::place::candidates::{Candidate, Candidates, have_all_included};
use crate::place::job::Job;
use crate::place::selection::Selection;

/// How far a job is spread. The lesser is the better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Cost {
    /// Each domain is an island, and so is each node outside one.
    islands: usize,
    neighbourhoods: usize,
    /// The level of the lowest group that holds the job.
    level: usize,
    nodes: usize,
}

/// The nodes for a job, from one class.
struct Plan {
    cost: Cost,
    portions: Vec<Portion>,
}

/// Places the job on the fewest domains, then in the fewest groups, and then on the fewest nodes.
pub fn over_network(job: &Job, candidates: &Candidates) -> Option<Selection> {
    let cheapest = candidates
        .classes()
        .filter_map(|class| plan_on_one_link_layer(job, class))
        .min_by_key(|plan| plan.cost)?;
    pick_gpus(job, &cheapest.portions)
}

/// Whether the job would fit if its nodes' link layers did not matter.
pub fn fits_on_mixed_link_layers(job: &Job, candidates: &Candidates) -> bool {
    candidates.classes().any(|class| plan(job, class).is_some())
}

/// NCCL cannot connect nodes whose NICs are of different link layers. A node whose link layer is
/// unknown goes with any.
fn plan_on_one_link_layer(job: &Job, class: &[Candidate]) -> Option<Plan> {
    let unrestricted = plan(job, class)?;
    if has_one_link_layer(job, &unrestricted) {
        return Some(unrestricted);
    }
    let layers: BTreeSet<&str> = class
        .iter()
        .filter_map(|candidate| link_layer(job, candidate))
        .collect();
    let plans = layers.into_iter().filter_map(|layer| {
        let mut members = class.to_vec();
        members.retain(|member| link_layer(job, member).is_none_or(|own| own == layer));
        plan(job, &members)
    });
    plans.min_by_key(|plan| plan.cost)
}

fn has_one_link_layer(job: &Job, plan: &Plan) -> bool {
    let portions = plan.portions.iter();
    let mut layers = portions.filter_map(|portion| link_layer(job, &portion.candidate));
    let first = layers.next();
    layers.all(|layer| Some(layer) == first)
}

fn link_layer<'a>(job: &Job<'a>, candidate: &Candidate) -> Option<&'a str> {
    job.placer.offer(candidate.node).link_layer.as_deref()
}

fn plan(job: &Job, class: &[Candidate]) -> Option<Plan> {
    if total_supply(job, class) < demand(job) {
        return None;
    }
    let sorted = SortedCandidates::new(job, class);
    let neighbourhoods = sorted.neighbourhoods(job);
    let region = best_region(job, &neighbourhoods)?;
    let members = region.members(job);
    if !have_all_included(job, &members) {
        return None;
    }
    let portions = take(job, &members)?;
    let cost = cost(job, &region, &portions);
    Some(Plan { cost, portions })
}

fn cost(job: &Job, region: &Region, portions: &[Portion]) -> Cost {
    let domains = region.neighbourhoods.iter().filter(|each| each.is_domain);
    let lone_nodes = portions
        .iter()
        .filter(|portion| job.placer.facts(portion.candidate.node).domain.is_none());
    Cost {
        islands: domains.count() + lone_nodes.count(),
        neighbourhoods: region.neighbourhood_count(job.placer),
        level: region.level,
        nodes: portions.len(),
    }
}
