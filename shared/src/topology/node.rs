//! What makes a `Node` whole: the fields derived from others, and the limits that it must keep.

use std::collections::BTreeSet;

use gputopo_proto::v1::{Device, FarEnd, LinkState, Node};

use crate::MAX_GPUS_PER_NODE;
use crate::topology::{domain, pcie, wiring};

pub const MAX_LINKS_PER_GPU: usize = 128;
pub const MAX_PARTITIONS_PER_GPU: usize = 64;
const MAX_PCIE_SWITCHES: usize = 32;
pub const MAX_NICS_PER_NODE: usize = 1024;

/// Fills in what follows from the rest. The devices must be in their final order, and a link to a
/// visible switch must hold its address in `far_pci_address`.
pub fn complete(node: &mut Node) {
    let gpu_addresses: Vec<String> = node
        .devices
        .iter()
        .map(|gpu| gpu.pci_address.clone())
        .collect();
    let links = node.devices.iter().flat_map(|gpu| &gpu.links);
    let visible =
        links.filter(|link| link.far_end() == FarEnd::Switch && !link.far_pci_address.is_empty());
    let switches: BTreeSet<&String> = visible.map(|link| &link.far_pci_address).collect();
    node.switch_pci_addresses = switches.into_iter().cloned().collect();

    for (device, index) in node.devices.iter_mut().zip(0..) {
        device.index = index;
        for link in device
            .links
            .iter_mut()
            .filter(|link| !link.far_pci_address.is_empty())
        {
            let position_in = |addresses: &[String]| {
                addresses
                    .iter()
                    .position(|address| *address == link.far_pci_address)
                    .map(|at| at as u32)
            };
            if link.far_end() == FarEnd::Switch {
                link.far_switch = position_in(&node.switch_pci_addresses);
                link.far_pci_address.clear();
            } else if let Some(gpu) = position_in(&gpu_addresses) {
                link.far_gpu = Some(gpu);
                link.set_far_end(FarEnd::Gpu);
            }
        }
        if let Some(fabric) = &mut device.fabric {
            fabric.domain_id = domain::domain_id(fabric);
        }
    }
    wiring::mark_unfitted_links(&mut node.devices);
    wiring::limit_slow_links(&mut node.devices);
    pcie::fill_distances(node);
}

/// Takes from a GPU that cannot be asked what is true only while it can.
pub fn forget_live_state(gpu: &mut Device) {
    gpu.links
        .iter_mut()
        .for_each(|link| link.set_state(LinkState::Unspecified));
    (gpu.fabric, gpu.c2c) = (None, None);
    gpu.pcie.iter_mut().for_each(|path| path.link = None);
}

fn at_most(count: usize, limit: usize, what: &str) -> Result<(), String> {
    if count > limit {
        Err(format!("{count} {what}; the limit is {limit}"))
    } else {
        Ok(())
    }
}

pub fn validate_gpu(gpu: &Device) -> Result<(), String> {
    at_most(gpu.links.len(), MAX_LINKS_PER_GPU, "links on one GPU")?;
    at_most(
        gpu.partitions.len(),
        MAX_PARTITIONS_PER_GPU,
        "partitions on one GPU",
    )?;
    at_most(
        gpu.pcie.as_ref().map_or(0, |path| path.switches.len()),
        MAX_PCIE_SWITCHES,
        "PCIe switches above one GPU",
    )?;
    let in_order = gpu
        .partitions
        .iter()
        .zip(0..)
        .all(|(partition, rank)| partition.index == rank);
    if in_order {
        Ok(())
    } else {
        Err("a GPU's partitions are not numbered from 0".into())
    }
}

pub fn validate_sizes(node: &Node) -> Result<(), String> {
    at_most(node.devices.len(), MAX_GPUS_PER_NODE, "GPUs")?;
    at_most(node.nics.len(), MAX_NICS_PER_NODE, "NICs")?;
    node.devices.iter().try_for_each(validate_gpu)
}

/// Checks a node that a peer or a file supplied. Code that reads a node relies on this.
pub fn validate(node: &Node) -> Result<(), String> {
    validate_sizes(node)?;
    match node
        .devices
        .iter()
        .zip(0..)
        .find(|(gpu, position)| gpu.index != *position)
    {
        Some((gpu, position)) => Err(format!("GPU {position} has index {}", gpu.index)),
        None if node.agent.is_none() => Err("it does not say where it comes from".into()),
        None => Ok(()),
    }
}
