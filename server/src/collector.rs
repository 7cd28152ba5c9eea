//! Sources run in child processes, because vendor code hangs, crashes and holds GPUs open.

pub mod child;
mod process;
mod successor;
pub mod supervisor;
