//! A true tree for a fabric, in which a host may hang on several switches, and a switch too.

use super::cabling::Cabling;
use super::gather::{Gathering, Item, Sharing, gather};
use super::tiers::Tiers;
use crate::discovery::groups::group::Group;
use crate::discovery::groups::names::UniqueNames;

/// The cables below the top of a fat tree of four tiers have this height.
const MAX_HEIGHT: usize = 5;

/// The hosts that share their leaf switches.
pub(super) fn leaf_groups(cabling: &Cabling) -> Vec<Gathering> {
    let hosts = cabling.hosts.iter().map(|host| Item {
        parts: host.switches(),
        hosts: 1,
    });
    gather(hosts, Sharing::Nearly)
}

/// The leaf groups, and a parent for those that each further tier of cables joins.
pub(super) fn groups(cabling: &Cabling, leaf_groups: &[Gathering]) -> Vec<Group> {
    let mut tree = Tree {
        cabling,
        groups: Vec::new(),
        names: UniqueNames::default(),
        roots: Vec::new(),
    };
    for leaf_group in leaf_groups {
        tree.add_leaf(leaf_group);
    }
    let tiers = Tiers::new(&cabling.switches);
    for height in 0..=MAX_HEIGHT {
        tree.join_roots(&tiers.tops_up_to(height), Sharing::Nearly);
    }
    tree.join_roots(&tiers.tops_up_to(usize::MAX), Sharing::Anything);
    tree.groups
}

struct Tree<'a> {
    cabling: &'a Cabling,
    groups: Vec<Group>,
    names: UniqueNames,
    roots: Vec<Root>,
}

/// A group that has no parent yet.
#[derive(Clone)]
struct Root {
    name: String,
    /// The leaf switches of a host that is typical of it.
    switches: Vec<usize>,
    hosts: usize,
}

impl Tree<'_> {
    fn add_leaf(&mut self, leaf_group: &Gathering) {
        let name = self.name_after(&leaf_group.parts);
        let hosts = leaf_group.members.iter();
        let nodes = hosts.map(|host| self.cabling.hosts[*host].name.clone());
        self.groups.push(Group {
            name: name.clone(),
            nodes: nodes.collect(),
            ..Group::default()
        });
        self.roots.push(Root {
            name,
            switches: leaf_group.parts.clone(),
            hosts: leaf_group.hosts,
        });
    }

    /// `tops` has the same entry for all switches that count as connected.
    fn join_roots(&mut self, tops: &[usize], sharing: Sharing) {
        let roots = std::mem::take(&mut self.roots);
        let items = roots.iter().map(|root| Item {
            parts: root.switches.iter().map(|switch| tops[*switch]).collect(),
            hosts: root.hosts,
        });
        for siblings in gather(items, sharing) {
            let mut root = roots[siblings.members[0]].clone();
            if siblings.members.len() > 1 {
                root.name = self.name_after(&siblings.parts);
                root.hosts = siblings.hosts;
                let children = siblings
                    .members
                    .iter()
                    .map(|child| roots[*child].name.clone());
                self.groups.push(Group {
                    name: root.name.clone(),
                    children: children.collect(),
                    ..Group::default()
                });
            }
            self.roots.push(root);
        }
    }

    /// A group has the name of the first of its switches that no other group is named after.
    fn name_after(&mut self, switches: &[usize]) -> String {
        let all = &self.cabling.switches;
        let unused = switches
            .iter()
            .find(|switch| !self.names.is_taken(&all[**switch].name));
        self.names.claim(&all[*unused.unwrap_or(&switches[0])].name)
    }
}
