//! What every importer does with the nodes that it has read.

use gputopo_proto::v1::{Agent, ClusterNode, Node, Origin, Source, SourceState};
use gputopo_shared::text::counted;
use gputopo_shared::topology::node::{complete, validate_sizes};

use crate::input::InputError;
use crate::view::entry::Entry;

/// Records which format a node comes from, and what was found in it. `remark` says what had to be
/// inferred.
pub(super) fn set_source(node: &mut Node, format: &str, remark: Option<&str>) {
    let gpus = counted(node.devices.len(), "GPU");
    let nics = counted(node.nics.len(), "NIC");
    let detail = match remark {
        Some(remark) => format!("{gpus}, {nics}; {remark}"),
        None => format!("{gpus}, {nics}"),
    };
    node.sources = vec![Source {
        name: format.into(),
        state: SourceState::Active.into(),
        detail,
    }];
}

/// An entry for each node. One alone is called `name`, and several are numbered from 1.
pub(super) fn entries(name: &str, nodes: Vec<Node>) -> Result<Vec<Entry>, InputError> {
    let is_alone = nodes.len() == 1;
    let mut entries = Vec::new();
    for (number, node) in (1..).zip(nodes) {
        let name = if is_alone {
            name.into()
        } else {
            format!("{name}-{number}")
        };
        entries.push(entry(name, node)?);
    }
    Ok(entries)
}

fn entry(name: String, mut node: Node) -> Result<Entry, InputError> {
    node.agent = Some(Agent {
        origin: Origin::Imported.into(),
        ..Agent::default()
    });
    // Completing a node compares all pairs of its parts, so their number is checked first.
    validate_sizes(&node).map_err(|excess| InputError::too_large(excess.to_string()))?;
    complete(&mut node);
    let message = ClusterNode {
        name,
        node: Some(node),
        ..ClusterNode::default()
    };
    Entry::from_message(message).map_err(|failure| InputError::invalid(failure.detail))
}
