//! Where each node is in the network: its pool, its island, and its rank.

use std::collections::{BTreeSet, HashMap};

use crate::discovery::groups::Groups;
use crate::place::ids::{DomainId, GroupId, IslandId, NodeId, PoolId};

/// What the layout needs to know of one node.
#[derive(Clone, Copy)]
pub struct Site {
    pub domain: Option<DomainId>,
    pub leaf: Option<GroupId>,
}

/// Nodes that are as near to each other as nodes can be.
///
/// It is a fabric domain, or the nodes of one leaf that are in no domain. A node that the site's
/// groups leave out is a pool by itself. If the site has no groups, all nodes outside domains are one.
pub struct Pool {
    /// The lowest group that holds all its nodes.
    pub group: Option<GroupId>,
    pub gpu_count: u32,
}

/// One node's place.
#[derive(Clone, Copy)]
pub struct Place {
    pub pool: PoolId,
    pub island: IslandId,
    /// Its position in a walk through the network, which visits each switch and each pool once.
    pub rank: u32,
}

pub struct Layout {
    pub pools: Vec<Pool>,
    /// By node.
    pub places: Vec<Place>,
}

/// What the nodes of one pool have in common.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum PoolKey {
    Domain(DomainId),
    Leaf(Option<GroupId>),
    Alone(NodeId),
}

/// The lesser comes first in the walk.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct WalkOrder {
    group_of_pool: usize,
    pool: PoolId,
    leaf: usize,
    node: NodeId,
}

impl Layout {
    /// `sites` has one for each node. The pools' GPUs are not yet counted.
    pub fn new(groups: &Groups, sites: &[Site]) -> Self {
        let mut layout = Self {
            pools: Vec::new(),
            places: Vec::with_capacity(sites.len()),
        };
        let mut pool_ids = HashMap::new();
        let islands = islands(groups, sites);
        for (position, (site, island)) in sites.iter().zip(islands).enumerate() {
            let key = pool_key(groups, NodeId::at(position), *site);
            let next_id = PoolId::at(layout.pools.len());
            let pool = *pool_ids.entry(key).or_insert(next_id);
            layout.add_to_pool(groups, pool, site.leaf);
            layout.places.push(Place {
                pool,
                island,
                rank: 0,
            });
        }
        layout.rank_nodes(groups, sites);
        layout
    }

    fn add_to_pool(&mut self, groups: &Groups, pool: PoolId, leaf: Option<GroupId>) {
        match self.pools.get_mut(pool.position()) {
            Some(known) => known.group = lowest_common_group(groups, known.group, leaf),
            None => self.pools.push(Pool {
                group: leaf,
                gpu_count: 0,
            }),
        }
    }

    fn rank_nodes(&mut self, groups: &Groups, sites: &[Site]) {
        let walk = GroupWalk::new(groups);
        let mut order = Vec::with_capacity(sites.len());
        for (position, (site, place)) in sites.iter().zip(&self.places).enumerate() {
            order.push(WalkOrder {
                group_of_pool: walk.step_of(self.pools[place.pool.position()].group),
                pool: place.pool,
                leaf: walk.step_of(site.leaf),
                node: NodeId::at(position),
            });
        }
        order.sort();
        for (next, rank) in order.iter().zip(0..) {
            self.places[next.node.position()].rank = rank;
        }
    }
}

fn pool_key(groups: &Groups, node: NodeId, site: Site) -> PoolKey {
    match site.domain {
        Some(domain) => PoolKey::Domain(domain),
        None if site.leaf.is_none() && !groups.all.is_empty() => PoolKey::Alone(node),
        None => PoolKey::Leaf(site.leaf),
    }
}

/// The island of each node. A node whose switch is not known is taken to be on the only island. Where
/// there are several it could be on any, so such nodes get an island of their own.
fn islands(groups: &Groups, sites: &[Site]) -> Vec<IslandId> {
    let leaves = sites.iter().map(|site| site.leaf);
    let known: Vec<Option<usize>> = leaves
        .map(|leaf| groups.island_of(leaf?.position()))
        .collect();
    let distinct: BTreeSet<usize> = known.iter().flatten().copied().collect();
    let for_the_rest = match distinct.last() {
        None => 0,
        Some(only) if distinct.len() == 1 => *only,
        Some(last) => last + 1,
    };
    let numbers = known.iter().map(|island| island.unwrap_or(for_the_rest));
    numbers.map(IslandId::at).collect()
}

/// A group, its parent, and so on upwards.
fn lineage(groups: &Groups, group: Option<GroupId>) -> impl Iterator<Item = GroupId> {
    groups
        .lineage(group.map(GroupId::position))
        .map(GroupId::at)
}

fn lowest_common_group(
    groups: &Groups,
    one: Option<GroupId>,
    other: Option<GroupId>,
) -> Option<GroupId> {
    lineage(groups, one).find(|group| lineage(groups, other).any(|above| above == *group))
}

/// An order of the groups in which each is followed by all that are below it.
struct GroupWalk {
    /// By group.
    steps: Vec<usize>,
}

impl GroupWalk {
    fn new(groups: &Groups) -> Self {
        let mut order: Vec<GroupId> = (0..groups.all.len()).map(GroupId::at).collect();
        order.sort_by_cached_key(|group| {
            let mut from_the_top: Vec<GroupId> = lineage(groups, Some(*group)).collect();
            from_the_top.reverse();
            from_the_top
        });
        let mut steps = vec![0; order.len()];
        for (step, group) in order.iter().enumerate() {
            steps[group.position()] = step;
        }
        Self { steps }
    }

    /// What is in no group comes last.
    fn step_of(&self, group: Option<GroupId>) -> usize {
        group.map_or(usize::MAX, |group| self.steps[group.position()])
    }
}
