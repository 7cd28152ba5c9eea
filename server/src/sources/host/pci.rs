//! What a PCI device's own directory says of it.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use gputopo_proto::v1::Device;
use gputopo_shared::ids::id_set::IdSet;
use gputopo_shared::ids::pci_address::PciAddress;

use super::pcie;
use crate::sources::notes::Notes;
use crate::sources::power::is_suspended;
use crate::sources::sysfs;

/// The vendor and device ids that are read when no device answers.
const IDS_OF_NO_DEVICE: [u8; 4] = [0xff; 4];

/// The directory that has an entry for each PCI device, named by its address.
pub fn devices_directory(sysfs_root: &Path) -> PathBuf {
    sysfs_root.join("bus/pci/devices")
}

/// What is known of any vendor's GPU without asking its driver.
pub fn describe(address: PciAddress, directory: &Path, notes: &mut Notes) -> Device {
    let cpus = nearest_cpus(directory, notes);
    Device {
        pci_address: address.to_string(),
        pci_device_id: device_id(directory, notes),
        cpu_affinity: cpus.unwrap_or_default().to_string(),
        numa_affinity: numa_node(directory, notes)
            .map(|node| node.to_string())
            .unwrap_or_default(),
        pcie: pcie::read_path(directory, notes),
        ..Device::default()
    }
}

pub fn device_id(directory: &Path, notes: &mut Notes) -> Option<u32> {
    notes.parsed(directory.join("device"), sysfs::parse_hex_u32)
}

/// The name of the kernel driver that is bound to a device.
pub fn driver(directory: &Path) -> Option<String> {
    sysfs::link_name(&directory.join("driver"))
}

/// The address in a number that packs bus, device and function in 8, 5 and 3 bits. The function is
/// dropped, because AMD's driver puts a partition's number there.
pub fn unpack_address(domain: u32, location: u32) -> Option<PciAddress> {
    let bus = location >> 8;
    let device = location >> 3 & 0x1f;
    PciAddress::new(domain, bus, device)
}

fn nearest_cpus(directory: &Path, notes: &mut Notes) -> Option<IdSet> {
    notes
        .value(directory.join("local_cpulist"))
        .or_else(|| notes.parsed(directory.join("local_cpus"), IdSet::from_hex_mask))
}

/// `None` where the kernel knows no node, which it shows as -1.
pub(super) fn numa_node(directory: &Path, notes: &mut Notes) -> Option<u32> {
    let node: i32 = notes.value(directory.join("numa_node"))?;
    node.try_into().ok()
}

pub(super) fn is_off_the_bus(directory: &Path) -> bool {
    // Reading the configuration would wake a suspended device.
    !is_suspended(directory) && read_ids(directory) == Some(IDS_OF_NO_DEVICE)
}

/// The vendor and device ids, read from the hardware and not from the kernel's copy.
fn read_ids(directory: &Path) -> Option<[u8; 4]> {
    let mut config = File::open(directory.join("config")).ok()?;
    let mut ids = [0; 4];
    config.read_exact(&mut ids).ok()?;
    Some(ids)
}
