//! Slurm's `topology.yaml`, and `scontrol show topoconf`.

use serde::Deserialize;
use serde_saphyr::UserMessageFormatter;

use super::definitions::{Definitions, Hierarchy};
use super::group::{Group, Kind};
use crate::input::{InputError, content_lines, excerpt, invalid};

/// `scontrol` writes every key, with an empty value for those that do not apply.
#[derive(Deserialize)]
struct Topology {
    #[serde(default)]
    cluster_default: bool,
    #[serde(default)]
    tree: Tree,
    #[serde(default)]
    block: Blocks,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Tree {
    switches: Vec<Switch>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Switch {
    switch: String,
    nodes: Option<String>,
    children: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Blocks {
    block_sizes: Vec<usize>,
    blocks: Vec<Block>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Block {
    block: String,
    nodes: Option<String>,
}

/// The document is a list, and no line of a `topology.conf` starts as one does.
pub(super) fn recognises(text: &str) -> bool {
    content_lines(text)
        .next()
        .is_some_and(|(_, line)| line.starts_with(['-', '[', '%']))
}

/// Reads one of the file's topologies. A tree goes before blocks, because the agents see the fabric
/// domains that blocks stand for, and cannot see the switches.
pub(super) fn parse(text: &str) -> Result<Hierarchy, InputError> {
    let options = serde_saphyr::options! { with_snippet: false };
    let mut topologies: Vec<Topology> = serde_saphyr::from_str_with_options(text, options)
        .map_err(|error| InputError::invalid(error.render_with_formatter(&UserMessageFormatter)))?;
    topologies.sort_by_key(|topology| !topology.cluster_default);

    let mut definitions = Definitions::default();
    let mut trees = topologies.iter().map(|topology| &topology.tree);
    let mut block_lists = topologies.iter().map(|topology| &topology.block);
    if let Some(tree) = trees.find(|tree| !tree.switches.is_empty()) {
        for switch in &tree.switches {
            let nodes = switch.nodes.as_deref().unwrap_or_default();
            let children = switch.children.as_deref().unwrap_or_default();
            definitions
                .add_listed(named(&switch.switch, Kind::Switch)?, nodes, children)
                .map_err(|error| error.at(format_args!("switch {}", excerpt(&switch.switch))))?;
        }
    } else if let Some(list) = block_lists.find(|list| !list.blocks.is_empty()) {
        definitions.block_sizes.extend(&list.block_sizes);
        for block in &list.blocks {
            let nodes = block.nodes.as_deref().unwrap_or_default();
            definitions
                .add_listed(named(&block.block, Kind::Block)?, nodes, "")
                .map_err(|error| error.at(format_args!("block {}", excerpt(&block.block))))?;
        }
    } else {
        return invalid!("none of its topologies has a tree or blocks");
    }
    definitions.finish()
}

fn named(name: &str, kind: Kind) -> Result<Group, InputError> {
    if name.is_empty() {
        return invalid!("a switch or a block has no name");
    }
    Ok(Group {
        name: name.into(),
        kind,
        ..Group::default()
    })
}
