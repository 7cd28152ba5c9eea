//! Starts the real binaries, and reads what they say.

mod agent;
pub mod amd_board;
pub mod board;
pub mod fabric;
mod fleet;
mod lines;
mod port;
mod process;
mod service;
mod waiting;

pub use agent::{Agent, Machine, h100s, mesh_of_four};
pub use fleet::{Fleet, tls_flags};
pub use lines::Lines;
pub use port::reserved_address;
pub use process::{Output, Process, binary, run, topoctl, topoctl_command, with_descriptor_limit};
pub use service::{Aggregator, connect, patient_client};
pub use waiting::{PATIENCE, eventually, eventually_async, in_time};
