//! The whole GPUs that a job could get.

use gputopo_shared::ids::gpu_set::GpuSet;

use super::ids::NodeId;
use super::job::Job;
use super::selection::NodeShare;

/// One node's free GPUs of one class.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Candidate {
    pub node: NodeId,
    pub free: GpuSet,
}

/// For each class, the nodes that have a free GPU which suits a job, in the view's order.
pub struct Candidates {
    classes: Vec<Vec<Candidate>>,
}

impl Candidates {
    /// The candidates of every class, even of one that lacks a GPU which the job must get.
    pub fn of_every_class(job: &Job) -> Self {
        let mut classes = vec![Vec::<Candidate>::new(); job.classes.count()];
        for present in &job.placer.whole_gpus {
            let Some(suitable) = job.suitable(present) else {
                continue;
            };
            let node = present.node;
            let free = suitable.gpus - job.busy.on(node);
            let class = &mut classes[suitable.class];
            match class.last_mut() {
                Some(last) if last.node == node => last.free |= free,
                _ if free.is_empty() => {}
                _ => class.push(Candidate { node, free }),
            }
        }
        Self { classes }
    }

    /// The candidates for a job that stays on one node.
    pub fn within_nodes(job: &Job) -> Self {
        Self::of_every_class(job).keep_classes_with_included(job)
    }

    /// What is left of them for a job that spans nodes, which a GPU without a network cannot join.
    pub fn across_nodes(mut self, job: &Job) -> Self {
        let without_network = &job.placer.without_network;
        if without_network.is_empty() {
            return self;
        }
        for class in &mut self.classes {
            remove_gpus(class, without_network);
        }
        self.keep_classes_with_included(job)
    }

    pub fn classes(&self) -> impl Iterator<Item = &[Candidate]> {
        self.classes.iter().map(Vec::as_slice)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Candidate> {
        self.classes.iter().flatten()
    }

    /// The most GPUs that any one candidate has.
    pub fn most_on_one_node(&self) -> u32 {
        let counts = self.iter().map(|candidate| candidate.free.len());
        counts.max().unwrap_or(0)
    }

    fn keep_classes_with_included(mut self, job: &Job) -> Self {
        self.classes.retain(|class| have_all_included(job, class));
        self
    }
}

/// Whether every GPU that the job must get is among these candidates.
pub fn have_all_included(job: &Job, candidates: &[Candidate]) -> bool {
    job.included.iter().all(|(node, gpus)| {
        candidates
            .iter()
            .any(|candidate| candidate.node == *node && candidate.free.contains_all(*gpus))
    })
}

fn remove_gpus(class: &mut Vec<Candidate>, unwanted: &[NodeShare]) {
    for share in unwanted {
        if let Ok(position) = class.binary_search_by_key(&share.node, |candidate| candidate.node) {
            class[position].free -= share.gpus;
        }
    }
    class.retain(|candidate| !candidate.free.is_empty());
}
