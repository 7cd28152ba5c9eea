//! Messages that are kept as their bytes.

use std::marker::PhantomData;

use bytes::{Buf, BufMut, Bytes};
use prost::encoding::{self, DecodeContext, WireType, skip_field};
use prost::{DecodeError, Message};

/// A message `M` in wire form: cheap to clone and to send, and a quarter of its decoded size.
#[derive(Debug)]
pub struct Encoded<M> {
    /// The large part, which all clones share.
    shared: Bytes,
    /// What [`Self::with`] has added to this clone alone.
    own: Vec<u8>,
    message: PhantomData<fn() -> M>,
}

impl<M: Message + Default> Encoded<M> {
    /// Encodes `message`.
    pub fn new(message: &M) -> Self {
        Self {
            shared: message.encode_to_vec().into(),
            ..Self::default()
        }
    }

    /// This message with `extra` merged in. Protobuf merges by concatenation, so the large part
    /// is encoded once however many callers get their own small part.
    pub fn with(&self, extra: &M) -> Self {
        let mut merged = self.clone();
        merged.add(extra);
        merged
    }

    /// Merges `extra` into this message.
    pub fn add(&mut self, extra: &M) {
        self.own.extend(extra.encode_to_vec());
    }

    /// Decodes the message. Bytes that came from a peer are checked only now.
    pub fn to_message(&self) -> Result<M, DecodeError> {
        let mut message = M::decode(&self.shared[..])?;
        message.merge(&self.own[..])?;
        Ok(message)
    }
}

impl<M> Encoded<M> {
    /// Takes bytes for a message, without checking them.
    pub fn from_bytes(bytes: Bytes) -> Self {
        Self {
            shared: bytes,
            ..Self::default()
        }
    }

    /// Sets the field `tag`, or adds to it if it is repeated.
    pub(crate) fn embed(&mut self, tag: u32, field: &impl Message) {
        encoding::message::encode(tag, field, &mut self.own);
    }

    /// The same for a field that the caller writes. It must add just `length` bytes to the buffer.
    pub(crate) fn begin_field(&mut self, tag: u32, length: usize) -> &mut Vec<u8> {
        encoding::encode_key(tag, WireType::LengthDelimited, &mut self.own);
        encoding::encode_varint(length as u64, &mut self.own);
        &mut self.own
    }

    /// Makes room for additions, so that a large message is not copied again and again as it grows.
    pub fn reserve(&mut self, bytes: usize) {
        self.own.reserve(bytes);
    }

    /// Its bytes, as two messages that merge into this one.
    pub(crate) fn parts(&self) -> [&[u8]; 2] {
        [&self.shared, &self.own]
    }

    /// The field `tag`, still encoded. It is empty if the message lacks it.
    pub(crate) fn embedded<Field>(&self, tag: u32) -> Result<Encoded<Field>, DecodeError> {
        let context = DecodeContext::default();
        let mut field = Encoded::default();
        for mut rest in self.parts() {
            while !rest.is_empty() {
                let (found, wire_type) = encoding::decode_key(&mut rest)?;
                if found != tag {
                    skip_field(wire_type, found, &mut rest, context.clone())?;
                    continue;
                }
                let mut bytes = Bytes::new();
                encoding::bytes::merge(wire_type, &mut bytes, &mut rest, context.clone())?;
                field.merge(bytes)?;
            }
        }
        Ok(field)
    }
}

impl<M> Clone for Encoded<M> {
    fn clone(&self) -> Self {
        Self {
            shared: self.shared.clone(),
            own: self.own.clone(),
            message: PhantomData,
        }
    }
}

impl<M> Default for Encoded<M> {
    fn default() -> Self {
        Self {
            shared: Bytes::new(),
            own: Vec::new(),
            message: PhantomData,
        }
    }
}

impl<M> Message for Encoded<M> {
    fn encode_raw(&self, buffer: &mut impl BufMut) {
        buffer.put_slice(&self.shared);
        buffer.put_slice(&self.own);
    }

    fn encoded_len(&self) -> usize {
        self.shared.len() + self.own.len()
    }

    // The bytes are copied, because a slice would keep the whole receive buffer alive.
    fn merge(&mut self, buffer: impl Buf) -> Result<(), DecodeError> {
        let mut bytes = Vec::with_capacity(self.encoded_len() + buffer.remaining());
        self.encode_raw(&mut bytes);
        bytes.put(buffer);
        self.shared = bytes.into();
        self.own.clear();
        Ok(())
    }

    // Only a field of another message is merged field by field, and `Encoded` is never read as one.
    fn merge_field(
        &mut self,
        tag: u32,
        wire_type: WireType,
        buffer: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        skip_field(wire_type, tag, buffer, context)
    }

    fn clear(&mut self) {
        *self = Self::default();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::v1::{Freshness, GetTopologyResponse, Node};

    #[test]
    fn parts_read_as_one_message_on_the_other_side() {
        let node = Some(Node {
            switch_pci_addresses: vec!["0000:05:00.0".into()],
            ..Node::default()
        });
        let freshness = Some(Freshness {
            uptime_ms: 7,
            ..Freshness::default()
        });
        let sent = Encoded::new(&GetTopologyResponse {
            node: node.clone(),
            freshness: None,
        })
        .with(&GetTopologyResponse {
            node: None,
            freshness,
        });
        let received = Encoded::<GetTopologyResponse>::decode(&sent.encode_to_vec()[..]).unwrap();
        assert_eq!(
            received.to_message().unwrap(),
            GetTopologyResponse { node, freshness }
        );
    }
}
