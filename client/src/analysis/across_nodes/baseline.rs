//! Whatever has got worse since a baseline.

use gputopo_proto::v1::Effect;
use gputopo_shared::health::{Code, Observation};
use gputopo_shared::ids::gpu_set::GpuSet;
use gputopo_shared::topology::network::{Dependants, Port};

use super::comparison::Comparison;
use crate::analysis::diff::{self, Change};
use crate::view::cluster::Cluster;
use crate::view::entry::Entry;

pub(super) fn inspect(comparison: &mut Comparison) {
    let Some(baseline) = comparison.options.baseline else {
        return;
    };
    for change in diff::between(baseline, comparison.cluster) {
        if change.is_worse
            && let Some(position) = comparison.cluster.position(&change.node)
        {
            comparison.report(position, observe(&change, baseline));
        }
    }
}

fn observe(change: &Change, baseline: &Cluster) -> Observation {
    let message = format!("{} {}", change.subject, change.change);
    let observation = Observation::fail(Code::BelowBaseline, message.trim());
    match change.gpu {
        Some(gpu) => observation.on_gpus(GpuSet::only(gpu)),
        None if change.is_about_nic => {
            let served = gpus_served(change, baseline);
            let effect = if served.is_empty() {
                Effect::Advisory
            } else {
                Effect::NoMultiNodeJobs
            };
            observation
                .on_nic(&change.subject, None, served)
                .with_effect(effect)
        }
        None => observation,
    }
}

/// The NIC may have gone, so it is the baseline that says which GPUs it serves.
fn gpus_served(change: &Change, baseline: &Cluster) -> GpuSet {
    // A pasted file is compared with a lone node whatever it is called.
    let entry = baseline.get(&change.node).or(baseline.entries().first());
    let node = entry.and_then(Entry::node).unwrap_or_default();
    let dependants = Dependants::of(&node);
    let mut served = GpuSet::NONE;
    for port in Port::all_of(&node) {
        if port.nic.name == change.subject {
            served |= dependants.on(&port);
        }
    }
    served
}
