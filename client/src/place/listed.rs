//! A request's list of GPUs, with its names looked up in one view.

use std::collections::HashMap;

use gputopo_proto::v1::NodeGpus;
use gputopo_shared::ids::gpu_set::GpuSet;

use super::ids::NodeId;
use super::names::{Named, check_index, find_node, find_on_node};
use super::partition_set::PartitionSet;
use super::placer::Placer;
use super::selection::{NodeShare, Selection};
use crate::input::InputError;

/// The GPUs and partitions that a list names, such as those that are busy.
///
/// It knows nodes by their positions, so it means something only to the [`Placer`] it was made for.
#[derive(Clone, Default)]
pub struct ListedGpus {
    /// For each node, the GPUs that are listed in whole or in part.
    by_node: Vec<GpuSet>,
    /// For each GPU that is listed only in part, its listed partitions.
    in_part: HashMap<ClusterGpu, PartitionSet>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct ClusterGpu {
    node: NodeId,
    gpu: u32,
}

impl ListedGpus {
    pub fn nothing_in(placer: &Placer) -> Self {
        Self {
            by_node: vec![GpuSet::NONE; placer.node_count()],
            in_part: HashMap::new(),
        }
    }

    pub fn from_list(placer: &Placer, list: &[NodeGpus]) -> Result<Self, InputError> {
        let mut listed = Self::nothing_in(placer);
        for gpus in list {
            listed.add(placer, gpus)?;
        }
        Ok(listed)
    }

    /// The GPUs of a node that are listed in whole or in part.
    pub fn on(&self, node: NodeId) -> GpuSet {
        self.by_node[node.position()]
    }

    /// The same for every node that has any, in the view's order.
    pub fn shares(&self) -> impl Iterator<Item = NodeShare> {
        let nodes = (0..self.by_node.len()).map(NodeId::at);
        let shares = nodes.map(|node| NodeShare {
            node,
            gpus: self.on(node),
        });
        shares.filter(|share| !share.gpus.is_empty())
    }

    /// The listed partitions of a GPU. To list a whole GPU is to list them all.
    pub fn partitions_of(&self, node: NodeId, gpu: u32) -> PartitionSet {
        if !self.on(node).contains(gpu) {
            return PartitionSet::NONE;
        }
        let some = self.in_part.get(&ClusterGpu { node, gpu });
        some.copied().unwrap_or(PartitionSet::ALL)
    }

    /// Replaces what is listed on a node with these whole GPUs.
    pub fn set(&mut self, node: NodeId, gpus: GpuSet) {
        self.by_node[node.position()] = gpus;
        if !self.in_part.is_empty() {
            self.in_part.retain(|listed, _| listed.node != node);
        }
    }

    /// A name that matches nothing is an error, because a typing mistake must not free a busy GPU.
    pub fn add(&mut self, placer: &Placer, gpus: &NodeGpus) -> Result<(), InputError> {
        let node = find_node(placer, &gpus.node)?;
        self.add_on(placer, node, gpus)
            .map_err(|error| error.at(&gpus.node))
    }

    /// `node` is the one that `gpus` names.
    pub fn add_on(
        &mut self,
        placer: &Placer,
        node: NodeId,
        gpus: &NodeGpus,
    ) -> Result<(), InputError> {
        let all_gpus = placer.facts(node).all_gpus();
        // The names cannot be checked on a node that shows no GPU, and it has nothing to hand out.
        if all_gpus.is_empty() {
            return Ok(());
        }
        if gpus.indexes.is_empty() && gpus.names.is_empty() {
            self.set(node, all_gpus);
            return Ok(());
        }

        for &index in &gpus.indexes {
            check_index(placer, node, index)?;
            self.add_gpu(node, index);
        }
        for name in &gpus.names {
            match find_on_node(placer, node, name)? {
                Named::Gpu(gpu) => self.add_gpu(node, gpu),
                Named::Partition { gpu, partition } => {
                    self.add_partitions(node, gpu, PartitionSet::only(partition))
                }
            }
        }
        Ok(())
    }

    pub fn add_selection(&mut self, selection: &Selection) {
        for share in &selection.shares {
            for (position, gpu) in share.gpus.iter().enumerate() {
                match selection.partitions.get(position) {
                    Some(partitions) => self.add_partitions(share.node, gpu, *partitions),
                    None => self.add_gpu(share.node, gpu),
                }
            }
        }
    }

    fn add_gpu(&mut self, node: NodeId, gpu: u32) {
        // Most lists name no partition, and this saves them a hash for each GPU.
        if !self.in_part.is_empty() {
            self.in_part.remove(&ClusterGpu { node, gpu });
        }
        self.by_node[node.position()].insert(gpu);
    }

    fn add_partitions(&mut self, node: NodeId, gpu: u32, more: PartitionSet) {
        let partitions = self.partitions_of(node, gpu) | more;
        self.in_part.insert(ClusterGpu { node, gpu }, partitions);
        self.by_node[node.position()].insert(gpu);
    }
}
