//! Agents and GPUs that a view holds twice.

use gputopo_proto::v1::Gap;
use gputopo_shared::health::{Code, Observation};

use super::comparison::Comparison;
use crate::view::cluster::{Cluster, Dispute};

pub(super) fn inspect(comparison: &mut Comparison) {
    let cluster = comparison.cluster;
    for position in 0..cluster.entries().len() {
        let first = cluster.counted_position(position);
        if first != position {
            let name = cluster.entries()[first].name();
            let message = format!("the same agent as {name}; counted once");
            comparison.report(position, Observation::warn(Code::DuplicateNode, message));
        }
        if let Some(dispute) = cluster.yielded(position) {
            let observation = duplicate_gpus(cluster, dispute, "counted there");
            comparison.report(position, observation.with_gap(Gap::UndescribedGpu));
        }
        // The GPU is counted here, but it may be busy under its other name.
        if let Some(dispute) = cluster.contested(position) {
            comparison.report(position, duplicate_gpus(cluster, dispute, "counted here"));
        }
    }
}

fn duplicate_gpus(cluster: &Cluster, dispute: Dispute, outcome: &str) -> Observation {
    let rival = cluster.entries()[dispute.rival_position].name();
    let message = format!("{rival} claims the same UUID; {outcome}");
    Observation::unknown(Code::DuplicateGpu, message).on_gpus(dispute.gpus)
}
