//! `topod simulate`: fleets of made-up nodes on loopback addresses.
//!
//! Only the hardware is made up. Its reports enter the agent's own state, so faults are remembered,
//! judged and served as real ones are.

mod breakage;
mod choice;
mod collectors;
mod faults;
mod fleet;
mod machine;
mod node;
mod presets;
mod scenario;
mod telemetry;

use std::collections::HashMap;
use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use gputopo_shared::runtime::atomic_file;
use gputopo_shared::runtime::listener::{self, ListenAddress, Listeners, Protocol, Security};
use gputopo_shared::text::counted;
use tower::util::Either;

use crate::hub::{Clock, Hub};
use crate::outputs::grpc::Services;
use faults::{Fault, UPTIME_AT_START_MS};
use fleet::{FleetEntry, MAX_NODES};
use scenario::Scenario;

const MAX_STREAMS: usize = 10 * MAX_NODES as usize;
const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 1, 0, 1);
/// The last byte of an address runs from 1 to this.
const NODES_PER_SUBNET: u32 = 250;
const ADDRESSES_PER_SUBNET: u32 = 256;

#[derive(clap::Args)]
pub struct SimulateArgs {
    /// How many nodes of each preset: hgx-h100, hgx-b200, gb200-nvl72, dgx1-v100, pcie-l40s, mi300x, ualoe-pod
    #[arg(
        long,
        value_name = "PRESET=COUNT",
        value_delimiter = ',',
        required = true
    )]
    fleet: Vec<FleetEntry>,
    #[arg(
        long,
        value_name = "NODE:KIND[:GPU][@DELAY][+DURATION]",
        value_delimiter = ',',
        help = "Break a node, after DELAY and for DURATION; may be repeated",
        long_help = faults::help()
    )]
    fault: Vec<Fault>,
    /// Where to write a NAME=HOST:PORT line for each node, once all listen
    #[arg(long, value_name = "FILE")]
    nodes_file: PathBuf,
    /// The port that every node listens on; 0 picks a free one
    #[arg(long, default_value_t = 0)]
    port: u16,
}

struct Member {
    hub: Arc<Hub>,
    scenario: Arc<Scenario>,
}

fn address_of(position: u32) -> Ipv4Addr {
    let subnet = position / NODES_PER_SUBNET;
    let host = position % NODES_PER_SUBNET;
    Ipv4Addr::from_bits(FIRST_ADDRESS.to_bits() + subnet * ADDRESSES_PER_SUBNET + host)
}

pub async fn run(args: SimulateArgs, security: Security) -> Result<()> {
    let termination = listener::termination()?;
    let scenarios = fleet::plan(&args.fleet, &args.fault)?;
    let listeners = Listeners::new(security, usize::MAX);
    // One socket for all nodes leaves the descriptors for connections.
    let socket = listeners.bind(&ListenAddress::WholeLoopback { port: args.port })?;
    let port = socket.address().port().unwrap_or_default();
    let services = Services::new(&listeners, MAX_STREAMS).await?;

    let clock = Clock::starting_at(UPTIME_AT_START_MS);
    let mut nodes_file = Vec::new();
    let mut members = HashMap::new();
    for (scenario, position) in scenarios.into_iter().map(Arc::new).zip(0..) {
        let address = SocketAddr::from((address_of(position), port));
        writeln!(nodes_file, "{}={address}", scenario.name)?;
        let hub = node::start(scenario.clone(), clock);
        members.insert(address, Member { hub, scenario });
    }
    let nodes = counted(members.len(), "node");
    tracing::info!("simulating {nodes}; see {}", args.nodes_file.display());
    listeners.serve(socket, Protocol::Http2, move |dialled| {
        let member = members.get(&dialled?)?;
        Some(if member.scenario.is_silent_at(clock.uptime_ms()) {
            Either::Left(tower::service_fn(|_| std::future::pending()))
        } else {
            Either::Right(services.for_node(member.hub.clone()))
        })
    });
    atomic_file::write(&args.nodes_file, |file| file.write_all(&nodes_file))?;
    termination.await;
    listeners.close().await;
    Ok(())
}
