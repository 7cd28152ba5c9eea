//! The NIC ports that have been active. That tells a port that has failed from a spare one.

use gputopo_proto::v1::{Nic, NicPort, PciePath, PortState};
use gputopo_shared::ids::pci_address::PciAddress;

use super::machine::are_known_to_differ;

/// No node has this many NICs at once. The limit is for NICs whose names keep changing.
const MAX_NICS: usize = 128;

/// Notes the ports that are active, marks those that once were, and adds the NICs that have gone.
/// `may_be_lent` says whether the NIC at an address could be at work out of the agent's sight.
pub fn join(remembered: &mut Vec<Nic>, nics: &mut Vec<Nic>, may_be_lent: impl Fn(&str) -> bool) {
    follow_moves(remembered, nics);
    remembered.retain(|old| !nics.iter().any(|nic| has_replaced(old, nic)));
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

/// A change of firmware can give every bus another number, and a card can be moved to another slot.
fn follow_moves(remembered: &mut Vec<Nic>, nics: &[Nic]) {
    if remembered
        .iter()
        .all(|old| new_place_of(old, remembered, nics).is_none())
    {
        return;
    }
    let before = remembered.clone();
    for old in remembered.iter_mut() {
        if let Some(nic) = new_place_of(old, &before, nics) {
            *old = Nic {
                ports: std::mem::take(&mut old.ports),
                ..place_of(nic)
            };
        }
    }
    // A card that has moved takes the place of whichever was remembered there.
    let moved = remembered.clone();
    remembered.retain(|old| {
        let has_rival = moved
            .iter()
            .any(|other| is_same_nic(old, other) && other.guid != old.guid);
        !has_rival
            || nics
                .iter()
                .any(|nic| is_same_nic(old, nic) && nic.guid == old.guid)
    });
}

fn new_place_of<'a>(old: &Nic, remembered: &[Nic], nics: &'a [Nic]) -> Option<&'a Nic> {
    let is_at_old_place = nics
        .iter()
        .any(|nic| is_same_nic(old, nic) && nic.guid == old.guid);
    let mut candidates = nics.iter().filter(|_| !is_at_old_place);
    if !old.guid.is_empty() {
        return candidates.find(|nic| nic.guid == old.guid);
    }
    // Without a GUID, the sign is a working NIC of the same name in a place that had none.
    candidates.find(|nic| {
        let is_active = nic
            .ports
            .iter()
            .any(|port| port.state() == PortState::Active);
        nic.name == old.name && is_active && !remembered.iter().any(|known| is_same_nic(known, nic))
    })
}

fn are_on_one_card(old: &Nic, nic: &Nic) -> bool {
    match (
        old.pci_address.parse::<PciAddress>(),
        nic.pci_address.parse(),
    ) {
        (Ok(old), Ok(address)) => old.same_device(address),
        _ => false,
    }
}

/// Another kind of card in the slot, or a port that is set to another link layer, starts afresh.
fn has_replaced(old: &Nic, nic: &Nic) -> bool {
    let mut ports = old.ports.iter().zip(&nic.ports);
    let has_other_layer = ports.any(|(old, port)| {
        old.number == port.number && are_known_to_differ(&old.link_layer, &port.link_layer)
    });
    (is_same_nic(old, nic) && has_other_layer)
        || (are_on_one_card(old, nic) && are_known_to_differ(&old.board_id, &nic.board_id))
}

/// When the two ports of a card are bonded, one RDMA device takes the place of both.
fn is_bonded_into(old: &Nic, nic: &Nic) -> bool {
    are_on_one_card(old, nic) && nic.name.contains("bond")
}

fn learn(remembered: &mut Vec<Nic>, nic: &Nic) {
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
        old.guid.clone_from(&nic.guid);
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
        guid: nic.guid.clone(),
        pcie,
        ..Nic::default()
    }
}

fn recall_ports(old: &Nic, nic: &mut Nic) {
    for port in &old.ports {
        if !nic.ports.iter().any(|listed| listed.number == port.number) {
            nic.ports.push(as_down(port));
        }
    }
    for port in &mut nic.ports {
        let Some(old) = old.ports.iter().find(|old| old.number == port.number) else {
            continue;
        };
        if port.link_layer.is_empty() {
            port.link_layer.clone_from(&old.link_layer);
        }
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
    Nic {
        name: if name_is_taken {
            &old.pci_address
        } else {
            &old.name
        }
        .clone(),
        ports: old.ports.iter().map(as_down).collect(),
        vanished: true,
        ..old.clone()
    }
}

fn as_down(port: &NicPort) -> NicPort {
    NicPort {
        state: PortState::Down.into(),
        bytes_per_second: None,
        last_bytes_per_second: port.bytes_per_second,
        has_routable_gid: None,
        ..port.clone()
    }
}
