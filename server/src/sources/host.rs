//! The machine around the GPUs, from sysfs: PCI slots, NICs and CPUs.

mod acs;
mod cpus;
mod nics;
pub mod pci;

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use gputopo_proto::v1::{Aspect, Cause, Device, DeviceStatus, Vendor};
use gputopo_shared::ids::pci_address::PciAddress;

use crate::sources::notes::{Notes, problem};
use crate::sources::opened::Opened;
use crate::sources::protocol::{HostReport, Report};
use crate::sources::sysfs;

const SCAN_INTERVAL: Duration = Duration::from_secs(2);

const VGA_CLASS: u64 = 0x0300;
/// VGA, 3D, other display (MI200), and accelerator (MI300).
const GPU_CLASSES: [u64; 4] = [VGA_CLASS, 0x0302, 0x0380, 0x1200];

pub fn open(sysfs_root: &Path) -> Opened {
    let root = sysfs_root.to_owned();
    let host = cpus::read_host(&root);
    let detail = format!(
        "reads GPU slots, RDMA NICs and CPUs from {}",
        root.display()
    );
    let mut classes = BTreeMap::new();
    let mut scanned: Option<Instant> = None;
    let reader = move |_: &_| {
        if scanned.is_some_and(|at| at.elapsed() < SCAN_INTERVAL) {
            return Report::default();
        }
        scanned = Some(Instant::now());
        let slots = gpu_slots(&root, &mut classes);
        let host = Some(HostReport {
            host: host.clone(),
            slots,
            nics: nics::read_all(&root),
        });
        Report {
            host,
            ..Report::default()
        }
    };
    Opened::new(detail, vec![Box::new(reader)])
}

/// The GPUs on the bus, whether or not a driver knows them. `classes` saves reading the class of
/// hundreds of other devices again.
fn gpu_slots(root: &Path, classes: &mut BTreeMap<String, Option<u64>>) -> Vec<Device> {
    let devices = root.join("bus/pci/devices");
    let names = sysfs::names(&devices);
    classes.retain(|name, _| names.binary_search(name).is_ok());
    let slot = |name: &String| {
        let directory = devices.join(name);
        let read_class = || sysfs::parse_hex(&sysfs::read_text(&directory.join("class")).ok()?);
        let class = (*classes.entry(name.clone()).or_insert_with(read_class))? >> 8;
        GPU_CLASSES
            .contains(&class)
            .then(|| gpu_slot(name.parse().ok()?, &directory, class))?
    };
    names.iter().filter_map(slot).collect()
}

fn gpu_slot(address: PciAddress, directory: &Path, class: u64) -> Option<Device> {
    let mut notes = Notes::new(Aspect::Inventory);
    let vendor = match notes.parsed(directory.join("vendor"), sysfs::parse_hex) {
        Some(0x10de) => Vendor::Nvidia,
        Some(0x1002) => Vendor::Amd,
        Some(_) => return None,
        None => Vendor::Unspecified,
    };
    let driver = sysfs::link_name(&directory.join("driver"));
    let drives_a_console =
        class == VGA_CLASS && matches!(driver.as_deref(), Some("nouveau" | "radeon"));
    let is_virtual_function = directory.join("physfn").exists();
    if drives_a_console || is_virtual_function {
        return None;
    }
    let mut slot = pci::describe(address, directory, &mut notes);
    slot.set_vendor(vendor);
    slot.problems = notes.problems;
    // This stands only until a driver describes the GPU, unless the GPU is gone.
    let (status, cause, detail) = match driver {
        _ if pci::is_off_the_bus(directory) => (
            DeviceStatus::Lost,
            Cause::GpuLost,
            "its PCI configuration reads as all ones".into(),
        ),
        Some(driver) => (
            DeviceStatus::Unreadable,
            Cause::NotFound,
            format!("on the PCI bus, bound to {driver}"),
        ),
        None => (
            DeviceStatus::Unreadable,
            Cause::NotFound,
            "on the PCI bus, with no driver bound".into(),
        ),
    };
    slot.set_status(status);
    slot.problems.push(problem(Aspect::Device, cause, detail));
    Some(slot)
}
