//! What follows from a view: findings, usable GPUs, changes and domains.

mod across_nodes;
pub mod assessment;
pub mod check;
mod declared;
pub mod diff;
pub mod domains;
mod report;
pub mod summary;
