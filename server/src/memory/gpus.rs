//! The GPUs and links that have been seen working.

use gputopo_proto::v1::{C2c, Device, DeviceStatus, FarEnd, Link, PciePath};
use gputopo_shared::MAX_GPUS_PER_NODE;
use gputopo_shared::topology::graph::links_are_known;
use gputopo_shared::topology::wiring::{has_mig_on, is_up};

/// Notes the GPUs that answer now.
pub fn learn(remembered: &mut Vec<Device>, devices: &[Device]) {
    for gpu in devices
        .iter()
        .filter(|gpu| gpu.status() == DeviceStatus::Ok)
    {
        // Another GPU has taken its slot, or it has moved to this slot from another.
        remembered.retain(|old| is_same_gpu(old, gpu) || !shares_a_name(old, gpu));
        if !remembered.iter().any(|old| is_same_gpu(old, gpu))
            && remembered.len() < MAX_GPUS_PER_NODE
        {
            remembered.push(identity(gpu));
        }
        if let Some(old) = remembered.iter_mut().find(|old| is_same_gpu(old, gpu)) {
            learn_links(old, gpu);
        }
    }
}

fn is_same_gpu(old: &Device, gpu: &Device) -> bool {
    old.uuid == gpu.uuid && old.pci_address == gpu.pci_address
}

fn shares_a_name(old: &Device, gpu: &Device) -> bool {
    (!gpu.uuid.is_empty() && old.uuid == gpu.uuid)
        || (!gpu.pci_address.is_empty() && old.pci_address == gpu.pci_address)
}

/// What a GPU is served as once it has gone.
fn identity(gpu: &Device) -> Device {
    let place = gpu.pcie.as_ref().map(|path| PciePath {
        root_complex: path.root_complex.clone(),
        ..PciePath::default()
    });
    Device {
        uuid: gpu.uuid.clone(),
        pci_address: gpu.pci_address.clone(),
        vendor: gpu.vendor,
        model: gpu.model.clone(),
        architecture: gpu.architecture.clone(),
        serial: gpu.serial.clone(),
        pci_device_id: gpu.pci_device_id,
        module_id: gpu.module_id,
        memory_total_bytes: gpu.memory_total_bytes,
        partition_mode: gpu.partition_mode.clone(),
        pcie: place,
        ..Device::default()
    }
}

fn learn_links(old: &mut Device, gpu: &Device) {
    // A driver lists the links of a partitioned GPU in another way, or not at all.
    if old.partition_mode != gpu.partition_mode {
        *old = identity(gpu);
    }
    for link in gpu.links.iter().filter(|link| is_up(link)) {
        // Sleep and error rates must not make the record change.
        let wiring = Link {
            state: 0,
            bit_error_rate: None,
            ..link.clone()
        };
        match old.links.iter_mut().find(|known| known.index == link.index) {
            Some(known) => *known = wiring,
            None => old.links.push(wiring),
        }
    }
    if let Some(c2c) = gpu.c2c {
        let links = c2c.links.max(old.c2c.and_then(|old| old.links));
        old.c2c = Some(C2c {
            links,
            ..C2c::default()
        });
    }
}

/// Adds to each GPU what it is known to have had.
pub fn recall(remembered: &[Device], devices: &mut [Device]) {
    let may_lack_links_to_mig = devices.iter().any(has_mig_on);
    for gpu in devices {
        recall_names(remembered, gpu);
        let Some(old) = remembered.iter().find(|old| is_same_gpu(old, gpu)) else {
            continue;
        };
        recall_far_ends(old, gpu);
        if let Some(c2c) = &mut gpu.c2c {
            c2c.links = c2c.links.max(old.c2c.and_then(|old| old.links));
        }
        if gpu.links.len() < old.links.len() && links_are_known(gpu) && !may_lack_links_to_mig {
            gpu.remembered_links = Some(old.links.len() as u32);
        }
    }
}

/// A GPU that is lost when the agent starts cannot say who it is.
fn recall_names(remembered: &[Device], gpu: &mut Device) {
    if gpu.status() == DeviceStatus::Lost
        && gpu.uuid.is_empty()
        && !gpu.pci_address.is_empty()
        && let Some(old) = remembered
            .iter()
            .find(|old| old.pci_address == gpu.pci_address)
    {
        gpu.uuid.clone_from(&old.uuid);
        gpu.model.clone_from(&old.model);
        gpu.serial.clone_from(&old.serial);
        gpu.module_id = old.module_id;
    }
}

/// The driver forgets where a dead link led. That it once led somewhere shows that it is fitted.
fn recall_far_ends(old: &Device, gpu: &mut Device) {
    for link in &mut gpu.links {
        if !is_up(link)
            && link.far_end() == FarEnd::Unspecified
            && let Some(known) = old.links.iter().find(|known| known.index == link.index)
        {
            *link = Link {
                state: link.state,
                ..known.clone()
            };
        }
    }
}
