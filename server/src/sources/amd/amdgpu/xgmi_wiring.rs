//! Where a GPU's XGMI links lead: from the driver's port map, or else its link counts, or else
//! KFD's bandwidths.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use gputopo_proto::v1::{Cause, FarEnd, Link, LinkKind};
use gputopo_shared::ids::pci_address::PciAddress;

use super::gpu::Gpu;
use super::kfd::{self, Properties};
use crate::sources::notes::Notes;
use crate::sources::sysfs;

const MAX_LINKS_TO_ONE_PEER: u64 = 16;
const PLAUSIBLE_LINK_COUNTS: RangeInclusive<u64> = 1..=MAX_LINKS_TO_ONE_PEER;

/// KFD's weight for whole GPUs that are one hop apart.
const DIRECT_WEIGHT: u64 = 15;
/// KFD's weight for partitions of different GPUs.
const BETWEEN_PARTITIONS_WEIGHT: u64 = 41;

/// A GPU's links, with their far ends but no states or rates.
pub enum Wiring {
    /// Each link's index is the number of its port.
    ByPort(Vec<Link>),
    /// Nothing says which port a link uses, so the links are just numbered from 0.
    WithoutPorts(Vec<Link>),
}

pub fn read(gpu: &Gpu, notes: &mut Notes) -> Wiring {
    if let Some(links) = from_port_map(gpu, notes) {
        return Wiring::ByPort(links);
    }
    let mut links = from_link_counts(gpu, notes).unwrap_or_else(|| from_kfd(gpu, notes));
    for (link, index) in links.iter_mut().zip(0..) {
        link.index = index;
    }
    Wiring::WithoutPorts(links)
}

/// KFD's entry for the way over XGMI to another GPU. It may be several links, or pass through a
/// third GPU.
pub struct Route<'a> {
    pub peer: PciAddress,
    pub properties: &'a Properties,
}

/// The routes from all of a GPU's partitions to other GPUs.
pub fn routes(gpu: &Gpu) -> Vec<Route<'_>> {
    let mut routes = Vec::new();
    for properties in gpu.kfd_nodes().flat_map(kfd::Node::xgmi_links) {
        if let Some(far_node) = gpu.kfd.far_gpu(properties)
            && far_node.address != gpu.address
        {
            let peer = far_node.address;
            routes.push(Route { peer, properties });
        }
    }
    routes
}

impl Route<'_> {
    pub fn megabytes_of_one_link(&self) -> Option<u64> {
        self.properties.nonzero("min_bandwidth")
    }

    fn megabytes_of_all_links(&self) -> Option<u64> {
        self.properties.nonzero("max_bandwidth")
    }

    fn link_count(&self) -> Option<u64> {
        Some(self.megabytes_of_all_links()? / self.megabytes_of_one_link()?)
    }
}

fn link_to(peer: Option<PciAddress>) -> Link {
    Link {
        kind: LinkKind::Xgmi.into(),
        far_end: FarEnd::Gpu.into(),
        far_pci_address: peer.map(|peer| peer.to_string()).unwrap_or_default(),
        ..Link::default()
    }
}

/// The members of a hive are numbered from 1.
fn hive_member(gpu: &Gpu, number: u64) -> Option<PciAddress> {
    let link = gpu.file(&format!("xgmi_hive_info/node{number}"));
    sysfs::link_name(&link)?.parse().ok()
}

fn from_port_map(gpu: &Gpu, notes: &mut Notes) -> Option<Vec<Link>> {
    let mut links: Vec<Link> = notes.parsed(gpu.file("xgmi_port_num"), |text| {
        text.lines().map(|line| parse_port(gpu, line)).collect()
    })?;
    links.sort_by_key(|link| link.index);
    // Firmware without a port map leaves every port at 0.
    let are_ports_distinct = links.is_sorted_by(|lower, higher| lower.index < higher.index);
    are_ports_distinct.then_some(links)
}

/// Parses `own node:own port ->  peer node:peer port`, whose numbers are in hexadecimal.
fn parse_port(gpu: &Gpu, line: &str) -> Option<Link> {
    let numbers: Vec<u8> = line
        .split([':', '-', '>', ' '])
        .filter(|part| !part.is_empty())
        .map(|part| u8::from_str_radix(part, 16).ok())
        .collect::<Option<_>>()?;
    let [_own_node, port, peer_node, peer_port] = numbers[..] else {
        return None;
    };
    Some(Link {
        index: port.into(),
        far_link: Some(peer_port.into()),
        ..link_to(hive_member(gpu, peer_node.into()))
    })
}

/// The file has the count of links to each member of the hive, in order.
fn from_link_counts(gpu: &Gpu, notes: &mut Notes) -> Option<Vec<Link>> {
    let counts = notes.text(gpu.file("xgmi_num_links"))?;
    let mut links = Vec::new();
    for (count, member) in counts.split_whitespace().zip(1..) {
        let count = sysfs::parse_hex(count).filter(|count| *count <= MAX_LINKS_TO_ONE_PEER)?;
        for _ in 0..count {
            let peer = hive_member(gpu, member)?;
            links.push(link_to(Some(peer)));
        }
    }
    (!links.is_empty()).then_some(links)
}

fn from_kfd(gpu: &Gpu, notes: &mut Notes) -> Vec<Link> {
    if !gpu.is_in_kfd() && !gpu.kfd.problems.is_empty() {
        let detail = "KFD hides this GPU, and with it its XGMI links";
        notes.note(Cause::NoPermission, detail);
    }
    let mut links = Vec::new();
    for (peer, count) in direct_peers(&routes(gpu)) {
        let link = link_to(Some(peer));
        match count {
            Some(count) => links.extend(std::iter::repeat_n(link, count as usize)),
            None => links.push(Link {
                uncounted: true,
                ..link
            }),
        }
    }
    links
}

/// The peers that are one hop away, each with its number of links if that is known.
fn direct_peers(routes: &[Route]) -> BTreeMap<PciAddress, Option<u64>> {
    let driver_gives_rates = routes
        .iter()
        .any(|route| route.megabytes_of_all_links().is_some());
    let mut peers = BTreeMap::new();
    for route in routes {
        let count = route.link_count();
        let is_direct = match route.properties.get("weight") {
            Some(BETWEEN_PARTITIONS_WEIGHT) => true,
            Some(DIRECT_WEIGHT) if !driver_gives_rates => true,
            // A peer that is reached only through a third GPU is listed too, with no bandwidth.
            _ => count.is_some(),
        };
        if is_direct {
            let count = count.filter(|count| PLAUSIBLE_LINK_COUNTS.contains(count));
            peers.insert(route.peer, count);
        }
    }
    peers
}
