//! One module for each command. Each `run` gives the exit status.

pub mod bind;
pub mod certs;
pub mod check;
pub mod devices;
pub mod diff;
pub mod domains;
pub mod explain;
pub mod export;
pub mod fabric;
pub mod gpc;
pub mod graph;
pub mod interconnects;
pub mod links;
pub mod matrix;
pub mod ping;
pub mod place;
pub mod serve;
pub mod snapshot;
pub mod status;
pub mod telemetry;
pub mod top;
pub mod watch;

/// What nearly every command uses.
mod prelude {
    pub use std::io::Write;

    pub use anyhow::{Context as _, Result, bail, ensure};
    pub use gputopo_proto::v1::*;
    pub use gputopo_shared::runtime::cli::exit;
    pub use gputopo_shared::text::{counted, printable, word};
    pub use serde_json::json;

    pub use crate::cli::args::Format;
    pub use crate::cli::context::{Context, Selected, remark};
    pub(crate) use crate::cli::table::{Cell, Table, cells};
    pub(super) use crate::cli::{json, units};
    pub use crate::view::cluster::Cluster;
}
