//! What both programs need to run as processes: sockets, TLS, files, retries and a command line.

pub mod atomic_file;
pub mod backoff;
#[cfg(feature = "cli")]
pub mod cli;
pub mod descriptors;
#[cfg(feature = "listener")]
pub mod listener;
#[cfg(feature = "tls")]
pub mod tls;
