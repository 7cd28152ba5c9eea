//! The Kubernetes labels that describe a node. The agent and `topoctl export` write the same ones.

use std::collections::{BTreeMap, BTreeSet};

use gputopo_proto::v1::{Device, DeviceStatus, Node, PathClass};

use crate::text::word;
use crate::topology::domain::domain_of;
use crate::topology::graph::LinkGraph;

pub const PRESENT: &str = "gputopo.io/present";
/// Nodes with the same value reach each other over NVLink or UALink.
pub const FABRIC_DOMAIN: &str = "gputopo.io/fabric-domain";

const MAX_VALUE_BYTES: usize = 63;

/// `text` as a label value or object name. When it has to be cut, a hash keeps it distinct.
pub fn label_value(text: &str) -> String {
    let allowed = |character: char| character.is_ascii_alphanumeric() || "._-".contains(character);
    let mut value = text.replace(|character| !allowed(character), "-");
    if value.len() > MAX_VALUE_BYTES {
        // FNV-1a, whose result no release of ours or of Rust's will change.
        let hash = text.bytes().fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| {
            (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3)
        });
        value = format!("{}-{hash:016x}", &value[..MAX_VALUE_BYTES - 17]);
    }
    value.trim_matches(['.', '_', '-']).into()
}

/// The one value that all have, if there is one.
fn common<T: Ord>(values: impl Iterator<Item = T>) -> Option<T> {
    let mut distinct: BTreeSet<T> = values.collect();
    distinct.pop_first().filter(|_| distinct.is_empty())
}

/// The fabric domain of a whole node: the one that all its answering GPUs are in.
pub fn node_domain(node: &Node) -> Option<&str> {
    common(
        node.devices
            .iter()
            .filter(|gpu| gpu.status() != DeviceStatus::Lost)
            .map(domain_of),
    )?
}

/// A fact that the node's GPUs do not share, or that is unknown, gets no label.
pub fn node_labels(name: &str, node: &Node) -> BTreeMap<&'static str, String> {
    let gpus: Vec<&Device> = node
        .devices
        .iter()
        .filter(|gpu| !matches!(gpu.status(), DeviceStatus::Lost | DeviceStatus::Unreadable))
        .collect();
    if gpus.is_empty() {
        return BTreeMap::new();
    }
    let shared =
        |fact: fn(&Device) -> Option<String>| common(gpus.iter().map(|gpu| fact(gpu))).flatten();
    let graph = LinkGraph::new(&node.devices);
    let kinds = graph.pairs().filter_map(|pair| match pair.path_class() {
        PathClass::Unspecified => None,
        PathClass::Nvlink if pair.switched => Some("nvswitch".into()),
        class @ (PathClass::Nvlink | PathClass::Xgmi | PathClass::Ualink) => Some(word(class)),
        _ => Some("pcie".into()),
    });
    let interconnect = Some(
        kinds
            .collect::<BTreeSet<String>>()
            .into_iter()
            .collect::<Vec<_>>()
            .join("-"),
    );
    // A node outside any fabric is a domain of its own, or Kueue would leave it out.
    let domain = node_domain(node).map_or_else(|| format!("node-{name}"), String::from);
    let labels = [
        (PRESENT, Some("true".into())),
        (FABRIC_DOMAIN, Some(domain)),
        ("gputopo.io/count", Some(gpus.len().to_string())),
        (
            "gputopo.io/vendor",
            shared(|gpu| (gpu.vendor != 0).then(|| word(gpu.vendor()))),
        ),
        ("gputopo.io/model", shared(|gpu| Some(gpu.model.clone()))),
        (
            "gputopo.io/memory-mib",
            shared(|gpu| {
                gpu.memory_total_bytes
                    .map(|bytes| (bytes >> 20).to_string())
            }),
        ),
        ("gputopo.io/interconnect", interconnect),
    ];
    labels
        .into_iter()
        .filter_map(|(key, value)| Some((key, label_value(&value?))))
        .filter(|(_, value)| !value.is_empty())
        .collect()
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
        let (a, b) = (
            label_value(&format!("{}a", "é".repeat(70))),
            label_value(&format!("{}b", "é".repeat(70))),
        );
        assert!(
            a != b && a.len() <= MAX_VALUE_BYTES && a.starts_with(char::is_alphanumeric),
            "{a} {b}"
        );
    }
}
