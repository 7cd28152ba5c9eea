//! A PCI device's place in the tree, its links, and its nearest CPUs.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use gputopo_proto::v1::{Device, PcieLink, PciePath, PcieSwitch};
use gputopo_shared::ids::id_set::IdSet;
use gputopo_shared::ids::pci_address::PciAddress;
use gputopo_shared::topology::{interconnect, pcie};

use super::acs;
use crate::sources::notes::Notes;
use crate::sources::power::is_suspended;
use crate::sources::sysfs;

/// What any GPU's PCI directory says of it.
pub(in crate::sources) fn describe(
    address: PciAddress,
    directory: &Path,
    notes: &mut Notes,
) -> Device {
    let cpus = notes.value::<IdSet>(directory.join("local_cpulist"));
    let cpus = cpus.or_else(|| notes.parsed(directory.join("local_cpus"), IdSet::from_hex_mask));
    Device {
        pci_address: address.to_string(),
        pci_device_id: notes
            .parsed(directory.join("device"), sysfs::parse_hex)
            .map(|id| id as u32),
        cpu_affinity: cpus.unwrap_or_default().to_string(),
        numa_affinity: numa_node(directory, notes)
            .map(|node| node.to_string())
            .unwrap_or_default(),
        pcie: path(directory, notes),
        ..Device::default()
    }
}

/// Absent where the kernel says -1.
pub(super) fn numa_node(directory: &Path, notes: &mut Notes) -> Option<u32> {
    notes
        .value::<i32>(directory.join("numa_node"))?
        .try_into()
        .ok()
}

pub(super) fn is_off_the_bus(directory: &Path) -> bool {
    let mut ids = [0; 4];
    !is_suspended(directory)
        && File::open(directory.join("config"))
            .and_then(|mut config| config.read_exact(&mut ids))
            .is_ok()
        && ids == [0xff; 4]
}

pub(super) fn path(directory: &Path, notes: &mut Notes) -> Option<PciePath> {
    let real = fs::canonicalize(directory).ok()?;
    let name = |path: &Path| {
        path.file_name()
            .and_then(|name| name.to_str())
            .unwrap_or_default()
            .to_owned()
    };
    let is_bridge = |path: &&Path| name(path).parse::<PciAddress>().is_ok();
    // Upwards they come as a downstream port, its switch's upstream port, and last the root port.
    let bridges: Vec<&Path> = real.ancestors().skip(1).take_while(is_bridge).collect();
    let above = real
        .ancestors()
        .nth(1 + bridges.len())
        .map(name)
        .unwrap_or_default();
    let root_complex = above
        .strip_prefix("pci")
        .filter(|root| root.contains(':'))
        .unwrap_or_default()
        .into();

    let mut switches = Vec::new();
    for (position, ports) in bridges.chunks_exact(2).enumerate() {
        let (downstream, upstream) = (ports[0], ports[1]);
        let mut id = |file| {
            notes
                .parsed(upstream.join(file), sysfs::parse_hex)
                .unwrap_or(0) as u32
        };
        switches.push(PcieSwitch {
            on_package: pcie::is_on_package_switch(id("vendor"), id("device")),
            pci_address: name(upstream),
            uplink: link(upstream, bridges.get(2 * position + 2).copied(), notes),
            acs_redirect: (!is_suspended(downstream))
                .then(|| acs::redirects(&downstream.join("config")))
                .flatten(),
        });
    }
    switches.reverse();
    let mut path = PciePath {
        root_complex,
        switches,
        link: link(&real, bridges.first().copied(), notes),
    };
    pcie::skip_package(&mut path);
    (path != PciePath::default()).then_some(path)
}

/// The link between a device and the port above it.
fn link(device: &Path, port: Option<&Path>, notes: &mut Notes) -> Option<PcieLink> {
    // Reading these files, or `config`, would wake the device and its bridge.
    if is_suspended(device) {
        return None;
    }
    // Devices that are not PCIe refuse these files, and dead links read 0, 63 or 255 lanes.
    let lanes = |file: PathBuf| {
        sysfs::read_text(&file)
            .ok()?
            .parse()
            .ok()
            .filter(|lanes| (1..=32).contains(lanes))
    };
    let mut generation = |file: PathBuf| interconnect::pcie_generation(&notes.text(file)?);
    let lower =
        |own: Option<u32>, port: Option<u32>| own.map(|own| port.map_or(own, |port| own.min(port)));
    let link = PcieLink {
        generation: generation(device.join("current_link_speed")),
        width: lanes(device.join("current_link_width")),
        max_generation: lower(
            generation(device.join("max_link_speed")),
            port.and_then(|port| generation(port.join("max_link_speed"))),
        ),
        max_width: lower(
            lanes(device.join("max_link_width")),
            port.and_then(|port| lanes(port.join("max_link_width"))),
        ),
        ..PcieLink::default()
    };
    (link != PcieLink::default()).then_some(link)
}
