//! What follows from a view: findings, changes and domains.

pub mod check;
pub mod diff;
pub mod domains;
