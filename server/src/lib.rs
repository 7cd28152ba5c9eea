//! `topod`: reads one node's GPUs, and serves them as the `GpuTopology` gRPC service.
//!
//! Data flows one way: `sources` run in `collector` processes, `state` joins their reports into a
//! node, the `hub` holds it encoded, and `service` and `metrics` answer from there.

mod agent;
mod cli;
mod collector;
mod feature_file;
mod hub;
mod metrics;
mod service;
mod simulate;
mod sources;
mod state;

pub use cli::main;
