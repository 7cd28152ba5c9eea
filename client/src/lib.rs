//! Many gputopo agents as one cluster.
//!
//! ```no_run
//! use gputopo_client::{Client, check, hosts};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let cluster = Client::default().fetch(hosts::parse("127.1.0.[1-4]")?).await;
//! for finding in check::run(&cluster, &check::Options::default()).findings {
//!     println!("{}: {}", finding.node, finding.message);
//! }
//! # Ok(())
//! # }
//! ```

pub mod check;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod client;
mod cluster;
mod connection;
pub mod diff;
pub mod domains;
mod entry;
pub mod export;
pub mod graphviz;
mod groups;
pub mod hosts;
pub mod import;
mod input;
mod live;
mod members;
pub mod place;
pub mod snapshot;
mod streams;

pub use client::{Client, Options};
pub use cluster::Cluster;
pub use connection::{Connection, Failure, FailureKind};
pub use entry::Entry;
pub use gputopo_proto::v1 as proto;
pub use gputopo_shared::ids::gpu_set::GpuSet;
pub use gputopo_shared::ids::selector::GpuSelector;
pub use gputopo_shared::runtime::tls::{ClientTls, TlsFiles};
pub use gputopo_shared::topology::graph::LinkGraph;
pub use groups::Groups;
pub use input::InputError;
pub use live::LiveCluster;
pub use members::Members;
pub use streams::{NodeStream, Update};
