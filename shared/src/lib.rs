//! The rules that the agent and the client must agree on, each written once.

pub mod atomic_file;
#[cfg(feature = "cli")]
pub mod cli;
pub mod descriptors;
pub mod domain;
pub mod gpu_set;
pub mod graph;
pub mod id_set;
pub mod interconnect;
pub mod labels;
#[cfg(feature = "listener")]
pub mod listener;
pub mod mask;
pub mod network;
pub mod node;
pub mod nvlink;
pub mod pci_address;
pub mod pcie;
pub mod replies;
pub mod selector;
pub mod text;
#[cfg(feature = "tls")]
pub mod tls;
pub mod wiring;
pub mod xid;

/// The agent's TCP port, unless told otherwise.
pub const DEFAULT_PORT: u16 = 9470;

/// The socket that the packaged agent serves to local callers.
pub const LOCAL_SOCKET: &str = "/run/gputopo/topod.sock";

/// The most GPUs that one node may have. Sets of a node's GPUs fit a `u64`.
pub const MAX_GPUS_PER_NODE: usize = 64;
