//! Sources run in child processes, because vendor code hangs, crashes and holds GPUs open.

pub mod child;
pub mod protocol;
pub mod supervisor;
