//! Pictures of a node and of a cluster's domains, in Graphviz's DOT language.
//!
//! Only a finding marks a part as faulty. A failure is red, a warning is orange, and what could not
//! be told is grey. A faulty link is always red.

mod domains;
mod dot;
mod hardware;
mod links;
mod pcie;

pub use domains::cluster;
pub use hardware::node;
