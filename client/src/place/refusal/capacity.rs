//! What is short when a job would not fit even with no guarantee.

use gputopo_shared::text::counted;

use crate::place::candidates::Candidates;
use crate::place::job::{Job, Size};
use crate::place::spread::Divide;
use crate::place::{partitions, spread};

/// `job` has no guarantees and no included GPUs.
pub fn shortage(job: &Job) -> String {
    if job.classes.count() == 0 && !job.placer.index.kinds.is_empty() {
        return "no GPU is known to be of that vendor, model and memory size".into();
    }
    if let Some(divide) = divide_in_the_way(job) {
        return format!("it would need {}", divide.nodes_text());
    }
    match job.size {
        Size::Partitions(wanted) => format!(
            "{} wanted; the most that are free, healthy and suitable on one node are {}",
            counted(wanted, "partition"),
            partitions::most_on_one_node(job)
        ),
        Size::Total(wanted) => too_few_gpus(job, wanted),
        Size::PerNode { nodes, gpus } => too_few_nodes(job, nodes, gpus),
    }
}

fn divide_in_the_way(job: &Job) -> Option<Divide> {
    if !job.size.may_span_nodes() {
        return None;
    }
    let candidates = Candidates::within_nodes(job).across_nodes(job);
    spread::divide_in_the_way(job, &candidates)
}

fn too_few_gpus(job: &Job, wanted: u32) -> String {
    let supply = Supply::of(job);
    format!(
        "{} wanted; the most that are free, healthy, suitable and of one {} are {}{}",
        counted(wanted, "GPU"),
        class_noun(job),
        supply.most,
        supply.remark_on_network("GPU")
    )
}

fn too_few_nodes(job: &Job, wanted: u32, gpus_per_node: u32) -> String {
    let supply = Supply::of(job);
    format!(
        "{} wanted; the most of one {} with {gpus_per_node} free, healthy and suitable GPUs \
         are {}{}",
        counted(wanted, "node"),
        class_noun(job),
        supply.most,
        supply.remark_on_network("node")
    )
}

/// The word for what all the GPUs of the job must have in common.
fn class_noun(job: &Job) -> &'static str {
    if job.request.allow_mixed_models {
        "vendor"
    } else {
        "model"
    }
}

/// What the cluster has for a job. It counts nodes if the job gives a number of nodes, and
/// otherwise GPUs.
struct Supply {
    /// The size of the largest such job that would fit, on one node or on several.
    most: u32,
    /// What that would be if every GPU had a network.
    most_with_network: u32,
}

impl Supply {
    fn of(job: &Job) -> Self {
        let candidates = Candidates::within_nodes(job);
        let most_with_network = largest_class(job, &candidates);
        let supplies = candidates.iter().map(|node| job.supply(node));
        let on_one_node = supplies.max().unwrap_or(0);
        let on_several = largest_class(job, &candidates.across_nodes(job));
        Self {
            most: on_one_node.max(on_several),
            most_with_network,
        }
    }

    /// Without this, a reader who sees those GPUs go to smaller jobs would doubt the count.
    fn remark_on_network(&self, noun: &str) -> String {
        match self.most_with_network - self.most {
            0 => String::new(),
            left_out => format!(
                "; that leaves out {}, because a GPU without a network cannot join a job that \
                 spans nodes",
                counted(left_out, noun)
            ),
        }
    }
}

fn largest_class(job: &Job, candidates: &Candidates) -> u32 {
    let classes = candidates.classes();
    let supplies = classes.map(|class| job.total_supply(class));
    supplies.max().unwrap_or(0)
}
