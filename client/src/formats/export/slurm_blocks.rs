//! Slurm's blocks: those of the site's file, or else one for each fabric domain.

use std::collections::BTreeMap;

use gputopo_shared::topology::labels::{label_value, node_domain};

use super::error::Obstacle;
use super::node::{WholeNode, plain_host_list, plain_name};
use super::options::Options;
use crate::discovery::groups::{Groups, Kind};

pub(super) struct Blocks {
    /// Slurm makes its larger blocks of neighbours in this order.
    pub all: Vec<Block>,
    /// They count nodes. Only a site can give more than the base size, because a cluster UUID says
    /// nothing of which racks are near each other.
    sizes: Vec<usize>,
}

pub(super) struct Block {
    pub name: String,
    /// It is empty for a block that only keeps a place.
    pub host_list: String,
    node_count: usize,
}

impl Block {
    fn new(name: &str, nodes: &[&str]) -> Result<Self, Obstacle> {
        Ok(Self {
            name: plain_name(name)?.into(),
            host_list: plain_host_list(nodes)?,
            node_count: nodes.len(),
        })
    }
}

impl Blocks {
    pub fn of(
        nodes: &[WholeNode],
        options: &Options,
        nodes_by_group: &[Vec<&str>],
    ) -> Result<Self, Obstacle> {
        let mut all = blocks_of_site(&options.groups, nodes_by_group)?;
        let mut sizes = options.groups.block_sizes.clone();
        if all.iter().all(|block| block.node_count == 0) {
            all = blocks_of_domains(nodes)?;
            sizes.clear();
        }
        if let Some(size) = options.block_nodes {
            sizes = vec![size];
        }
        // Slurm refuses an empty block before 25.05, so one stays only where its place matters.
        if sizes.len() < 2 {
            all.retain(|block| block.node_count > 0);
        }
        if sizes.is_empty() {
            sizes.extend(all.iter().map(|block| block.node_count).min());
        }
        Ok(Self { all, sizes })
    }

    /// The sizes, with commas between them.
    pub fn size_list(&self) -> String {
        let sizes: Vec<String> = self.sizes.iter().map(usize::to_string).collect();
        sizes.join(",")
    }
}

fn blocks_of_site(groups: &Groups, nodes_by_group: &[Vec<&str>]) -> Result<Vec<Block>, Obstacle> {
    let all = groups.all.iter().zip(nodes_by_group);
    all.filter(|(group, _)| group.kind == Kind::Block && group.level == 0)
        .map(|(group, nodes)| Block::new(&group.name, nodes))
        .collect()
}

fn blocks_of_domains(nodes: &[WholeNode]) -> Result<Vec<Block>, Obstacle> {
    let mut names_by_block = BTreeMap::<String, Vec<&str>>::new();
    for node in nodes {
        if let Some(domain) = node_domain(&node.decode()) {
            let block = format!("domain-{}", label_value(domain));
            names_by_block.entry(block).or_default().push(node.name());
        }
    }
    let blocks = names_by_block.iter();
    blocks
        .map(|(name, nodes)| Block::new(name, nodes))
        .collect()
}
