//! A node's GPUs, sorted by one measure of how good they are.

use std::cmp::Reverse;

use gputopo_shared::ids::gpu_set::GpuSet;

/// The GPUs of one node by some measure, of which the greater value is the better.
///
/// Most nodes' GPUs are all alike, and then it has one rung.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Ladder<Value> {
    /// The best comes first.
    rungs: Vec<Rung<Value>>,
}

/// The GPUs that have one value.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Rung<Value> {
    pub value: Value,
    pub gpus: GpuSet,
}

impl<Value: Copy + Ord> Ladder<Value> {
    pub fn new(gpus: GpuSet, value_of: impl Fn(u32) -> Value) -> Self {
        let mut rungs: Vec<Rung<Value>> = Vec::new();
        for gpu in gpus.iter() {
            let value = value_of(gpu);
            match rungs.iter_mut().find(|rung| rung.value == value) {
                Some(rung) => rung.gpus.insert(gpu),
                None => rungs.push(Rung {
                    value,
                    gpus: GpuSet::only(gpu),
                }),
            }
        }
        rungs.sort_unstable_by_key(|rung| Reverse(rung.value));
        Self { rungs }
    }

    /// The values that some GPUs have, with the best first.
    #[inline]
    pub fn values_among(&self, gpus: GpuSet) -> impl DoubleEndedIterator<Item = Value> {
        let rungs = self.rungs.iter();
        rungs
            .filter(move |rung| rung.gpus.overlaps(gpus))
            .map(|rung| rung.value)
    }

    /// The value of the worst of some GPUs. It is `None` if there are none.
    #[inline]
    pub fn worst_of(&self, gpus: GpuSet) -> Option<Value> {
        self.values_among(gpus).next_back()
    }

    #[inline]
    pub fn at_least(&self, least: Value) -> GpuSet {
        self.gpus_where(|value| value >= least)
    }

    #[inline]
    pub fn better_than(&self, bound: Value) -> GpuSet {
        self.gpus_where(|value| value > bound)
    }

    #[inline]
    fn gpus_where(&self, holds: impl Fn(Value) -> bool) -> GpuSet {
        let rungs = self.rungs.iter().take_while(|rung| holds(rung.value));
        rungs.fold(GpuSet::NONE, |all, rung| all | rung.gpus)
    }
}

impl<Value> Default for Ladder<Value> {
    fn default() -> Self {
        Self { rungs: Vec::new() }
    }
}
