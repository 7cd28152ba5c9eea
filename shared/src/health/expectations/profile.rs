//! One table of an expectations file.

use std::collections::BTreeMap;

use gputopo_proto::v1::{Device, NicPort, Node, PortState};
use serde::{Deserialize, Serialize};

use crate::health::catalogue::Code;
use crate::health::majority::majority;
use crate::text::BYTES_PER_GIGABIT;
use crate::topology::network::{Network, Port};
use crate::topology::wiring::{has_mig_on, is_up};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Weight {
    Ignore,
    Warn,
    Fail,
}

/// What is left out is not checked.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Profile {
    pub gpus: Option<usize>,
    /// Those of each GPU that are up.
    pub links: Option<usize>,
    /// Active RDMA ports.
    pub nics: Option<usize>,
    pub nic_gbps: Option<u32>,
    pub driver: Option<String>,
    pub vbios: Option<String>,
    pub domain_nodes: Option<usize>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub findings: BTreeMap<Code, Weight>,
}

impl Profile {
    pub fn weighing(findings: BTreeMap<Code, Weight>) -> Self {
        Self {
            findings,
            ..Self::default()
        }
    }

    /// What this node has.
    pub fn of(node: &Node, domain_nodes: Option<usize>) -> Self {
        let nic_gbps = rail_gbps(node);
        let links = node.devices.iter().map(links_up).min();
        Self {
            gpus: Some(node.devices.len()),
            links: links.filter(|links| *links > 0 && !node.devices.iter().any(has_mig_on)),
            nics: Some(count_ports(node, nic_gbps)).filter(|ports| *ports > 0),
            nic_gbps,
            driver: usual_text(node, |gpu| &gpu.driver_version),
            vbios: usual_text(node, |gpu| &gpu.vbios_version),
            domain_nodes,
            findings: BTreeMap::new(),
        }
    }

    /// Takes whatever `other` declares.
    pub fn overlay(&mut self, other: &Self) {
        self.gpus = other.gpus.or(self.gpus);
        self.links = other.links.or(self.links);
        self.nics = other.nics.or(self.nics);
        self.nic_gbps = other.nic_gbps.or(self.nic_gbps);
        self.driver = other.driver.clone().or(self.driver.take());
        self.vbios = other.vbios.clone().or(self.vbios.take());
        self.domain_nodes = other.domain_nodes.or(self.domain_nodes);
        self.findings.extend(&other.findings);
    }

    pub fn declares_hardware(&self) -> bool {
        *self != Self::weighing(self.findings.clone())
    }
}

pub fn links_up(gpu: &Device) -> usize {
    gpu.links.iter().filter(|link| is_up(link)).count()
}

/// Older InfiniBand carries as little as four fifths of the rate that it is sold at.
pub fn reaches(port: &NicPort, gbps: u32) -> bool {
    let least = u64::from(gbps) * BYTES_PER_GIGABIT / 5 * 4;
    port.bytes_per_second.is_none_or(|rate| rate >= least)
}

/// The active ports that are at least this fast.
pub fn count_ports(node: &Node, gbps: Option<u32>) -> usize {
    let ports = node.nics.iter().flat_map(|nic| &nic.ports);
    let active = ports.filter(|port| port.state() == PortState::Active);
    active
        .filter(|port| gbps.is_none_or(|gbps| reaches(port, gbps)))
        .count()
}

/// The rate of the ports that jobs use. Where their places are unknown, it is the fastest port's.
fn rail_gbps(node: &Node) -> Option<u32> {
    let network = Network::working(node);
    let rails = node.devices.iter().flat_map(|gpu| network.best_for(gpu));
    let slowest_rail = rails.filter_map(|port| port.bytes_per_second()).min();
    let fastest = Port::all_of(node)
        .iter()
        .filter_map(Port::bytes_per_second)
        .max();
    (slowest_rail.or(fastest)? / BYTES_PER_GIGABIT)
        .try_into()
        .ok()
}

fn usual_text(node: &Node, text_of: fn(&Device) -> &str) -> Option<String> {
    let usual = majority(node.devices.iter().map(text_of))?.value;
    (!usual.is_empty()).then(|| usual.into())
}
