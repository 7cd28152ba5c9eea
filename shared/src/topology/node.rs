//! What makes a `Node` whole: the fields derived from others, and the limits that it must keep.

use std::collections::BTreeSet;

use gputopo_proto::v1::{Device, FarEnd, Link, LinkState, Node, Origin};

use super::{domain, pcie, wiring};
use crate::MAX_GPUS_PER_NODE;

pub const MAX_LINKS_PER_GPU: usize = 128;
pub const MAX_PARTITIONS_PER_GPU: usize = 64;
const MAX_PCIE_SWITCHES: usize = 32;
pub const MAX_NICS_PER_NODE: usize = 1024;

/// Whether a node was read from another tool's output, which shows little of health.
pub fn is_imported(node: &Node) -> bool {
    node.agent
        .as_ref()
        .is_some_and(|agent| agent.origin() == Origin::Imported)
}

/// Fills in what follows from the rest. The devices must be in their final order, and a link to a
/// visible switch must hold its address in `far_pci_address`.
pub fn complete(node: &mut Node) {
    let gpu_addresses: Vec<String> = node
        .devices
        .iter()
        .map(|gpu| gpu.pci_address.clone())
        .collect();
    node.switch_pci_addresses = visible_switches(&node.devices);
    for (device, index) in node.devices.iter_mut().zip(0..) {
        device.index = index;
        for link in &mut device.links {
            resolve_far_end(link, &gpu_addresses, &node.switch_pci_addresses);
        }
        if let Some(fabric) = &mut device.fabric {
            fabric.domain_id = domain::domain_id(fabric);
        }
    }
    wiring::mark_unfitted_links(&mut node.devices);
    wiring::limit_slow_links(&mut node.devices);
    pcie::fill_distances(node);
}

fn visible_switches(devices: &[Device]) -> Vec<String> {
    let addresses: BTreeSet<&String> = devices
        .iter()
        .flat_map(|gpu| &gpu.links)
        .filter(|link| link.far_end() == FarEnd::Switch && !link.far_pci_address.is_empty())
        .map(|link| &link.far_pci_address)
        .collect();
    addresses.into_iter().cloned().collect()
}

fn position_in(addresses: &[String], wanted: &str) -> Option<u32> {
    let position = addresses.iter().position(|address| address == wanted)?;
    Some(position as u32)
}

fn resolve_far_end(link: &mut Link, gpus: &[String], switches: &[String]) {
    if link.far_pci_address.is_empty() {
        return;
    }
    if link.far_end() == FarEnd::Switch {
        link.far_switch = position_in(switches, &link.far_pci_address);
        link.far_pci_address.clear();
    } else if let Some(gpu) = position_in(gpus, &link.far_pci_address) {
        link.far_gpu = Some(gpu);
        link.set_far_end(FarEnd::Gpu);
    }
}

/// Clears the fields that are known only while a GPU answers.
pub fn forget_live_state(gpu: &mut Device) {
    for link in &mut gpu.links {
        link.set_state(LinkState::Unspecified);
    }
    gpu.fabric = None;
    gpu.c2c = None;
    if let Some(path) = &mut gpu.pcie {
        path.link = None;
    }
}

fn at_most(count: usize, limit: usize, what: &str) -> Result<(), String> {
    if count > limit {
        return Err(format!("{count} {what}; the limit is {limit}"));
    }
    Ok(())
}

pub fn validate_gpu(gpu: &Device) -> Result<(), String> {
    at_most(gpu.links.len(), MAX_LINKS_PER_GPU, "links on one GPU")?;
    at_most(
        gpu.partitions.len(),
        MAX_PARTITIONS_PER_GPU,
        "partitions on one GPU",
    )?;
    let switches = gpu.pcie.as_ref().map_or(0, |path| path.switches.len());
    at_most(switches, MAX_PCIE_SWITCHES, "PCIe switches above one GPU")?;
    for (partition, rank) in gpu.partitions.iter().zip(0..) {
        if partition.index != rank {
            return Err("a GPU's partitions are not numbered from 0".into());
        }
    }
    Ok(())
}

pub fn validate_sizes(node: &Node) -> Result<(), String> {
    at_most(node.devices.len(), MAX_GPUS_PER_NODE, "GPUs")?;
    at_most(node.nics.len(), MAX_NICS_PER_NODE, "NICs")?;
    node.devices.iter().try_for_each(validate_gpu)
}

/// Checks a node that a peer or a file supplied. Code that reads a node relies on this.
pub fn validate(node: &Node) -> Result<(), String> {
    validate_sizes(node)?;
    for (gpu, position) in node.devices.iter().zip(0..) {
        if gpu.index != position {
            return Err(format!("GPU {position} has index {}", gpu.index));
        }
    }
    if node.agent.is_none() {
        return Err("it does not say where it comes from".into());
    }
    Ok(())
}
