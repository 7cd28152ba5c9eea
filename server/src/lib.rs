//! `topod`: reads one node's GPUs, and serves them as the `GpuTopology` gRPC service.
//!
//! Data flows one way. `sources` run in `collector` processes, `state` joins their reports into a
//! node, `memory` adds its past and judges it, the `hub` holds it encoded, and `outputs` answer from
//! there. `simulate` takes the place of the collectors.

mod agent;
mod cli;
mod collector;
mod hub;
mod memory;
mod outputs;
mod simulate;
mod sources;
mod state;

pub use cli::main;
