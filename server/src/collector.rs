//! Sources run in child processes, because vendor code hangs, crashes and holds GPUs open.
//!
//! Such a process is a collector, and each thing that it reads on a thread of its own, usually a
//! GPU, is a unit. [`child`] is the collector's side, and [`supervisor`] is the agent's.

pub mod child;
mod handle;
mod patience;
mod process;
mod successor;
pub mod supervisor;
mod units;

/// A unit is polled twice a second, and is stale after this long without a good answer.
pub const STALE_AFTER_MS: u64 = 2500;
