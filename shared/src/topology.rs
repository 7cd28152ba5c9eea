//! How a node is wired, and the bandwidths that follow from it.

pub mod domain;
pub mod events;
pub mod graph;
pub mod interconnect;
pub mod labels;
pub mod network;
pub mod node;
pub mod nvlink;
pub mod pcie;
pub mod replies;
pub mod status;
pub mod wiring;
