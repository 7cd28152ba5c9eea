//! The guarantees that a request can ask for, and what they ask of a set of GPUs.

use gputopo_proto::v1::Guarantees;
use gputopo_shared::ids::gpu_set::GpuSet;

use super::shape::{Shape, Weight};

/// One of the [`Guarantees`] of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Guarantee {
    /// Each GPU has an active NIC under its own host bridge or, on Grace, on its own CPU.
    NicNearEachGpu,
    /// The bottleneck is known to be at least as fast as the request says.
    MinBytesPerSecond,
    /// NVLink, XGMI or UALink joins all the GPUs.
    Linked,
    /// All the GPUs are on one node.
    OneNode,
    /// All the GPUs are on one node, or in one fabric domain.
    OneDomain,
    /// Each run of so many nodes is in one fabric domain.
    SegmentNodes,
}

impl Guarantee {
    /// All of them, in the order in which a refusal tries to do without them.
    pub(super) const ALL: [Self; 6] = [
        Self::NicNearEachGpu,
        Self::MinBytesPerSecond,
        Self::Linked,
        Self::OneNode,
        Self::OneDomain,
        Self::SegmentNodes,
    ];

    /// Gives the name of its field in [`Guarantees`].
    pub fn name(self) -> &'static str {
        match self {
            Self::NicNearEachGpu => "nic_near_each_gpu",
            Self::MinBytesPerSecond => "min_bytes_per_second",
            Self::Linked => "linked",
            Self::OneNode => "one_node",
            Self::OneDomain => "one_domain",
            Self::SegmentNodes => "segment_nodes",
        }
    }

    pub(super) fn remove_from(self, guarantees: &mut Guarantees) {
        match self {
            Self::NicNearEachGpu => guarantees.nic_near_each_gpu = false,
            Self::MinBytesPerSecond => guarantees.min_bytes_per_second = 0,
            Self::Linked => guarantees.linked = false,
            Self::OneNode => guarantees.one_node = false,
            Self::OneDomain => guarantees.one_domain = false,
            Self::SegmentNodes => guarantees.segment_nodes = 0,
        }
    }
}

/// Whether a job may have GPUs that only NICs join. A NIC's rate is only an upper bound, so it
/// meets no guarantee of a rate.
pub fn allow_network(guarantees: &Guarantees) -> bool {
    !guarantees.one_domain && !guarantees.linked && guarantees.min_bytes_per_second == 0
}

/// A set with a lighter cut than this cannot keep the guarantees. It is 0 where PCIe might do.
pub fn least_cut(guarantees: &Guarantees, shape: &Shape) -> Weight {
    let least_rate = guarantees.min_bytes_per_second;
    let is_too_fast_for_pcie = least_rate > 0 && !shape.may_reach_without_links(least_rate);
    if guarantees.linked || is_too_fast_for_pcie {
        shape.weight_needed_for(least_rate).max(1)
    } else {
        0
    }
}

pub fn is_fast_enough(
    shape: &Shape,
    gpus: GpuSet,
    cut: Weight,
    least_bytes_per_second: u64,
) -> bool {
    if least_bytes_per_second == 0 {
        return true;
    }
    let bytes_per_second = if cut > 0 {
        shape.bytes_per_second(cut)
    } else {
        shape.weakest_hop(gpus).and_then(|hop| hop.bytes_per_second)
    };
    bytes_per_second.is_some_and(|rate| rate >= least_bytes_per_second)
}
