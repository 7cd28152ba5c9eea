//! The blocks and the tree that both of Slurm's topology files describe.

use std::collections::BTreeMap;

use gputopo_shared::topology::labels::{label_value, node_domain};

use super::error::Obstacle;
use super::node::{WholeNode, plain_name};
use super::options::Options;
use crate::discovery::groups::Groups;
use crate::discovery::hosts::compress;

pub(super) const HEADER: &str = "# Written by topoctl export.\n";

/// It has blocks, switches or both.
pub(super) struct Layout {
    pub blocks: Vec<Block>,
    /// Only the base size is given, because a cluster UUID says nothing of which racks are near
    /// each other.
    pub block_nodes: usize,
    /// These go from the leaves up, and by name within a level.
    pub switches: Vec<Switch>,
}

/// The nodes of one fabric domain.
pub(super) struct Block {
    pub name: String,
    pub host_list: String,
}

pub(super) struct Switch {
    pub name: String,
    level: usize,
    /// This is a host list of nodes for a leaf, and of switches for any other.
    pub members: String,
}

impl Switch {
    fn new<'a>(
        name: &str,
        level: usize,
        members: impl IntoIterator<Item = &'a str>,
    ) -> Result<Self, Obstacle> {
        let members = members.into_iter().map(plain_name);
        Ok(Self {
            members: compress(members.collect::<Result<Vec<_>, _>>()?),
            name: plain_name(name)?.into(),
            level,
        })
    }

    pub fn is_leaf(&self) -> bool {
        self.level == 0
    }
}

impl Layout {
    pub fn of(nodes: &[WholeNode], options: &Options) -> Result<Self, Obstacle> {
        let names_by_block = names_by_block(nodes)?;
        let switches = tree(nodes, &options.groups)?;
        if names_by_block.is_empty() && switches.is_empty() {
            return Err(Obstacle::NoTopology);
        }
        let smallest = names_by_block.values().map(Vec::len).min().unwrap_or(0);
        let blocks = names_by_block.into_iter().map(|(name, names)| Block {
            name,
            host_list: compress(names),
        });
        Ok(Self {
            blocks: blocks.collect(),
            block_nodes: options.block_nodes.unwrap_or(smallest),
            switches,
        })
    }
}

fn names_by_block<'a>(nodes: &[WholeNode<'a>]) -> Result<BTreeMap<String, Vec<&'a str>>, Obstacle> {
    let mut blocks = BTreeMap::<String, Vec<&str>>::new();
    for node in nodes {
        if let Some(domain) = node_domain(&node.decode()) {
            let block = format!("domain-{}", label_value(domain));
            let name = plain_name(node.name())?;
            blocks.entry(block).or_default().push(name);
        }
    }
    Ok(blocks)
}

/// The site's groups, with a leaf for the nodes that they miss. It has one root, because no job can
/// span switches that have no common ancestor.
fn tree(nodes: &[WholeNode], groups: &Groups) -> Result<Vec<Switch>, Obstacle> {
    if groups.all.is_empty() {
        return Ok(Vec::new());
    }
    let mut switches = Vec::new();
    let mut tops = Vec::new();
    let occupied = groups.names_with_nodes_below();
    for group in &groups.all {
        if !occupied.contains(group.name.as_str()) {
            continue;
        }
        let children = group.children.iter().map(String::as_str);
        let children = children.filter(|child| occupied.contains(child));
        let mut members: Vec<&str> = group.nodes.iter().map(String::as_str).collect();
        members.extend(children);
        if group.has_all_nodes {
            members.extend(nodes.iter().map(|node| node.name()));
        }
        switches.push(Switch::new(&group.name, group.level, members)?);
        if group.parent.is_none() {
            tops.push(group.name.as_str());
        }
    }

    let names = nodes.iter().map(|node| node.name());
    let ungrouped: Vec<&str> = names
        .filter(|name| groups.leaf_of(name).is_none())
        .collect();
    let extra_leaf = unused_name("gputopo-ungrouped", groups);
    if !ungrouped.is_empty() {
        switches.push(Switch::new(&extra_leaf, 0, ungrouped)?);
        tops.push(&extra_leaf);
    }
    if tops.len() > 1 {
        let root = unused_name("gputopo-root", groups);
        switches.push(Switch::new(&root, usize::MAX, tops)?);
    }
    switches.sort_by(|a, b| a.level.cmp(&b.level).then_with(|| a.name.cmp(&b.name)));
    Ok(switches)
}

/// The groups may have been read from an earlier export, which holds the usual name already.
fn unused_name(usual: &str, groups: &Groups) -> String {
    let mut name = usual.to_owned();
    let mut number = 1;
    while groups.all.iter().any(|group| group.name == name) {
        number += 1;
        name = format!("{usual}-{number}");
    }
    name
}
