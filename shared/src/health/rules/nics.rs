//! RDMA ports that carry no traffic.

use gputopo_proto::v1::{Nic, NicPort, Node, PathClass, PortState, Severity};

use crate::health::inspection::Inspection;
use crate::health::{Code, Observation};
use crate::ids::gpu_set::GpuSet;
use crate::text::word;
use crate::topology::network::Network;

pub(super) fn inspect(inspection: &mut Inspection) {
    let node = inspection.node;
    for nic in &node.nics {
        for port in nic.ports.iter().filter(|port| is_idle(port)) {
            if let Some(observation) = judge_idle_port(node, nic, port) {
                inspection.report(observation);
            }
        }
    }
    if inspection.is_imported() {
        inspection.skip_for_format("NIC state");
    }
}

fn is_idle(port: &NicPort) -> bool {
    matches!(port.state(), PortState::Down | PortState::Initializing)
}

fn judge_idle_port(node: &Node, nic: &Nic, port: &NicPort) -> Option<Observation> {
    let mut severity = Severity::Warn;
    let mut served = GpuSet::NONE;
    let history = if port.was_active {
        served = served_gpus(node, nic, port);
        if served.is_empty() {
            "it was active, but the GPUs use other ports"
        } else {
            severity = Severity::Fail;
            "it was active"
        }
    } else if port.state() == PortState::Initializing {
        "no subnet manager has activated it"
    } else if stands_out(node, port) {
        "the agent has never seen it active, so it may be a spare"
    } else {
        return None;
    };
    let state = word(port.state());
    let message = format!("{} port {} is {state}; {history}", nic.name, port.number);
    let observation = Observation::new(severity, Code::NicDown, message);
    Some(observation.on_nic(&nic.name, Some(port.number), served))
}

/// The GPUs that would use a port if it worked. One whose place is unknown might serve any.
fn served_gpus(node: &Node, nic: &Nic, port: &NicPort) -> GpuSet {
    let mut distances = nic.gpu_distances();
    if distances.all(|distance| distance == PathClass::Unspecified) {
        return GpuSet::first(node.devices.len());
    }
    Network::intended(node).gpus_served_by(port)
}

/// Dual-port cards often have one cable. So a port that has never been active counts only if most
/// ports of its link layer are active, or if it is the node's only port.
fn stands_out(node: &Node, port: &NicPort) -> bool {
    let all_ports = node.nics.iter().flat_map(|nic| &nic.ports);
    let alike = all_ports
        .clone()
        .filter(|other| other.link_layer == port.link_layer);
    let active = alike
        .clone()
        .filter(|other| other.state() == PortState::Active);
    2 * active.count() > alike.count() || all_ports.count() == 1
}
