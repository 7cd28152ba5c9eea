//! The whole GPUs that a job could get.

use super::candidate::Candidate;
use super::ids::KindId;
use super::job::Job;

/// For each class, the nodes that have a free GPU which suits a job, in rank order.
pub struct Candidates {
    classes: Vec<Vec<Candidate>>,
}

impl Candidates {
    /// The candidates of every class, even of one that lacks a GPU which the job must get.
    pub fn of_every_class(job: &Job) -> Self {
        let mut classes = Self::room_for_each_class(job);
        for present in &job.placer.index.whole_gpus {
            let Some(suitable) = job.suitable(present) else {
                continue;
            };
            let free = suitable.gpus - job.busy.on(present.node);
            let class = &mut classes[suitable.class];
            match class.last_mut() {
                Some(last) if last.node == present.node => last.free |= free,
                _ if free.is_empty() => {}
                _ => class.push(Candidate {
                    node: present.node,
                    grades: present.grades,
                    pool: present.pool,
                    free,
                }),
            }
        }
        Self { classes }
    }

    fn room_for_each_class(job: &Job) -> Vec<Vec<Candidate>> {
        let mut sizes = vec![0; job.classes.count()];
        for (position, node_count) in job.placer.index.nodes_by_kind.iter().enumerate() {
            if let Some(class) = job.classes.of(KindId::at(position)) {
                sizes[class] += node_count;
            }
        }
        sizes.into_iter().map(Vec::with_capacity).collect()
    }

    /// The candidates for a job that stays on one node.
    pub fn within_nodes(job: &Job) -> Self {
        Self::of_every_class(job).keep_classes_with_included(job)
    }

    /// What is left of them for a job that spans nodes, which a GPU without a network cannot join.
    pub fn across_nodes(mut self, job: &Job) -> Self {
        if job.assumes_repairs {
            return self;
        }
        for class in &mut self.classes {
            class.retain_mut(|candidate| {
                candidate.free -= job.grades_of(candidate).without_network;
                !candidate.free.is_empty()
            });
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

/// Whether every GPU that the job must get is among these candidates, which are of one class.
pub fn have_all_included(job: &Job, candidates: &[Candidate]) -> bool {
    if job.included.is_empty() {
        return true;
    }
    let with_included = candidates.iter().filter(|candidate| {
        let included = job.included.get(&candidate.node);
        included.is_some_and(|gpus| candidate.free.contains_all(*gpus))
    });
    with_included.count() == job.included.len()
}
