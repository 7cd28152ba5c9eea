//! Starts the real binaries, and reads what they say.

mod agent;
mod fleet;
mod port;
mod process;

pub use agent::{Agent, Machine, h100s, mesh_of_four};
pub use fleet::{Fleet, tls_flags};
pub use port::reserved_address;
pub use process::{Lines, Output, Process, binary, eventually, run, topoctl, topoctl_command};
