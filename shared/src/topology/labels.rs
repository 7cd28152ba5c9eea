//! The Kubernetes labels that describe a node's hardware.

use std::collections::{BTreeMap, BTreeSet};

use gputopo_proto::v1::{Device, GpuPair, Node, PathClass, Vendor};

use super::domain::domain_of;
use super::graph::LinkGraph;
use super::status::is_described;
use crate::text::word;

/// Values by key.
pub type Labels = BTreeMap<&'static str, String>;

pub const PRESENT: &str = "gputopo.io/present";
/// Nodes with the same value reach each other over NVLink or UALink.
pub const FABRIC_DOMAIN: &str = "gputopo.io/fabric-domain";
const COUNT: &str = "gputopo.io/count";
const VENDOR: &str = "gputopo.io/vendor";
const MODEL: &str = "gputopo.io/model";
const MEMORY_MIB: &str = "gputopo.io/memory-mib";
const INTERCONNECT: &str = "gputopo.io/interconnect";

const MAX_VALUE_BYTES: usize = 63;
const BYTES_PER_MIB: u64 = 1 << 20;

/// `text` as a label value or object name. When it has to be cut, a hash keeps it distinct.
pub fn label_value(text: &str) -> String {
    let mut value = text.replace(|character| !is_allowed(character), "-");
    if value.len() > MAX_VALUE_BYTES {
        let suffix = format!("-{:016x}", stable_hash(text));
        value.truncate(MAX_VALUE_BYTES - suffix.len());
        value += &suffix;
    }
    value.trim_matches(['.', '_', '-']).into()
}

fn is_allowed(character: char) -> bool {
    character.is_ascii_alphanumeric() || "._-".contains(character)
}

/// This is FNV-1a, whose result no release of ours or of Rust's will change.
fn stable_hash(text: &str) -> u64 {
    const OFFSET_BASIS: u64 = 0xcbf2_9ce4_8422_2325;
    const PRIME: u64 = 0x0100_0000_01b3;
    text.bytes().fold(OFFSET_BASIS, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(PRIME)
    })
}

/// The fact that all described GPUs have, if they all have the same.
fn common<'a, T: PartialEq>(node: &'a Node, fact: fn(&'a Device) -> Option<T>) -> Option<T> {
    let mut facts = node
        .devices
        .iter()
        .filter(|gpu| is_described(gpu))
        .map(fact);
    let first = facts.next()?;
    if facts.all(|other| other == first) {
        first
    } else {
        None
    }
}

/// The fabric domain of a whole node: the one that all its described GPUs are in.
pub fn node_domain(node: &Node) -> Option<&str> {
    common(node, domain_of)
}

fn interconnect_of(pair: GpuPair) -> Option<&'static str> {
    match pair.path_class() {
        PathClass::Unspecified => None,
        PathClass::Nvlink if pair.switched => Some("nvswitch"),
        PathClass::Nvlink => Some("nvlink"),
        PathClass::Xgmi => Some("xgmi"),
        PathClass::Ualink => Some("ualink"),
        _ => Some("pcie"),
    }
}

fn interconnects(node: &Node) -> String {
    let graph = LinkGraph::new(&node.devices);
    let kinds: BTreeSet<&str> = graph.pairs().filter_map(interconnect_of).collect();
    Vec::from_iter(kinds).join("-")
}

/// A fact that the node's GPUs do not share, or that is unknown, gets no label.
pub fn hardware_labels(name: &str, node: &Node) -> Labels {
    let count = node.devices.iter().filter(|gpu| is_described(gpu)).count();
    if count == 0 {
        return Labels::new();
    }
    // A node outside any fabric is a domain of its own, or Kueue would leave it out.
    let domain = node_domain(node).map_or_else(|| format!("node-{name}"), String::from);
    let vendor =
        common(node, |gpu| Some(gpu.vendor())).filter(|vendor| *vendor != Vendor::Unspecified);
    let memory_mib = common(node, |gpu| Some(gpu.memory_total_bytes? / BYTES_PER_MIB));
    let facts = [
        (PRESENT, Some("true".into())),
        (FABRIC_DOMAIN, Some(domain)),
        (COUNT, Some(count.to_string())),
        (VENDOR, vendor.map(word)),
        (MODEL, common(node, |gpu| Some(&gpu.model)).cloned()),
        (MEMORY_MIB, memory_mib.map(|size| size.to_string())),
        (INTERCONNECT, Some(interconnects(node))),
    ];
    let mut labels = Labels::new();
    for (key, fact) in facts {
        let value = label_value(&fact.unwrap_or_default());
        if !value.is_empty() {
            labels.insert(key, value);
        }
    }
    labels
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_becomes_a_valid_value() {
        assert_eq!(
            label_value("NVIDIA H100 80GB (HBM3)\nx=y "),
            "NVIDIA-H100-80GB--HBM3--x-y"
        );
    }

    #[test]
    fn long_texts_stay_distinct() {
        let start = "é".repeat(70);
        let first = label_value(&format!("{start}a"));
        assert_ne!(first, label_value(&format!("{start}b")));
        assert!(first.len() <= MAX_VALUE_BYTES, "{first}");
        assert!(first.starts_with(char::is_alphanumeric), "{first}");
    }
}
