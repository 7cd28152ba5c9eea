//! The result of a search, before it is described.

use gputopo_shared::ids::gpu_set::GpuSet;

use super::ids::NodeId;
use super::partition_set::PartitionSet;

/// Some GPUs of one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NodeShare {
    pub node: NodeId,
    pub gpus: GpuSet,
}

/// What a job gets.
#[derive(Clone, Default)]
pub struct Selection {
    /// They are in rank order.
    pub shares: Vec<NodeShare>,
    /// A job of partitions has one share, and gets these partitions of each of its GPUs in turn.
    /// For a job of whole GPUs it is empty.
    pub partitions: Vec<PartitionSet>,
    /// Whether a search was cut short, so that a better selection may exist.
    pub is_approximate: bool,
}
