//! Calls and streams to agents.

pub mod client;
pub mod connection;
pub mod streams;
