//! What changed in the hardware between two views. GPUs are matched by slot, so that a shuffle of
//! indexes is no change. Nor is anything that moves by itself, such as an idle link's generation.

use std::collections::BTreeMap;

use gputopo_proto::v1::{Node, Origin};
use serde::Serialize;

use crate::view::cluster::Cluster;
use crate::view::entry::Entry;
use crate::view::facts::{self, Fact};

/// One difference between two views.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Change {
    /// The node's name.
    pub node: String,
    /// A PCI address or a NIC's name. Empty when it is the whole node.
    pub subject: String,
    /// The GPU's index now, if it is still there.
    pub gpu: Option<u32>,
    /// What changed, for a person to read, such as `links up 18 -> 17`.
    pub change: String,
    /// True when the node can do less than it could.
    pub is_worse: bool,
    #[serde(skip)]
    pub(crate) is_about_nic: bool,
}

impl Change {
    fn of_node(entry: &Entry, change: &str) -> Self {
        Self {
            node: entry.name().into(),
            subject: String::new(),
            gpu: None,
            change: change.into(),
            is_worse: false,
            is_about_nic: false,
        }
    }
}

/// The changes from `before` to `after`. Nodes are matched by name, and one that has not answered in
/// either view has no changes.
pub fn between(before: &Cluster, after: &Cluster) -> Vec<Change> {
    // Two pasted files are about one node, whatever they are called.
    if let ([old], [new]) = (before.entries(), after.entries())
        && (is_imported(old) || is_imported(new))
    {
        return compare(old, new);
    }
    let mut changes = Vec::new();
    for new in after.entries() {
        match before.get(new.name()) {
            Some(old) => changes.extend(compare(old, new)),
            None => changes.push(Change::of_node(new, "node added")),
        }
    }
    for old in before.entries() {
        if after.get(old.name()).is_none() {
            changes.push(Change::of_node(old, "node removed"));
        }
    }
    changes
}

fn is_imported(entry: &Entry) -> bool {
    entry
        .agent()
        .is_some_and(|agent| agent.origin() == Origin::Imported)
}

/// A GPU or a NIC.
struct Part<'a> {
    /// `None` for a NIC.
    gpu: Option<u32>,
    facts: Vec<Fact<'a>>,
}

impl Part<'_> {
    fn noun(&self) -> &'static str {
        if self.gpu.is_some() { "GPU" } else { "NIC" }
    }

    fn change(&self, entry: &Entry, subject: &str, change: &str) -> Change {
        Change {
            subject: subject.into(),
            gpu: self.gpu,
            is_about_nic: self.gpu.is_none(),
            ..Change::of_node(entry, change)
        }
    }
}

/// How the GPUs of two states of a node are matched.
#[derive(Clone, Copy, PartialEq)]
enum Matching {
    ByAddress,
    /// Some files give no addresses.
    ByIndex,
}

fn parts_by_subject(node: &Node, matching: Matching) -> BTreeMap<String, Part<'_>> {
    let mut parts = BTreeMap::new();
    for gpu in &node.devices {
        let subject = if matching == Matching::ByIndex || gpu.pci_address.is_empty() {
            format!("gpu{}", gpu.index)
        } else {
            gpu.pci_address.clone()
        };
        let facts = facts::of_gpu(node, gpu);
        parts.insert(
            subject,
            Part {
                gpu: Some(gpu.index),
                facts,
            },
        );
    }
    for nic in &node.nics {
        let facts = facts::of_nic(nic);
        parts.insert(nic.name.clone(), Part { gpu: None, facts });
    }
    parts
}

fn has_addresses(node: &Node) -> bool {
    node.devices.iter().any(|gpu| !gpu.pci_address.is_empty())
}

/// The changes between two states of one node.
pub(crate) fn compare(old: &Entry, new: &Entry) -> Vec<Change> {
    let (Some(old_data), Some(new_data)) = (&old.data, &new.data) else {
        return Vec::new();
    };
    if old_data.fingerprint == new_data.fingerprint {
        return Vec::new();
    }
    let old_node = old_data.node();
    let new_node = new_data.node();
    let matching = if has_addresses(&old_node) && has_addresses(&new_node) {
        Matching::ByAddress
    } else {
        Matching::ByIndex
    };
    let mut before = parts_by_subject(&old_node, matching);

    let mut changes = Vec::new();
    for (subject, part) in parts_by_subject(&new_node, matching) {
        match before.remove(&subject) {
            Some(earlier) => changes.extend(changed_facts(new, &subject, &earlier, &part)),
            None => changes.push(part.change(new, &subject, &format!("{} added", part.noun()))),
        }
    }
    for (subject, part) in before {
        changes.push(Change {
            gpu: None,
            is_worse: true,
            ..part.change(new, &subject, &format!("{} gone", part.noun()))
        });
    }
    changes
}

fn changed_facts(entry: &Entry, subject: &str, earlier: &Part, part: &Part) -> Vec<Change> {
    let mut changes = Vec::new();
    for (old, new) in earlier.facts.iter().zip(&part.facts) {
        if let (Some(was), Some(is)) = (&old.value, &new.value)
            && was != is
        {
            changes.push(Change {
                is_worse: is.is_worse_than(was),
                ..part.change(entry, subject, &format!("{} {was} -> {is}", new.name))
            });
        }
    }
    changes
}
