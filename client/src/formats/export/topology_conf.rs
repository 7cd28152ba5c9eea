//! Slurm's `topology.conf`. It serves one plugin: the tree if there are switches, and else blocks.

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
    for block in &layout.blocks.all {
        text += &format!("BlockName={}", block.name);
        if !block.host_list.is_empty() {
            text += &format!(" Nodes={}", block.host_list);
        }
        text += "\n";
    }
    text += &format!("BlockSizes={}\n", layout.blocks.size_list());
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
