//! The labels of a node, with those that its findings decide. The agent and `topoctl export` write
//! the same ones.

use gputopo_proto::v1::{Gap, Node};

use super::fitness::Fitness;
use crate::text::word;
use crate::topology::labels::{FABRIC_DOMAIN, Labels, hardware_labels};

const HEALTH: &str = "gputopo.io/health";
const USABLE: &str = "gputopo.io/usable";
const USABLE_ACROSS_NODES: &str = "gputopo.io/usable-across-nodes";

/// A node with no GPU has no labels.
pub fn node_labels(name: &str, node: &Node, fitness: &Fitness) -> Labels {
    if node.devices.is_empty() {
        return Labels::new();
    }
    let mut labels = hardware_labels(name, node);
    if fitness.has_gap(Gap::FabricDomain) {
        labels.remove(FABRIC_DOMAIN);
    }
    labels.insert(HEALTH, fitness.worst().map_or("ok".into(), word));
    labels.insert(USABLE, fitness.usable().len().to_string());
    labels.insert(
        USABLE_ACROSS_NODES,
        fitness.usable_across_nodes().len().to_string(),
    );
    labels
}
