//! Slurm's `topology.conf` and `topology.yaml`.

use std::collections::{BTreeMap, BTreeSet};

use gputopo_proto::v1::Node;
use gputopo_shared::topology::labels::{label_value, node_domain};

use super::{ExportError, Options, plain_name};
use crate::discovery::hosts::compress;

const HEADER: &str = "# Written by topoctl export.\n";

pub(super) struct Layout {
    /// Each fabric domain's name, and its nodes as a host list.
    blocks: Vec<(String, String)>,
    block_nodes: usize,
    /// Name, whether it holds nodes or switches, and their list.
    switches: Vec<(String, bool, String)>,
}

impl Layout {
    pub fn of(
        nodes: &mut dyn Iterator<Item = (&str, Node)>,
        options: &Options,
    ) -> Result<Self, ExportError> {
        let (mut domains, mut ungrouped) = (BTreeMap::<String, Vec<&str>>::new(), Vec::new());
        for (name, node) in nodes {
            if let Some(domain) = node_domain(&node) {
                domains
                    .entry(format!("domain-{}", label_value(domain)))
                    .or_default()
                    .push(plain_name(name)?);
            }
            if !options.groups.of_node.contains_key(name) {
                ungrouped.push(name);
            }
        }
        let smallest = domains.values().map(Vec::len).min().unwrap_or(0);
        Ok(Self {
            block_nodes: options.block_nodes.unwrap_or(smallest),
            blocks: domains
                .into_iter()
                .map(|(name, nodes)| (name, compress(nodes)))
                .collect(),
            switches: if options.groups.all.is_empty() {
                Vec::new()
            } else {
                tree(options, &ungrouped)?
            },
        })
    }

    fn nothing_to_write() -> ExportError {
        ExportError::Impossible("no node is in a fabric domain, and agents cannot see the network's switches; give --groups for a tree".into())
    }

    /// One plugin to a file: the tree where there are groups, and else blocks.
    pub fn conf(&self) -> Result<String, ExportError> {
        let switch = |(name, holds_nodes, list): &(String, bool, String)| {
            format!(
                "SwitchName={name} {}={list}\n",
                if *holds_nodes { "Nodes" } else { "Switches" }
            )
        };
        if !self.switches.is_empty() {
            return Ok(format!(
                "{HEADER}# For TopologyPlugin=topology/tree.\n{}",
                self.switches.iter().map(switch).collect::<String>()
            ));
        }
        let blocks: String = self
            .blocks
            .iter()
            .map(|(name, nodes)| format!("BlockName={name} Nodes={nodes}\n"))
            .collect();
        // Only the base size: a cluster UUID says nothing of which racks are near each other.
        let text = format!(
            "{HEADER}# For TopologyPlugin=topology/block.\n{blocks}BlockSizes={}\n",
            self.block_nodes
        );
        if blocks.is_empty() {
            Err(Self::nothing_to_write())
        } else {
            Ok(text)
        }
    }

    /// Slurm requires `topology` as each entry's first key.
    pub fn yaml(&self) -> Result<String, ExportError> {
        let mut text = String::new();
        if !self.blocks.is_empty() {
            text += &format!(
                "- topology: fabric\n  cluster_default: true\n  block:\n    block_sizes: [{}]\n    blocks:\n",
                self.block_nodes
            );
            text.extend(self.blocks.iter().map(|(name, nodes)| {
                format!("      - block: \"{name}\"\n        nodes: \"{nodes}\"\n")
            }));
        }
        if !self.switches.is_empty() {
            text += &format!(
                "- topology: network\n  cluster_default: {}\n  tree:\n    switches:\n",
                self.blocks.is_empty()
            );
            let switch = |(name, holds_nodes, list): &(String, bool, String)| {
                format!(
                    "      - switch: \"{name}\"\n        {}: \"{list}\"\n",
                    if *holds_nodes { "nodes" } else { "children" }
                )
            };
            text.extend(self.switches.iter().map(switch));
        }
        if text.is_empty() {
            Err(Self::nothing_to_write())
        } else {
            Ok(format!("{HEADER}{text}"))
        }
    }
}

/// The site's groups, with a leaf for the nodes that they miss, and a root: no job can span
/// switches that have no common ancestor.
fn tree(options: &Options, ungrouped: &[&str]) -> Result<Vec<(String, bool, String)>, ExportError> {
    let list = |names: &mut dyn Iterator<Item = &str>| {
        Ok::<_, ExportError>(compress(
            names.map(plain_name).collect::<Result<Vec<_>, _>>()?,
        ))
    };
    let (mut switches, mut tops) = (BTreeMap::new(), BTreeSet::new());
    let occupied = options.groups.names_with_nodes_below();
    for group in options
        .groups
        .all
        .iter()
        .filter(|group| occupied.contains(group.name.as_str()))
    {
        let children = group
            .children
            .iter()
            .filter(|child| occupied.contains(child.as_str()));
        let members = list(&mut group.nodes.iter().chain(children).map(String::as_str))?;
        switches.insert((group.level, plain_name(&group.name)?), members);
        tops.extend(group.parent.is_none().then_some(group.name.as_str()));
    }
    if !ungrouped.is_empty() {
        switches.insert(
            (0, "gputopo-ungrouped"),
            list(&mut ungrouped.iter().copied())?,
        );
        tops.insert("gputopo-ungrouped");
    }
    if tops.len() > 1 {
        switches.insert((usize::MAX, "gputopo-root"), compress(tops));
    }
    Ok(switches
        .into_iter()
        .map(|((level, name), members)| (name.into(), level == 0, members))
        .collect())
}
