//! The command line. Each command's own options are with the command.

use anyhow::{Result, bail};
use clap::parser::ValueSource;
use clap::{ArgMatches, Parser, Subcommand};
use gputopo_shared::runtime::cli::{LogArgs, SecurityArgs, SelfDescription};

use super::commands::{
    certs, check, devices, diff, events, expect, explain, export, fabric, graph, interconnects,
    links, matrix, ping, place, serve, snapshot, telemetry,
};
use super::options::{Common, Format};

const EXAMPLES: &str = "\
Examples:
  topoctl matrix
  topoctl status --nodes 'gpu[001-128]'
  topoctl check --nodes @all.txt -o hostlist
  topoctl status --cluster gputopo-aggregator.gputopo.svc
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
    /// List what has happened, from the agents' records
    Events(events::Args),
    /// A live view of the cluster that drills down to nodes, GPUs and links
    Top,
    /// Find what slows or kills jobs
    Check(check::Args),
    /// Write an expectations file from sound nodes
    Expect(expect::Args),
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
    Ping(ping::Args),
    /// Create an authority, and certificates for agents and clients
    Certs(certs::Args),
    #[command(flatten)]
    Describe(SelfDescription),
}

impl Topoctl {
    /// Refuses a shared flag that was typed for a command that would ignore it. A value from the
    /// environment is meant for all commands, so it is dropped where it does not apply.
    pub fn settled(mut self, matches: &ArgMatches) -> Result<Self> {
        self.common.nodes_were_typed = was_typed(matches, "nodes");
        if let Some(refusal) = self.refusal_of_cluster() {
            if was_typed(matches, "cluster") {
                bail!(refusal);
            }
            self.common.cluster = None;
        }
        if let Some(refusal) = self.command.refusal_of_gpu() {
            if was_typed(matches, "gpu") {
                bail!(refusal);
            }
            self.common.gpu.clear();
        }
        if let Some(refusal) = self.command.refusal_of_format(self.common.output) {
            if was_typed(matches, "output") {
                bail!(refusal);
            }
            self.common.output = Format::Table;
        }
        Ok(self)
    }

    /// Why `--cluster` does not go with the rest of the command line. `None` if it does.
    fn refusal_of_cluster(&self) -> Option<&'static str> {
        Some(match self.command {
            Command::Serve(_) => "`serve` watches the agents of --nodes, and takes no --cluster",
            Command::Certs(_) | Command::Describe(_) => {
                "this command asks no node, and takes no --cluster"
            }
            Command::Ping(_) if self.common.nodes_were_typed => {
                "`ping` asks the aggregator of --cluster or the agents of --nodes, and not both; \
                 `status` shows which agents the aggregator reaches"
            }
            _ if !self.common.from.is_empty() => {
                "the nodes come either from the files of --from or from --cluster, and not both"
            }
            _ => return None,
        })
    }
}

fn was_typed(matches: &ArgMatches, flag: &str) -> bool {
    matches.value_source(flag) == Some(ValueSource::CommandLine)
}

const EXPORT_REFUSAL: &str =
    "`export` writes whole nodes in the scheduler's own format, and takes no --gpu or -o";

impl Command {
    /// Why the command refuses `--gpu`. `None` if it accepts it.
    fn refusal_of_gpu(&self) -> Option<&'static str> {
        Some(match self {
            Self::Explain(args) if args.names_gpus() => {
                "`explain` takes its GPUs either as NODE:GPUS or from --gpu, and not both"
            }
            Self::Snapshot(_) => "a snapshot holds whole nodes, and takes no --gpu",
            Self::Graph(_) => "`graph` draws whole nodes, and takes no --gpu",
            Self::Expect(_) => "`expect` describes whole nodes, and takes no --gpu",
            Self::Top => "`top` shows whole nodes, and takes no --gpu",
            Self::Place(_) => "`place` takes --gpus COUNT; to name GPUs, use --include or --busy",
            Self::Export(_) => EXPORT_REFUSAL,
            Self::Serve(_) => "`serve` serves whole nodes, and takes no --gpu",
            Self::Ping(_) => "`ping` asks only whether agents are serving, and takes no --gpu",
            Self::Certs(_) | Self::Describe(_) => "this command asks no node, and takes no --gpu",
            Self::Status
            | Self::Devices(_)
            | Self::Links(_)
            | Self::Matrix(_)
            | Self::Gpc
            | Self::Fabric(_)
            | Self::Domains
            | Self::Interconnects(_)
            | Self::Telemetry(_)
            | Self::Watch
            | Self::Events(_)
            | Self::Check(_)
            | Self::Diff(_)
            | Self::Bind
            | Self::Explain(_) => return None,
        })
    }

    /// Why the command does not write this format. `None` if it does.
    fn refusal_of_format(&self, format: Format) -> Option<&'static str> {
        Some(match self {
            Self::Check(_) | Self::Place(_) | Self::Explain(_) => return None,
            Self::Snapshot(_) if format == Format::Json => return None,
            Self::Snapshot(_) => "a snapshot is always JSON, and takes no other -o",
            Self::Graph(_) => "`graph` always writes Graphviz's DOT, and takes no -o",
            Self::Top => "`top` draws on the terminal, and takes no -o",
            Self::Export(_) => EXPORT_REFUSAL,
            Self::Expect(_) | Self::Serve(_) | Self::Certs(_) | Self::Describe(_) => {
                "this command has no choice of format, and takes no -o"
            }
            _ if format == Format::Hostlist => "-o hostlist is only for `check` and `place`",
            _ => return None,
        })
    }
}
