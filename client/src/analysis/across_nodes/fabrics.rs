//! Racks that are split, and pods whose members disagree.

use std::collections::{BTreeMap, HashMap};

use gputopo_proto::v1::{NodeState, Severity};
use gputopo_shared::health::majority::majority;
use gputopo_shared::health::{Code, Observation};
use gputopo_shared::ids::gpu_set::GpuSet;
use gputopo_shared::text::counted;

use super::comparison::Comparison;
use crate::view::cluster::{Cluster, DomainMember};
use crate::view::traits::PodMember;

pub(super) fn inspect(comparison: &mut Comparison) {
    inspect_racks(comparison);
    for members in pods(comparison.cluster).values() {
        inspect_pod(comparison, members);
    }
}

/// One domain of a rack: a clique, or a virtual pod.
struct Part<'a> {
    name: &'a str,
    members: Vec<DomainMember>,
}

fn inspect_racks(comparison: &mut Comparison) {
    let mut racks = BTreeMap::<&str, Vec<Part>>::new();
    for (id, members) in comparison.cluster.domain_members() {
        let (rack, name) = id.rsplit_once('.').unwrap_or((id, ""));
        racks.entry(rack).or_default().push(Part { name, members });
    }
    let unaccounted = comparison.unaccounted_nodes();
    for (rack, parts) in racks.iter().filter(|(_, parts)| parts.len() > 1) {
        let sizes = parts.iter().map(|part| part.members.len());
        let largest = sizes.clone().max().unwrap_or(0);
        let are_all_equal = sizes.min() == Some(largest);
        for part in parts {
            let size = part.members.len();
            let severity = match part
                .members
                .first()
                .and_then(|first| comparison.domain_nodes(first.position))
            {
                Some(declared) if size + unaccounted < declared => Severity::Fail,
                Some(declared) if size < declared => Severity::Warn,
                None if size < largest || are_all_equal => Severity::Warn,
                _ => continue,
            };
            let message = format!(
                "{rack} has {} parts; this one, {}, has {}",
                parts.len(),
                part.name,
                counted(size, "node")
            );
            for member in &part.members {
                comparison.report(
                    member.position,
                    Observation::new(severity, Code::FabricSplit, &message),
                );
            }
        }
    }
}

struct PodSeat<'a> {
    position: usize,
    member: &'a PodMember,
}

/// Only fresh nodes count, because a dead node's last answer may hold the ids of its replacement.
fn pods(cluster: &Cluster) -> BTreeMap<&str, Vec<PodSeat<'_>>> {
    let mut pods = BTreeMap::<&str, Vec<PodSeat>>::new();
    for (position, entry) in cluster.distinct() {
        if entry.state() != NodeState::Fresh {
            continue;
        }
        for member in entry.data.iter().flat_map(|data| &data.traits.pod_members) {
            if cluster.counted_gpus(position).contains(member.gpu) {
                pods.entry(&member.domain)
                    .or_default()
                    .push(PodSeat { position, member });
            }
        }
    }
    pods
}

fn inspect_pod(comparison: &mut Comparison, seats: &[PodSeat]) {
    let views = seats.iter().map(|seat| seat.member.view_of_pod);
    let usual_view = majority(views).map(|usual| usual.value);
    let mut claims = HashMap::<u32, usize>::new();
    for id in seats.iter().filter_map(|seat| seat.member.accelerator_id) {
        *claims.entry(id).or_default() += 1;
    }
    for PodSeat { position, member } in seats {
        let shared_id = member.accelerator_id.filter(|id| claims[id] > 1);
        let message = if let Some(id) = shared_id {
            format!("{} GPUs of its pod claim id {id}", claims[&id])
        } else if Some(member.view_of_pod) != usual_view {
            "its pod's other members report other sizes, members or address mode".into()
        } else {
            continue;
        };
        let observation = Observation::fail(Code::PodMismatch, message);
        comparison.report(*position, observation.on_gpus(GpuSet::only(member.gpu)));
    }
}
