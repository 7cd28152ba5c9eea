//! The Kueue objects that read the node labels. They name only the labels' keys, and no node.

use gputopo_shared::topology::labels::{FABRIC_DOMAIN, PRESENT};

use super::error::ExportError;
use super::group_labels;
use super::node::WholeNode;
use super::options::Options;
use super::yaml::quoted;

const OBJECT_NAME: &str = "gputopo";
const HOST_NAME_LABEL: &str = "kubernetes.io/hostname";

pub(super) fn write(_: &[WholeNode], options: &Options) -> Result<String, ExportError> {
    let group_keys = group_labels::keys(&options.groups);
    let widest_first = group_keys.iter().rev().map(String::as_str);

    let mut text = head("Topology");
    text += "  levels:\n";
    for key in widest_first.chain([FABRIC_DOMAIN, HOST_NAME_LABEL]) {
        text += &format!("    - nodeLabel: {key}\n");
    }
    text += "---\n";
    text += &head("ResourceFlavor");
    text += &format!("  topologyName: {OBJECT_NAME}\n");
    text += "  nodeLabels:\n";
    text += &format!("    {PRESENT}: {}\n", quoted("true"));
    Ok(text)
}

/// An object, up to the first line of its `spec`.
fn head(kind: &str) -> String {
    let mut text = String::from("apiVersion: kueue.x-k8s.io/v1beta2\n");
    text += &format!("kind: {kind}\n");
    text += "metadata:\n";
    text += &format!("  name: {OBJECT_NAME}\n");
    text += "spec:\n";
    text
}
