//! What the PCI bus adds to a driver's description of a GPU.

use gputopo_proto::v1::{Device, PcieLink};

/// The bus knows the tree, and the slot's limits. Where both have a figure, the driver's counts.
pub fn add_bus_view(device: &mut Device, bus_view: &Device) {
    if device.cpu_affinity.is_empty() {
        device.cpu_affinity.clone_from(&bus_view.cpu_affinity);
    }
    if device.numa_affinity.is_empty() {
        device.numa_affinity.clone_from(&bus_view.numa_affinity);
    }
    let Some(mut path) = bus_view.pcie.clone() else {
        return;
    };
    if let Some(card) = device.pcie.as_ref().and_then(|path| path.link) {
        let slot = path.link.unwrap_or_default();
        // A guest's emulated port may claim less than the link is doing.
        let slots_generation = slot
            .max_generation
            .filter(|most| Some(*most) >= card.generation);
        let slots_width = slot.max_width.filter(|most| Some(*most) >= card.width);
        path.link = Some(PcieLink {
            generation: card.generation.or(slot.generation),
            width: card.width.or(slot.width),
            max_generation: lower_known(card.max_generation, slots_generation),
            max_width: lower_known(card.max_width, slots_width),
            ..PcieLink::default()
        });
    }
    device.pcie = Some(path);
}

fn lower_known(first: Option<u32>, second: Option<u32>) -> Option<u32> {
    first.into_iter().chain(second).min()
}
