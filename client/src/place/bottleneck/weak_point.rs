//! The candidates for a job's bottleneck.

use gputopo_shared::ids::gpu_set::GpuSet;

use super::location::Spot;
use crate::place::grades::Rate;
use crate::place::ids::{DomainId, NodeId};
use crate::place::selection::NodeShare;

/// A section of a job, which reaches the other sections only through its NICs.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Section {
    Domain(DomainId),
    LoneNode(NodeId),
}

/// What can pass through a cut. What is unknown or unsure sorts first, because it might be the weakest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Strength {
    pub bytes_per_second: Rate,
    pub is_sure: bool,
    pub links: Option<u32>,
}

/// The weakest cut of one sort in one section. Where several tie, it has the spots of them all.
pub struct WeakPoint {
    pub strength: Strength,
    pub spots: Vec<Spot>,
}

/// The GPUs of a section that are worst by some measure.
pub struct Worst<Value> {
    pub value: Value,
    pub shares: Vec<NodeShare>,
    /// Whether all the section's GPUs are among them.
    pub is_everywhere: bool,
}

impl<Value: Copy + Ord> Worst<Value> {
    pub fn of(shares: &[NodeShare], measure: impl Fn(NodeId, u32) -> Value) -> Option<Self> {
        let of_each_share = shares.iter().filter_map(|share| {
            let values = share.gpus.iter().map(|gpu| measure(share.node, gpu));
            values.min()
        });
        let value = of_each_share.min()?;
        let mut worst = Vec::new();
        for &NodeShare { node, gpus } in shares {
            let gpus: GpuSet = gpus
                .iter()
                .filter(|gpu| measure(node, *gpu) == value)
                .collect();
            if !gpus.is_empty() {
                worst.push(NodeShare { node, gpus });
            }
        }
        Some(Self {
            value,
            is_everywhere: worst == shares,
            shares: worst,
        })
    }
}
