//! The Kubernetes labels that place a node among the site's groups.

use gputopo_shared::topology::labels::label_value;

use crate::discovery::groups::Groups;

/// Kueue takes 16 levels, and the fabric domain and the host name are two of them.
const MAX_LEVELS: usize = 14;

/// The key of each level's label, from the leaves up.
pub(super) fn keys(groups: &Groups) -> Vec<String> {
    (0..groups.level_count().min(MAX_LEVELS))
        .map(|level| format!("gputopo.io/group-level-{level}"))
        .collect()
}

/// Kueue leaves out a node that lacks a level, so each node has a value at every one. It is the
/// node's highest group up to that level, or else the node itself.
pub(super) fn value(groups: &Groups, node_name: &str, level: usize) -> String {
    match groups.highest_up_to(groups.leaf_of(node_name), level) {
        Some(group) => label_value(&groups.all[group].name),
        None => label_value(&format!("node-{node_name}")),
    }
}
