//! The `gputopo.v1` API: its messages, their canonical JSON, and gRPC clients and servers.

mod codec;
mod encoded;
mod nesting;
mod placement;

pub use encoded::Encoded;
pub use placement::HeldEntry;

/// Messages, and services that take and give them.
#[allow(clippy::all)]
pub mod v1 {
    include!(concat!(env!("OUT_DIR"), "/gputopo.v1.rs"));
    include!(concat!(env!("OUT_DIR"), "/gputopo.v1.serde.rs"));
}

/// The services of [`v1`] with every reply, and the request of `Place`, left [`Encoded`]. On the network the two are the same.
#[allow(clippy::all)]
pub mod wire {
    include!(concat!(env!("OUT_DIR"), "/wire/gputopo.v1.rs"));
}

/// The API's `FileDescriptorSet`, for reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
