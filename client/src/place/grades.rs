//! How good each GPU of a node is, by the measures that a job's worst GPU decides.

use gputopo_proto::v1::Severity;
use gputopo_shared::health::Fitness;
use gputopo_shared::ids::gpu_set::GpuSet;

use super::ids::LayerId;
use super::ladder::Ladder;

/// A rate in bytes a second. An unknown one sorts first, because it might be the slowest.
pub type Rate = Option<u64>;

/// How sound a GPU is that may be handed out. The greater is the better.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Condition {
    /// It has lost links, and goes only to a job that allows that.
    Degraded,
    /// A finding covers it, but does not rule it out.
    Warned,
    /// Another part of its node has failed, so the node is likely to be drained.
    BesideFailure,
    Sound,
}

impl Condition {
    pub const BEST_FIRST: [Self; 4] = [
        Self::Sound,
        Self::BesideFailure,
        Self::Warned,
        Self::Degraded,
    ];

    pub fn of(fitness: &Fitness, gpu: u32) -> Self {
        if !fitness.usable().contains(gpu) {
            Self::Degraded
        } else if fitness.with_findings().contains(gpu) {
            Self::Warned
        } else if fitness.worst() == Some(Severity::Fail) {
            Self::BesideFailure
        } else {
            Self::Sound
        }
    }
}

/// The grades of one node's GPUs, and what else decides which jobs they can join. Nodes that are alike
/// share them, so that a request has little memory to read.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Grades {
    pub conditions: Ladder<Condition>,
    /// The rate to the network that the node would have for each GPU, if all its rails were as slow
    /// as this GPU's.
    pub rails: Ladder<Rate>,
    /// The rate of a GPU's NVLink, XGMI or UALink.
    pub links: Ladder<Rate>,
    /// The GPUs that are in the node's domain, and have a link to its switches.
    pub in_domain: GpuSet,
    /// The GPUs that must stay out of jobs that span nodes.
    pub without_network: GpuSet,
    /// It is `None` where the link layer is unknown, and then the node goes with any other.
    pub layer: Option<LayerId>,
    pub has_finding: bool,
}

impl Grades {
    /// The condition of the worst of some GPUs.
    #[inline]
    pub fn condition_of(&self, gpus: GpuSet) -> Condition {
        self.conditions.worst_of(gpus).unwrap_or(Condition::Sound)
    }
}
