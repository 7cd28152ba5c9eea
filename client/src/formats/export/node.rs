//! A node as the formats see it.

use gputopo_proto::v1::Node;
use gputopo_shared::health::Fitness;

use super::error::Obstacle;
use crate::analysis::assessment::AssessedNode;

/// A fresh node with GPUs, whose description has all that a format needs.
#[derive(Clone, Copy)]
pub(super) struct WholeNode<'a>(pub AssessedNode<'a>);

impl<'a> WholeNode<'a> {
    pub fn name(self) -> &'a str {
        self.0.name()
    }

    pub fn fitness(self) -> &'a Fitness {
        self.0.fitness()
    }

    /// A decoded node is large, so a format holds one at a time.
    pub fn decode(self) -> Node {
        self.0.entry().node().unwrap_or_default()
    }
}

/// Checks the name of a node or a group, because it goes into files that have no way to quote it.
pub(super) fn plain_name(name: &str) -> Result<&str, Obstacle> {
    let starts_well = name.starts_with(|first: char| first.is_ascii_alphanumeric());
    if starts_well && name.chars().all(is_plain) {
        Ok(name)
    } else {
        Err(Obstacle::UnwritableName(name.into()))
    }
}

fn is_plain(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '.' | '_' | '-')
}
