//! What changed in the hardware between two views. GPUs are matched by slot, so that a shuffle of
//! indexes is no change. Nor is anything that moves by itself, such as an idle link's generation.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use gputopo_proto::v1::*;
use gputopo_shared::text::word;
use gputopo_shared::topology::domain;
use gputopo_shared::topology::pcie::working_width_among;
use gputopo_shared::topology::wiring::{has_mig_on, links_up};
use serde::Serialize;

use crate::view::cluster::Cluster;
use crate::view::entry::Entry;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Change {
    pub node: String,
    /// A PCI address or a NIC's name. Empty when it is the whole node.
    pub subject: String,
    /// The GPU's index now, if it is still there.
    pub gpu: Option<u32>,
    pub change: String,
    /// True when the node can do less than it could.
    pub is_worse: bool,
}

/// A comparable property. Where either side does not know it, nothing is said.
#[derive(Hash, PartialEq)]
enum Fact<'a> {
    Unknown,
    /// Less is worse. The text goes before the number.
    Amount(&'static str, u64),
    /// The second field is false for a state that is worse than the others.
    Text(std::borrow::Cow<'a, str>, bool),
}

impl std::fmt::Display for Fact<'_> {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Unknown => out.write_str("unknown"),
            Self::Amount(prefix, amount) => write!(out, "{prefix}{amount}"),
            Self::Text(text, _) => out.write_str(text),
        }
    }
}

fn amount<'a>(prefix: &'static str, value: Option<impl Into<u64>>) -> Fact<'a> {
    value.map_or(Fact::Unknown, |value| Fact::Amount(prefix, value.into()))
}

fn text(value: &str) -> Fact<'_> {
    if value.is_empty() {
        Fact::Unknown
    } else {
        Fact::Text(value.into(), true)
    }
}

/// A GPU or a NIC.
#[derive(Hash)]
struct Part<'a> {
    noun: &'static str,
    facts: Vec<(&'static str, Fact<'a>)>,
}

fn path_facts<'a>(path: Option<&PciePath>, width: Option<u32>) -> [(&'static str, Fact<'a>); 4] {
    let (link, switches) = (
        path.and_then(|path| path.link).unwrap_or_default(),
        path.map_or(&[][..], |path| &path.switches),
    );
    let redirects = switches
        .iter()
        .filter_map(|switch| switch.acs_redirect)
        .reduce(|a, b| a || b);
    [
        ("pcie", amount("x", width)),
        (
            "pcie limit",
            amount("Gen", link.generation_under_load.or(link.max_generation)),
        ),
        (
            "pcie switch uplink",
            amount(
                "x",
                switches
                    .iter()
                    .filter_map(|switch| switch.uplink?.width)
                    .min(),
            ),
        ),
        (
            "ACS redirection",
            redirects.map_or(Fact::Unknown, |on| {
                Fact::Text(if on { "on" } else { "off" }.into(), !on)
            }),
        ),
    ]
}

fn gpu_part<'a>(node: &Node, gpu: &'a Device) -> Part<'a> {
    let status = match gpu.status() {
        DeviceStatus::Ok | DeviceStatus::Stale => text("ok"),
        // Not being allowed to ask says nothing of the hardware.
        DeviceStatus::Unspecified | DeviceStatus::Unreadable => Fact::Unknown,
        status => Fact::Text(word(status).into(), false),
    };
    // MIG takes a GPU's links away, and its peers' direct links to it.
    let is_switched = gpu
        .links
        .iter()
        .any(|link| link.far_end() == FarEnd::Switch);
    let may_miss_links_to_mig = !is_switched
        && node.devices.iter().any(has_mig_on)
        && gpu.links.iter().all(|link| link.state() != LinkState::Down);
    let links_are_known = gputopo_shared::topology::graph::links_are_known(gpu)
        && !may_miss_links_to_mig
        && gpu
            .links
            .iter()
            .all(|link| link.state() != LinkState::Unspecified);
    let fabric = gpu.fabric.as_ref();
    let partitions = gpu
        .partitions
        .iter()
        .fold(gpu.partition_mode.clone(), |text, partition| {
            format!("{text} {}", partition.profile)
        });
    let mut facts = vec![
        ("status", status),
        ("replaced: UUID", text(&gpu.uuid)),
        ("model", text(&gpu.model)),
        (
            "memory in GiB",
            amount("", gpu.memory_total_bytes.map(|bytes| bytes >> 30)),
        ),
        ("driver", text(&gpu.driver_version)),
        ("NUMA", text(&gpu.numa_affinity)),
        (
            "links up",
            amount("", links_are_known.then(|| links_up(gpu) as u64)),
        ),
        (
            "link rate in MB/s",
            amount(
                "",
                gpu.links
                    .iter()
                    .filter_map(|link| link.signalling_bytes_per_second)
                    .min()
                    .map(|rate| rate / 1_000_000),
            ),
        ),
        (
            "C2C links up",
            amount("", gpu.c2c.and_then(|c2c| c2c.links_up)),
        ),
        (
            "SMs",
            amount("", gpu.gpc.as_ref().and_then(|layout| layout.sm_count)),
        ),
        (
            "fabric",
            fabric.map_or(Fact::Unknown, |fabric| {
                Fact::Text(domain::state_text(fabric).into(), domain::is_up(fabric))
            }),
        ),
        ("domain", text(domain::domain_of(gpu).unwrap_or_default())),
        (
            "partitions",
            if gpu.status() == DeviceStatus::Ok {
                Fact::Text(
                    format!("{} {}", gpu.partitions.len(), partitions.trim())
                        .trim()
                        .to_owned()
                        .into(),
                    true,
                )
            } else {
                Fact::Unknown
            },
        ),
    ];
    facts.extend(path_facts(
        gpu.pcie.as_ref(),
        working_width_among(&node.devices, gpu),
    ));
    Part { noun: "GPU", facts }
}

fn nic_part(nic: &Nic) -> Part<'_> {
    let known = || {
        nic.ports
            .iter()
            .filter(|port| port.state() != PortState::Unspecified)
    };
    let mut facts = vec![
        (
            "active ports",
            amount(
                "",
                known().next().map(|_| {
                    known()
                        .filter(|port| port.state() == PortState::Active)
                        .count() as u64
                }),
            ),
        ),
        (
            "rate in Gb/s",
            amount(
                "",
                nic.ports
                    .iter()
                    .filter_map(|port| port.bytes_per_second)
                    .max()
                    .map(|rate| rate / 125_000_000),
            ),
        ),
    ];
    facts.extend(path_facts(
        nic.pcie.as_ref(),
        nic.pcie.as_ref().and_then(|path| path.link?.width),
    ));
    Part { noun: "NIC", facts }
}

/// By subject, with a GPU's index. `by_index` is for files that give no addresses.
fn parts(node: &Node, by_index: bool) -> BTreeMap<String, (Option<u32>, Part<'_>)> {
    let subject = |gpu: &Device| {
        if by_index || gpu.pci_address.is_empty() {
            format!("gpu{}", gpu.index)
        } else {
            gpu.pci_address.clone()
        }
    };
    let gpus = node
        .devices
        .iter()
        .map(|gpu| (subject(gpu), (Some(gpu.index), gpu_part(node, gpu))));
    gpus.chain(
        node.nics
            .iter()
            .map(|nic| (nic.name.clone(), (None, nic_part(nic)))),
    )
    .collect()
}

/// A hash of all that is compared, so that an unchanged node need not be decoded.
#[derive(Default, PartialEq)]
pub(crate) struct Profile(u64);

impl Profile {
    pub fn of(node: &Node) -> Self {
        let mut hasher = DefaultHasher::new();
        node.devices
            .iter()
            .for_each(|gpu| (&gpu.pci_address, gpu_part(node, gpu)).hash(&mut hasher));
        node.nics
            .iter()
            .for_each(|nic| (&nic.name, nic_part(nic)).hash(&mut hasher));
        Self(hasher.finish())
    }
}

/// Nodes are matched by name. One that has not answered in either view has no changes.
pub fn between(before: &Cluster, after: &Cluster) -> Vec<Change> {
    let whole = |entry: &Entry, change: &str| Change {
        node: entry.name().into(),
        subject: String::new(),
        gpu: None,
        change: change.into(),
        is_worse: false,
    };
    // Two pasted files are about one node, whatever they are called.
    let is_lone_import = |cluster: &Cluster| matches!(cluster.entries(), [only] if only.agent().is_some_and(|agent| agent.origin() == Origin::Imported));
    if let ([old], [new], true) = (
        before.entries(),
        after.entries(),
        is_lone_import(before) || is_lone_import(after),
    ) {
        return compare(old, new);
    }
    let mut changes = Vec::new();
    for new in after.entries() {
        changes.extend(
            before
                .get(new.name())
                .map_or_else(|| vec![whole(new, "node added")], |old| compare(old, new)),
        );
    }
    changes.extend(
        before
            .entries()
            .iter()
            .filter(|old| after.get(old.name()).is_none())
            .map(|old| whole(old, "node removed")),
    );
    changes
}

pub(crate) fn compare(old: &Entry, new: &Entry) -> Vec<Change> {
    let differing = old
        .data
        .as_ref()
        .zip(new.data.as_ref())
        .filter(|(old, new)| old.verdict.profile != new.verdict.profile);
    let Some((old_node, new_node)) = differing.map(|(old, new)| (old.node(), new.node())) else {
        return Vec::new();
    };
    let by_index = [&old_node, &new_node]
        .iter()
        .any(|node| node.devices.iter().all(|gpu| gpu.pci_address.is_empty()));
    let (before, after) = (parts(&old_node, by_index), parts(&new_node, by_index));

    let mut changes = Vec::new();
    let mut add = |subject: &str, gpu, change, is_worse| {
        changes.push(Change {
            node: new.name().into(),
            subject: subject.into(),
            gpu,
            change,
            is_worse,
        })
    };
    for (subject, (gpu, part)) in &after {
        let Some((_, earlier)) = before.get(subject) else {
            add(subject, *gpu, format!("{} added", part.noun), false);
            continue;
        };
        for ((name, was), (_, is)) in earlier
            .facts
            .iter()
            .zip(&part.facts)
            .filter(|(was, is)| was != is)
        {
            let is_worse = match (was, is) {
                (Fact::Amount(_, was), Fact::Amount(_, is)) => is < was,
                (Fact::Text(_, was_good), Fact::Text(_, is_good)) => *was_good && !is_good,
                _ => continue,
            };
            add(subject, *gpu, format!("{name} {was} -> {is}"), is_worse);
        }
    }
    for (subject, (_, part)) in before
        .iter()
        .filter(|(subject, _)| !after.contains_key(*subject))
    {
        add(subject, None, format!("{} gone", part.noun), true);
    }
    changes
}
