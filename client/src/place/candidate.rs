//! What one node has free for a job.

use gputopo_shared::ids::gpu_set::GpuSet;

use super::ids::{GradesId, NodeId, PoolId};

/// One node's free GPUs of one class. It repeats the facts about the node that are read most.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Candidate {
    pub node: NodeId,
    pub grades: GradesId,
    pub pool: PoolId,
    pub free: GpuSet,
}

impl Candidate {
    /// The same node with only those free GPUs that are among `gpus`.
    #[inline]
    pub fn among(self, gpus: GpuSet) -> Self {
        Self {
            free: self.free & gpus,
            ..self
        }
    }
}
