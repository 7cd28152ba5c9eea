//! Mutual TLS, from PEM files that may be replaced while the program runs.
//!
//! Name the files in a [`TlsFiles`], and load them with [`ClientTls::client`] or
//! [`ServerTls::server`].
#![deny(missing_docs)]

mod config;
mod expiry;
mod files;
mod provider;
mod rotating;
mod verify;

pub use config::{ClientTls, ServerTls};
pub use files::{TlsError, TlsFiles};
pub use rotating::Rotating;
pub use verify::SERVICE_NAME;
