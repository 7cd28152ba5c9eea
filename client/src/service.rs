//! A live cluster as the `ClusterTopology` gRPC service, which is what `topoctl serve` runs.
//!
//! ```no_run
//! use gputopo_client::Client;
//! use gputopo_client::service::{Options, Server};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let members = "127.1.0.[1-4]".parse()?;
//! let options = Options::new(vec!["127.0.0.1:9472".parse()?]);
//! let server = Server::bind(Client::default(), members, options)?;
//! server.run_until(std::future::pending()).await?;
//! # Ok(())
//! # }
//! ```

mod catalogue;
mod event_log;
mod lists;
mod paging;
mod place;
mod relay;
mod rpcs;
mod server;
mod summary;
mod view;
mod views;
mod watch;

pub use gputopo_shared::runtime::listener::{ListenAddress, ListenError};
pub use server::{Options, ServeError, Server};
