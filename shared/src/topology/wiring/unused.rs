//! Which inactive links are unused by design. Drivers call a link inactive whether it broke or was
//! never connected.

use gputopo_proto::v1::{Device, Link, LinkKind, LinkState};

use super::links::{far_gpu, has_link_to_switch, has_mig_on, was_up};
use super::model::{Wiring, wiring};

/// Marks the links that are down by design as not fitted.
pub fn mark_unfitted_links(devices: &mut [Device]) {
    for index in 0..devices.len() {
        for position in unused_links(devices, &devices[index]) {
            devices[index].links[position].set_state(LinkState::NotFitted);
        }
    }
}

/// The positions, in a GPU's list, of the links that are down by design.
pub fn unused_links(devices: &[Device], gpu: &Device) -> Vec<usize> {
    if !gpu.links.iter().any(is_inactive_nvlink) {
        return Vec::new();
    }
    let needs_no_more_links = needs_no_more_links(devices, gpu);
    let mut unused = Vec::new();
    for (position, link) in gpu.links.iter().enumerate() {
        let is_explained = match far_gpu(devices, link) {
            Some(peer) => has_mig_on(&devices[peer]),
            None => needs_no_more_links && !was_up(link),
        };
        if is_inactive_nvlink(link) && (is_explained || has_mig_on(gpu)) {
            unused.push(position);
        }
    }
    unused
}

fn is_inactive_nvlink(link: &Link) -> bool {
    link.state() == LinkState::Down && link.kind() == LinkKind::Nvlink
}

/// Whether the links that have never been up are all accounted for.
fn needs_no_more_links(devices: &[Device], gpu: &Device) -> bool {
    let connected = gpu.links.iter().filter(|link| was_up(link)).count();
    let is_alone = devices.len() == 1;
    let is_by_design = match wiring(gpu) {
        // A guest with one GPU of a board has no use for links.
        Wiring::Baseboard { .. } if is_alone && connected == 0 => true,
        Wiring::Baseboard { usable } => usable.is_some_and(|usable| connected >= usable),
        Wiring::Bridged { links_per_bridge } => is_alone || connected % links_per_bridge == 0,
        Wiring::Unknown => is_alone,
    };
    is_by_design || may_lead_to_mig(devices, gpu, gpu.links.len() - connected)
}

/// Whether so many of a GPU's links could be its direct ones to GPUs under MIG.
fn may_lead_to_mig(devices: &[Device], gpu: &Device, links: usize) -> bool {
    let unseen_mig_peers = devices
        .iter()
        .filter(|peer| has_mig_on(peer) && links_seen_to(peer, gpu) == 0)
        .count();
    if unseen_mig_peers == 0 || devices.iter().any(has_link_to_switch) {
        return false;
    }
    links <= links_per_peer(devices, gpu) * unseen_mig_peers
}

/// The most links that a GPU is likely to have to any one peer.
fn links_per_peer(devices: &[Device], gpu: &Device) -> usize {
    let seen = devices.iter().map(|peer| links_seen_to(peer, gpu));
    let most_seen = seen.max().unwrap_or(0);
    if most_seen > 0 {
        return most_seen;
    }
    // A mesh shares each GPU's links evenly among all the others.
    let peers = devices.len() - 1;
    gpu.links.len() / peers.max(1)
}

fn links_seen_to(peer: &Device, from: &Device) -> usize {
    from.links
        .iter()
        .filter(|link| link.far_gpu == Some(peer.index))
        .count()
}
