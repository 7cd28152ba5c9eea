//! What a GPU's PCIe links carry when they are needed.

use gputopo_proto::v1::{Device, HostXgmi, Nic, PcieLink, PciePath};

use super::tree::{shared_switches, switches_between};
use crate::topology::interconnect::pcie_bytes_per_second;

/// The lanes that a link has when it is needed. It is `None` while the link may only be saving
/// power.
pub fn working_width(link: &PcieLink) -> Option<u32> {
    if link.width_under_load.is_some() {
        return link.width_under_load;
    }
    if may_be_resting_lanes(link) {
        return None;
    }
    link.width
}

/// Some idle GPUs give up lanes when they go down to generation 1 or 2.
fn may_be_resting_lanes(link: &PcieLink) -> bool {
    let is_lowered =
        matches!(link.generation, Some(1 | 2)) && link.generation < link.max_generation;
    is_lowered && link.width < link.max_width
}

/// Like [`working_width`], with the node's other GPUs as evidence. If one of the same model idles
/// with more lanes, the model gives none up.
pub fn working_width_among(devices: &[Device], gpu: &Device) -> Option<u32> {
    let own = link_of(gpu)?;
    if let Some(width) = working_width(&own) {
        return Some(width);
    }
    let another_idles_wider = devices
        .iter()
        .filter(|other| other.model == gpu.model)
        .filter_map(link_of)
        .any(|other| other.generation == own.generation && other.width > own.width);
    if another_idles_wider { own.width } else { None }
}

fn link_of(gpu: &Device) -> Option<PcieLink> {
    gpu.pcie.as_ref()?.link
}

/// The generation that a link has when it is needed. An idle link lowers it.
pub fn working_generation(link: &PcieLink) -> Option<u32> {
    link.generation_under_load
        .or(link.max_generation)
        .or(link.generation)
}

/// The rate under load. Lanes that may only be resting are not counted.
pub fn link_bytes_per_second(link: &PcieLink) -> Option<u64> {
    let lanes = link.width_under_load.or(link.width)?;
    pcie_bytes_per_second(working_generation(link)?, lanes)
}

/// Whether PCIe carries a GPU's traffic to its CPU. Beside C2C or XGMI it is only a side channel.
pub fn is_way_to_host(device: &Device) -> bool {
    device.c2c.is_none() && host_xgmi(device).is_none() && !is_part_of_the_cpu(device)
}

/// These share their chip and memory with the CPU. The PCIe link that they show carries nothing.
fn is_part_of_the_cpu(device: &Device) -> bool {
    let mut words = device.model.split(' ');
    words.any(|word| matches!(word, "GB10" | "Thor" | "Orin"))
}

fn host_xgmi(device: &Device) -> Option<HostXgmi> {
    device.amd.as_ref()?.host_xgmi
}

/// The rate between a GPU and its CPU, over C2C or XGMI where it has those.
pub fn host_bytes_per_second(device: &Device) -> Option<u64> {
    if let Some(c2c) = &device.c2c {
        return c2c.link_bytes_per_second?.checked_mul(c2c.links_up?.into());
    }
    if let Some(xgmi) = host_xgmi(device) {
        return xgmi.bytes_per_second;
    }
    slowest_link_below(device.pcie.as_ref()?, 0)
}

/// The rate between two GPUs with no faster link between them.
pub fn peer_bytes_per_second(a: &Device, b: &Device) -> Option<u64> {
    if let Some(path_a) = &a.pcie
        && let Some(path_b) = &b.pcie
        && turns_in_a_switch(path_a, path_b)
    {
        let shared = shared_switches(path_a, path_b);
        return Some(slowest_link_below(path_a, shared)?.min(slowest_link_below(path_b, shared)?));
    }
    Some(host_bytes_per_second(a)?.min(host_bytes_per_second(b)?))
}

/// The rate of a GPU's side of the way to a NIC. It is `None` while its lanes may only be resting.
pub fn toward_nic_bytes_per_second(gpu: &Device, nic: &Nic) -> Option<u64> {
    if !is_way_to_host(gpu) {
        return None;
    }
    let path = gpu.pcie.as_ref()?;
    working_width(&path.link?)?;
    let switches_off_the_way = match &nic.pcie {
        Some(nic_path) if turns_in_a_switch(path, nic_path) => shared_switches(path, nic_path),
        Some(_) => 0,
        None => path.switches.len(),
    };
    slowest_link_below(path, switches_off_the_way)
}

/// The rate of a link that has fewer lanes, or a lower generation, than it could have.
///
/// A NIC's link is a limit only then. Some NICs have a second link that does not show beside them.
pub fn reduced_bytes_per_second(link: &PcieLink) -> Option<u64> {
    let lanes = working_width(link)?;
    let generation = link.generation?;
    let is_reduced = Some(lanes) < link.max_width || Some(generation) < link.max_generation;
    pcie_bytes_per_second(generation, lanes).filter(|_| is_reduced)
}

/// Whether traffic between two devices stays away from the host. A switch with ACS redirection
/// sends it there all the same.
fn turns_in_a_switch(a: &PciePath, b: &PciePath) -> bool {
    switches_between(a, b)
        .is_some_and(|mut way| way.all(|switch| switch.acs_redirect != Some(true)))
}

/// The rate of the slowest link on a device's path, below the `top_switches` nearest to the root.
fn slowest_link_below(path: &PciePath, top_switches: usize) -> Option<u64> {
    let own = link_bytes_per_second(&path.link?)?;
    let uplinks = path.switches[top_switches..]
        .iter()
        .filter_map(|switch| link_bytes_per_second(&switch.uplink?));
    Some(uplinks.fold(own, u64::min))
}
