//! Jobs whose nodes must reach each other through their NICs.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::arrange::{Arrangement, Spread};
use super::domain::parts_in_domains;
use super::narrow::Shortlist;
use super::pool::{Pool, fewest_needed};
use super::take;
use crate::place::candidate::Candidate;
use crate::place::candidates::Candidates;
use crate::place::grades::{Condition, Rate};
use crate::place::ids::{IslandId, LayerId};
use crate::place::job::Job;
use crate::place::selection::Selection;

/// Which nodes a plan draws on.
#[derive(Clone, Copy, PartialEq)]
enum Source {
    Domains,
    /// The nodes that are in no domain.
    LoneNodes,
    Both,
}

/// The grades of a job's worst GPUs. The greater is the better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Floor {
    condition: Condition,
    rail_rate: Rate,
    link_rate: Rate,
}

/// What is known of a plan before its nodes are chosen. The lesser is the better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Promise {
    /// It counts only where the source is the domains.
    domains: Option<usize>,
    floor: Reverse<Floor>,
}

/// Candidates that can reach each other, and that are as good as the job allows.
struct Narrowed {
    promise: Promise,
    members: Vec<Candidate>,
}

struct Plan {
    promise: Promise,
    arrangement: Arrangement,
}

/// What decides between the best plan in domains and the best outside them. The lesser is the better.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Cost {
    /// The domains or the nodes that only NICs join.
    parts: usize,
    floor: Reverse<Floor>,
    spread: Spread,
}

impl Plan {
    fn cost(&self) -> Cost {
        let spread = self.arrangement.spread;
        Cost {
            parts: self.promise.domains.unwrap_or(spread.nodes as usize),
            floor: self.promise.floor,
            spread,
        }
    }
}

/// Places the job all in domains, or all outside them. It mixes the two only if neither will do.
pub fn over_network(job: &Job, candidates: &Candidates) -> Option<Selection> {
    let plan = if job.segment_nodes() > 1 {
        best_plan(job, candidates, Source::Domains)?
    } else {
        let sources = [Source::Domains, Source::LoneNodes].into_iter();
        let plans = sources.filter_map(|source| best_plan(job, candidates, source));
        plans
            .min_by_key(Plan::cost)
            .or_else(|| best_plan(job, candidates, Source::Both))?
    };
    let Arrangement {
        members,
        is_approximate,
        ..
    } = plan.arrangement;
    let mut selection = take::from_pools(job, &Pool::all_in(job, &members))?;
    selection.is_approximate |= is_approximate;
    Some(selection)
}

fn best_plan(job: &Job, candidates: &Candidates, source: Source) -> Option<Plan> {
    let mut all = Vec::new();
    for class in candidates.classes() {
        let islands = by_island(job, members_from(job, class, source));
        for members in islands
            .into_iter()
            .flat_map(|each| by_link_layer(job, each))
        {
            all.extend(narrow(job, members, source));
        }
    }
    let promise = all.iter().map(|narrowed| narrowed.promise).min()?;
    let arrangement = all
        .iter()
        .filter(|narrowed| narrowed.promise == promise)
        .filter_map(|narrowed| Arrangement::best(job, &narrowed.members))
        .min_by_key(|arrangement| (arrangement.spread, arrangement.fit))?;
    Some(Plan {
        promise,
        arrangement,
    })
}

fn members_from(job: &Job, class: &[Candidate], source: Source) -> Vec<Candidate> {
    if source == Source::Domains {
        return parts_in_domains(job, class);
    }
    let mut members = Vec::with_capacity(class.len());
    members.extend(class.iter().filter(|candidate| {
        let is_lone = job.grades_of(candidate).in_domain.is_empty();
        job.can_use(candidate) && (is_lone || source == Source::Both)
    }));
    members
}

fn narrow(job: &Job, members: Vec<Candidate>, source: Source) -> Option<Narrowed> {
    let domains = match source {
        Source::Domains => Some(fewest_needed(job, &Pool::all_in(job, &members))?),
        Source::LoneNodes | Source::Both => None,
    };
    let mut list = Shortlist::new(job, members, |members| match domains {
        Some(_) => fewest_needed(job, &Pool::all_in(job, members)) == domains,
        None => job.has_enough_in(members),
    })?;
    let floor = Reverse(Floor {
        condition: list.narrow_by(|grades| &grades.conditions)?,
        rail_rate: list.narrow_by(|grades| &grades.rails)?,
        link_rate: list.narrow_by(|grades| &grades.links)?,
    });
    Some(Narrowed {
        promise: Promise { domains, floor },
        members: list.into_members(),
    })
}

/// No switch joins nodes that are on different islands.
fn by_island(job: &Job, members: Vec<Candidate>) -> Vec<Vec<Candidate>> {
    if !job.placer.index.has_several_islands {
        return vec![members];
    }
    let mut islands = BTreeMap::<IslandId, Vec<Candidate>>::new();
    for member in members {
        let island = job.placer.facts(member.node).place.island;
        islands.entry(island).or_default().push(member);
    }
    islands.into_values().collect()
}

/// NCCL cannot connect nodes whose NICs are of different link layers. A node whose link layer is
/// unknown goes with any.
fn by_link_layer(job: &Job, members: Vec<Candidate>) -> Vec<Vec<Candidate>> {
    let runs = members.chunk_by(|one, next| one.grades == next.grades);
    let layers: BTreeSet<LayerId> = runs.filter_map(|run| link_layer(job, &run[0])).collect();
    if layers.len() < 2 {
        return vec![members];
    }
    let on_each = layers.into_iter().map(|layer| {
        let mut on_layer = members.clone();
        on_layer.retain(|member| link_layer(job, member).is_none_or(|own| own == layer));
        on_layer
    });
    on_each.collect()
}

fn link_layer(job: &Job, candidate: &Candidate) -> Option<LayerId> {
    let grades = job.grades_of(candidate);
    let may_change = job.assumes_repairs && !grades.without_network.is_empty();
    grades.layer.filter(|_| !may_change)
}

/// What keeps nodes from each other.
pub enum Divide {
    Vendors,
    Islands,
    LinkLayers,
}

impl Divide {
    pub fn nodes_text(self) -> &'static str {
        match self {
            Self::Vendors => "GPUs of two vendors",
            Self::Islands => "nodes that have no switch in common",
            Self::LinkLayers => {
                "nodes whose NICs are of different link layers, or of which only some have an RDMA \
                 port, which NCCL cannot connect"
            }
        }
    }
}

/// For a job that does not fit: what divides its nodes, if there are enough of them in all.
pub fn divide_in_the_way(job: &Job, candidates: &Candidates) -> Option<Divide> {
    let mut divide = None;
    for class in candidates.classes() {
        if !job.has_enough_in(class) {
            continue;
        }
        let islands = by_island(job, class.to_vec());
        if islands.iter().any(|island| job.has_enough_in(island)) {
            return Some(Divide::LinkLayers);
        }
        divide = Some(Divide::Islands);
    }
    divide
}
