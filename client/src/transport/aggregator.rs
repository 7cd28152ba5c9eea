//! Calls and streams to `topoctl serve`, in place of each agent.

mod calls;
mod mirror;
mod samples;

pub use calls::{Aggregator, AggregatorError, Replies, present_freshness};
