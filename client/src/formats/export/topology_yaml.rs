//! Slurm's `topology.yaml`. Slurm requires `topology` as the first key of each entry.

use super::error::ExportError;
use super::node::WholeNode;
use super::options::Options;
use super::slurm_layout::{HEADER, Layout};
use super::yaml::quoted;

pub(super) fn write(nodes: &[WholeNode], options: &Options) -> Result<String, ExportError> {
    let layout = Layout::of(nodes, options)?;
    let mut text = HEADER.to_owned();
    if !layout.blocks.all.is_empty() {
        text += &blocks(&layout);
    }
    if !layout.switches.is_empty() {
        text += &tree(&layout);
    }
    Ok(text)
}

fn blocks(layout: &Layout) -> String {
    let mut text = String::from("- topology: fabric\n");
    text += "  cluster_default: true\n";
    text += "  block:\n";
    text += &format!("    block_sizes: [{}]\n", layout.blocks.size_list());
    text += "    blocks:\n";
    for block in &layout.blocks.all {
        text += &format!("      - block: {}\n", quoted(&block.name));
        if !block.host_list.is_empty() {
            text += &format!("        nodes: {}\n", quoted(&block.host_list));
        }
    }
    text
}

fn tree(layout: &Layout) -> String {
    let is_default = layout.blocks.all.is_empty();
    let mut text = String::from("- topology: network\n");
    text += &format!("  cluster_default: {is_default}\n");
    text += "  tree:\n";
    text += "    switches:\n";
    for switch in &layout.switches {
        let key = if switch.is_leaf() {
            "nodes"
        } else {
            "children"
        };
        text += &format!("      - switch: {}\n", quoted(&switch.name));
        text += &format!("        {key}: {}\n", quoted(&switch.members));
    }
    text
}
