//! The NIC ports that have been active. That tells a port that has failed from a spare one.

use gputopo_proto::v1::{Nic, NicPort, PciePath, PortState};
use gputopo_shared::ids::pci_address::PciAddress;

use super::machine::are_known_to_differ;

/// No node has this many NICs at once. The limit is for NICs whose names keep changing.
const MAX_NICS: usize = 128;

/// Notes the ports that are active, marks those that once were, and adds the NICs that have gone.
/// `may_be_lent` says whether the NIC at an address could be at work out of the agent's sight.
pub fn join(remembered: &mut Vec<Nic>, nics: &mut Vec<Nic>, may_be_lent: impl Fn(&str) -> bool) {
    for nic in nics.iter_mut() {
        learn(remembered, nic);
        if let Some(old) = remembered.iter().find(|old| is_same_nic(old, nic)) {
            recall_ports(old, nic);
        }
    }
    remembered.retain(|old| {
        let is_here = nics.iter().any(|nic| is_same_nic(old, nic));
        is_here
            || !(may_be_lent(&old.pci_address) || nics.iter().any(|nic| is_bonded_into(old, nic)))
    });
    for old in remembered.iter() {
        if !nics.iter().any(|nic| is_same_nic(old, nic)) {
            nics.push(vanished(old, nics));
        }
    }
}

/// Names are handed out in order at each boot, so they shift when a NIC is missing. Addresses stay.
fn is_same_nic(old: &Nic, nic: &Nic) -> bool {
    old.pci_address == nic.pci_address && (!old.pci_address.is_empty() || old.name == nic.name)
}

fn is_same_kind(old: &Nic, nic: &Nic) -> bool {
    let has_other_card = are_known_to_differ(&old.board_id, &nic.board_id);
    let mut ports = old.ports.iter().zip(&nic.ports);
    !has_other_card
        && !ports.any(|(old, port)| {
            old.number == port.number && are_known_to_differ(&old.link_layer, &port.link_layer)
        })
}

/// When the two ports of a card are bonded, one RDMA device takes the place of both.
fn is_bonded_into(old: &Nic, nic: &Nic) -> bool {
    match (
        old.pci_address.parse::<PciAddress>(),
        nic.pci_address.parse(),
    ) {
        (Ok(old), Ok(address)) => old.same_device(address) && nic.name.contains("bond"),
        _ => false,
    }
}

fn learn(remembered: &mut Vec<Nic>, nic: &Nic) {
    // Another kind of card in the slot, or a port that is set to another link layer, starts afresh.
    remembered.retain(|old| !is_same_nic(old, nic) || is_same_kind(old, nic));
    for port in nic
        .ports
        .iter()
        .filter(|port| port.state() == PortState::Active)
    {
        if !remembered.iter().any(|old| is_same_nic(old, nic)) && remembered.len() < MAX_NICS {
            remembered.push(place_of(nic));
        }
        let Some(old) = remembered.iter_mut().find(|old| is_same_nic(old, nic)) else {
            return;
        };
        old.name.clone_from(&nic.name);
        match old.ports.iter_mut().find(|old| old.number == port.number) {
            Some(old) => {
                *old = NicPort {
                    bytes_per_second: old.bytes_per_second.max(port.bytes_per_second),
                    has_routable_gid: old.has_routable_gid.max(port.has_routable_gid),
                    ..port.clone()
                }
            }
            None => old.ports.push(port.clone()),
        }
    }
}

/// Where a NIC sits, which says which GPUs it serves. The state of its PCIe links is left out.
fn place_of(nic: &Nic) -> Nic {
    let mut pcie: Option<PciePath> = nic.pcie.clone();
    if let Some(path) = &mut pcie {
        path.link = None;
        for switch in &mut path.switches {
            switch.uplink = None;
            switch.acs_redirect = None;
        }
    }
    Nic {
        name: nic.name.clone(),
        pci_address: nic.pci_address.clone(),
        numa_node: nic.numa_node,
        board_id: nic.board_id.clone(),
        pcie,
        ..Nic::default()
    }
}

fn recall_ports(old: &Nic, nic: &mut Nic) {
    for port in &mut nic.ports {
        let Some(old) = old.ports.iter().find(|old| old.number == port.number) else {
            continue;
        };
        if port.state() == PortState::Active {
            let is_slower =
                port.bytes_per_second.is_some() && port.bytes_per_second < old.bytes_per_second;
            port.best_bytes_per_second = old.bytes_per_second.filter(|_| is_slower);
            port.had_routable_gid = old.has_routable_gid() && port.has_routable_gid == Some(false);
        } else {
            port.was_active = true;
            port.last_bytes_per_second = old.bytes_per_second;
        }
    }
}

fn vanished(old: &Nic, present: &[Nic]) -> Nic {
    let name_is_taken = present.iter().any(|nic| nic.name == old.name);
    let ports = old.ports.iter().map(|port| NicPort {
        state: PortState::Down.into(),
        bytes_per_second: None,
        last_bytes_per_second: port.bytes_per_second,
        has_routable_gid: None,
        ..port.clone()
    });
    Nic {
        name: if name_is_taken {
            &old.pci_address
        } else {
            &old.name
        }
        .clone(),
        ports: ports.collect(),
        vanished: true,
        ..old.clone()
    }
}
