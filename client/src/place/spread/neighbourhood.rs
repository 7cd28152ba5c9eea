//! Nodes that are near each other, and the choice among such sets.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use gputopo_shared::ids::gpu_set::GpuSet;

use super::take::{TakingOrder, demand, supply, take, total_supply};
use crate::place::candidates::Candidate;
use crate::place::ids::{GroupId, NodeId};
use crate::place::job::Job;
use crate::place::placer::Placer;

/// The candidates in one fabric domain. Outside the domains it is those in one leaf group, or all
/// those that are in no group.
pub struct Neighbourhood<'a> {
    /// They are in taking order.
    pub members: &'a [Candidate],
    pub is_domain: bool,
    supply: u32,
    has_included_gpus: bool,
    /// The lowest group that holds all of it.
    group: Option<GroupId>,
}

impl<'a> Neighbourhood<'a> {
    fn new(job: &Job, members: &'a [Candidate]) -> Self {
        let first = members[0].node;
        let facts = job.placer.facts(first);
        Self {
            members,
            is_domain: facts.domain.is_some(),
            supply: total_supply(job, members),
            // A node with included GPUs is first in taking order.
            has_included_gpus: !job.included_on(first).is_empty(),
            group: match facts.domain {
                Some(domain) => job.placer.domain(domain).group,
                None => facts.group,
            },
        }
    }

    /// How many it counts for. Where a site has groups, the nodes outside all of them are not known
    /// to be near each other, and so count one by one.
    fn counts_for(&self, placer: &Placer) -> usize {
        if self.is_domain || self.group.is_some() || placer.groups.all.is_empty() {
            1
        } else {
            self.members.len()
        }
    }

    /// How many nodes would be joined by NICs to supply `amount`. Within a domain none are.
    fn networked_nodes_for(&self, job: &Job, amount: u32) -> usize {
        if self.is_domain {
            return 0;
        }
        let mut supplied = 0;
        let mut nodes = 0;
        for member in self.members {
            if supplied >= amount {
                break;
            }
            supplied += supply(job, member);
            nodes += 1;
        }
        nodes
    }
}

/// The same number for all the nodes of one neighbourhood. The domains come first, then the nodes
/// in no group, and then the groups.
fn neighbourhood_number(placer: &Placer, node: NodeId) -> u32 {
    let facts = placer.facts(node);
    let number = match (facts.domain, facts.group) {
        (Some(domain), _) => domain.position(),
        (None, None) => placer.domains.len(),
        (None, Some(group)) => placer.domains.len() + 1 + group.position(),
    };
    number as u32
}

/// The candidates that can supply anything, by neighbourhood and then in taking order.
pub struct SortedCandidates(Vec<Candidate>);

/// A candidate with its keys worked out, so that sorting looks nothing up.
struct Keyed {
    neighbourhood: u32,
    order: TakingOrder,
    free: GpuSet,
}

impl Keyed {
    /// It is one wide number, so that comparing two needs no branch.
    fn sort_key(&self) -> u128 {
        u128::from(self.neighbourhood) << u64::BITS | u128::from(self.order.as_number())
    }
}

impl SortedCandidates {
    pub fn new(job: &Job, class: &[Candidate]) -> Self {
        let mut keyed = Vec::with_capacity(class.len());
        for candidate in class {
            if supply(job, candidate) > 0 {
                keyed.push(Keyed {
                    neighbourhood: neighbourhood_number(job.placer, candidate.node),
                    order: TakingOrder::of(job, candidate),
                    free: candidate.free,
                });
            }
        }
        keyed.sort_unstable_by_key(Keyed::sort_key);
        let candidates = keyed.iter().map(|keyed| Candidate {
            node: keyed.order.node(),
            free: keyed.free,
        });
        Self(candidates.collect())
    }

    pub fn neighbourhoods(&self, job: &Job) -> Vec<Neighbourhood<'_>> {
        let runs = self.0.chunk_by(|one, next| {
            neighbourhood_number(job.placer, one.node)
                == neighbourhood_number(job.placer, next.node)
        });
        runs.map(|members| Neighbourhood::new(job, members))
            .collect()
    }
}

/// A group, or the whole cluster, that a job might be kept within. The lower come first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Scope {
    level: usize,
    group: Option<GroupId>,
}

const WHOLE_CLUSTER: Scope = Scope {
    level: usize::MAX,
    group: None,
};

/// Neighbourhoods within one scope that can supply a job together.
pub struct Region<'a> {
    pub neighbourhoods: Vec<&'a Neighbourhood<'a>>,
    /// The level of the scope. A leaf group's is 0, and the whole cluster's is above all others.
    pub level: usize,
}

/// The lesser is the better.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct RegionCost {
    neighbourhoods: usize,
    level: usize,
    /// It is `None`, which is the best, unless the region is one neighbourhood that is no domain.
    nodes_in_one_leaf: Option<usize>,
    supply: u32,
}

impl Region<'_> {
    pub fn neighbourhood_count(&self, placer: &Placer) -> usize {
        let neighbourhoods = self.neighbourhoods.iter();
        neighbourhoods.map(|each| each.counts_for(placer)).sum()
    }

    /// All its candidates, in taking order.
    pub fn members(&self, job: &Job) -> Vec<Candidate> {
        let mut members = Vec::new();
        for neighbourhood in &self.neighbourhoods {
            members.extend_from_slice(neighbourhood.members);
        }
        if self.neighbourhoods.len() > 1 {
            members.sort_by_cached_key(|member| TakingOrder::of(job, member));
        }
        members
    }

    fn cost(&self, job: &Job) -> RegionCost {
        let nodes_in_one_leaf = match self.neighbourhoods[..] {
            [only] if !only.is_domain => {
                Some(take(job, only.members).map_or(usize::MAX, |portions| portions.len()))
            }
            _ => None,
        };
        RegionCost {
            neighbourhoods: self.neighbourhood_count(job.placer),
            level: self.level,
            nodes_in_one_leaf,
            supply: self.neighbourhoods.iter().map(|each| each.supply).sum(),
        }
    }
}

/// The fewest neighbourhoods that can supply the job, under the lowest group.
pub fn best_region<'a>(job: &Job, all: &'a [Neighbourhood<'a>]) -> Option<Region<'a>> {
    let included_count = count_with_included_gpus(all.iter());
    let regions = by_scope(job.placer, all)
        .into_iter()
        .filter(|(_, within)| count_with_included_gpus(within.iter().copied()) == included_count)
        .filter_map(|(scope, within)| {
            Some(Region {
                neighbourhoods: fewest(job, within)?,
                level: scope.level,
            })
        });
    regions.min_by_key(|region| region.cost(job))
}

fn count_with_included_gpus<'a>(all: impl Iterator<Item = &'a Neighbourhood<'a>>) -> usize {
    all.filter(|each| each.has_included_gpus).count()
}

fn by_scope<'a>(
    placer: &Placer,
    all: &'a [Neighbourhood<'a>],
) -> BTreeMap<Scope, Vec<&'a Neighbourhood<'a>>> {
    let mut scopes = BTreeMap::<Scope, Vec<&Neighbourhood>>::new();
    for neighbourhood in all {
        for group in placer.lineage(neighbourhood.group) {
            let scope = Scope {
                level: placer.groups.all[group.position()].level,
                group: Some(group),
            };
            scopes.entry(scope).or_default().push(neighbourhood);
        }
    }
    scopes.insert(WHOLE_CLUSTER, all.iter().collect());
    scopes
}

/// Takes the neighbourhoods with included GPUs, and then the largest. The last is the one that the
/// rest of the job fits best.
fn fewest<'a>(
    job: &Job,
    mut choices: Vec<&'a Neighbourhood<'a>>,
) -> Option<Vec<&'a Neighbourhood<'a>>> {
    choices.sort_by_key(|each| (!each.has_included_gpus, Reverse(each.supply)));
    let mut taken = choices.partition_point(|each| each.has_included_gpus);
    let included_supply = choices[..taken].iter().map(|each| each.supply).sum();
    let mut missing = demand(job).saturating_sub(included_supply);
    while missing > 0 {
        let rest = &mut choices[taken..];
        if let Some(position) = best_fit(job, rest, missing) {
            rest.swap(0, position);
        }
        missing = missing.saturating_sub(rest.first()?.supply);
        taken += 1;
    }
    choices.truncate(taken);
    Some(choices)
}

/// The position of the neighbourhood that supplies `amount` from the fewest networked nodes, and
/// then with the least to spare. It is `None` if even the largest has too little.
fn best_fit(job: &Job, largest_first: &[&Neighbourhood], amount: u32) -> Option<usize> {
    let (position, _) = largest_first
        .iter()
        .take_while(|each| each.supply >= amount)
        .enumerate()
        .min_by_key(|(_, each)| (each.networked_nodes_for(job, amount), each.supply))?;
    Some(position)
}
