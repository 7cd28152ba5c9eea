//! RDMA devices: InfiniBand, RoCE, EFA and Slingshot.

use std::net::Ipv6Addr;
use std::path::Path;

use gputopo_proto::v1::{Aspect, Nic, NicPort, PortState};
use gputopo_shared::ids::pci_address::PciAddress;
use gputopo_shared::topology::{interconnect, network};

use super::{pci, pcie};
use crate::sources::notes::Notes;
use crate::sources::sysfs;
use crate::sources::units::MEGABIT;

const NO_GUID: &str = "0000:0000:0000:0000";
const GID_PLACES_READ: u32 = 16;

/// Reads the ports of the NIC that has this directory.
type ReadPorts = fn(&Path, &mut Notes) -> Vec<NicPort>;

pub fn read_all(sysfs_root: &Path) -> Vec<Nic> {
    let mut nics = read_class(&sysfs_root.join("class/infiniband"), read_verbs_ports);
    let slingshot = read_class(&sysfs_root.join("class/cxi"), read_slingshot_port);
    nics.extend(slingshot);
    nics
}

/// In the kernel's exclusive mode, an RDMA device shows only in the network namespace that holds it.
pub fn may_be_hidden(sysfs_root: &Path) -> bool {
    let is_shared = sysfs::read_text(&sysfs_root.join("module/ib_core/parameters/netns_mode"));
    is_shared.is_ok_and(|is_shared| is_shared == "N")
}

fn read_class(class: &Path, read_ports: ReadPorts) -> Vec<Nic> {
    let mut names = sysfs::names(class);
    // A host's virtual functions belong to its pods and guests, and come and go with them. Inside a
    // guest they have no `physfn` link, so they are kept.
    names.retain(|name| !class.join(name).join("device/physfn").is_symlink());
    // The names are in alphabetical order already. Sorting by length puts mlx5_10 after mlx5_9.
    names.sort_by_key(|name| (without_number(name).to_owned(), name.len()));
    names
        .into_iter()
        .map(|name| read_nic(&class.join(&name), name, read_ports))
        .collect()
}

fn without_number(name: &str) -> &str {
    name.trim_end_matches(|last: char| last.is_ascii_digit())
}

fn read_nic(directory: &Path, name: String, read_ports: ReadPorts) -> Nic {
    let mut notes = Notes::new(Aspect::Inventory);
    let function = directory.join("device");
    let address = sysfs::link_name(&function).and_then(|name| name.parse::<PciAddress>().ok());
    Nic {
        name,
        pci_address: address
            .map(|address| address.to_string())
            .unwrap_or_default(),
        numa_node: pci::numa_node(&function, &mut notes),
        pcie: pcie::read_path(&function, &mut notes),
        ports: read_ports(directory, &mut notes),
        guid: notes
            .text(directory.join("node_guid"))
            .filter(|guid| guid != NO_GUID)
            .unwrap_or_default(),
        board_id: notes.text(directory.join("board_id")).unwrap_or_default(),
        problems: notes.problems,
        ..Nic::default()
    }
}

/// A Slingshot NIC shows its one port through its network interface, which a container may not see.
fn read_slingshot_port(directory: &Path, notes: &mut Notes) -> Vec<NicPort> {
    let mut port = NicPort {
        number: 1,
        link_layer: network::SLINGSHOT.into(),
        ..NicPort::default()
    };
    let interfaces = directory.join("device/net");
    let Some(name) = sysfs::names(&interfaces).into_iter().next() else {
        return vec![port];
    };
    let interface = interfaces.join(name);
    match notes.text(interface.join("operstate")).as_deref() {
        Some("up") => {
            port.set_state(PortState::Active);
            port.was_active = true;
            port.bytes_per_second = read_interface_rate(&interface, notes);
        }
        Some("down" | "lowerlayerdown") => port.set_state(PortState::Down),
        _ => {}
    }
    vec![port]
}

/// `None` where the kernel knows no rate, which it shows as 0 or -1.
fn read_interface_rate(interface: &Path, notes: &mut Notes) -> Option<u64> {
    let megabits: i32 = notes.value(interface.join("speed"))?;
    (megabits > 0).then(|| megabits as u64 * MEGABIT)
}

fn read_verbs_ports(directory: &Path, notes: &mut Notes) -> Vec<NicPort> {
    let mut ports = Vec::new();
    for entry in sysfs::numbered(&directory.join("ports"), "") {
        let mut port = read_verbs_port(entry.number, &entry.path, notes);
        if port.link_layer == network::ETHERNET
            && port.state() == PortState::Active
            && !is_interface_hidden(directory)
        {
            port.has_routable_gid = has_routable_gid(&entry.path.join("gids"));
        }
        ports.push(port);
    }
    ports
}

/// The GIDs of an interface that is in another network namespace read as zeros.
fn is_interface_hidden(nic: &Path) -> bool {
    let interfaces = nic.join("device/net");
    interfaces.is_dir() && sysfs::names(&interfaces).is_empty()
}

/// `None` when no GID can be read. The table has hundreds of places, and is filled from its start.
fn has_routable_gid(table: &Path) -> Option<bool> {
    let mut answer = None;
    for place in 0..GID_PLACES_READ {
        let text = sysfs::read_text(&table.join(place.to_string())).unwrap_or_default();
        match text.parse::<Ipv6Addr>() {
            Ok(gid) if gid.is_unspecified() || gid.is_unicast_link_local() => answer = Some(false),
            Ok(_) => return Some(true),
            Err(_) => {}
        }
    }
    answer
}

fn read_verbs_port(number: u32, directory: &Path, notes: &mut Notes) -> NicPort {
    let state = notes
        .parsed(directory.join("state"), parse_port_state)
        .unwrap_or_default();
    let link_layer = notes.text(directory.join("link_layer")).unwrap_or_default();
    let rate = match state {
        // A port that is down goes on showing a default rate.
        PortState::Down => None,
        _ => notes.text(directory.join("rate")),
    };
    NicPort {
        number,
        state: state.into(),
        bytes_per_second: rate
            .and_then(|rate| interconnect::nic_bytes_per_second(&rate, &link_layer)),
        link_layer,
        was_active: state == PortState::Active,
        ..NicPort::default()
    }
}

/// Parses text such as `4: ACTIVE`, whose number is the kernel's `ib_port_state`.
fn parse_port_state(text: &str) -> Option<PortState> {
    const DOWN: &str = "1";
    const INIT: &str = "2";
    const ARMED: &str = "3";
    const ACTIVE: &str = "4";
    const ACTIVE_DEFER: &str = "5";
    match text.split(':').next()? {
        DOWN => Some(PortState::Down),
        INIT | ARMED => Some(PortState::Initializing),
        ACTIVE | ACTIVE_DEFER => Some(PortState::Active),
        _ => None,
    }
}
