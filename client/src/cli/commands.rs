//! One module for each command. Each `run` gives the exit status.

pub mod bind;
pub mod certs;
pub mod check;
pub mod devices;
pub mod diff;
pub mod domains;
pub mod events;
pub mod expect;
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
