//! The lines under a table that say why it has gaps.

use std::collections::BTreeMap;

use gputopo_proto::v1::{Aspect, Device};
use gputopo_shared::ids::gpu_set::GpuSet;
use gputopo_shared::text::word;

use super::selection::Selected;

/// Why one aspect of a GPU's description is missing. Empty when nothing is.
pub fn reasons(gpu: &Device, aspect: Aspect) -> String {
    let problems = gpu.problems.iter();
    let details: Vec<&str> = problems
        .filter(|problem| [Aspect::Device, aspect].contains(&problem.aspect()))
        .map(|problem| problem.detail.as_str())
        .collect();
    details.join("; ")
}

/// Each reason once, with its GPUs. For a node with no GPU, the lines say where the agent looked.
pub fn about(selected: &Selected, aspect: Aspect) -> Vec<String> {
    if selected.node.devices.is_empty() {
        return places_searched(selected);
    }
    let mut gpus_by_reason = BTreeMap::<String, GpuSet>::new();
    for gpu in selected.devices() {
        let reason = reasons(gpu, aspect);
        if !reason.is_empty() {
            gpus_by_reason.entry(reason).or_default().insert(gpu.index);
        }
    }
    gpus_by_reason
        .into_iter()
        .map(|(reason, gpus)| format!("{} gpu{gpus}: {reason}", selected.name()))
        .collect()
}

fn places_searched(selected: &Selected) -> Vec<String> {
    let name = selected.name();
    let mut lines = vec![format!("{name} has no GPU. The agent looked here:")];
    for source in &selected.node.sources {
        let state = word(source.state());
        lines.push(format!("  {} ({state}): {}", source.name, source.detail));
    }
    lines
}
