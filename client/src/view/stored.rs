//! A node as a view holds it.

use std::collections::HashMap;
use std::sync::Arc;

use gputopo_proto::Encoded;
use gputopo_proto::v1::Node;
use lz4_flex::block::{compress_prepend_size_with_dict, decompress_size_prepended_with_dict};
use prost::Message;

/// Agents name the models, so their number needs a limit.
const MAX_PATTERNS: usize = 64;

pub enum StoredNode {
    /// This takes a quarter of the memory of the decoded node.
    Plain(Encoded<Node>),
    /// Nodes of one model are so alike that this takes far less again. It is worth its time only for
    /// a view that lasts.
    Compressed {
        bytes: Box<[u8]>,
        pattern: Arc<[u8]>,
    },
}

impl StoredNode {
    pub fn plain(node: &Node) -> Self {
        Self::Plain(Encoded::new(node))
    }

    pub fn encoded(&self) -> Encoded<Node> {
        match self {
            Self::Plain(encoded) => encoded.clone(),
            Self::Compressed { bytes, pattern } => {
                // We have compressed it ourselves, so this cannot fail.
                let plain = decompress_size_prepended_with_dict(bytes, pattern);
                Encoded::from_bytes(plain.unwrap_or_default().into())
            }
        }
    }
}

/// Compresses each node against the first that it has seen of the same model.
#[derive(Default)]
pub struct Compressor {
    patterns_by_model: HashMap<String, Arc<[u8]>>,
}

impl Compressor {
    pub(super) fn compress(&mut self, node: &Node) -> StoredNode {
        let plain = node.encode_to_vec();
        if self.patterns_by_model.len() >= MAX_PATTERNS {
            self.patterns_by_model.clear();
        }
        let model = node.devices.first().map(|gpu| gpu.model.clone());
        let pattern = self
            .patterns_by_model
            .entry(model.unwrap_or_default())
            .or_insert_with(|| plain[..].into());
        StoredNode::Compressed {
            // A copy frees the compressor's larger buffer whole, where shrinking would leave a hole.
            bytes: compress_prepend_size_with_dict(&plain, pattern)[..].into(),
            pattern: pattern.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use gputopo_proto::v1::Device;

    use super::*;

    #[test]
    fn every_node_comes_back_as_it_was_whatever_it_was_compressed_against() {
        let mut random = fastrand::Rng::with_seed(3);
        let mut compressor = Compressor::default();
        let mut stored = vec![(Node::default(), compressor.compress(&Node::default()))];
        for _ in 0..300 {
            let gpu = Device {
                model: random.usize(..2 * MAX_PATTERNS).to_string(),
                uuid: random.u64(..).to_string().repeat(random.usize(..2000)),
                ..Device::default()
            };
            let node = Node {
                devices: vec![gpu; random.usize(..4)],
                ..Node::default()
            };
            let compressed = compressor.compress(&node);
            stored.push((node, compressed));
        }
        for (node, compressed) in stored {
            assert!(compressed.encoded().to_message().unwrap() == node);
        }
    }
}
