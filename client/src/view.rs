//! What is known of a cluster: once, or kept current.

pub mod cluster;
pub mod entry;
pub mod facts;
mod fetch;
pub mod live;
pub mod node_data;
#[cfg(feature = "cli")]
mod relayed;
pub mod stored;
pub mod traits;
pub mod update;
