//! NICs that are up, but carry less than they should.

use std::cell::LazyCell;

use gputopo_proto::v1::{
    Effect, ErrorKind, Nic, NicPort, Node, PcieLink, PortState, RecentError, Severity,
};

use super::{errors, flaps};
use crate::health::inspection::Inspection;
use crate::health::majority::majority;
use crate::health::{Code, Observation};
use crate::ids::gpu_set::GpuSet;
use crate::text::{counted, gigabits};
use crate::topology::network::{Dependants, INFINIBAND, Network, Port};

/// InfiniBand allows a link 120 symbol errors in an hour, which is this many in five minutes.
const MANY_DAMAGED_PACKETS: u64 = 10;

pub(super) fn inspect(inspection: &mut Inspection) {
    let node = inspection.node;
    // Most nodes have nothing to report, and are spared the work of finding whom each port serves.
    let dependants = LazyCell::new(|| Dependants::of(node));
    let ports = Port::all_of(node);
    for way_out in &ports {
        let Some(port) = way_out.port else { continue };
        let mut observations = troubles(way_out.nic, port);
        if port.state() == PortState::Active {
            observations.extend(judge_rate(node, &ports, way_out));
            observations.extend(judge_gids(inspection, &ports, way_out));
            observations.extend(judge_pcie_link(way_out.nic));
        }
        for observation in observations {
            let served = dependants.on(way_out);
            if served != GpuSet::NONE {
                inspection.report(observation.on_nic(&way_out.nic.name, Some(port.number), served));
            }
        }
    }
}

fn name_of(nic: &Nic, port: &NicPort) -> String {
    format!("{} port {}", nic.name, port.number)
}

/// The errors and flaps of a port, and the PCIe errors of its NIC.
fn troubles(nic: &Nic, port: &NicPort) -> Vec<Observation> {
    let mut observations = Vec::new();
    for flap in nic.flaps.iter().filter(|flap| flap.link() == port.number) {
        observations.push(flaps::observe(&name_of(nic, port), flap));
    }
    for error in &nic.recent_errors {
        if error.link.is_none_or(|number| number == port.number)
            && let Some(errors) = describe_errors(error)
        {
            let message = format!("{} has had {errors}", name_of(nic, port));
            observations.push(Observation::warn(Code::NicErrors, message));
        }
    }
    observations
}

fn describe_errors(error: &RecentError) -> Option<String> {
    let noun = match error.kind() {
        ErrorKind::LinkRecovery => "retraining",
        ErrorKind::LinkCorruption if error.count >= MANY_DAMAGED_PACKETS => "receive error",
        _ => return errors::pcie_errors(error),
    };
    Some(errors::recently(&counted(error.count, noun)))
}

/// The active ports of the same link layer, this one included.
fn alike<'a>(ports: &'a [Port<'a>], way_out: &'a Port<'a>) -> impl Iterator<Item = &'a NicPort> {
    let same_layer = ports
        .iter()
        .filter(|other| other.link_layer() == way_out.link_layer());
    let listed = same_layer.filter_map(|other| other.port);
    listed.filter(|port| port.state() == PortState::Active)
}

fn judge_rate(node: &Node, ports: &[Port], way_out: &Port) -> Option<Observation> {
    let port = way_out.port?;
    let own = port.bytes_per_second?;
    let measure = match port.best_bytes_per_second {
        Some(best) => format!("it has run at {}", gigabits(best)),
        None => {
            let usual = usual_rate(node, ports, way_out).filter(|usual| *usual > own)?;
            format!("its sister ports run at {}", gigabits(usual))
        }
    };
    let name = name_of(way_out.nic, port);
    let message = format!("{name} runs at {}; {measure}", gigabits(own));
    Some(Observation::warn(Code::NicSlow, message))
}

/// The rate of most of the ports that do the same job. Many nodes have slower ports for storage or
/// for logins, and those are no fault.
fn usual_rate(node: &Node, ports: &[Port], way_out: &Port) -> Option<u64> {
    let own = way_out.bytes_per_second();
    if alike(ports, way_out).all(|other| other.bytes_per_second <= own) {
        return None;
    }
    let network = Network::intended(node);
    let rails: Vec<Port> = node
        .devices
        .iter()
        .flat_map(|gpu| network.best_for(gpu))
        .collect();
    let sisters: Vec<&Port> = if rails.iter().any(|rail| rail.id == way_out.id) {
        rails.iter().collect()
    } else {
        let twins = ports.iter().filter(|other| are_twins(way_out, other));
        twins.collect()
    };
    let usual = majority(sisters.into_iter().filter_map(Port::bytes_per_second))?;
    (usual.count >= 2).then_some(usual.value)
}

/// Where nothing shows what a port is for, InfiniBand is taken to be for the GPUs.
fn are_twins(port: &Port, other: &Port) -> bool {
    let is_same_card = port.nic.board_id == other.nic.board_id;
    let may_be_for_gpus = !port.has_known_place() && port.link_layer() == INFINIBAND;
    port.link_layer() == other.link_layer()
        && is_same_card
        && (!port.nic.board_id.is_empty() || may_be_for_gpus)
}

fn judge_gids(inspection: &Inspection, ports: &[Port], way_out: &Port) -> Option<Observation> {
    let port = way_out
        .port
        .filter(|port| port.has_routable_gid == Some(false))?;
    let lack = format!(
        "{} has no GID for an IP address",
        name_of(way_out.nic, port)
    );
    if port.had_routable_gid {
        // An address is configured some time after the link has come up.
        let severity = if inspection.circumstances.is_booting {
            Severity::Warn
        } else {
            Severity::Fail
        };
        let observation = Observation::new(severity, Code::NicGid, format!("{lack}; it had one"));
        return Some(observation.with_effect(Effect::NoMultiNodeJobs));
    }
    let usual = majority(alike(ports, way_out).filter_map(|other| other.has_routable_gid))?;
    let message = format!("{lack}; {} other ports have", usual.count);
    usual
        .value
        .then(|| Observation::warn(Code::NicGid, message))
}

/// A NIC does not lower its link when it is idle.
fn judge_pcie_link(nic: &Nic) -> Option<Observation> {
    let link: PcieLink = nic.pcie.as_ref()?.link?;
    let name = &nic.name;
    if let (Some(width), Some(most)) = (link.width, link.max_width)
        && width < most
    {
        let message = format!("the PCIe link of {name} is x{width}; slot and card can do x{most}");
        return Some(Observation::warn(Code::NicSlow, message));
    }
    let generation = link.generation?;
    let most = link.max_generation.filter(|most| generation < *most)?;
    let message =
        format!("the PCIe link of {name} is Gen{generation}; slot and card can do Gen{most}");
    Some(Observation::warn(Code::NicSlow, message))
}
