//! One group, and its place among the others.

use std::collections::HashMap;

use super::partition::Partition;
use crate::input::{InputError, excerpt, invalid};

const MAX_LEVELS: usize = 16;

/// A switch or a block. It lists either nodes or other groups.
#[derive(Clone, Debug, Default)]
pub(crate) struct Group {
    pub name: String,
    pub kind: Kind,
    pub nodes: Vec<String>,
    /// It says `Nodes=ALL`, and so holds each node that no other group lists.
    pub has_all_nodes: bool,
    pub children: Vec<String>,
    /// The position of the first group that lists this one. In a fat tree several do, and they are
    /// all alike.
    pub parent: Option<usize>,
    /// A group of nodes is at level 0, and any other is one above its highest child.
    pub level: usize,
    /// Switches that are connected have the same number. A block has none.
    pub island: Option<usize>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Kind {
    #[default]
    Switch,
    /// A block says that its nodes are near each other, and nothing of the network.
    Block,
}

impl Group {
    pub fn has_nodes(&self) -> bool {
        self.has_all_nodes || !self.nodes.is_empty()
    }
}

/// One group's mention of another. Both are given by position.
struct Edge {
    parent: usize,
    child: usize,
}

/// Gives each group its parent, its island and its level. `positions` finds a group by its name.
pub(super) fn link(
    groups: &mut [Group],
    positions: &HashMap<String, usize>,
) -> Result<(), InputError> {
    let edges = edges(groups, positions)?;
    for edge in &edges {
        groups[edge.child].parent.get_or_insert(edge.parent);
    }
    number_islands(groups, &edges);
    // Each pass settles at least one more level. In a loop the levels never stop rising.
    for _ in 0..=MAX_LEVELS {
        let has_risen = raise_parents(groups, &edges);
        if !has_risen && groups.iter().all(|group| group.level < MAX_LEVELS) {
            return Ok(());
        }
    }
    invalid!("its switches form a loop, or more than {MAX_LEVELS} levels")
}

fn edges(groups: &[Group], positions: &HashMap<String, usize>) -> Result<Vec<Edge>, InputError> {
    let mut edges = Vec::new();
    for (parent, group) in groups.iter().enumerate() {
        for name in &group.children {
            let Some(&child) = positions.get(name) else {
                return invalid!(
                    "{} lists {}, which is not defined",
                    excerpt(&group.name),
                    excerpt(name)
                );
            };
            if groups[child].kind != group.kind {
                return invalid!(
                    "{} lists {}, which is a block and no switch",
                    excerpt(&group.name),
                    excerpt(name)
                );
            }
            edges.push(Edge { parent, child });
        }
    }
    Ok(edges)
}

fn number_islands(groups: &mut [Group], edges: &[Edge]) {
    let mut islands = Partition::new(groups.len());
    for edge in edges {
        islands.join(edge.parent, edge.child);
    }
    for (position, group) in groups.iter_mut().enumerate() {
        if group.kind == Kind::Switch {
            group.island = Some(islands.first_with(position));
        }
    }
}

/// Puts each parent above its child, and says whether any had to rise.
fn raise_parents(groups: &mut [Group], edges: &[Edge]) -> bool {
    let mut has_risen = false;
    for edge in edges {
        let lowest_level = groups[edge.child].level + 1;
        if groups[edge.parent].level < lowest_level {
            groups[edge.parent].level = lowest_level;
            has_risen = true;
        }
    }
    has_risen
}
