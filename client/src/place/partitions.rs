//! Jobs of MIG slices or AMD partitions.
//!
//! They are packed onto the fewest GPUs of one node, so that whole GPUs stay free, and then onto
//! the best-linked ones.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use gputopo_proto::v1::{Partition, PlaceRequest};
use gputopo_shared::MAX_GPUS_PER_NODE;
use gputopo_shared::ids::gpu_set::GpuSet;

use super::grades::Condition;
use super::ids::NodeId;
use super::job::Job;
use super::node_set;
use super::partition_set::PartitionSet;
use super::placer::KindOnNode;
use super::search::{Found, Quality, Query};
use super::selection::{NodeShare, Selection};

/// The greater is the better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    condition: Condition,
    gpu_count: Reverse<u32>,
    quality: Quality,
    free_on_chosen_gpus: Reverse<u32>,
    free_on_node: Reverse<u32>,
}

pub struct Contender {
    pub rank: Rank,
    pub selection: Selection,
}

pub fn best(job: &Job, count: u32) -> Option<Selection> {
    let mut best = None;
    visit_free_partitions(job, |free| {
        if let Some(better) = improve_on(best.as_ref(), job, free, count) {
            best = Some(better);
        }
    });
    best.map(|best| best.selection)
}

/// The best of each class and profile, on each node that has enough.
pub fn best_on_each_node(job: &Job, count: u32) -> Vec<Contender> {
    let mut all = Vec::new();
    visit_free_partitions(job, |free| all.extend(improve_on(None, job, free, count)));
    all
}

/// The most partitions that any one node could give the job.
pub fn most_on_one_node(job: &Job) -> u32 {
    let mut most = 0;
    visit_free_partitions(job, |free| most = most.max(free.count()));
    most
}

/// The best way to take `count` of some free partitions, if it is better than `best`.
fn improve_on(
    best: Option<&Contender>,
    job: &Job,
    free: &FreePartitions,
    count: u32,
) -> Option<Contender> {
    let conditions = &job.placer.grades(free.node).conditions;
    let hopeful = conditions.values_among(free.gpus);
    let mut hopeful =
        hopeful.take_while(|worst| best.is_none_or(|best| best.rank.condition <= *worst));
    hopeful.find_map(|worst| {
        let sound_enough = free.on(conditions.at_least(worst));
        improve_in_condition(best, job, &sound_enough, count, worst)
    })
}

/// `condition` is that of the worst GPU that has any of the free partitions.
fn improve_in_condition(
    best: Option<&Contender>,
    job: &Job,
    free: &FreePartitions,
    count: u32,
    condition: Condition,
) -> Option<Contender> {
    let fullest_first = free.gpus_by_most_free();
    let gpu_count = free.gpus_needed(&fullest_first, count)?;
    let best_rank = best.map(|best| best.rank);
    if best_rank.is_some_and(|best| best.condition == condition && best.gpu_count.0 < gpu_count) {
        return None;
    }
    let found = best_gpus(job, free, gpu_count, count)?;
    let rank = Rank {
        condition,
        gpu_count: Reverse(gpu_count),
        quality: found.quality(job.placer.shape(free.node)),
        free_on_chosen_gpus: Reverse(free.count_on(found.gpus)),
        free_on_node: Reverse(free.count()),
    };
    if best_rank >= Some(rank) {
        return None;
    }
    let selection = Selection {
        shares: vec![NodeShare {
            node: free.node,
            gpus: found.gpus,
        }],
        partitions: free.take(count, found.gpus, &fullest_first),
        is_approximate: false,
    };
    Some(Contender { rank, selection })
}

/// The best set of `gpu_count` GPUs that has `count` free partitions. Among sets that are as good,
/// it is the one that leaves the fewest over.
fn best_gpus(job: &Job, free: &FreePartitions, gpu_count: u32, count: u32) -> Option<Found> {
    let shape = job.placer.shape(free.node);
    let query = Query {
        free: free.gpus,
        required: GpuSet::NONE,
        count: gpu_count,
    };
    let mut best = node_set::best(&job.guarantees, shape, query, |gpus| {
        free.count_on(gpus) >= count
    })?;
    loop {
        let tighter_counts = count..free.count_on(best.gpus);
        let tighter = node_set::best(&job.guarantees, shape, query, |gpus| {
            tighter_counts.contains(&free.count_on(gpus))
        });
        match tighter {
            Some(tighter) if tighter.quality(shape) == best.quality(shape) => best = tighter,
            _ => return Some(best),
        }
    }
}

/// One node's free partitions that may go into one job together.
struct FreePartitions {
    node: NodeId,
    /// The GPUs that have any.
    gpus: GpuSet,
    by_gpu: [PartitionSet; MAX_GPUS_PER_NODE],
}

impl FreePartitions {
    fn none_on(node: NodeId) -> Self {
        Self {
            node,
            gpus: GpuSet::NONE,
            by_gpu: [PartitionSet::NONE; MAX_GPUS_PER_NODE],
        }
    }

    /// Those that are on some of the node's GPUs.
    fn on(&self, gpus: GpuSet) -> Self {
        Self {
            gpus: self.gpus & gpus,
            ..*self
        }
    }

    fn insert(&mut self, gpu: u32, partition: u32) {
        self.gpus.insert(gpu);
        self.by_gpu[gpu as usize].insert(partition);
    }

    fn of_gpu(&self, gpu: u32) -> PartitionSet {
        self.by_gpu[gpu as usize]
    }

    fn count(&self) -> u32 {
        self.count_on(self.gpus)
    }

    fn count_on(&self, gpus: GpuSet) -> u32 {
        gpus.iter().map(|gpu| self.of_gpu(gpu).len()).sum()
    }

    fn gpus_by_most_free(&self) -> Vec<u32> {
        let mut gpus: Vec<u32> = self.gpus.iter().collect();
        gpus.sort_by_key(|gpu| Reverse(self.of_gpu(*gpu).len()));
        gpus
    }

    /// The fewest GPUs that have `count` free partitions between them.
    fn gpus_needed(&self, fullest_first: &[u32], count: u32) -> Option<u32> {
        let mut total = 0;
        for (gpu, gpus_so_far) in fullest_first.iter().zip(1..) {
            total += self.of_gpu(*gpu).len();
            if total >= count {
                return Some(gpus_so_far);
            }
        }
        None
    }

    /// What each of `gpus` gives towards `count` partitions. The one with the most free gives last,
    /// so that what is left over is in one place.
    fn take(&self, count: u32, gpus: GpuSet, fullest_first: &[u32]) -> Vec<PartitionSet> {
        let mut taken = Self::none_on(self.node);
        let mut missing = count;
        for &gpu in fullest_first.iter().rev() {
            if gpus.contains(gpu) {
                let given = self.of_gpu(gpu).lowest(missing);
                taken.by_gpu[gpu as usize] = given;
                missing -= given.len();
            }
        }
        gpus.iter().map(|gpu| taken.of_gpu(gpu)).collect()
    }
}

/// What the partitions of one job have in common.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct PartitionType<'a> {
    class: usize,
    profile: &'a str,
}

/// Visits the free partitions of each class and profile, on each node in turn.
fn visit_free_partitions(job: &Job, mut visit: impl FnMut(&FreePartitions)) {
    let partitioned_gpus = &job.placer.index.partitioned_gpus;
    for on_one_node in partitioned_gpus.chunk_by(|one, next| one.node == next.node) {
        let mut by_type = BTreeMap::new();
        for present in on_one_node {
            add_free_partitions(job, present, &mut by_type);
        }
        by_type.values().for_each(&mut visit);
    }
}

fn add_free_partitions<'a>(
    job: &Job<'a>,
    present: &KindOnNode,
    by_type: &mut BTreeMap<PartitionType<'a>, FreePartitions>,
) {
    let Some(suitable) = job.suitable(present) else {
        return;
    };
    let node = present.node;
    for gpu in suitable.gpus.iter() {
        let busy = job.busy.partitions_of(node, gpu);
        for partition in &job.placer.offer(node).gpu(gpu).partitions {
            if busy.contains(partition.index) || !suits(partition, job.request) {
                continue;
            }
            let partition_type = PartitionType {
                class: suitable.class,
                profile: &partition.profile,
            };
            by_type
                .entry(partition_type)
                .or_insert_with(|| FreePartitions::none_on(node))
                .insert(gpu, partition.index);
        }
    }
}

fn suits(partition: &Partition, request: &PlaceRequest) -> bool {
    let has_profile = request.partition_profile.is_empty()
        || request
            .partition_profile
            .eq_ignore_ascii_case(&partition.profile);
    has_profile && partition.memory_bytes() >= request.min_memory_bytes
}
