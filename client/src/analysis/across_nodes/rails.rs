//! NICs that are cabled to another rail than their sisters.

use gputopo_proto::v1::{Nic, Node};
use gputopo_shared::health::{Code, Observation};
use gputopo_shared::ids::gpu_set::GpuSet;
use gputopo_shared::text::counted;
use gputopo_shared::topology::network::{Dependants, Port};

use super::comparison::Comparison;
use crate::discovery::groups::Miscabled;

pub(super) fn inspect(comparison: &mut Comparison) {
    let Some(rails) = comparison.groups.rails() else {
        return;
    };
    for (position, entry) in comparison.cluster.distinct() {
        let all = rails.miscabled_on(entry.name()).unwrap_or_default();
        if all.is_empty() {
            continue;
        }
        let node = entry.node().unwrap_or_default();
        for miscabled in all {
            comparison.report(position, observe(&node, miscabled));
        }
    }
}

fn observe(node: &Node, miscabled: &Miscabled) -> Observation {
    let adapter = &miscabled.port.adapter;
    let number = miscabled.port.number;
    let message = format!(
        "{adapter} port {number} is cabled to port {} of {}, the rail of {} port {}; {} have it on {}",
        miscabled.switch_port,
        miscabled.switch,
        miscabled.rail.adapter,
        miscabled.rail.number,
        counted(miscabled.sisters, "sister"),
        miscabled.usual_switch,
    );
    let observation = Observation::warn(Code::NicMiscabled, message);
    // The fabric may have its own name for an adapter, such as `HCA-3`.
    let by_guid = node
        .nics
        .iter()
        .find(|nic| guid_of(nic) == Some(miscabled.guid));
    match by_guid.or_else(|| node.nics.iter().find(|nic| nic.name == *adapter)) {
        Some(nic) => observation.on_nic(&nic.name, Some(number), served_by(node, nic, number)),
        None => observation.on_nic(adapter, Some(number), GpuSet::NONE),
    }
}

fn guid_of(nic: &Nic) -> Option<u64> {
    u64::from_str_radix(&nic.guid.replace(':', ""), 16).ok()
}

fn served_by(node: &Node, nic: &Nic, number: u32) -> GpuSet {
    let ports = Port::all_of(node);
    let way_out = ports.iter().find(|way_out| {
        way_out.nic.name == nic.name && way_out.port.is_none_or(|port| port.number == number)
    });
    way_out.map_or(GpuSet::NONE, |way_out| Dependants::of(node).on(way_out))
}
