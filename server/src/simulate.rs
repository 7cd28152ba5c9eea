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
use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use gputopo_shared::runtime::atomic_file;
use gputopo_shared::runtime::listener::{
    self, ListenAddress, Listeners, Protocol, Security, StreamLimit,
};
use gputopo_shared::text::counted;
use tower::util::Either;

use crate::hub::{Clock, Hub};
use crate::outputs::feature_file;
use crate::outputs::grpc::Services;
use crate::outputs::metrics::{self, MetricNames};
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
    /// Also serve each node's /metrics, at the node's own address, on this port
    #[arg(long, value_name = "PORT")]
    metrics_port: Option<u16>,
    /// Keep a Node Feature Discovery file for each node in this directory, under the node's name
    #[arg(long, value_name = "DIR")]
    feature_dir: Option<PathBuf>,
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
        let address = address_of(position);
        writeln!(nodes_file, "{}={address}:{port}", scenario.name)?;
        let hub = node::start(scenario.clone(), clock);
        if let Some(directory) = &args.feature_dir {
            feature_file::keep_current(directory.join(&scenario.name), hub.clone())?;
        }
        members.insert(address.into(), Member { hub, scenario });
    }
    let members = Arc::new(members);
    if let Some(port) = args.metrics_port {
        serve_metrics(&listeners, port, members.clone(), services.streams())?;
    }
    let nodes = counted(members.len(), "node");
    tracing::info!("simulating {nodes}; see {}", args.nodes_file.display());
    listeners.serve(socket, Protocol::Http2, move |dialled| {
        let member = members.get(&dialled?.ip())?;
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

/// A silent node closes the connection.
fn serve_metrics(
    listeners: &Listeners,
    port: u16,
    members: Arc<HashMap<IpAddr, Member>>,
    streams: StreamLimit,
) -> Result<()> {
    let socket = listeners.bind(&ListenAddress::WholeLoopback { port })?;
    listeners.serve(socket, Protocol::Http1, move |dialled| {
        let Member { hub, scenario } = members.get(&dialled?.ip())?;
        let answers = !scenario.is_silent_at(hub.clock.uptime_ms());
        answers.then(|| metrics::service(hub.clone(), MetricNames::Gputopo, streams.clone()))
    });
    Ok(())
}
