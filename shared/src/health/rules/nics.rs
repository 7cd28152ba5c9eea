//! RDMA ports that carry no traffic.

use std::collections::BTreeMap;

use gputopo_proto::v1::{Effect, Nic, NicPort, Node, PortState, Severity};

use crate::health::inspection::Inspection;
use crate::health::{Code, Observation};
use crate::ids::gpu_set::GpuSet;
use crate::ids::pci_address::PciAddress;
use crate::text::word;
use crate::topology::network::{Dependants, Port};

pub(super) fn inspect(inspection: &mut Inspection) {
    if inspection.is_imported() {
        inspection.skip_for_format("NIC state");
    }
    let node = inspection.node;
    if all_ports(node).any(|port| port.was_active && port.state() == PortState::Unspecified) {
        inspection.skip("NIC state", "a port's state cannot be read");
    }
    if !all_ports(node).any(is_idle) {
        return;
    }
    let context = Context {
        dependants: Dependants::of(node),
        census: Census::of(node),
        cards: Cards::of(node),
        is_booting: inspection.circumstances.is_booting,
    };
    for port in Port::all_of(node) {
        if let Some(observation) = context.judge(&port) {
            inspection.report(observation);
        }
    }
}

fn all_ports(node: &Node) -> impl Iterator<Item = &NicPort> {
    node.nics.iter().flat_map(|nic| &nic.ports)
}

fn is_idle(port: &NicPort) -> bool {
    matches!(port.state(), PortState::Down | PortState::Initializing)
}

/// What one port is judged against.
struct Context<'a> {
    dependants: Dependants,
    census: Census<'a>,
    cards: Cards,
    is_booting: bool,
}

impl Context<'_> {
    fn judge(&self, way_out: &Port) -> Option<Observation> {
        let port = way_out.port.filter(|port| is_idle(port))?;
        let mut severity = Severity::Warn;
        let mut served = GpuSet::NONE;
        let history = if port.was_active {
            served = self.dependants.on(way_out);
            if served.is_empty() {
                "it was active, but the GPUs use other ports"
            } else if self.is_booting {
                "it was active before the boot, and may still come up"
            } else {
                severity = Severity::Fail;
                "it was active"
            }
        } else if port.state() == PortState::Initializing {
            "no subnet manager has activated it"
        } else if self.census.makes_it_stand_out(port) && !self.cards.have_spare_like(way_out) {
            "the agent has never seen it active, so it may be a spare"
        } else {
            return None;
        };
        let nic = &way_out.nic.name;
        let state = if way_out.nic.vanished {
            "gone with its NIC".into()
        } else {
            word(port.state())
        };
        let message = format!("{nic} port {} is {state}; {history}", port.number);
        let mut observation = Observation::new(severity, Code::NicDown, message);
        if !served.is_empty() {
            observation = observation.with_effect(Effect::NoMultiNodeJobs);
        }
        Some(observation.on_nic(nic, Some(port.number), served))
    }
}

#[derive(Default)]
struct PortCount {
    all: usize,
    active: usize,
}

impl PortCount {
    fn add(&mut self, port: &NicPort) {
        self.all += 1;
        self.active += usize::from(port.state() == PortState::Active);
    }
}

/// A node's ports by link layer.
struct Census<'a>(BTreeMap<&'a str, PortCount>);

impl<'a> Census<'a> {
    fn of(node: &'a Node) -> Self {
        let mut counts = BTreeMap::<&str, PortCount>::new();
        for port in all_ports(node) {
            counts.entry(&port.link_layer).or_default().add(port);
        }
        Self(counts)
    }

    /// Dual-port cards often have one cable. So a port that has never been active counts only if most
    /// ports of its link layer are active, or if it is the node's only port.
    fn makes_it_stand_out(&self, port: &NicPort) -> bool {
        self.0.get(port.link_layer.as_str()).is_some_and(|count| {
            let is_only_port = count.all == 1 && self.0.len() == 1;
            2 * count.active > count.all || is_only_port
        })
    }
}

/// A node's ports by the card that they are on.
struct Cards(BTreeMap<PciAddress, PortCount>);

/// The ports of a card are functions of one PCI device, or share one function.
fn card_of(nic: &Nic) -> Option<PciAddress> {
    let address: PciAddress = nic.pci_address.parse().ok()?;
    Some(PciAddress {
        function: 0,
        ..address
    })
}

impl Cards {
    fn of(node: &Node) -> Self {
        let mut counts = BTreeMap::<PciAddress, PortCount>::new();
        for nic in &node.nics {
            let Some(card) = card_of(nic) else { continue };
            for port in &nic.ports {
                counts.entry(card).or_default().add(port);
            }
        }
        Self(counts)
    }

    /// Whether a port is the second of a card that is in use, on a node where that is usual or where no
    /// other card shows what is usual.
    fn have_spare_like(&self, way_out: &Port) -> bool {
        let own = card_of(way_out.nic).and_then(|card| self.0.get(&card));
        let with_several = self.0.values().filter(|count| count.all > 1);
        let fully_used = with_several
            .clone()
            .filter(|count| count.active == count.all);
        own.is_some_and(|count| count.active > 0) && 2 * fully_used.count() <= with_several.count()
    }
}
