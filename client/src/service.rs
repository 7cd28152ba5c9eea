//! A live cluster as the `ClusterTopology` gRPC service.

mod rpcs;
mod watch;

pub use rpcs::Service;
