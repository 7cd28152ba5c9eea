//! The command line.

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use clap::{Parser, Subcommand};
use gputopo_shared::runtime::cli::{self, LogArgs, SecurityArgs, SelfDescription, exit};
use gputopo_shared::runtime::descriptors;
use gputopo_shared::runtime::listener::Security;
use gputopo_shared::runtime::tls::ServerTls;
use gputopo_shared::text::printable;

use crate::agent::options::AgentArgs;
use crate::sources::SourceKind;
use crate::sources::opened::Roots;
use crate::{agent, collector, simulate};

const EXAMPLES: &str = "\
Examples:
  topod
  topod --listen 0.0.0.0:9470 --tls-cert agent.crt --tls-key agent.key --tls-ca ca.crt
  topod --listen unix:/run/gputopo/topod.sock --metrics-listen 127.0.0.1:9471
  topod clear --gpu 3 --reason 'reset by hand'
  topod simulate --fleet hgx-h100=4,mi300x=2 --fault hgx-h100-2:nvlink-down --nodes-file nodes.txt

Signals:
  SIGUSR1 lets go of the GPUs, for a reset or a driver upgrade. SIGUSR2 takes them back.";

/// Serve this node's GPU topology and telemetry over gRPC
#[derive(Parser)]
#[command(name = "topod", version, after_help = EXAMPLES)]
struct Topod {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    agent: AgentArgs,
    #[command(flatten)]
    security: SecurityArgs,
    #[command(flatten)]
    log: LogArgs,
}

#[derive(Subcommand)]
enum Command {
    /// End faults by hand, and take the hardware as it is now for whole
    Clear(agent::clear::ClearArgs),
    /// Serve a simulated fleet on loopback addresses
    Simulate(simulate::SimulateArgs),
    #[command(flatten)]
    Describe(SelfDescription),
    /// Read one source for the agent that started us
    #[command(hide = true)]
    Collect {
        source: SourceKind,
        #[command(flatten)]
        roots: Roots,
    },
}

pub fn main() -> ExitCode {
    match run(cli::parse()) {
        Err(error) if !cli::is_closed_pipe(error.as_ref()) => {
            eprintln!("topod: {}", printable(&format!("{error:#}")));
            exit::BAD_INPUT.into()
        }
        _ => exit::FINE.into(),
    }
}

fn run(args: Topod) -> Result<()> {
    let simulation = match args.command {
        Some(Command::Collect { source, roots }) => return collector::child::run(source, &roots),
        Some(Command::Clear(clear)) => {
            return agent::clear::run(clear, &args.agent.state_dir(), &args.agent.roots);
        }
        Some(Command::Describe(what)) => return Ok(what.run::<Topod>()?),
        Some(Command::Simulate(simulation)) => Some(simulation),
        None => None,
    };
    args.log.install();
    descriptors::raise_limit();
    let tls = args
        .security
        .tls_files()
        .map(ServerTls::server)
        .transpose()?
        .map(Arc::new);
    let security = Security {
        tls,
        insecure: args.security.insecure,
    };
    // One thread serves a call for half the CPU that two do.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let outcome = match simulation {
        Some(simulation) => runtime.block_on(simulate::run(simulation, security)),
        None => runtime.block_on(agent::run(args.agent, security)),
    };
    runtime.shutdown_background();
    outcome
}
