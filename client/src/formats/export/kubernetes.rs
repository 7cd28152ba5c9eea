//! Node labels, and the Kueue objects that read them.

use gputopo_shared::health::labels::node_labels;
use gputopo_shared::topology::labels::{FABRIC_DOMAIN, PRESENT, label_value};

use super::{ExportError, plain_name};
use crate::analysis::assessment::AssessedNode;
use crate::discovery::groups::Groups;

/// The levels of the site's groups, from the leaves up. Kueue takes 16 levels, and two are ours.
fn group_labels(groups: &Groups) -> impl DoubleEndedIterator<Item = (usize, String)> {
    let levels = groups
        .all
        .iter()
        .map(|group| group.level + 1)
        .max()
        .unwrap_or(0);
    (0..levels.min(14)).map(|level| (level, format!("gputopo.io/group-level-{level}")))
}

/// Values are quoted, and hold nothing that YAML would need escaped.
pub(super) fn labels(nodes: &[AssessedNode], groups: &Groups) -> Result<String, ExportError> {
    let mut items = String::new();
    for assessed in nodes {
        let name = assessed.name();
        let node = assessed.entry().node().unwrap_or_default();
        if name.contains(|character: char| character == '_' || character.is_ascii_uppercase()) {
            return Err(ExportError::Impossible(format!(
                "`{name}` is no Kubernetes node name: those have no capitals or underscores"
            )));
        }
        items += &format!(
            "\n  - apiVersion: v1\n    kind: Node\n    metadata:\n      name: \"{}\"\n      labels:",
            plain_name(name)?
        );
        let lineage: Vec<usize> = groups.lineage(groups.of_node.get(name).copied()).collect();
        // Kueue leaves out a node that lacks a level, so each gets all: its highest group up to that level.
        let group = |(level, key): (usize, String)| {
            let group = lineage
                .iter()
                .map(|group| &groups.all[*group])
                .rfind(|group| group.level <= level);
            (
                key,
                label_value(&group.map_or(format!("node-{name}"), |group| group.name.clone())),
            )
        };
        let own = node_labels(name, &node, assessed.fitness())
            .into_iter()
            .map(|(key, value)| (key.to_owned(), value));
        items.extend(
            own.chain(group_labels(groups).map(group))
                .map(|(key, value)| format!("\n        {key}: \"{value}\"")),
        );
    }
    Ok(format!(
        "apiVersion: v1\nkind: List\nitems:{}\n",
        if items.is_empty() { " []" } else { &items }
    ))
}

pub(super) fn kueue(groups: &Groups) -> String {
    let keys = group_labels(groups)
        .rev()
        .map(|(_, key)| key)
        .chain([FABRIC_DOMAIN, "kubernetes.io/hostname"].map(String::from));
    let levels: String = keys
        .map(|key| format!("    - nodeLabel: {key}\n"))
        .collect();
    let head = |kind| {
        format!(
            "apiVersion: kueue.x-k8s.io/v1beta2\nkind: {kind}\nmetadata:\n  name: gputopo\nspec:\n"
        )
    };
    format!(
        "{}  levels:\n{levels}---\n{}  topologyName: gputopo\n  nodeLabels:\n    {PRESENT}: \"true\"\n",
        head("Topology"),
        head("ResourceFlavor")
    )
}
