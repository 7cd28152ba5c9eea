//! Which nodes there are, and how the site groups them.

pub mod groups;
pub mod hosts;
pub mod members;
