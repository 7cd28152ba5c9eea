//! What the agent is told on its command line.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use gputopo_proto::v1::Vendor;
use gputopo_shared::runtime::listener::ListenAddress;

use super::state_dir::StateDirArg;
use crate::outputs::metrics::MetricNames;
use crate::sources::opened::Roots;

#[derive(Args)]
pub struct AgentArgs {
    /// Where to serve gRPC: HOST:PORT or unix:PATH; may be repeated
    #[arg(
        long,
        value_name = "ADDR",
        value_delimiter = ',',
        default_value = "127.0.0.1:9470"
    )]
    pub listen: Vec<ListenAddress>,
    /// Where to serve Prometheus metrics, at /metrics
    #[arg(long, value_name = "ADDR")]
    pub metrics_listen: Option<ListenAddress>,
    /// Whose metric names and labels to serve
    #[arg(long, value_name = "NAMES", default_value = "gputopo")]
    pub metrics_names: MetricNames,
    /// The vendors to look for
    #[arg(
        long,
        value_name = "VENDOR",
        value_delimiter = ',',
        default_value = "nvidia,amd"
    )]
    pub backend: Vec<Backend>,
    /// The name to report in place of the host name
    #[arg(long, value_name = "NAME")]
    pub node_name: Option<String>,
    /// What this node should have, and which findings to ignore or weigh otherwise
    #[arg(long, value_name = "FILE")]
    pub expect: Option<PathBuf>,
    /// Keep this Node Feature Discovery file current with the node's labels
    #[arg(long, value_name = "FILE")]
    pub feature_file: Option<PathBuf>,
    #[command(flatten)]
    pub roots: Roots,
    #[command(flatten)]
    state: StateDirArg,
}

impl AgentArgs {
    pub fn state_dir(&self) -> PathBuf {
        self.state.resolve(&self.roots.sysfs_root)
    }
}

#[derive(ValueEnum, Clone, Copy, PartialEq, Eq)]
pub enum Backend {
    Nvidia,
    Amd,
}

impl Backend {
    pub fn vendor(&self) -> Vendor {
        match self {
            Self::Nvidia => Vendor::Nvidia,
            Self::Amd => Vendor::Amd,
        }
    }
}
