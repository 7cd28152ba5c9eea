//! The ways in which the hub's node leaves the agent.

pub mod feature_file;
pub mod grpc;
pub mod metrics;
