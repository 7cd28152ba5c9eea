//! A node as the formats see it.

use gputopo_proto::v1::Node;
use gputopo_shared::health::Fitness;

use super::error::Obstacle;
use crate::analysis::assessment::AssessedNode;
use crate::discovery::groups::is_plain_name;
use crate::discovery::hosts::compress;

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
    if is_plain_name(name) {
        Ok(name)
    } else {
        Err(Obstacle::UnwritableName(name.into()))
    }
}

pub(super) fn plain_host_list(names: &[&str]) -> Result<String, Obstacle> {
    let checked: Result<Vec<&str>, Obstacle> = names.iter().copied().map(plain_name).collect();
    checked.map(compress)
}
