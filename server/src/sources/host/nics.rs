//! RDMA devices: InfiniBand, RoCE, EFA and Slingshot.

use std::path::Path;

use gputopo_proto::v1::{Aspect, Nic, NicPort, PortState};
use gputopo_shared::ids::pci_address::PciAddress;
use gputopo_shared::topology::{interconnect, network};

use super::pci;
use crate::sources::notes::Notes;
use crate::sources::sysfs;

pub fn read_all(sysfs_root: &Path) -> Vec<Nic> {
    let mut nics = read_class(&sysfs_root.join("class/infiniband"), read_verbs_ports);
    nics.extend(read_class(
        &sysfs_root.join("class/cxi"),
        read_slingshot_port,
    ));
    nics
}

type ReadPorts = fn(&Path, &mut Notes) -> Vec<NicPort>;

fn read_class(class: &Path, read_ports: ReadPorts) -> Vec<Nic> {
    let mut names = sysfs::names(class);
    // A host's virtual functions belong to its pods and guests, and come and go with them. Inside a
    // guest they have no such link, and stay.
    names.retain(|name| !class.join(name).join("device/physfn").is_symlink());
    // So that mlx5_10 follows mlx5_9.
    names.sort_by_key(|name| {
        (
            name.trim_end_matches(|last: char| last.is_ascii_digit())
                .to_owned(),
            name.len(),
        )
    });
    names
        .into_iter()
        .map(|name| read(&class.join(&name), name, read_ports))
        .collect()
}

fn read(directory: &Path, name: String, read_ports: ReadPorts) -> Nic {
    let mut notes = Notes::new(Aspect::Inventory);
    let function = directory.join("device");
    let address = sysfs::link_name(&function).and_then(|name| name.parse::<PciAddress>().ok());
    Nic {
        name,
        pci_address: address
            .map(|address| address.to_string())
            .unwrap_or_default(),
        numa_node: pci::numa_node(&function, &mut notes),
        pcie: pci::path(&function, &mut notes),
        ports: read_ports(directory, &mut notes),
        gpu_distances: Vec::new(),
        problems: notes.problems,
    }
}

/// A Slingshot NIC shows its one port through its network interface, which a container may not see.
fn read_slingshot_port(directory: &Path, notes: &mut Notes) -> Vec<NicPort> {
    let interfaces = directory.join("device/net");
    let interface = interfaces.join(sysfs::names(&interfaces).first().map_or("", String::as_str));
    let state = match notes.text(interface.join("operstate")).as_deref() {
        Some("up") => PortState::Active,
        Some("down" | "lowerlayerdown") => PortState::Down,
        _ => PortState::Unspecified,
    };
    let is_active = state == PortState::Active;
    let megabits = is_active
        .then(|| notes.value::<i32>(interface.join("speed")))
        .flatten();
    let megabits = megabits
        .and_then(|megabits| u64::try_from(megabits).ok())
        .filter(|megabits| *megabits > 0);
    vec![NicPort {
        number: 1,
        state: state.into(),
        link_layer: network::SLINGSHOT.into(),
        bytes_per_second: megabits.map(|megabits| megabits * 1_000_000 / 8),
        was_active: is_active,
        last_bytes_per_second: None,
    }]
}

fn read_verbs_ports(directory: &Path, notes: &mut Notes) -> Vec<NicPort> {
    let ports = sysfs::numbered(&directory.join("ports"), "");
    ports
        .iter()
        .map(|(number, port)| read_port(*number, port, notes))
        .collect()
}

fn read_port(number: u32, directory: &Path, notes: &mut Notes) -> NicPort {
    let state = notes.parsed(directory.join("state"), |text| {
        match text.split(':').next()? {
            "1" => Some(PortState::Down),
            "2" | "3" => Some(PortState::Initializing),
            "4" | "5" => Some(PortState::Active),
            _ => None,
        }
    });
    let link_layer = notes.text(directory.join("link_layer")).unwrap_or_default();
    // A port that is down goes on showing a default rate.
    let rate = if state == Some(PortState::Down) {
        None
    } else {
        notes.text(directory.join("rate"))
    };
    NicPort {
        number,
        state: state.unwrap_or_default().into(),
        bytes_per_second: rate
            .and_then(|rate| interconnect::nic_bytes_per_second(&rate, &link_layer)),
        link_layer,
        was_active: state == Some(PortState::Active),
        last_bytes_per_second: None,
    }
}
