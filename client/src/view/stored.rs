//! A node as a view holds it.

use gputopo_proto::Encoded;
use gputopo_proto::v1::Node;
use lz4_flex::block::{compress_prepend_size, decompress_size_prepended};
use prost::Message;

pub enum StoredNode {
    /// This takes a quarter of the memory of the decoded node.
    Plain(Encoded<Node>),
    /// A node's GPUs and links are so alike that this takes far less again. It is worth its time
    /// only for a view that lasts.
    Compressed(Box<[u8]>),
}

impl StoredNode {
    pub fn plain(node: &Node) -> Self {
        Self::Plain(Encoded::new(node))
    }

    pub fn compressed(node: &Node) -> Self {
        // A copy frees the compressor's larger buffer whole, where shrinking it would leave a hole.
        Self::Compressed(compress_prepend_size(&node.encode_to_vec())[..].into())
    }

    pub fn encoded(&self) -> Encoded<Node> {
        match self {
            Self::Plain(encoded) => encoded.clone(),
            // We have compressed it ourselves, so this cannot fail.
            Self::Compressed(bytes) => {
                Encoded::from_bytes(decompress_size_prepended(bytes).unwrap_or_default().into())
            }
        }
    }
}
