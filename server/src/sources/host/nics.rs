//! RDMA devices.

use std::path::Path;

use gputopo_proto::v1::{Aspect, Nic, NicPort, PortState};
use gputopo_shared::{interconnect, pci_address::PciAddress};

use super::pci;
use crate::sources::{Notes, sysfs};

pub fn read_all(sysfs_root: &Path) -> Vec<Nic> {
    let class = sysfs_root.join("class/infiniband");
    let mut names = sysfs::names(&class);
    // So that mlx5_10 follows mlx5_9.
    names.sort_by_key(|name| {
        (name.trim_end_matches(|last: char| last.is_ascii_digit()).to_owned(), name.len())
    });
    names.into_iter().map(|name| read(&class.join(&name), name)).collect()
}

fn read(directory: &Path, name: String) -> Nic {
    let mut notes = Notes::new(Aspect::Inventory);
    let function = directory.join("device");
    let address = sysfs::link_name(&function).and_then(|name| name.parse::<PciAddress>().ok());
    let ports = sysfs::numbered(&directory.join("ports"), "");
    Nic {
        name,
        pci_address: address.map(|address| address.to_string()).unwrap_or_default(),
        numa_node: pci::numa_node(&function, &mut notes),
        pcie: pci::path(&function, &mut notes),
        ports: ports.iter().map(|(number, port)| read_port(*number, port, &mut notes)).collect(),
        gpu_distances: Vec::new(),
        problems: notes.problems,
    }
}

fn read_port(number: u32, directory: &Path, notes: &mut Notes) -> NicPort {
    let state = notes.parsed(directory.join("state"), |text| match text.split(':').next()? {
        "1" => Some(PortState::Down),
        "2" | "3" => Some(PortState::Initializing),
        "4" | "5" => Some(PortState::Active),
        _ => None,
    });
    let link_layer = notes.text(directory.join("link_layer")).unwrap_or_default();
    // A port that is down goes on showing a default rate.
    let rate =
        if state == Some(PortState::Down) { None } else { notes.text(directory.join("rate")) };
    NicPort {
        number,
        state: state.unwrap_or_default().into(),
        bytes_per_second: rate
            .and_then(|rate| interconnect::nic_bytes_per_second(&rate, &link_layer)),
        link_layer,
        was_active: state == Some(PortState::Active),
    }
}
