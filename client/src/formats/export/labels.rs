//! Kubernetes node labels.

use gputopo_shared::health::labels::node_labels;

use super::error::{ExportError, Obstacle};
use super::group_labels;
use super::node::{WholeNode, plain_name};
use super::options::Options;
use super::yaml::quoted;
use crate::discovery::groups::Groups;

struct Label<'a> {
    key: &'a str,
    value: String,
}

pub(super) fn write(nodes: &[WholeNode], options: &Options) -> Result<String, ExportError> {
    let group_keys = group_labels::keys(&options.groups);
    let mut text = String::from("apiVersion: v1\nkind: List\nitems:\n");
    for node in nodes {
        let name = kubernetes_name(node.name())?;
        let labels = labels_of(*node, &options.groups, &group_keys);
        text += &item(name, &labels);
    }
    Ok(text)
}

fn kubernetes_name(name: &str) -> Result<&str, Obstacle> {
    if name.contains(|character: char| character == '_' || character.is_ascii_uppercase()) {
        return Err(Obstacle::NotAKubernetesName(name.into()));
    }
    plain_name(name)
}

/// The labels that the node's agent writes too, and then one for each level of the site's groups.
fn labels_of<'a>(node: WholeNode, groups: &Groups, group_keys: &'a [String]) -> Vec<Label<'a>> {
    let own = node_labels(node.name(), &node.decode(), node.fitness()).into_iter();
    let mut labels: Vec<Label> = own.map(|(key, value)| Label { key, value }).collect();
    for (level, key) in group_keys.iter().enumerate() {
        let value = group_labels::value(groups, node.name(), level);
        labels.push(Label { key, value });
    }
    labels
}

fn item(name: &str, labels: &[Label]) -> String {
    let mut text = String::from("  - apiVersion: v1\n");
    text += "    kind: Node\n";
    text += "    metadata:\n";
    text += &format!("      name: {}\n", quoted(name));
    text += "      labels:\n";
    for label in labels {
        text += &format!("        {}: {}\n", label.key, quoted(&label.value));
    }
    text
}
