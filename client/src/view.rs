//! What is known of a cluster: once, or kept current.

pub mod cluster;
pub mod entry;
mod fetch;
pub mod live;
