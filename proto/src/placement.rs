//! Reading a request for a placement, and writing its answer, a piece at a time.

use std::borrow::Borrow;

use prost::encoding::{self, DecodeContext};
use prost::{DecodeError, Message};

use crate::Encoded;
use crate::v1::{NodeGpus, PlaceRequest, PlaceResponse, PlacedGpu, PlacedNode, Placement};

const REQUEST_BUSY: u32 = 6;
const REQUEST_ALLOCATIONS: u32 = 15;
const RESPONSE_PLACEMENT: u32 = 1;
const PLACEMENT_NODES: u32 = 1;
const NODE_GPUS: u32 = 2;

/// An entry of one of a request's two lists of what other jobs hold.
pub enum HeldEntry<'a> {
    /// It is from `busy`.
    Busy(&'a NodeGpus),
    /// It is from `allocations`.
    Allocation(&'a NodeGpus),
}

impl Encoded<PlaceRequest> {
    /// Decodes all but `busy` and `allocations`, whose entries go to `visit` one by one.
    pub fn read<Error: From<DecodeError>>(
        &self,
        mut visit: impl FnMut(HeldEntry) -> Result<(), Error>,
    ) -> Result<PlaceRequest, Error> {
        let mut request = PlaceRequest::default();
        let mut entry = NodeGpus::default();
        for mut rest in self.parts() {
            while !rest.is_empty() {
                let context = DecodeContext::default();
                let (tag, wire_type) = encoding::decode_key(&mut rest)?;
                if tag != REQUEST_BUSY && tag != REQUEST_ALLOCATIONS {
                    request.merge_field(tag, wire_type, &mut rest, context)?;
                    continue;
                }
                entry.clear();
                encoding::message::merge(wire_type, &mut entry, &mut rest, context)?;
                visit(match tag {
                    REQUEST_BUSY => HeldEntry::Busy(&entry),
                    _ => HeldEntry::Allocation(&entry),
                })?;
            }
        }
        Ok(request)
    }
}

impl Encoded<Placement> {
    /// Adds to its field `nodes` a node that has these GPUs too.
    pub fn add_node(
        &mut self,
        node: &PlacedNode,
        gpus: impl Iterator<Item: Borrow<Encoded<PlacedGpu>>>,
    ) {
        let gpus: Vec<_> = gpus.collect();
        let gpus = gpus.iter().map(Borrow::borrow);
        let of_gpus = gpus
            .clone()
            .map(|gpu| encoding::message::encoded_len(NODE_GPUS, gpu));
        let bytes = self.begin_field(PLACEMENT_NODES, node.encoded_len() + of_gpus.sum::<usize>());
        node.encode_raw(bytes);
        for gpu in gpus {
            encoding::message::encode(NODE_GPUS, gpu, bytes);
        }
    }
}

impl Encoded<PlaceResponse> {
    /// Sets its field `placement`.
    pub fn set_placement(&mut self, placement: &Encoded<Placement>) {
        self.embed(RESPONSE_PLACEMENT, placement);
    }
}
