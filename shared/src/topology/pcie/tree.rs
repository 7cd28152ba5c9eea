//! A device's place in the PCIe tree.

use gputopo_proto::v1::{Device, PciePath, PcieSwitch};

const AMD_GRAPHICS_VENDOR_ID: u32 = 0x1002;
const AMD_VENDOR_ID: u32 = 0x1022;

/// The bridges in GPU packages that carry the same vendor id as those of AMD's CPUs.
const ON_PACKAGE_DEVICE_IDS: [u32; 4] = [0x14a0, 0x14c7, 0x1470, 0x1500];

/// The NUMA node whose CPUs are nearest. On Grace the list goes on with nodes that have none.
pub fn home_numa_node(device: &Device) -> Option<u32> {
    device.numa_affinity.split([',', '-']).next()?.parse().ok()
}

/// Takes the link that leads into a GPU's package as the GPU's own. The links inside a package are
/// always at their best, and say nothing of the slot.
pub fn skip_package(path: &mut PciePath) {
    let nearest_first = path.switches.iter_mut().rev();
    for switch in nearest_first.take_while(|switch| switch.on_package) {
        path.link = switch.uplink.take();
    }
}

/// Whether a switch with these PCI ids sits inside an AMD GPU's package.
pub fn is_on_package_switch(vendor_id: u32, device_id: u32) -> bool {
    match vendor_id {
        AMD_GRAPHICS_VENDOR_ID => true,
        AMD_VENDOR_ID => ON_PACKAGE_DEVICE_IDS.contains(&device_id),
        _ => false,
    }
}

/// How many switches, from the root down, are above both devices.
pub fn shared_switches(a: &PciePath, b: &PciePath) -> usize {
    a.switches
        .iter()
        .zip(&b.switches)
        .take_while(|(a, b)| a.pci_address == b.pci_address)
        .count()
}

/// The switches that traffic between two devices crosses, or `None` if it reaches a host bridge.
/// The one where it turns comes twice, once for each port.
pub fn switches_between<'a>(
    a: &'a PciePath,
    b: &'a PciePath,
) -> Option<impl Iterator<Item = &'a PcieSwitch>> {
    let turn = shared_switches(a, b).checked_sub(1)?;
    Some(a.switches[turn..].iter().chain(&b.switches[turn..]))
}
