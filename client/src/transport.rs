//! Calls and streams to agents.

pub mod client;
pub mod connection;
pub mod failure;
pub mod options;
pub mod streams;
