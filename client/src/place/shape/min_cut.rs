//! The minimum cut of a set of GPUs: the lightest links whose loss would split it in two.

use gputopo_shared::MAX_GPUS_PER_NODE;
use gputopo_shared::ids::gpu_set::GpuSet;

use super::{Shape, Weight};

/// A way to split a set of GPUs in two. The lighter cut is the lesser.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cut {
    pub weight: Weight,
    /// The GPUs on one side. The rest of the set is on the other.
    pub side: GpuSet,
}

impl Shape {
    /// The cut of one GPU has no weight and no side.
    ///
    /// The answer is exact, except for over 16 GPUs that have both direct and switched links.
    pub fn min_cut(&self, gpus: GpuSet) -> Cut {
        let count = gpus.len();
        if count < 2 {
            return Cut::default();
        }
        if !self.has_direct_links {
            return self.min_cut_through_switches(gpus);
        }
        let has_switched_links = gpus.overlaps(self.on_switches());
        // Small tables are much faster, so each size of set has its own.
        match count {
            ..=8 if !has_switched_links => stoer_wagner::<8>(self, gpus),
            ..=16 if !has_switched_links => stoer_wagner::<16>(self, gpus),
            // Direct and switched links together are rare enough for trying every side.
            ..=16 => self.lightest_cut(gpus, every_side(gpus)),
            _ => {
                let by_direct_links = stoer_wagner::<MAX_GPUS_PER_NODE>(self, gpus);
                let sides = self.sides_at_switches(gpus).chain([by_direct_links.side]);
                self.lightest_cut(gpus, sides)
            }
        }
    }

    fn min_cut_through_switches(&self, gpus: GpuSet) -> Cut {
        if self.switched_sets.len() != 1 {
            return self.lightest_cut(gpus, self.sides_at_switches(gpus));
        }
        let around_each_gpu = gpus.iter().map(|gpu| Cut {
            weight: self.to_switch(gpu).weight.into(),
            side: GpuSet::only(gpu),
        });
        around_each_gpu.min().unwrap_or_default()
    }

    /// Switches are cut most easily around one GPU, or around all the GPUs that they join.
    fn sides_at_switches(&self, gpus: GpuSet) -> impl Iterator<Item = GpuSet> {
        let single_gpus = gpus.iter().map(GpuSet::only);
        let switched_sets = self.switched_sets.iter().map(move |set| *set & gpus);
        single_gpus
            .chain(switched_sets)
            .filter(move |side| !side.is_empty() && *side != gpus)
    }

    fn lightest_cut(&self, gpus: GpuSet, sides: impl Iterator<Item = GpuSet>) -> Cut {
        let cuts = sides.map(|side| Cut {
            weight: self.weight_between(side, gpus - side),
            side,
        });
        cuts.min().unwrap_or_default()
    }
}

/// One side of every cut of a set: the side that does not have the set's first GPU.
fn every_side(gpus: GpuSet) -> impl Iterator<Item = GpuSet> {
    let others: GpuSet = gpus.iter().skip(1).collect();
    // Counting down within the bits of a set visits each of its subsets.
    std::iter::successors(Some(others), move |side| {
        let next = GpuSet::from_bits(side.bits() - 1) & others;
        (!next.is_empty()).then_some(next)
    })
}

/// The minimum cut over the direct links of 2 to `N` GPUs, by the algorithm of Stoer and Wagner.
fn stoer_wagner<const N: usize>(shape: &Shape, gpus: GpuSet) -> Cut {
    let mut graph = MergedGraph::<N>::new(shape, gpus);
    let mut lightest = Cut {
        weight: Weight::MAX,
        side: GpuSet::NONE,
    };
    while graph.vertex_count > 1 && lightest.weight > 0 {
        let phase = graph.run_phase();
        lightest = lightest.min(phase.cut_around_last);
        graph.merge(phase.before_last, phase.last);
    }
    lightest
}

/// A graph in which each vertex stands for one or more GPUs.
struct MergedGraph<const N: usize> {
    vertex_count: usize,
    gpus: [GpuSet; N],
    weights: [[Weight; N]; N],
}

/// The last two vertices that a phase visited. No cut between them is lighter than the one around
/// the last, so they can be merged once that cut is noted.
#[derive(Default)]
struct Phase {
    before_last: usize,
    last: usize,
    cut_around_last: Cut,
}

impl<const N: usize> MergedGraph<N> {
    #[inline]
    fn new(shape: &Shape, gpus: GpuSet) -> Self {
        let mut graph = Self {
            vertex_count: gpus.len() as usize,
            gpus: [GpuSet::NONE; N],
            weights: [[0; N]; N],
        };
        for (row, from) in gpus.iter().enumerate() {
            graph.gpus[row] = GpuSet::only(from);
            for (column, to) in gpus.iter().enumerate() {
                graph.weights[row][column] = shape.edge(from, to).weight.into();
            }
        }
        graph
    }

    /// Visits all vertices, starting from vertex 0. The next is always the one that is most tightly
    /// attached to those visited.
    fn run_phase(&self) -> Phase {
        let mut attachments = self.weights[0];
        // Vertices are numbered as the GPUs of a smaller node would be.
        let mut unvisited = GpuSet::first(self.vertex_count) - GpuSet::only(0);
        let mut phase = Phase::default();
        while let Some(next) = unvisited
            .iter()
            .max_by_key(|vertex| attachments[*vertex as usize])
        {
            unvisited -= GpuSet::only(next);
            let next = next as usize;
            phase = Phase {
                before_last: phase.last,
                last: next,
                cut_around_last: Cut {
                    weight: attachments[next],
                    side: self.gpus[next],
                },
            };
            for (attachment, weight) in attachments.iter_mut().zip(&self.weights[next]) {
                *attachment += weight;
            }
        }
        phase
    }

    /// The highest vertex takes the place of the one that is removed. A vertex's weight to itself
    /// is left as it falls, because no phase uses it.
    fn merge(&mut self, kept: usize, removed: usize) {
        let highest = self.vertex_count - 1;
        self.gpus[kept] |= self.gpus[removed];
        self.gpus[removed] = self.gpus[highest];
        self.weights[kept] =
            std::array::from_fn(|other| self.weights[kept][other] + self.weights[removed][other]);
        self.weights[removed] = self.weights[highest];
        for row in &mut self.weights[..highest] {
            row[kept] += row[removed];
            row[removed] = row[highest];
        }
        self.vertex_count = highest;
    }
}
