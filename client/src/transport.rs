//! Calls and streams to agents, and to an aggregator.

#[cfg(feature = "cli")]
pub mod aggregator;
pub mod client;
pub mod connection;
mod events;
#[cfg(feature = "service")]
mod fabric;
pub mod failure;
mod lending;
pub mod options;
pub mod streams;
