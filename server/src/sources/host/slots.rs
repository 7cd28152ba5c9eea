//! The GPUs on the PCI bus, whether or not a driver knows them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use gputopo_proto::v1::{Aspect, Cause, Device, DeviceStatus, Vendor};
use gputopo_shared::ids::pci_address::PciAddress;

use super::pci;
use crate::sources::notes::{Notes, problem};
use crate::sources::sysfs;

const NVIDIA_VENDOR_ID: u64 = 0x10de;
const AMD_VENDOR_ID: u64 = 0x1002;

const VGA_CLASS: u64 = 0x0300;
const THREE_D_CLASS: u64 = 0x0302;
/// An MI200 has this class.
const OTHER_DISPLAY_CLASS: u64 = 0x0380;
/// An MI300 has this class.
const ACCELERATOR_CLASS: u64 = 0x1200;
const GPU_CLASSES: [u64; 4] = [
    VGA_CLASS,
    THREE_D_CLASS,
    OTHER_DISPLAY_CLASS,
    ACCELERATOR_CLASS,
];

pub struct Scanner {
    pci_devices: PathBuf,
    /// The class of each device, by name. It saves reading hundreds of files at every scan.
    classes: BTreeMap<String, Option<u64>>,
}

impl Scanner {
    pub fn new(sysfs_root: &Path) -> Self {
        Self {
            pci_devices: pci::devices_directory(sysfs_root),
            classes: BTreeMap::new(),
        }
    }

    pub fn scan(&mut self) -> Vec<Device> {
        let names = sysfs::names(&self.pci_devices);
        self.classes
            .retain(|name, _| names.binary_search(name).is_ok());
        names.iter().filter_map(|name| self.gpu_at(name)).collect()
    }

    fn gpu_at(&mut self, name: &str) -> Option<Device> {
        let directory = self.pci_devices.join(name);
        let known_class = self.classes.entry(name.to_owned());
        let class = (*known_class.or_insert_with(|| read_class(&directory)))?;
        if !GPU_CLASSES.contains(&class) {
            return None;
        }
        read_slot(name.parse().ok()?, &directory, class)
    }
}

/// A device's class and subclass, without the programming interface that follows them.
fn read_class(directory: &Path) -> Option<u64> {
    let text = sysfs::read_text(&directory.join("class")).ok()?;
    Some(sysfs::parse_hex(&text)? >> u8::BITS)
}

/// `None` for a device that is not there to run jobs.
fn read_slot(address: PciAddress, directory: &Path, class: u64) -> Option<Device> {
    let mut notes = Notes::new(Aspect::Inventory);
    let vendor = match notes.parsed(directory.join("vendor"), sysfs::parse_hex) {
        Some(NVIDIA_VENDOR_ID) => Vendor::Nvidia,
        Some(AMD_VENDOR_ID) => Vendor::Amd,
        Some(_) => return None,
        None => Vendor::Unspecified,
    };
    let driver = pci::driver(directory);
    let drives_a_console =
        class == VGA_CLASS && matches!(driver.as_deref(), Some("nouveau" | "radeon"));
    let is_virtual_function = directory.join("physfn").exists();
    if drives_a_console || is_virtual_function {
        return None;
    }

    let mut slot = pci::describe(address, directory, &mut notes);
    slot.set_vendor(vendor);
    slot.problems = notes.problems;
    if pci::is_off_the_bus(directory) {
        mark_lost(&mut slot);
    } else {
        mark_undescribed(&mut slot, driver.as_deref());
    }
    Some(slot)
}

fn mark_lost(slot: &mut Device) {
    let detail = "its PCI configuration reads as all ones";
    slot.set_status(DeviceStatus::Lost);
    slot.problems
        .push(problem(Aspect::Device, Cause::GpuLost, detail));
}

/// This status stands only until a vendor's source describes the GPU.
fn mark_undescribed(slot: &mut Device, driver: Option<&str>) {
    let detail = match driver {
        Some(driver) => format!("on the PCI bus, bound to {driver}"),
        None => "on the PCI bus, with no driver bound".into(),
    };
    slot.set_status(DeviceStatus::Unreadable);
    slot.problems
        .push(problem(Aspect::Device, Cause::NotFound, detail));
}
