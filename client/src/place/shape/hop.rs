//! The bottleneck of a set of GPUs that links do not join.

use std::cmp::Reverse;

use gputopo_proto::v1::PathClass;
use gputopo_shared::ids::gpu_set::GpuSet;

use super::{Closeness, Shape};

/// The step from one GPU to another. Its class and rate are those of the way that needs no link
/// between them.
#[derive(Clone, Copy)]
pub struct Hop {
    pub from: u32,
    pub to: u32,
    pub class: PathClass,
    pub bytes_per_second: Option<u64>,
    is_linked: bool,
    closeness: Closeness,
}

/// The greater is the stronger. The GPUs' indexes only break ties.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct HopStrength {
    is_linked: bool,
    bytes_per_second: Option<u64>,
    closeness: Closeness,
    from: Reverse<u32>,
    to: Reverse<u32>,
}

impl Hop {
    fn strength(&self) -> HopStrength {
        HopStrength {
            is_linked: self.is_linked,
            bytes_per_second: self.bytes_per_second,
            closeness: self.closeness,
            from: Reverse(self.from),
            to: Reverse(self.to),
        }
    }
}

impl Shape {
    /// The weakest hop that must be taken to join a set. It is `None` for one GPU.
    ///
    /// The set is joined one GPU at a time, always by the strongest hop, as in Prim's algorithm.
    pub fn weakest_hop(&self, gpus: GpuSet) -> Option<Hop> {
        let mut joined = GpuSet::only(gpus.iter().next()?);
        let hops_taken = std::iter::from_fn(|| {
            let strongest = self.strongest_hop(joined, gpus - joined)?;
            joined.insert(strongest.to);
            Some(strongest)
        });
        hops_taken.min_by_key(Hop::strength)
    }

    fn strongest_hop(&self, starts: GpuSet, ends: GpuSet) -> Option<Hop> {
        starts
            .iter()
            .flat_map(|from| ends.iter().map(move |to| self.hop(from, to)))
            .max_by_key(Hop::strength)
    }

    fn hop(&self, from: u32, to: u32) -> Hop {
        let path = self.unlinked_paths[self.pair_position(from, to)];
        Hop {
            from,
            to,
            class: path.class,
            bytes_per_second: path.bytes_per_second,
            is_linked: self.links_between(GpuSet::only(from), GpuSet::only(to)) > 0,
            closeness: self.edge(from, to).closeness,
        }
    }
}
