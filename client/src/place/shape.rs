//! How a node's GPUs are joined to each other.

mod build;
mod hop;
mod min_cut;
mod pool;

use gputopo_proto::v1::PathClass;
use gputopo_shared::ids::gpu_set::GpuSet;

use super::grades::Rate;
use super::ladder::Ladder;

/// The strength of some links. It is their rate in the shape's own unit or, in a shape where a rate
/// is unknown, their number.
pub type Weight = i32;

/// All of one GPU's links together weigh at most this, so that the search can add them in 16 bits.
pub const MAX_GPU_WEIGHT: i16 = 16_000;

/// How near two GPUs are by PCIe, and then by NUMA node. The greater is the nearer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(u8)]
pub enum Closeness {
    #[default]
    Distant,
    SameCpu,
    SameNumaNode,
    SameHostBridge,
    SameSwitchTree,
    SameSwitch,
}

/// The links between two GPUs, or between a GPU and its switches. There may be none.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Edge {
    pub weight: i16,
    pub links: u8,
    pub closeness: Closeness,
}

/// The way between two GPUs if no link joins them: PCIe, or XGMI through other GPUs.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct UnlinkedPath {
    class: PathClass,
    bytes_per_second: Option<u64>,
}

/// A node's links and PCIe paths, with nothing that tells one node from another. Nodes that are
/// wired alike share one, so a search on one of them holds for all.
#[derive(Default, PartialEq, Eq, Hash)]
pub struct Shape {
    gpu_count: usize,
    /// There is one for each pair, at [`Self::pair_position`], as there is in `unlinked_paths`.
    direct: Box<[Edge]>,
    unlinked_paths: Box<[UnlinkedPath]>,
    to_switch: Box<[Edge]>,
    /// The GPUs that reach each other through switches. There are several such sets only where a
    /// node is split between fabric domains.
    switched_sets: Box<[GpuSet]>,
    /// The rate that a weight of 1 stands for. It is `None` where any link's rate is unknown.
    unit_bytes_per_second: Option<u64>,
    fastest_unlinked_bytes_per_second: u64,
    /// The rate between each GPU and its CPU.
    pub host_rates: Ladder<Rate>,
    has_direct_links: bool,
    links_are_counted: bool,
}

impl Shape {
    pub fn gpu_count(&self) -> usize {
        self.gpu_count
    }

    /// Whether the numbers of links are real. Some sources say only that there are links.
    pub fn links_are_counted(&self) -> bool {
        self.links_are_counted
    }

    /// Whether any set of GPUs that links do not join could be this fast.
    pub fn may_reach_without_links(&self, bytes_per_second: u64) -> bool {
        bytes_per_second <= self.fastest_unlinked_bytes_per_second
    }

    pub fn edge(&self, one: u32, other: u32) -> Edge {
        self.direct[self.pair_position(one, other)]
    }

    pub fn to_switch(&self, gpu: u32) -> Edge {
        self.to_switch[gpu as usize]
    }

    /// The GPUs that have a link to a switch.
    pub fn on_switches(&self) -> GpuSet {
        let sets = self.switched_sets.iter();
        sets.fold(GpuSet::NONE, |all, set| all | *set)
    }

    pub fn bytes_per_second(&self, weight: Weight) -> Option<u64> {
        self.unit_bytes_per_second?.checked_mul(weight as u64)
    }

    pub fn bytes_per_second_to_switch(&self, gpu: u32) -> Option<u64> {
        self.bytes_per_second(self.to_switch(gpu).weight.into())
    }

    /// The rate of a GPU's links, as it compares with those of other nodes. Without switches, the GPUs
    /// of one node differ by design, and each counts for as much as the best.
    pub fn link_bytes_per_second(&self, gpu: u32) -> Rate {
        if self.on_switches().contains(gpu) {
            return self.bytes_per_second_to_switch(gpu);
        }
        let all = GpuSet::first(self.gpu_count);
        let each_gpu = all.iter().map(GpuSet::only);
        let weights = each_gpu.map(|one| self.weight_between(one, all - one));
        self.bytes_per_second(weights.max()?)
    }

    /// The least weight that could stand for a rate.
    pub fn weight_needed_for(&self, bytes_per_second: u64) -> Weight {
        let units = bytes_per_second.div_ceil(self.unit_bytes_per_second.unwrap_or(1));
        units.try_into().unwrap_or(Weight::MAX)
    }

    /// The weight of the links that join two sets of GPUs.
    pub fn weight_between(&self, one: GpuSet, other: GpuSet) -> Weight {
        self.sum_between(one, other, |edge| edge.weight.into())
    }

    /// The number of the links that join two sets of GPUs.
    pub fn links_between(&self, one: GpuSet, other: GpuSet) -> u32 {
        self.sum_between(one, other, |edge| edge.links.into()) as u32
    }

    /// Through switches, two sets are joined by what the weaker of them brings to those switches.
    fn sum_between(&self, one: GpuSet, other: GpuSet, measure: impl Fn(Edge) -> i32) -> i32 {
        let mut sum = 0;
        for from in one.iter() {
            for to in other.iter() {
                sum += measure(self.edge(from, to));
            }
        }
        for &switched in &self.switched_sets {
            let from_one = self.sum_to_switch(one & switched, &measure);
            let from_other = self.sum_to_switch(other & switched, &measure);
            sum += from_one.min(from_other);
        }
        sum
    }

    fn sum_to_switch(&self, gpus: GpuSet, measure: impl Fn(Edge) -> i32) -> i32 {
        gpus.iter().map(|gpu| measure(self.to_switch(gpu))).sum()
    }

    fn pair_position(&self, one: u32, other: u32) -> usize {
        one as usize * self.gpu_count + other as usize
    }
}
