//! Collects the groups that a file defines, whatever its format.

use std::collections::{BTreeSet, HashMap};

use super::blocks;
use super::group::{self, Group};
use super::rails::Rails;
use crate::discovery::hosts::{MAX_NODES, expand};
use crate::input::{InputError, excerpt, invalid, too_large};

/// The most names that all groups together may list. Several groups may list one name.
const MAX_NAMES: usize = 16 * MAX_NODES;

const MAX_GROUPS: usize = 2 * MAX_NODES;

/// All that a file says.
pub(super) struct Hierarchy {
    pub groups: Vec<Group>,
    /// Slurm's `BlockSizes`, in nodes and from the least up.
    pub block_sizes: Vec<usize>,
    /// Only a file that shows the cables has these.
    pub rails: Option<Rails>,
}

#[derive(Default)]
pub(super) struct Definitions {
    pub groups: Vec<Group>,
    pub block_sizes: BTreeSet<usize>,
    positions_by_name: HashMap<String, usize>,
    names_listed: usize,
}

impl Definitions {
    /// Adds a group, given its members as Slurm's host lists.
    pub fn add_listed(
        &mut self,
        mut group: Group,
        nodes: &str,
        children: &str,
    ) -> Result<(), InputError> {
        group.has_all_nodes = nodes.trim_matches('"').eq_ignore_ascii_case("ALL");
        if !group.has_all_nodes {
            group.nodes = expand(nodes)?;
        }
        group.children = expand(children)?;
        self.add(group)
    }

    pub fn add(&mut self, group: Group) -> Result<(), InputError> {
        if group.has_nodes() && !group.children.is_empty() {
            return invalid!(
                "{} cannot have both nodes and switches",
                excerpt(&group.name)
            );
        }
        self.names_listed += group.nodes.len() + group.children.len();
        if self.names_listed > MAX_NAMES {
            return too_large!("more than the limit of {MAX_NAMES} names");
        }
        let position = self.groups.len();
        if position == MAX_GROUPS {
            return too_large!("more than the limit of {MAX_GROUPS} groups");
        }
        let earlier = self.positions_by_name.insert(group.name.clone(), position);
        if earlier.is_some() {
            return invalid!("{} is defined twice", excerpt(&group.name));
        }
        self.groups.push(group);
        Ok(())
    }

    pub fn finish(mut self) -> Result<Hierarchy, InputError> {
        if self.groups.is_empty() {
            return invalid!("it defines no group");
        }
        let block_sizes: Vec<usize> = self.block_sizes.iter().copied().collect();
        for aggregate in blocks::aggregates(&self.groups, &block_sizes)? {
            self.add(aggregate)?;
        }
        group::link(&mut self.groups, &self.positions_by_name)?;
        Ok(Hierarchy {
            groups: self.groups,
            block_sizes,
            rails: None,
        })
    }
}
