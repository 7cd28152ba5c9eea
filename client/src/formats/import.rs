//! Clusters from files: snapshots, `nvidia-smi topo -m` output, and NCCL or RCCL topology XML.
//! What a format lacks stays unknown.

mod nccl_xml;
mod smi_links;
mod smi_matrix;

use std::path::Path;

use gputopo_proto::v1::{Agent, ClusterNode, Node, Origin, Source, SourceState};

use crate::formats::snapshot;
use crate::input::{InputError, MIB, decode, invalid, read_text};
use crate::view::entry::Entry;

/// A snapshot of 10,000 nodes takes about 450 MiB.
const MAX_SNAPSHOT_BYTES: u64 = 2048 * MIB;
const MAX_PASTE_BYTES: u64 = 8 * MIB;

/// The nodes in a file of any of the three formats; `-` is standard input. A node with no name of
/// its own takes the file's stem.
pub fn read(path: &Path) -> Result<Vec<Entry>, InputError> {
    let stem = path
        .file_stem()
        .filter(|stem| *stem != "-")
        .map_or("stdin".into(), |stem| stem.to_string_lossy());
    let limit_for = |start: &[u8]| {
        if is_json(&decode(start)) {
            MAX_SNAPSHOT_BYTES
        } else {
            MAX_PASTE_BYTES
        }
    };
    read_text(path, limit_for)
        .and_then(|text| parse(&stem, &text))
        .map_err(|error| error.at(path.display()))
}

fn is_json(text: &str) -> bool {
    text.trim_start().starts_with('{')
}

pub fn parse(name: &str, text: &str) -> Result<Vec<Entry>, InputError> {
    if is_json(text) {
        return snapshot::parse(text);
    }
    let nodes = match nccl_xml::find(text) {
        Some(start) => nccl_xml::parse(text, start)?,
        None if text.contains("GPU") => vec![smi_matrix::parse(text)?],
        None => {
            return invalid!("not a snapshot, `nvidia-smi topo -m` output, or NCCL topology XML");
        }
    };
    let is_alone = nodes.len() == 1;
    let entry = |(mut node, number): (Node, u32)| {
        node.agent = Some(Agent {
            origin: Origin::Imported.into(),
            ..Agent::default()
        });
        gputopo_shared::topology::node::validate_sizes(&node).map_err(InputError::invalid)?;
        gputopo_shared::topology::node::complete(&mut node);
        let name = if is_alone {
            name.into()
        } else {
            format!("{name}-{number}")
        };
        Entry::from_message(ClusterNode {
            name,
            node: Some(node),
            ..ClusterNode::default()
        })
        .map_err(|failure| InputError::invalid(failure.detail))
    };
    nodes.into_iter().zip(1..).map(entry).collect()
}

fn source(format: &str, detail: String) -> Vec<Source> {
    vec![Source {
        name: format.into(),
        state: SourceState::Active.into(),
        detail,
    }]
}
