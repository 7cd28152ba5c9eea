//! The blocks and the tree that both of Slurm's topology files describe.

use super::error::Obstacle;
use super::node::WholeNode;
use super::options::Options;
use super::slurm_blocks::Blocks;
use super::slurm_tree::{self, Switch};

pub(super) const HEADER: &str = "# Written by topoctl export.\n";

/// It has blocks, switches or both.
pub(super) struct Layout {
    pub blocks: Blocks,
    /// These go from the leaves up, and by name within a level.
    pub switches: Vec<Switch>,
}

impl Layout {
    pub fn of(nodes: &[WholeNode], options: &Options) -> Result<Self, Obstacle> {
        let names: Vec<&str> = nodes.iter().map(|node| node.name()).collect();
        let nodes_by_group = options.groups.nodes_by_group(&names);
        let blocks = Blocks::of(nodes, options, &nodes_by_group)?;
        let switches = slurm_tree::switches(&names, &options.groups, &nodes_by_group)?;
        if blocks.all.is_empty() && switches.is_empty() {
            return Err(Obstacle::NoTopology);
        }
        Ok(Self { blocks, switches })
    }
}
