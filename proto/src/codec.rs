//! Protobuf with buffers that grow on demand. The default is 16 KiB for every stream, used or not.

use std::marker::PhantomData;

use prost::Message;
use tonic::Status;
use tonic::codec::{BufferSettings, Codec, EncodeBuf, Encoder};
use tonic_prost::ProstDecoder;

const FIRST_BUFFER_BYTES: usize = 128;
/// Each message is sent by itself, so that a slow reader's backlog never enlarges the buffer.
const BATCH_BYTES: usize = 1;

/// A buffer that is one byte short doubles, and a stream's messages differ a little in size.
const ROOM_TO_GROW_BYTES: usize = 1024;

pub struct LeanCodec<Sent, Received>(PhantomData<fn(Sent) -> Received>);

impl<Sent, Received> Default for LeanCodec<Sent, Received> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<Sent: Message + 'static, Received: Message + Default + 'static> Codec
    for LeanCodec<Sent, Received>
{
    type Encode = Sent;
    type Decode = Received;
    type Encoder = Self;
    type Decoder = ProstDecoder<Received>;

    fn encoder(&mut self) -> Self::Encoder {
        Self::default()
    }

    fn decoder(&mut self) -> Self::Decoder {
        ProstDecoder::new(BufferSettings::new(FIRST_BUFFER_BYTES, BATCH_BYTES))
    }
}

impl<Sent: Message, Received> Encoder for LeanCodec<Sent, Received> {
    type Item = Sent;
    type Error = Status;

    fn encode(&mut self, message: Sent, buffer: &mut EncodeBuf) -> Result<(), Status> {
        let length = message.encoded_len();
        if length > FIRST_BUFFER_BYTES / 2 {
            buffer.reserve(length.next_multiple_of(ROOM_TO_GROW_BYTES));
        }
        message
            .encode(buffer)
            .map_err(|error| Status::internal(error.to_string()))
    }

    fn buffer_settings(&self) -> BufferSettings {
        BufferSettings::new(FIRST_BUFFER_BYTES, BATCH_BYTES)
    }
}
