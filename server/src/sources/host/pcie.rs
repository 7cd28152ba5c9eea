//! The way from a PCI device up to its root complex: the switches on it, and their links.

use std::ffi::OsStr;
use std::fs;
use std::ops::RangeInclusive;
use std::path::Path;

use gputopo_proto::v1::{PcieLink, PciePath, PcieSwitch};
use gputopo_shared::ids::pci_address::PciAddress;
use gputopo_shared::topology::{interconnect, pcie};

use super::acs;
use crate::sources::notes::Notes;
use crate::sources::power::is_suspended;
use crate::sources::sysfs;

/// A dead link reads as 0, 63 or 255 lanes.
const LANES_OF_A_LIVE_LINK: RangeInclusive<u32> = 1..=32;

/// `None` when sysfs says nothing of the device's place.
pub fn read_path(directory: &Path, notes: &mut Notes) -> Option<PciePath> {
    let device = fs::canonicalize(directory).ok()?;
    let above_device = device.ancestors().skip(1);
    let bridges: Vec<&Path> = above_device.take_while(|path| is_device(path)).collect();
    let highest = bridges.last().copied().unwrap_or(&device);

    let mut path = PciePath {
        root_complex: root_complex_above(highest).unwrap_or_default().into(),
        switches: read_switches(&bridges, notes),
        link: read_link(&device, bridges.first().copied(), notes),
    };
    pcie::skip_package(&mut path);
    (path != PciePath::default()).then_some(path)
}

fn name_of(directory: &Path) -> &str {
    let name = directory.file_name().and_then(OsStr::to_str);
    name.unwrap_or_default()
}

pub fn is_device(directory: &Path) -> bool {
    name_of(directory).parse::<PciAddress>().is_ok()
}

/// A root complex has a directory such as `pci0000:16`.
fn root_complex_above(directory: &Path) -> Option<&str> {
    let domain_and_bus = name_of(directory.parent()?).strip_prefix("pci")?;
    domain_and_bus.contains(':').then_some(domain_and_bus)
}

/// The switches from the root down. `bridges` go upwards: a downstream port and an upstream port
/// for each switch, and last the root port.
fn read_switches(mut bridges: &[&Path], notes: &mut Notes) -> Vec<PcieSwitch> {
    let mut switches = Vec::new();
    while let [downstream, upstream, higher @ ..] = bridges {
        switches.push(PcieSwitch {
            on_package: is_on_package(upstream, notes),
            pci_address: name_of(upstream).into(),
            uplink: read_link(upstream, higher.first().copied(), notes),
            acs_redirect: read_acs_redirect(downstream),
        });
        bridges = higher;
    }
    switches.reverse();
    switches
}

fn is_on_package(switch: &Path, notes: &mut Notes) -> bool {
    let vendor_id = notes.parsed(switch.join("vendor"), sysfs::parse_hex_u32);
    let device_id = notes.parsed(switch.join("device"), sysfs::parse_hex_u32);
    pcie::is_on_package_switch(vendor_id.unwrap_or(0), device_id.unwrap_or(0))
}

fn read_acs_redirect(port: &Path) -> Option<bool> {
    // Reading the configuration would wake the port.
    if is_suspended(port) {
        return None;
    }
    acs::redirects(&port.join("config"))
}

/// The link between a device and the port above it.
fn read_link(device: &Path, port: Option<&Path>, notes: &mut Notes) -> Option<PcieLink> {
    // Reading these files would wake the device and its bridge.
    if is_suspended(device) {
        return None;
    }
    let link = PcieLink {
        generation: read_generation(device, "current_link_speed", notes),
        width: read_lanes(device, "current_link_width"),
        max_generation: limited_by_port(
            read_generation(device, "max_link_speed", notes),
            port.and_then(|port| read_generation(port, "max_link_speed", notes)),
        ),
        max_width: limited_by_port(
            read_lanes(device, "max_link_width"),
            port.and_then(|port| read_lanes(port, "max_link_width")),
        ),
        ..PcieLink::default()
    };
    (link != PcieLink::default()).then_some(link)
}

fn read_generation(directory: &Path, file: &str, notes: &mut Notes) -> Option<u32> {
    interconnect::pcie_generation(&notes.text(directory.join(file))?)
}

/// A failure is not noted, because a device that is not PCIe refuses these files.
fn read_lanes(directory: &Path, file: &str) -> Option<u32> {
    let lanes = sysfs::read_text(&directory.join(file)).ok()?.parse().ok()?;
    LANES_OF_A_LIVE_LINK.contains(&lanes).then_some(lanes)
}

/// A link can do no more than either of its ends.
fn limited_by_port(device_limit: Option<u32>, port_limit: Option<u32>) -> Option<u32> {
    Some(device_limit?.min(port_limit.unwrap_or(u32::MAX)))
}
