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

#![deny(missing_docs)]

mod analysis;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod discovery;
mod formats;
mod input;
pub mod place;
#[cfg(feature = "service")]
pub mod service;
mod transport;
mod view;

pub use analysis::assessment::{AssessedNode, Assessment};
pub use analysis::summary::{NodeKind, NodeSummary, Summary, Tally};
pub use analysis::{check, diff, domains};
pub use discovery::groups::Groups;
pub use discovery::hosts;
pub use discovery::members::Members;
pub use formats::{export, graphviz, import, snapshot};
pub use gputopo_proto::v1 as proto;
pub use gputopo_shared::health::{Expectations, ExpectationsError, Fitness};
pub use gputopo_shared::ids::gpu_set::GpuSet;
pub use gputopo_shared::ids::pci_address::{InvalidPciAddress, PciAddress};
pub use gputopo_shared::ids::selector::{GpuSelector, InvalidSelector};
pub use gputopo_shared::runtime::tls::{ClientTls, TlsError, TlsFiles};
pub use gputopo_shared::topology::graph::{Bundle, LinkGraph};
pub use input::{InputError, InputErrorKind};
pub use transport::client::Client;
pub use transport::connection::Connection;
pub use transport::failure::{Failure, FailureKind};
pub use transport::options::Options;
pub use transport::streams::{NodeStream, Update};
pub use view::cluster::Cluster;
pub use view::entry::Entry;
pub use view::live::LiveCluster;
