//! The command line. Each command's own options are with the command.

use std::{path::PathBuf, time::Duration};

use clap::{Args, Parser, Subcommand, ValueEnum};
use gputopo_shared::runtime::cli::{LogArgs, SecurityArgs, SelfDescription};

use super::commands::*;
use crate::discovery::members::Members;
use gputopo_shared::ids::selector::GpuSelector;

const EXAMPLES: &str = "\
Examples:
  topoctl matrix
  topoctl status --nodes 'gpu[001-128]'
  topoctl check --nodes @all.txt -o hostlist
  nvidia-smi topo -m | topoctl check --from -
  topoctl place --gpus 32 --same-domain --nodes @all.txt --busy @busy.txt

Exit status:
  0 fine; 1 a fail finding, or no placement; 2 bad usage or input; 3 a node did not answer, or is stale";

/// Show, check and use the GPU topology of a cluster
#[derive(Parser)]
#[command(name = "topoctl", version, after_help = EXAMPLES)]
pub struct Topoctl {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub common: Common,
    #[command(flatten)]
    pub security: SecurityArgs,
    #[command(flatten)]
    pub log: LogArgs,
}

#[derive(Args)]
#[command(next_help_heading = "Nodes and output")]
pub struct Common {
    /// A Slurm host list, @FILE or dns:NAME; may be repeated [default: the local agent]
    #[arg(long, short, global = true, value_name = "HOSTLIST|@FILE")]
    pub nodes: Vec<Members>,
    /// False when they came from the environment.
    #[arg(skip)]
    pub nodes_were_typed: bool,
    /// Read a snapshot, `nvidia-smi topo -m` output or NCCL XML; `-` is standard input; may be repeated
    #[arg(long, global = true, value_name = "FILE")]
    pub from: Vec<PathBuf>,
    /// Only these GPUs: indexes, ranges such as 0-3, UUIDs or PCI addresses
    #[arg(long, global = true, value_name = "SELECTOR", value_parser = parse_gpus)]
    pub gpu: Vec<GpuList>,
    /// How long to wait for each node
    #[arg(long, global = true, value_name = "DURATION", default_value = "2s", value_parser = parse_duration)]
    pub timeout: Duration,
    /// The output's format
    #[arg(
        long,
        short,
        global = true,
        value_name = "FORMAT",
        default_value = "table"
    )]
    pub output: Format,
    /// The name that agents' certificates must hold [default: gputopo, or the host dialled]
    #[arg(long, global = true, value_name = "NAME", help_heading = "Security")]
    pub tls_server_name: Option<String>,
}

#[derive(Clone)]
pub struct GpuList(pub Vec<GpuSelector>);

fn parse_gpus(list: &str) -> Result<GpuList, gputopo_shared::ids::selector::InvalidSelector> {
    GpuSelector::parse_list(list).map(GpuList)
}

/// Such as `2s` or `100ms`, from a millisecond to a day.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let duration = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    let allowed = Duration::from_millis(1)..=Duration::from_secs(24 * 3600);
    if allowed.contains(&duration) {
        Ok(duration)
    } else {
        Err("it must be from 1ms to 24h".into())
    }
}

#[derive(ValueEnum, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Table,
    /// JSON, or JSON Lines from a command that streams
    Json,
    Csv,
    /// The failed nodes from `check`, or the chosen ones from `place`
    Hostlist,
}

#[derive(Subcommand)]
pub enum Command {
    /// The cluster on one screen
    Status,
    /// GPUs and their partitions, or RDMA NICs
    Devices(devices::Args),
    /// NVLink and XGMI links
    Links(links::Args),
    /// The path between each pair of GPUs, and to each NIC
    Matrix(matrix::Args),
    /// The TPC mask of each GPC, or AMD's shader counts
    Gpc,
    /// Each GPU's standing in its fabric
    Fabric(fabric::Args),
    /// The GPUs that reach each other across nodes
    Domains,
    /// The bandwidth of each kind of interconnect
    Interconnects(interconnects::Args),
    /// Stream readings
    Telemetry(telemetry::Args),
    /// Print changes and events as they happen, a line each
    Watch,
    /// A live view of the cluster that drills down to nodes, GPUs and links
    Top,
    /// Find what slows or kills jobs
    Check(check::Args),
    /// Save the cluster to a file
    Snapshot(snapshot::Args),
    /// What changed between two snapshots, or since one
    Diff(diff::Args),
    /// Draw a node, or the cluster's domains, for Graphviz
    Graph(graph::Args),
    /// Choose the best GPUs for a job
    Place(Box<place::Args>),
    /// Print the environment that binds a job to the GPUs of --gpu, and to their CPUs and NICs
    Bind,
    /// Rate a set of GPUs that someone else chose
    Explain(explain::Args),
    /// Write configuration for Slurm or Kubernetes
    Export(export::Args),
    /// Serve the live cluster to schedulers over gRPC
    Serve(serve::Args),
    /// Ask agents, or `topoctl serve`, whether they are serving; for probes
    Ping,
    /// Create an authority, and certificates for agents and clients
    Certs(certs::Args),
    #[command(flatten)]
    Describe(SelfDescription),
}
