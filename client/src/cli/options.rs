//! The options that all commands share.

use std::path::PathBuf;
use std::time::Duration;

use gputopo_shared::ids::selector::{GpuSelector, InvalidSelector};

use crate::discovery::hosts::Address;
use crate::discovery::members::Members;
use crate::input::InputError;

/// The port of `topoctl serve`, unless it is told otherwise.
pub const AGGREGATOR_PORT: u16 = 9472;

const SHORTEST_DURATION: Duration = Duration::from_millis(1);
const LONGEST_DURATION: Duration = Duration::from_secs(24 * 3600);

#[derive(clap::Args)]
#[command(next_help_heading = "Nodes and output")]
pub struct Common {
    /// A Slurm host list, @FILE or dns:NAME; may be repeated [default: the local agent]
    #[arg(long, short, global = true, value_name = "HOSTLIST|@FILE")]
    pub nodes: Vec<Members>,
    /// Whether `nodes` came from the command line, and not from the environment.
    #[arg(skip)]
    pub nodes_were_typed: bool,
    /// Ask this `topoctl serve` in place of each agent: HOST, HOST:PORT or unix:PATH
    #[arg(long, global = true, value_name = "ADDR", value_parser = parse_aggregator)]
    pub cluster: Option<Address>,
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

/// The value of one `--gpu`.
#[derive(Clone)]
pub struct GpuList(pub Vec<GpuSelector>);

fn parse_gpus(list: &str) -> Result<GpuList, InvalidSelector> {
    GpuSelector::parse_list(list).map(GpuList)
}

fn parse_aggregator(text: &str) -> Result<Address, InputError> {
    Address::with_default_port(text, AGGREGATOR_PORT)
}

/// Parses a duration such as `2s` or `100ms`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let duration = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    if (SHORTEST_DURATION..=LONGEST_DURATION).contains(&duration) {
        Ok(duration)
    } else {
        Err("it must be from 1ms to 24h".into())
    }
}

#[derive(clap::ValueEnum, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Table,
    /// JSON, or JSON Lines from a command that streams
    Json,
    Csv,
    /// The failed nodes from `check`, or the chosen ones from `place`
    Hostlist,
}
