//! Tables with which the search adds a GPU to a set in a few vector instructions.

use gputopo_shared::ids::gpu_set::GpuSet;

use super::score::Score;
use crate::place::shape::{MAX_GPU_WEIGHT, Shape, Weight};

/// A set that is being built. Its arrays have an element for each lane.
#[derive(Clone, Copy)]
pub struct PartialSet<const N: usize> {
    pub gpus: GpuSet,
    pub score: Score,
    /// The weight of each GPU's links to the set and to the switches. For a GPU outside the set it
    /// is raised by [`MAX_GPU_WEIGHT`], so that the least is always that of a member.
    attachments: [i16; N],
    /// What adding each GPU would add to the score.
    pub gains: [Score; N],
}

impl<const N: usize> PartialSet<N> {
    /// No cut of the set is heavier than the links of its most weakly attached GPU.
    pub fn cut_ceiling(&self) -> Weight {
        let attachments = self.attachments.iter().copied();
        attachments.fold(i16::MAX, i16::min).into()
    }
}

/// A node's free GPUs, of which there are at most `N`, with a position or "lane" for each.
///
/// The GPUs that a set may have come first, in the order of their indexes. Those that it must have
/// follow them.
pub struct Lanes<const N: usize> {
    optional_count: usize,
    gpus: [GpuSet; N],
    /// For each lane, what adding its GPU does to a set's `attachments`.
    attachment_changes: [[i16; N]; N],
    /// For each lane, what adding its GPU does to a set's `gains`.
    gain_changes: [[Score; N]; N],
    /// The set of just the required GPUs.
    pub start: PartialSet<N>,
}

impl<const N: usize> Lanes<N> {
    /// Prepares for sets of `count` GPUs.
    #[inline]
    pub fn new(shape: &Shape, optional: GpuSet, required: GpuSet, count: u32) -> Self {
        let mut indexes = [0; N];
        let mut lane_count = 0;
        for index in optional.iter().chain(required.iter()) {
            indexes[lane_count] = index;
            lane_count += 1;
        }
        let mut lanes = Self {
            optional_count: optional.len() as usize,
            gpus: indexes.map(GpuSet::only),
            attachment_changes: [[0; N]; N],
            gain_changes: [[Score::ZERO; N]; N],
            start: PartialSet {
                gpus: GpuSet::NONE,
                score: Score::ZERO,
                attachments: [MAX_GPU_WEIGHT; N],
                gains: [Score::ZERO; N],
            },
        };
        for lane in 0..lane_count {
            lanes.fill(lane, shape, &indexes[..lane_count], count);
        }
        for lane in lanes.optional_count..lane_count {
            lanes.start = lanes.add(&lanes.start, lane);
        }
        lanes
    }

    #[inline]
    fn fill(&mut self, lane: usize, shape: &Shape, indexes: &[u32], count: u32) {
        let gpu = indexes[lane];
        let to_switch = shape.to_switch(gpu);
        let mut gain = Score::ZERO - Score::left_over(to_switch);
        // A job of one GPU has no use for its links.
        if count > 1 {
            gain += Score::within_set(to_switch);
        }
        for (other_lane, &other) in indexes.iter().enumerate() {
            let edge = shape.edge(gpu, other);
            // To take a GPU is to take all its edges from what is left. An edge with both ends in
            // the set is taken only once, so its second end gets it back.
            gain -= Score::left_over(edge);
            self.gain_changes[lane][other_lane] = Score::within_set(edge) + Score::left_over(edge);
            self.attachment_changes[lane][other_lane] = edge.weight;
        }
        self.attachment_changes[lane][lane] = -MAX_GPU_WEIGHT;
        self.start.attachments[lane] += to_switch.weight;
        self.start.gains[lane] = gain;
    }

    /// The lanes below this number are those of the optional GPUs.
    pub fn optional_count(&self) -> usize {
        // The limit changes nothing, but it spares the search's loops their bounds checks.
        self.optional_count.min(N)
    }

    /// The lanes of the GPUs that a set does not have yet.
    pub fn outside(&self, set: &PartialSet<N>) -> impl Iterator<Item = usize> {
        (0..self.optional_count).filter(|lane| !set.gpus.overlaps(self.gpus[*lane]))
    }

    /// The set with one more GPU. It is inlined, so a caller pays only for the fields that it
    /// reads.
    #[inline(always)]
    pub fn add(&self, set: &PartialSet<N>, lane: usize) -> PartialSet<N> {
        let attachment_changes = &self.attachment_changes[lane];
        let gain_changes = &self.gain_changes[lane];
        PartialSet {
            gpus: set.gpus | self.gpus[lane],
            score: set.score + set.gains[lane],
            attachments: std::array::from_fn(|other| {
                set.attachments[other].wrapping_add(attachment_changes[other])
            }),
            gains: std::array::from_fn(|other| set.gains[other] + gain_changes[other]),
        }
    }
}
