//! The rules that the agent and the client must agree on, each written once.
//!
//! Each module uses only those before it: [`text`], [`ids`], [`topology`], [`health`], [`runtime`].

pub mod health;
pub mod ids;
pub mod runtime;
pub mod text;
pub mod topology;

/// The agent's TCP port, unless told otherwise.
pub const DEFAULT_PORT: u16 = 9470;

/// The socket that the packaged agent serves to local callers.
pub const LOCAL_SOCKET: &str = "/run/gputopo/topod.sock";

/// The most GPUs that one node may have, which is what a [`ids::gpu_set::GpuSet`] can hold.
pub const MAX_GPUS_PER_NODE: usize = 64;
