//! Each unary RPC's part of a node. `selected` holds GPU indexes as bits.

use gputopo_proto::v1::*;

use crate::topology::graph::LinkGraph;

fn is_selected(selected: u64, index: u32) -> bool {
    selected >> index & 1 == 1
}

/// The GPUs selected, each with only the problems that concern `aspects` or the whole device.
fn pick(devices: Vec<Device>, selected: u64, aspects: &[Aspect]) -> impl Iterator<Item = Device> {
    devices
        .into_iter()
        .filter(move |gpu| is_selected(selected, gpu.index))
        .map(|mut gpu| {
            gpu.problems.retain(|problem| {
                problem.aspect() == Aspect::Device || aspects.contains(&problem.aspect())
            });
            gpu
        })
}

pub fn devices(node: Node, selected: u64) -> ListDevicesResponse {
    let inventory = |gpu| Device {
        links: Vec::new(),
        gpc: None,
        fabric: None,
        rack_position: None,
        ..gpu
    };
    ListDevicesResponse {
        freshness: None,
        agent: node.agent,
        devices: pick(node.devices, selected, &[Aspect::Inventory, Aspect::Cuda])
            .map(inventory)
            .collect(),
        nics: node.nics,
        host: node.host,
        sources: node.sources,
    }
}

pub fn links(node: Node, selected: u64) -> GetNvlinksResponse {
    let links = |Device {
                     index,
                     uuid,
                     pci_address,
                     status,
                     links,
                     c2c,
                     problems,
                     ..
                 }| {
        DeviceLinks {
            index,
            uuid,
            pci_address,
            status,
            links,
            c2c,
            problems,
        }
    };
    let is_wanted =
        |pair: &GpuPair| is_selected(selected, pair.first) || is_selected(selected, pair.second);
    let pairs = LinkGraph::new(&node.devices)
        .pairs()
        .filter(is_wanted)
        .collect();
    GetNvlinksResponse {
        freshness: None,
        agent: node.agent,
        devices: pick(node.devices, selected, &[Aspect::Links])
            .map(links)
            .collect(),
        switch_pci_addresses: node.switch_pci_addresses,
        pairs,
    }
}

pub fn gpcs(node: Node, selected: u64) -> GetGpcMasksResponse {
    let layout = |Device {
                      index,
                      uuid,
                      status,
                      gpc,
                      problems,
                      ..
                  }| DeviceGpcs {
        index,
        uuid,
        status,
        layout: gpc,
        problems,
    };
    GetGpcMasksResponse {
        freshness: None,
        agent: node.agent,
        devices: pick(node.devices, selected, &[Aspect::Gpc])
            .map(layout)
            .collect(),
    }
}

pub fn fabric(node: Node, selected: u64, counters: &[Vec<FabricCounterSet>]) -> GetFabricResponse {
    let fabric = |Device {
                      index,
                      uuid,
                      pci_address,
                      status,
                      fabric,
                      rack_position,
                      problems,
                      ..
                  }| {
        let counter_sets = counters.get(index as usize).cloned().unwrap_or_default();
        DeviceFabric {
            index,
            uuid,
            pci_address,
            status,
            fabric,
            rack_position,
            counter_sets,
            problems,
        }
    };
    GetFabricResponse {
        freshness: None,
        agent: node.agent,
        devices: pick(node.devices, selected, &[Aspect::Fabric])
            .map(fabric)
            .collect(),
    }
}
