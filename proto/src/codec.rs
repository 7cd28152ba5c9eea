//! A protobuf codec whose buffers grow on demand. tonic's own takes 16 KiB for every stream,
//! whether it is used or not.

use std::marker::PhantomData;

use prost::Message;
use tonic::Status;
use tonic::codec::{BufferSettings, Codec, EncodeBuf, Encoder};
use tonic_prost::ProstDecoder;

const FIRST_BUFFER_BYTES: usize = 128;
/// Each message is sent by itself, so that a slow reader's backlog never enlarges the buffer.
const BATCH_BYTES: usize = 1;

/// A message that is longer than this gets room reserved for it.
const SMALL_MESSAGE_BYTES: usize = FIRST_BUFFER_BYTES / 2;

/// Room is reserved in steps of this size. A stream's messages differ a little in size, and a
/// buffer that is one byte short would double.
const ROOM_TO_GROW_BYTES: usize = 1024;

fn buffer_settings() -> BufferSettings {
    BufferSettings::new(FIRST_BUFFER_BYTES, BATCH_BYTES)
}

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
        ProstDecoder::new(buffer_settings())
    }
}

impl<Sent: Message, Received> Encoder for LeanCodec<Sent, Received> {
    type Item = Sent;
    type Error = Status;

    fn encode(&mut self, message: Sent, buffer: &mut EncodeBuf) -> Result<(), Status> {
        let length = message.encoded_len();
        if length > SMALL_MESSAGE_BYTES {
            buffer.reserve(length.next_multiple_of(ROOM_TO_GROW_BYTES));
        }
        message
            .encode(buffer)
            .map_err(|error| Status::internal(error.to_string()))
    }

    fn buffer_settings(&self) -> BufferSettings {
        buffer_settings()
    }
}
