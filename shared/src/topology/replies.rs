//! Each unary RPC's part of a node.

use gputopo_proto::v1::{
    Aspect, Device, DeviceFabric, DeviceGpcs, DeviceLinks, FabricCounterSet, GetFabricResponse,
    GetGpcMasksResponse, GetNvlinksResponse, ListDevicesResponse, Node,
};

use super::graph::LinkGraph;
use crate::ids::gpu_set::GpuSet;

/// The GPUs selected, each with only the problems that concern `aspects` or the whole device.
fn pick(
    mut devices: Vec<Device>,
    selected: GpuSet,
    aspects: &[Aspect],
) -> impl Iterator<Item = Device> {
    devices.retain(|gpu| selected.contains(gpu.index));
    for gpu in &mut devices {
        gpu.problems.retain(|problem| {
            problem.aspect() == Aspect::Device || aspects.contains(&problem.aspect())
        });
    }
    devices.into_iter()
}

pub fn devices(node: Node, selected: GpuSet) -> ListDevicesResponse {
    let picked = pick(node.devices, selected, &[Aspect::Inventory, Aspect::Cuda]);
    let devices = picked.map(|gpu| Device {
        links: Vec::new(),
        gpc: None,
        fabric: None,
        rack_position: None,
        ..gpu
    });
    ListDevicesResponse {
        freshness: None,
        agent: node.agent,
        devices: devices.collect(),
        nics: node.nics,
        host: node.host,
        sources: node.sources,
    }
}

pub fn links(node: Node, selected: GpuSet) -> GetNvlinksResponse {
    let pairs = LinkGraph::new(&node.devices)
        .pairs()
        .filter(|pair| selected.contains(pair.first) || selected.contains(pair.second))
        .collect();
    let devices = pick(node.devices, selected, &[Aspect::Links]).map(|gpu| DeviceLinks {
        index: gpu.index,
        uuid: gpu.uuid,
        pci_address: gpu.pci_address,
        status: gpu.status,
        links: gpu.links,
        c2c: gpu.c2c,
        problems: gpu.problems,
    });
    GetNvlinksResponse {
        freshness: None,
        agent: node.agent,
        devices: devices.collect(),
        switch_pci_addresses: node.switch_pci_addresses,
        pairs,
    }
}

pub fn gpcs(node: Node, selected: GpuSet) -> GetGpcMasksResponse {
    let devices = pick(node.devices, selected, &[Aspect::Gpc]).map(|gpu| DeviceGpcs {
        index: gpu.index,
        uuid: gpu.uuid,
        status: gpu.status,
        layout: gpu.gpc,
        problems: gpu.problems,
    });
    GetGpcMasksResponse {
        freshness: None,
        agent: node.agent,
        devices: devices.collect(),
    }
}

/// `counters` are by GPU index.
pub fn fabric(
    node: Node,
    selected: GpuSet,
    counters: &[Vec<FabricCounterSet>],
) -> GetFabricResponse {
    let devices = pick(node.devices, selected, &[Aspect::Fabric]).map(|gpu| DeviceFabric {
        index: gpu.index,
        uuid: gpu.uuid,
        pci_address: gpu.pci_address,
        status: gpu.status,
        fabric: gpu.fabric,
        rack_position: gpu.rack_position,
        counter_sets: counters
            .get(gpu.index as usize)
            .cloned()
            .unwrap_or_default(),
        problems: gpu.problems,
    });
    GetFabricResponse {
        freshness: None,
        agent: node.agent,
        devices: devices.collect(),
    }
}
