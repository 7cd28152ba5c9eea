//! What shows only when nodes are compared: with their sisters, their pod, or a baseline.

use std::collections::{BTreeMap, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};

use gputopo_proto::v1::Severity::*;
use gputopo_proto::v1::*;
use gputopo_shared::text::counted;
use gputopo_shared::topology::domain::domain_of;
use gputopo_shared::topology::wiring::{has_mig_on, links_fitted};

use super::{Code, Options, majority};
use crate::analysis::{diff, domains};
use crate::view::cluster::{Cluster, bits};

type Findings = Vec<(usize, Finding)>;

/// What nodes of one model should share, and the words for each.
const TRAITS: [&str; 5] = [
    "GPU count",
    "links on each GPU",
    "memory in GiB",
    "driver",
    "active RDMA ports",
];

#[derive(Default)]
pub(super) struct Traits {
    pub model: String,
    has_fabric_down: bool,
    /// As `TRAITS` names them. Empty when unknown.
    values: [String; 5],
    /// For each GPU in a pod: its domain, index, accelerator id, and a hash of how it sees the pod.
    pod_members: Vec<(String, u32, Option<u32>, u64)>,
}

impl Traits {
    pub fn of(node: &Node) -> Self {
        let named = || node.devices.iter().filter(|gpu| !gpu.model.is_empty());
        let Some(first) = named().next() else {
            return Self::default();
        };
        let text = |value: Option<usize>| value.map(|value| value.to_string()).unwrap_or_default();
        let active_ports = node
            .nics
            .iter()
            .flat_map(|nic| &nic.ports)
            .filter(|port| port.was_active || port.state() == PortState::Active);
        let pod_member = |gpu: &Device| {
            let pod = gpu.fabric.as_ref()?.ualink.as_ref()?;
            let mut hasher = DefaultHasher::new();
            (
                pod.ppod_size,
                pod.vpod_size,
                pod.address_mode,
                &pod.vpod_active_accelerators,
            )
                .hash(&mut hasher);
            Some((
                domain_of(gpu)?.into(),
                gpu.index,
                pod.accelerator_id,
                hasher.finish(),
            ))
        };
        Self {
            model: if named().all(|gpu| gpu.model == first.model) {
                first.model.clone()
            } else {
                "mixed".into()
            },
            values: [
                text(Some(node.devices.len())),
                text(
                    named()
                        .map(links_fitted)
                        .max()
                        .filter(|_| !node.devices.iter().any(has_mig_on)),
                ),
                text(first.memory_total_bytes.map(|bytes| (bytes >> 30) as usize)),
                first.driver_version.clone(),
                text(Some(active_ports.count())),
            ],
            has_fabric_down: node
                .devices
                .iter()
                .flat_map(|gpu| &gpu.fabric)
                .any(gputopo_shared::topology::domain::is_down),
            pod_members: node.devices.iter().filter_map(pod_member).collect(),
        }
    }
}

fn traits(cluster: &Cluster) -> impl Iterator<Item = (usize, &Traits)> {
    cluster
        .distinct()
        .filter_map(|(position, entry)| Some((position, &entry.data.as_ref()?.verdict.traits)))
}

pub(super) fn inspect(cluster: &Cluster, options: &Options, findings: &mut Findings) {
    find_repeats(cluster, findings);
    find_odd_nodes(cluster, findings);
    find_split_racks(cluster, options.domain_nodes, findings);
    find_pod_disagreements(cluster, findings);
    for change in options
        .baseline
        .iter()
        .flat_map(|baseline| diff::between(baseline, cluster))
        .filter(|change| change.is_worse)
    {
        let finding = Code::BelowBaseline.finding(
            Fail,
            format!("{} {}", change.subject, change.change)
                .trim()
                .into(),
        );
        findings.extend(cluster.position(&change.node).map(|position| {
            (
                position,
                Finding {
                    gpus: change.gpu.into_iter().collect(),
                    ..finding
                },
            )
        }));
    }
}

fn find_repeats(cluster: &Cluster, findings: &mut Findings) {
    for (position, repeat) in (0..cluster.entries().len())
        .filter_map(|position| Some((position, cluster.repeat(position)?)))
    {
        let first = cluster.entries()[repeat.of_position].name();
        let finding = if repeat.is_same_agent {
            Code::DuplicateNode.finding(Warn, format!("the same agent as {first}; counted once"))
        } else {
            let gpus = bits(repeat.gpus).map(|index| index as u32).collect();
            Finding {
                gpus,
                ..Code::DuplicateGpu.finding(
                    Unknown,
                    format!("{first} claims the same UUID; counted there"),
                )
            }
        };
        findings.push((position, finding));
    }
}

fn find_odd_nodes(cluster: &Cluster, findings: &mut Findings) {
    let mut by_model = BTreeMap::<&str, Vec<(usize, &Traits)>>::new();
    for (position, traits) in
        traits(cluster).filter(|(_, traits)| !matches!(traits.model.as_str(), "" | "mixed"))
    {
        by_model
            .entry(&traits.model)
            .or_default()
            .push((position, traits));
    }
    let already_missing: std::collections::HashSet<usize> = findings
        .iter()
        .filter(|(_, finding)| finding.code == "gpu-missing")
        .map(|(position, _)| *position)
        .collect();
    for (model, nodes) in by_model {
        for (which, name) in TRAITS.into_iter().enumerate() {
            let known = nodes
                .iter()
                .map(|(position, traits)| (*position, traits.values[which].as_str()))
                .filter(|(_, value)| !value.is_empty());
            // A second, sizeable kind of node is a choice, not an oddity.
            let is_overwhelming =
                |(_, count): &(&str, usize)| *count >= 2 && 3 * count >= 2 * nodes.len();
            let Some((usual, count)) =
                majority(known.clone().map(|(_, value)| value)).filter(is_overwhelming)
            else {
                continue;
            };
            for (position, own) in known.filter(|(_, own)| *own != usual) {
                let gpu_counts = own
                    .parse::<u32>()
                    .ok()
                    .zip(usual.parse::<u32>().ok())
                    .filter(|_| which == 0);
                let message = format!("{name}: {own}; {count} other {model} nodes have {usual}");
                match gpu_counts {
                    Some(_) if already_missing.contains(&position) => {}
                    Some((own, usual)) if own + 1 == usual && usual >= 4 => {
                        findings.push((position, Code::GpuMissing.finding(Fail, message)))
                    }
                    _ => findings.push((position, Code::OddNode.finding(Warn, message))),
                }
            }
        }
    }
}

fn find_split_racks(cluster: &Cluster, declared_nodes: Option<usize>, findings: &mut Findings) {
    let mut racks = BTreeMap::<&str, Vec<(&str, Vec<(usize, u64)>)>>::new();
    for (id, members) in domains::members(cluster) {
        let (rack, part) = id.rsplit_once('.').unwrap_or((id, ""));
        racks.entry(rack).or_default().push((part, members));
    }
    // A node that is silent or has its fabric down may belong to a part that looks too small.
    let may_be_in_any = |entry: &crate::view::entry::Entry| {
        entry
            .data
            .as_ref()
            .is_none_or(|data| data.verdict.traits.has_fabric_down)
    };
    let unaccounted = cluster
        .distinct()
        .filter(|(_, entry)| may_be_in_any(entry))
        .count();
    for (rack, parts) in racks.iter().filter(|(_, parts)| parts.len() > 1) {
        let largest = parts
            .iter()
            .map(|(_, members)| members.len())
            .max()
            .unwrap_or(0);
        let all_equal = parts.iter().all(|(_, members)| members.len() == largest);
        for (part, members) in parts {
            let severity = match declared_nodes {
                Some(declared) if members.len() + unaccounted < declared => Fail,
                Some(declared) if members.len() < declared => Warn,
                None if members.len() < largest || all_equal => Warn,
                _ => continue,
            };
            let message = format!(
                "{rack} has {} parts; this one, {part}, has {}",
                parts.len(),
                counted(members.len(), "node")
            );
            findings.extend(members.iter().map(|(position, _)| {
                (
                    *position,
                    Code::FabricSplit.finding(severity, message.clone()),
                )
            }));
        }
    }
}

fn find_pod_disagreements(cluster: &Cluster, findings: &mut Findings) {
    let mut pods = BTreeMap::<&str, Vec<(usize, u32, Option<u32>, u64)>>::new();
    // A dead node's last word may hold the ids of the node that replaced it.
    let is_fresh = |position: usize| cluster.entries()[position].state() == NodeState::Fresh;
    for (position, traits) in traits(cluster).filter(|(position, _)| is_fresh(*position)) {
        for (domain, gpu, id, view) in traits
            .pod_members
            .iter()
            .filter(|member| cluster.counted_gpus(position) >> member.1 & 1 == 1)
        {
            pods.entry(domain)
                .or_default()
                .push((position, *gpu, *id, *view));
        }
    }
    for members in pods.values() {
        let usual_view = majority(members.iter().map(|member| member.3)).map(|(view, _)| view);
        let mut claims = HashMap::<u32, usize>::new();
        members
            .iter()
            .filter_map(|member| member.2)
            .for_each(|id| *claims.entry(id).or_default() += 1);
        for &(position, gpu, id, view) in members {
            let message = match id.filter(|id| claims[id] > 1) {
                Some(id) => format!("{} GPUs of its pod claim id {id}", claims[&id]),
                None if Some(view) != usual_view => {
                    "its pod's other members report other sizes, members or address mode".into()
                }
                None => continue,
            };
            findings.push((
                position,
                Finding {
                    gpus: vec![gpu],
                    ..Code::PodMismatch.finding(Fail, message)
                },
            ));
        }
    }
}
