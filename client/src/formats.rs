//! Files that are read and written.

pub mod export;
pub mod graphviz;
pub mod import;
pub mod snapshot;
