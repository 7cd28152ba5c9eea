//! Calls and streams to agents.

pub mod client;
pub mod connection;
mod events;
pub mod failure;
pub mod options;
pub mod streams;
