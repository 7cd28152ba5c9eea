//! Why a job cannot have the GPUs that it must include.

use gputopo_proto::v1::{Device, DeviceStatus, Finding};
use gputopo_shared::health::Fitness;
use gputopo_shared::ids::gpu_set::GpuSet;

use crate::place::candidates::Candidates;
use crate::place::ids::NodeId;
use crate::place::job::Job;

/// `job` has no guarantees, and would fit without its included GPUs.
pub fn obstacle(job: &Job) -> String {
    let candidates = Candidates::of_every_class(job);
    for (&node, &wanted) in &job.included {
        if let Some(gpu) = (wanted - free_on(&candidates, node)).iter().next() {
            return why_not_free(job, node, gpu);
        }
    }
    if must_span_nodes(job, &candidates) {
        for (&node, &wanted) in &job.included {
            let without_network = job.placer.assessed(node).fitness().without_network();
            if let Some(gpu) = (wanted & without_network).iter().next() {
                return why_not_across_nodes(job, node, gpu);
            }
        }
    }
    "they are of different models or more than the job, or too few others go with them".into()
}

/// A node's free GPUs of all classes.
fn free_on(candidates: &Candidates, node: NodeId) -> GpuSet {
    let on_node = candidates.iter().filter(|candidate| candidate.node == node);
    on_node.fold(GpuSet::NONE, |all, candidate| all | candidate.free)
}

fn must_span_nodes(job: &Job, candidates: &Candidates) -> bool {
    let fits_beside_included = job.size.on_one_node().is_some_and(|count| {
        candidates.iter().any(|candidate| {
            candidate.free.overlaps(job.included_on(candidate.node))
                && candidate.free.len() >= count
        })
    });
    job.size.may_span_nodes() && (job.included.len() > 1 || !fits_beside_included)
}

fn why_not_free(job: &Job, node: NodeId, gpu: u32) -> String {
    let name = job.placer.name(node);
    if let Some(trouble) = job.placer.entry(node).trouble() {
        return format!("{name}: {trouble}");
    }
    let reason = if job.busy.on(node).contains(gpu) {
        "is busy".into()
    } else if job.excludes(node) {
        "is on an excluded node".into()
    } else if let Some(finding) = finding_against(job, node, gpu, |alone| unusable(job, alone)) {
        format!("has the finding {}", finding.code)
    } else {
        "is sliced, is unreadable, or is not of the kind asked for".into()
    };
    format!("{name} gpu{gpu} {reason}")
}

fn why_not_across_nodes(job: &Job, node: NodeId, gpu: u32) -> String {
    let name = job.placer.name(node);
    let fault = match finding_against(job, node, gpu, Fitness::without_network) {
        Some(finding) => format!("the finding {}", finding.code),
        None => "no network".into(),
    };
    format!("{name} gpu{gpu} has {fault}, so it cannot join a job that spans nodes")
}

fn unusable(job: &Job, fitness: &Fitness) -> GpuSet {
    if job.request.allow_degraded {
        GpuSet::ALL - fitness.usable_or_degraded()
    } else {
        GpuSet::ALL - fitness.usable()
    }
}

/// The worst finding that by itself would put a GPU among those that are `ruled_out`.
///
/// Each finding is tried on a GPU that is otherwise sound. So [`Fitness`] says what its effect is,
/// and a finding that does not keep the GPU from this job is never blamed.
fn finding_against<'a>(
    job: &Job<'a>,
    node: NodeId,
    gpu: u32,
    ruled_out: impl Fn(&Fitness) -> GpuSet,
) -> Option<&'a Finding> {
    let sound_gpu = [Device {
        index: gpu,
        status: DeviceStatus::Ok.into(),
        ..Device::default()
    }];
    job.placer.assessed(node).findings().find(|&finding| {
        let fitness = Fitness::new(&sound_gpu, std::slice::from_ref(finding));
        ruled_out(&fitness).contains(gpu)
    })
}
