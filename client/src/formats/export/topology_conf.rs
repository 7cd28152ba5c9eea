//! Slurm's `topology.conf`. It serves one plugin: the tree if there are groups, and else blocks.

use super::error::ExportError;
use super::node::WholeNode;
use super::options::Options;
use super::slurm_layout::{HEADER, Layout};

pub(super) fn write(nodes: &[WholeNode], options: &Options) -> Result<String, ExportError> {
    let layout = Layout::of(nodes, options)?;
    let body = if layout.switches.is_empty() {
        blocks(&layout)
    } else {
        tree(&layout)
    };
    Ok(format!("{HEADER}{body}"))
}

fn blocks(layout: &Layout) -> String {
    let mut text = String::from("# For TopologyPlugin=topology/block.\n");
    for block in &layout.blocks {
        text += &format!("BlockName={} Nodes={}\n", block.name, block.host_list);
    }
    text += &format!("BlockSizes={}\n", layout.block_nodes);
    text
}

fn tree(layout: &Layout) -> String {
    let mut text = String::from("# For TopologyPlugin=topology/tree.\n");
    for switch in &layout.switches {
        let key = if switch.is_leaf() {
            "Nodes"
        } else {
            "Switches"
        };
        text += &format!("SwitchName={} {key}={}\n", switch.name, switch.members);
    }
    text
}
