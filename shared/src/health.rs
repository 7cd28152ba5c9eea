//! Whether a node is fit for jobs.

pub mod xid;
