//! Slurm's tree of switches.

use std::collections::{BTreeMap, HashSet};

use super::error::Obstacle;
use super::node::{plain_host_list, plain_name};
use crate::discovery::groups::{Groups, UniqueNames};

pub(super) struct Switch {
    pub name: String,
    level: usize,
    /// This is a host list of nodes for a leaf, and of switches for any other.
    pub members: String,
}

impl Switch {
    fn new(name: &str, level: usize, members: &[&str]) -> Result<Self, Obstacle> {
        Ok(Self {
            members: plain_host_list(members)?,
            name: plain_name(name)?.into(),
            level,
        })
    }

    pub fn is_leaf(&self) -> bool {
        self.level == 0
    }
}

/// The site's switches, from the leaves up. Each island has one root, because Slurm lets a job span
/// only the switches that have a common ancestor.
pub(super) fn switches(
    cluster: &[&str],
    groups: &Groups,
    nodes_by_group: &[Vec<&str>],
) -> Result<Vec<Switch>, Obstacle> {
    let mut leaves_first: Vec<usize> = (0..groups.all.len()).collect();
    leaves_first.sort_by_key(|position| groups.all[*position].level);

    let mut switches = Vec::new();
    // A site may list switches that nothing is plugged into yet.
    let mut occupied = HashSet::new();
    let mut tops_by_island = BTreeMap::<usize, Vec<&str>>::new();
    for position in leaves_first {
        let group = &groups.all[position];
        let children = group.children.iter().map(String::as_str);
        let mut members = nodes_by_group[position].clone();
        members.extend(children.filter(|child| occupied.contains(child)));
        let Some(island) = groups.island_of(position).filter(|_| !members.is_empty()) else {
            continue;
        };
        occupied.insert(group.name.as_str());
        switches.push(Switch::new(&group.name, group.level, &members)?);
        if group.parent.is_none() {
            tops_by_island.entry(island).or_default().push(&group.name);
        }
    }
    if switches.is_empty() {
        return Ok(switches);
    }

    // The groups may have been read from an earlier export, which holds our usual names already.
    let mut names = UniqueNames::besides(&groups.all);
    let mut islands: Vec<Vec<&str>> = tops_by_island.into_values().collect();
    let extra_leaf = names.claim("gputopo-ungrouped");
    let ungrouped = under_no_switch(cluster, groups);
    // Slurm gives no job to a node that is under no switch.
    if !ungrouped.is_empty() {
        switches.push(Switch::new(&extra_leaf, 0, &ungrouped)?);
        if let [only_island] = &mut islands[..] {
            only_island.push(&extra_leaf);
        }
    }
    for tops in islands.iter().filter(|tops| tops.len() > 1) {
        switches.push(Switch::new(&names.claim("gputopo-root"), usize::MAX, tops)?);
    }
    switches.sort_by(|a, b| a.level.cmp(&b.level).then_with(|| a.name.cmp(&b.name)));
    Ok(switches)
}

fn under_no_switch<'a>(cluster: &[&'a str], groups: &Groups) -> Vec<&'a str> {
    let mut nodes = cluster.to_vec();
    nodes.retain(|node| {
        groups
            .leaf_of(node)
            .and_then(|leaf| groups.island_of(leaf))
            .is_none()
    });
    nodes
}
