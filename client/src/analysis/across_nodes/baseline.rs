//! Whatever has got worse since a baseline.

use gputopo_proto::v1::Effect;
use gputopo_shared::health::{Code, Observation};
use gputopo_shared::ids::gpu_set::GpuSet;

use super::comparison::Comparison;
use crate::analysis::diff::{self, Change};

pub(super) fn inspect(comparison: &mut Comparison) {
    let Some(baseline) = comparison.options.baseline else {
        return;
    };
    for change in diff::between(baseline, comparison.cluster) {
        if change.is_worse
            && let Some(position) = comparison.cluster.position(&change.node)
        {
            comparison.report(position, observe(&change));
        }
    }
}

fn observe(change: &Change) -> Observation {
    let message = format!("{} {}", change.subject, change.change);
    let observation = Observation::fail(Code::BelowBaseline, message.trim());
    match change.gpu {
        Some(gpu) => observation.on_gpus(GpuSet::only(gpu)),
        None if change.is_about_nic => observation
            .on_nic(&change.subject, None, GpuSet::NONE)
            .with_effect(Effect::NoMultiNodeJobs),
        None => observation,
    }
}
