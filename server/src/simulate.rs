//! `topod simulate`: fleets of made-up nodes, served by the real service on loopback addresses.

mod faults;
mod presets;
mod telemetry;

use std::collections::HashMap;
use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::ValueEnum;
use gputopo_proto::v1::{Node, Origin};
use gputopo_shared::runtime::atomic_file;
use gputopo_shared::runtime::listener::{self, ListenAddress, Listeners, Protocol, Security};
use gputopo_shared::text::counted;
use tower::util::Either;

use crate::hub::{Clock, Hub};
use crate::outputs::grpc::Services;
use faults::{Fault, FaultKind};
use presets::Preset;

const MAX_NODES: u32 = 100_000;
/// Simulated agents have been up for an hour, so that a stuck fabric has had time to come up.
const UPTIME_AT_START_MS: u64 = 3_600_000;

#[derive(clap::Args)]
pub struct SimulateArgs {
    /// How many nodes of each preset: hgx-h100, hgx-b200, gb200-nvl72, dgx1-v100, pcie-l40s, mi300x, ualoe-pod
    #[arg(long, value_name = "PRESET=COUNT", value_delimiter = ',', required = true, value_parser = parse_fleet_entry)]
    fleet: Vec<(Preset, u32)>,
    /// Break a node: nvlink-down, gpu-lost, pcie-width, fabric-stuck or silent; may be repeated
    #[arg(long, value_name = "NODE:KIND[:GPU][@DELAY]", value_delimiter = ',')]
    fault: Vec<Fault>,
    /// Where to write a NAME=HOST:PORT line for each node, once all listen
    #[arg(long, value_name = "FILE")]
    nodes_file: PathBuf,
    /// The port that every node listens on; 0 picks a free one
    #[arg(long, default_value_t = 0)]
    port: u16,
}

fn parse_choice<Choice: ValueEnum>(name: &str, what: &str) -> Result<Choice, String> {
    Choice::from_str(name.trim(), true).map_err(|_| {
        let known: Vec<String> = Choice::value_variants().iter().map(choice_name).collect();
        format!("`{name}` is no {what}; choose from {}", known.join(", "))
    })
}

fn choice_name(choice: &impl ValueEnum) -> String {
    choice
        .to_possible_value()
        .map(|value| value.get_name().into())
        .unwrap_or_default()
}

fn parse_fleet_entry(entry: &str) -> Result<(Preset, u32), String> {
    let (preset, count) = entry.split_once('=').unwrap_or((entry, "1"));
    let count = count
        .trim()
        .parse()
        .ok()
        .filter(|count| (1..=MAX_NODES).contains(count));
    Ok((
        parse_choice(preset, "preset")?,
        count.ok_or(format!("the count must be from 1 to {MAX_NODES}"))?,
    ))
}

/// One node of the fleet.
#[derive(Clone)]
struct Member {
    name: String,
    preset: Preset,
    /// Its rank within its preset, from 0.
    rank: u32,
    faults: Vec<Fault>,
}

impl Member {
    /// The node with the faults that have struck after `elapsed`.
    fn node_after(&self, elapsed: Duration) -> Result<Node> {
        let mut node = self.preset.node(self.rank);
        for fault in self.faults.iter().filter(|fault| fault.delay <= elapsed) {
            fault.apply(
                &mut node,
                UPTIME_AT_START_MS + fault.delay.as_millis() as u64,
            )?;
        }
        gputopo_shared::topology::node::complete(&mut node);
        Ok(node)
    }

    fn start(self, clock: Clock) -> Result<Arc<Hub>> {
        if !self.faults.is_empty() {
            // A fault that does not fit is refused now, not when it strikes.
            self.node_after(Duration::MAX)?;
        }
        let hub = Hub::new(self.name.clone(), Origin::Simulated, clock);
        hub.publish_node(self.node_after(Duration::ZERO)?, false, false);
        hub.publish_fabric_counters(self.preset.fabric_counters());
        tokio::spawn(telemetry::run(hub.clone(), self.preset));
        for delay in self
            .faults
            .iter()
            .map(|fault| fault.delay)
            .filter(|delay| !delay.is_zero())
        {
            let (hub, member) = (hub.clone(), self.clone());
            tokio::spawn(async move {
                tokio::time::sleep(delay).await;
                member
                    .node_after(delay)
                    .map(|node| hub.publish_node(node, false, true))
            });
        }
        Ok(hub)
    }
}

fn plan(args: &SimulateArgs) -> Result<Vec<Member>> {
    let total: u64 = args.fleet.iter().map(|(_, count)| u64::from(*count)).sum();
    ensure!(
        total <= MAX_NODES.into(),
        "a fleet of {total} nodes; the limit is {MAX_NODES}"
    );
    let mut faults = HashMap::<&str, Vec<Fault>>::new();
    for fault in &args.fault {
        faults.entry(&fault.node).or_default().push(fault.clone());
    }
    let (mut members, mut counts) = (Vec::new(), HashMap::<Preset, u32>::new());
    for &(preset, count) in &args.fleet {
        let first = counts
            .insert(preset, counts.get(&preset).unwrap_or(&0) + count)
            .unwrap_or(0);
        for rank in first..first + count {
            let name = format!("{}-{}", choice_name(&preset), rank + 1);
            members.push(Member {
                faults: faults.remove(name.as_str()).unwrap_or_default(),
                name,
                preset,
                rank,
            });
        }
    }
    if let Some(name) = faults.keys().min() {
        bail!(
            "--fault names `{name}`, which is not in the fleet; nodes are named like `{}`",
            members[0].name
        );
    }
    Ok(members)
}

/// From 127.1.0.1 on, 250 to each third byte.
fn address_of(position: u32) -> Ipv4Addr {
    Ipv4Addr::from_bits(0x7f01_0000 + position / 250 * 256 + position % 250 + 1)
}

pub async fn run(args: SimulateArgs, security: Security) -> Result<()> {
    let termination = listener::termination()?;
    let members = plan(&args)?;
    let listeners = Listeners::new(security, usize::MAX);
    // One socket for all nodes leaves the descriptors for connections.
    let socket = listeners.bind(&ListenAddress::WholeLoopback { port: args.port })?;
    let port = socket.address().port().unwrap_or_default();
    let services = Services::new(&listeners, 10 * MAX_NODES as usize).await?;

    let (clock, mut lines, mut nodes) = (
        Clock::starting_at(UPTIME_AT_START_MS),
        Vec::new(),
        HashMap::new(),
    );
    for (member, position) in members.into_iter().zip(0..) {
        let address = SocketAddr::from((address_of(position), port));
        writeln!(lines, "{}={address}", member.name)?;
        let is_silent = member
            .faults
            .iter()
            .any(|fault| fault.kind == FaultKind::Silent);
        nodes.insert(address, (member.start(clock)?, is_silent));
    }
    tracing::info!(
        "simulating {}; see {}",
        counted(nodes.len(), "node"),
        args.nodes_file.display()
    );
    listeners.serve(socket, Protocol::Http2, move |dialled| {
        let (hub, is_silent) = nodes.get(&dialled?)?;
        let never_answers = tower::service_fn(|_| std::future::pending());
        Some(if *is_silent {
            Either::Left(never_answers)
        } else {
            Either::Right(services.for_node(hub.clone()))
        })
    });
    atomic_file::write(&args.nodes_file, |file| file.write_all(&lines))?;
    termination.await;
    listeners.close().await;
    Ok(())
}
