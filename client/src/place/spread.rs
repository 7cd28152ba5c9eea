//! Jobs that need several nodes.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::Selection;
use super::job::{Candidate, Job, Size};
use super::search::EXACT_LIMIT;
use crate::view::cluster::{bit_set, bits};

/// What the job needs, and what a node gives towards it: GPUs, or for a job of so many nodes, one.
fn need(job: &Job) -> u32 {
    match job.size {
        Size::Total(count) | Size::PerNode { nodes: count, .. } | Size::Partitions(count) => count,
    }
}

fn supply(job: &Job, candidate: &Candidate) -> u32 {
    match job.size {
        Size::PerNode { gpus, .. } => u32::from(candidate.free.count_ones() >= gpus),
        _ => candidate.free.count_ones(),
    }
}

fn is_failing(job: &Job, candidate: &Candidate) -> bool {
    job.placer.nodes[candidate.node as usize].is_failing
}

/// The order in which nodes are taken: included ones, the fullest supply, no failure, the tightest.
fn taking_order(job: &Job, candidate: &Candidate) -> u64 {
    let is_optional = job.included.is_empty() || job.required(candidate.node) == 0;
    u64::from(is_optional) << 48
        | u64::from(64 - supply(job, candidate)) << 40
        | u64::from(is_failing(job, candidate)) << 39
        | u64::from(candidate.free.count_ones()) << 32
        | u64::from(candidate.node)
}

/// The fewest of `candidates`, which are in taking order, and how much each gives. The last is the
/// one that its share fits most tightly.
fn take(job: &Job, candidates: &[Candidate]) -> Option<Vec<(Candidate, u32)>> {
    let least = |candidate: &Candidate| match job.size {
        Size::PerNode { gpus, .. } => {
            (job.required(candidate.node).count_ones() <= gpus).then_some(1)
        }
        _ => Some(job.required(candidate.node).count_ones()),
    };
    let (included, optional) = candidates.split_at_checked(job.included.len())?;
    let mut missing = included.iter().try_fold(need(job), |missing, candidate| {
        missing.checked_sub(least(candidate)?)
    })?;
    let mut taken = Vec::new();
    for candidate in included {
        let more = supply(job, candidate)
            .checked_sub(least(candidate)?)?
            .min(missing);
        taken.push((*candidate, least(candidate)? + more));
        missing -= more;
    }
    let mut rest = optional;
    while missing > 0 {
        let (first, after) = rest
            .split_first()
            .filter(|(first, _)| supply(job, first) > 0)?;
        let enough = &rest[..rest.partition_point(|candidate| supply(job, candidate) >= missing)];
        let tightest = enough
            .iter()
            .min_by_key(|candidate| (is_failing(job, candidate), supply(job, candidate)));
        let share = supply(job, first).min(missing);
        taken.push((*tightest.unwrap_or(first), share));
        (missing, rest) = (missing - share, after);
    }
    Some(taken)
}

/// Picks each node's GPUs.
fn settle(job: &Job, taken: Vec<(Candidate, u32)>) -> Option<Selection> {
    // The guarantees are about the whole job, and the choice of nodes has kept them.
    let unbound = Job {
        guarantees: Default::default(),
        ..job.clone()
    };
    let (mut choice, mut known) = (Selection::default(), std::collections::HashMap::new());
    for (Candidate { node, free }, share) in taken {
        let count = if let Size::PerNode { gpus, .. } = job.size {
            gpus
        } else {
            share
        };
        let (position, required) = (node as usize, job.required(node));
        let search = || {
            unbound
                .search(job.placer.shape(position), free, required, count, |_| true)
                .map(|found| found.set)
        };
        let set = if count == free.count_ones() {
            free
        } else {
            (*known
                .entry((job.placer.nodes[position].shape, free, required, count))
                .or_insert_with(search))?
        };
        choice.is_approximate |= free.count_ones() > EXACT_LIMIT.max(count);
        choice.nodes.push((position, set));
    }
    choice.nodes.sort_unstable();
    Some(choice)
}

/// A candidate's domain, and its GPUs there that are fast enough.
fn domain_share(job: &Job, candidate: &Candidate) -> Option<(usize, Candidate)> {
    let (position, least) = (candidate.node as usize, job.guarantees.min_bytes_per_second);
    let (domain, mut free) = (
        job.placer.nodes[position].domain?,
        candidate.free & job.placer.nodes[position].in_domain,
    );
    if least > 0 {
        let shape = job.placer.shape(position);
        free = bit_set(
            bits(free)
                .filter(|gpu| {
                    shape.bytes_per_second(shape.to_switch[*gpu].weight.into()) >= Some(least)
                })
                .map(|gpu| gpu as u32),
        );
    }
    Some((domain as usize, Candidate { free, ..*candidate }))
}

/// For each domain, what it can supply and its free GPUs.
pub(super) fn domain_capacities(job: &Job, class: &[Candidate]) -> Vec<(u32, u32)> {
    let mut capacities = Vec::new();
    for (domain, share) in class
        .iter()
        .filter_map(|candidate| domain_share(job, candidate))
    {
        capacities.resize(job.placer.domains.len(), (0, 0));
        capacities[domain].0 += supply(job, &share);
        capacities[domain].1 += share.free.count_ones();
    }
    capacities
}

/// The domain with the fewest free GPUs that will do, so that whole racks stay whole.
pub(super) fn in_one_domain(job: &Job, classes: &[Vec<Candidate>]) -> Option<Selection> {
    let wanted = job
        .included
        .keys()
        .next()
        .map(|node| job.placer.nodes[*node].domain.map(|domain| domain as usize));
    let fitting = classes.iter().enumerate().flat_map(|(class, candidates)| {
        let capacities = domain_capacities(job, candidates).into_iter().enumerate();
        capacities
            .filter(|(domain, (supply, _))| {
                *supply >= need(job) && wanted.is_none_or(|wanted| wanted == Some(*domain))
            })
            .map(move |(domain, (_, free))| (free, domain, class))
    });
    let (_, domain, class) = fitting.min()?;
    let shares = classes[class]
        .iter()
        .filter_map(|candidate| domain_share(job, candidate));
    let mut members: Vec<Candidate> = shares
        .filter(|(own, _)| *own == domain)
        .map(|(_, share)| share)
        .collect();
    members.sort_unstable_by_key(|member| taking_order(job, member));
    settle(
        job,
        take(
            job,
            Some(&members).filter(|members| job.holds_included(members))?,
        )?,
    )
}

/// Nodes that are near each other: a fabric domain, or else a leaf group, or else all the rest.
struct Pool<'a> {
    /// In taking order.
    members: &'a [Candidate],
    supply: u32,
    is_domain: bool,
    is_included: bool,
    group: Option<usize>,
}

/// The fewest pools that can supply the job; the last is the one that fits the rest best.
fn fewest_pools<'a>(job: &Job, mut pools: Vec<&'a Pool<'a>>) -> Option<Vec<&'a Pool<'a>>> {
    pools.sort_by_key(|pool| (!pool.is_included, Reverse(pool.supply)));
    let (mut missing, mut count) = (need(job), 0);
    while missing > 0 || pools.get(count).is_some_and(|pool| pool.is_included) {
        let next = pools.get(count)?;
        if !next.is_included && next.supply >= missing {
            let nodes_needed = |pool: &Pool| {
                pool.members
                    .iter()
                    .scan(0, |sum, member| {
                        Some(std::mem::replace(sum, *sum + supply(job, member)))
                    })
                    .take_while(|sum| *sum < missing)
                    .count()
            };
            let fit = |position: &usize| {
                (
                    if pools[*position].is_domain {
                        0
                    } else {
                        nodes_needed(pools[*position])
                    },
                    pools[*position].supply,
                )
            };
            let best = (count..pools.len())
                .take_while(|position| pools[*position].supply >= missing)
                .min_by_key(fit)?;
            pools.swap(count, best);
        }
        missing = missing.saturating_sub(pools[count].supply);
        count += 1;
    }
    pools.truncate(count);
    Some(pools)
}

/// (islands of links, pools, the level of the group that holds them, nodes). Fewer is better.
type Cost = (usize, usize, usize, usize);

/// What it costs, and each node with its share.
type Plan = (Cost, Vec<(Candidate, u32)>);

fn plan(job: &Job, class: &[Candidate]) -> Option<Plan> {
    let placer = job.placer;
    if class
        .iter()
        .map(|candidate| supply(job, candidate))
        .sum::<u32>()
        < need(job)
    {
        return None;
    }
    let pool_of = |candidate: &Candidate| {
        let node = &placer.nodes[candidate.node as usize];
        node.domain.unwrap_or_else(|| {
            placer.domains.len() as u32 + node.group.map_or(0, |group| group + 1)
        })
    };
    let mut keyed: Vec<(u32, u64, u64)> = class
        .iter()
        .filter(|candidate| supply(job, candidate) > 0)
        .map(|candidate| {
            (
                pool_of(candidate),
                taking_order(job, candidate),
                candidate.free,
            )
        })
        .collect();
    keyed.sort_unstable_by_key(|(pool, order, _)| u128::from(*pool) << 64 | u128::from(*order));
    let sorted: Vec<Candidate> = keyed
        .iter()
        .map(|(_, order, free)| Candidate {
            node: *order as u32,
            free: *free,
        })
        .collect();
    let pool = |members| {
        let members: &[Candidate] = members;
        let node = &placer.nodes[members[0].node as usize];
        let group = node
            .domain
            .map_or(node.group.map(|group| group as usize), |domain| {
                placer.domains[domain as usize].group
            });
        Pool {
            members,
            supply: members.iter().map(|member| supply(job, member)).sum(),
            is_domain: node.domain.is_some(),
            is_included: job.required(members[0].node) != 0,
            group,
        }
    };
    let pools: Vec<Pool> = sorted
        .chunk_by(|a, b| pool_of(a) == pool_of(b))
        .map(pool)
        .collect();

    // Each group, and the whole cluster, is a scope that might hold the job.
    let mut scopes = BTreeMap::<(usize, usize), Vec<&Pool>>::new();
    for pool in &pools {
        for scope in placer
            .groups
            .lineage(pool.group)
            .map(|group| (placer.groups.all[group].level, group))
            .chain([(usize::MAX, 0)])
        {
            scopes.entry(scope).or_default().push(pool);
        }
    }
    let included_pools = pools.iter().filter(|pool| pool.is_included).count();
    let holding_included = scopes.into_iter().filter(|(_, pools)| {
        pools.iter().filter(|pool| pool.is_included).count() == included_pools
    });
    let options =
        holding_included.filter_map(|((level, _), pools)| Some((level, fewest_pools(job, pools)?)));
    // Nodes outside every group are not known to be near each other.
    let pool_count = |pools: &[&Pool]| {
        pools
            .iter()
            .map(|pool| {
                if pool.is_domain || pool.group.is_some() || placer.groups.all.is_empty() {
                    1
                } else {
                    pool.members.len()
                }
            })
            .sum::<usize>()
    };
    let members_of = |pools: &[&Pool]| {
        let mut members: Vec<Candidate> = pools
            .iter()
            .flat_map(|pool| pool.members)
            .copied()
            .collect();
        if pools.len() > 1 {
            members.sort_by_cached_key(|member| taking_order(job, member));
        }
        members
    };
    let nodes_in_one_leaf = |pools: &[&Pool]| {
        matches!(pools, [only] if !only.is_domain)
            .then(|| take(job, pools[0].members).map_or(usize::MAX, |taken| taken.len()))
    };
    let (level, chosen) = options.min_by_key(|(level, pools)| {
        (
            pool_count(pools),
            *level,
            nodes_in_one_leaf(pools),
            pools.iter().map(|pool| pool.supply).sum::<u32>(),
        )
    })?;

    let taken = take(
        job,
        Some(&members_of(&chosen)).filter(|members| job.holds_included(members))?,
    )?;
    let lone_nodes = taken
        .iter()
        .filter(|(candidate, _)| placer.nodes[candidate.node as usize].domain.is_none())
        .count();
    Some((
        (
            lone_nodes + chosen.iter().filter(|pool| pool.is_domain).count(),
            pool_count(&chosen),
            level,
            taken.len(),
        ),
        taken,
    ))
}

fn link_layer<'a>(job: &Job<'a>, candidate: &Candidate) -> Option<&'a str> {
    let layer = &job.placer.offer(candidate.node as usize).link_layer;
    (!layer.is_empty()).then_some(layer)
}

/// NCCL cannot connect nodes whose NICs are of different link layers.
fn plan_on_one_link_layer(job: &Job, class: &[Candidate]) -> Option<Plan> {
    let (cost, taken) = plan(job, class)?;
    let mut taken_layers = taken
        .iter()
        .filter_map(|(candidate, _)| link_layer(job, candidate));
    let first = taken_layers.next();
    if taken_layers.all(|layer| Some(layer) == first) {
        return Some((cost, taken));
    }
    let layers: BTreeSet<&str> = class
        .iter()
        .filter_map(|node| link_layer(job, node))
        .collect();
    let plans = layers.into_iter().filter_map(|layer| {
        let mut members = class.to_vec();
        members.retain(|node| link_layer(job, node).is_none_or(|own| own == layer));
        plan(job, &members)
    });
    plans.min_by_key(|(cost, _)| *cost)
}

/// Whether the job would fit if its nodes' link layers did not matter.
pub(super) fn fits_on_mixed_link_layers(job: &Job, classes: &[Vec<Candidate>]) -> bool {
    !matches!(job.size, Size::Partitions(_))
        && classes.iter().any(|class| plan(job, class).is_some())
}

/// The fewest domains, then groups, then nodes.
pub(super) fn across_domains(job: &Job, classes: &[Vec<Candidate>]) -> Option<Selection> {
    let plans = classes
        .iter()
        .filter_map(|class| plan_on_one_link_layer(job, class));
    let (_, taken) = plans.min_by_key(|(cost, _)| *cost)?;
    settle(job, taken)
}
