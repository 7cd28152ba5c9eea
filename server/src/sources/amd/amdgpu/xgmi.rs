//! XGMI links: from the driver's port map, or else its link counts, or else KFD's bandwidths.

use std::collections::{BTreeMap, BTreeSet};

use gputopo_proto::v1::{Cause, Device, FarEnd, HostXgmi, Link, LinkKind, LinkState};
use gputopo_shared::ids::pci_address::PciAddress;
use gputopo_shared::topology::interconnect;

use super::gpu_metrics::{Metrics, XGMI_PORTS};
use super::{Gpu, kfd, models};
use crate::sources::notes::Notes;
use crate::sources::sysfs;

const MEGABYTE: u64 = 1_000_000;
const MAX_LINKS_TO_ONE_PEER: u64 = 16;
/// KFD's weights for whole GPUs one hop apart, and for partitions of different GPUs.
const DIRECT_WEIGHT: u64 = 15;
const BETWEEN_PARTITIONS_WEIGHT: u64 = 41;

/// What is known of a GPU's XGMI ports.
#[derive(Default)]
pub struct Ports {
    /// The port of each link. Without a port map it is empty, because a port's traffic could then be
    /// put on the wrong link.
    pub of_links: Vec<u32>,
    has_seen_one_up: bool,
}

impl Ports {
    /// Whether each port is up, for those that say.
    fn states(&mut self, device: &Device, metrics: &Metrics) -> BTreeMap<u32, bool> {
        let state = |port| Some((port, metrics.xgmi_port_is_up(port)?));
        let states: BTreeMap<u32, bool> = (0..XGMI_PORTS as u32).filter_map(state).collect();
        self.has_seen_one_up |= states.values().any(|is_up| *is_up);
        // Drivers from before February 2026 tell a guest that every port is down.
        let is_guest = models::is_virtual_function(device.pci_device_id());
        if is_guest && !self.has_seen_one_up {
            BTreeMap::new()
        } else {
            states
        }
    }
}

/// Fills in a GPU's links, and where else XGMI takes it.
pub fn describe(
    gpu: &Gpu,
    device: &mut Device,
    metrics: &Metrics,
    ports: &mut Ports,
    notes: &mut Notes,
) {
    device.links = read_links(gpu, device, metrics, ports, notes);
    let Some(amd) = &mut device.amd else { return };
    let reached = gpu
        .kfd_nodes()
        .flat_map(|node| links_to_other_gpus(gpu, node));
    let reached: BTreeSet<String> = reached.map(|(peer, _)| peer.to_string()).collect();
    let is_direct = |peer: &String| {
        device
            .links
            .iter()
            .any(|link| link.far_pci_address == *peer)
    };
    amd.indirect_xgmi_peers = reached
        .into_iter()
        .filter(|peer| !is_direct(peer))
        .collect();

    let to_cpu = gpu
        .kfd_nodes()
        .flat_map(kfd::Node::xgmi_links)
        .find(|link| gpu.kfd.far_cpu(link).is_some());
    amd.host_xgmi = to_cpu.map(|link| HostXgmi {
        bytes_per_second: link
            .nonzero("max_bandwidth")
            .and_then(|rate| rate.checked_mul(MEGABYTE)),
    });
}

fn read_links(
    gpu: &Gpu,
    device: &Device,
    metrics: &Metrics,
    ports: &mut Ports,
    notes: &mut Notes,
) -> Vec<Link> {
    let ported = from_port_map(gpu, notes);
    let has_ports = ported.is_some();
    ports.of_links = ported.iter().flatten().map(|link| link.index).collect();
    let states = ports.states(device, metrics);
    let mut links = ported
        .or_else(|| from_link_counts(gpu, notes))
        .unwrap_or_else(|| from_kfd(gpu, notes));

    let kfd_rate = gpu
        .kfd_nodes()
        .flat_map(|node| links_to_other_gpus(gpu, node))
        .find_map(|(_, link)| link.nonzero("min_bandwidth"));
    let signalling = metrics
        .xgmi_bytes_per_second()
        .or(kfd_rate.and_then(|rate| rate.checked_mul(MEGABYTE)));
    let mut has_live_state = false;
    for (link, rank) in links.iter_mut().zip(0..) {
        link.set_kind(LinkKind::Xgmi);
        // AMD sells XGMI at its signalling rate.
        link.nominal_bytes_per_second =
            interconnect::xgmi_bytes_per_second(&device.architecture).or(signalling);
        link.signalling_bytes_per_second = signalling;
        if !has_ports {
            link.index = rank;
        }
        let live = states.get(&link.index).copied().filter(|_| has_ports);
        has_live_state |= live.is_some();
        link.set_state(if live == Some(false) {
            LinkState::Down
        } else {
            LinkState::Up
        });
    }
    let ports_down = states.values().filter(|is_up| !**is_up).count();
    if !has_ports && ports_down > 0 {
        // Some link may be down, and nothing says which.
        links
            .iter_mut()
            .for_each(|link| link.set_state(LinkState::Unspecified));
        notes.note(
            Cause::Failed,
            format!("{ports_down} XGMI ports are down, and the driver has no port map"),
        );
    } else if !has_live_state && !links.is_empty() {
        notes.note(
            Cause::NotSupported,
            "no live XGMI port status; links are as the driver found them when it loaded",
        );
    }
    links
}

fn link_to(peer: Option<PciAddress>) -> Link {
    Link {
        far_end: FarEnd::Gpu.into(),
        far_pci_address: peer.map(|peer| peer.to_string()).unwrap_or_default(),
        ..Link::default()
    }
}

/// Hive members count from 1.
fn hive_member(gpu: &Gpu, number: u64) -> Option<PciAddress> {
    sysfs::link_name(&gpu.directory.join(format!("xgmi_hive_info/node{number}")))?
        .parse()
        .ok()
}

/// Lines of `own node:own port ->  peer node:peer port`.
fn from_port_map(gpu: &Gpu, notes: &mut Notes) -> Option<Vec<Link>> {
    let link = |line: &str| {
        let numbers = line
            .split([':', '-', '>', ' '])
            .filter(|part| !part.is_empty())
            .map(|part| u8::from_str_radix(part, 16).ok());
        let [_, port, peer, far_port] = numbers.collect::<Option<Vec<u8>>>()?[..] else {
            return None;
        };
        Some(Link {
            index: port.into(),
            far_link: Some(far_port.into()),
            ..link_to(hive_member(gpu, peer.into()))
        })
    };
    let mut links: Vec<Link> = notes.parsed(gpu.directory.join("xgmi_port_num"), |text| {
        text.lines().map(link).collect()
    })?;
    links.sort_by_key(|link| link.index);
    // Firmware without a port map leaves every port at 0.
    links
        .is_sorted_by(|a, b| a.index < b.index)
        .then_some(links)
}

/// One count for each hive member, in order.
fn from_link_counts(gpu: &Gpu, notes: &mut Notes) -> Option<Vec<Link>> {
    let count = |text| sysfs::parse_hex(text).filter(|count| *count <= MAX_LINKS_TO_ONE_PEER);
    let text = notes.text(gpu.directory.join("xgmi_num_links"))?;
    let mut links = Vec::new();
    for (count, member) in text.split_whitespace().map(count).zip(1..) {
        for _ in 0..count? {
            links.push(link_to(Some(hive_member(gpu, member)?)));
        }
    }
    (!links.is_empty()).then_some(links)
}

fn links_to_other_gpus<'a>(
    gpu: &'a Gpu,
    node: &'a kfd::Node,
) -> impl Iterator<Item = (PciAddress, &'a kfd::Properties)> {
    let with_peer = node
        .xgmi_links()
        .filter_map(|link| Some((gpu.kfd.far_gpu(link)?.address, link)));
    with_peer.filter(|(peer, _)| *peer != gpu.address)
}

fn from_kfd(gpu: &Gpu, notes: &mut Notes) -> Vec<Link> {
    if gpu.kfd_nodes().next().is_none() && !gpu.kfd.problems.is_empty() {
        notes.note(
            Cause::NoPermission,
            "KFD hides this GPU, and with it its XGMI links",
        );
    }
    let all = || {
        gpu.kfd_nodes()
            .flat_map(|node| links_to_other_gpus(gpu, node))
    };
    let driver_gives_rates = all().any(|(_, link)| link.nonzero("max_bandwidth").is_some());
    // `None` is a peer with an unknown number of links. A peer reached only through a third GPU
    // is listed as XGMI too, with no bandwidth.
    let mut peers = BTreeMap::<PciAddress, Option<u64>>::new();
    for (peer, link) in all() {
        let count = link
            .nonzero("max_bandwidth")
            .zip(link.nonzero("min_bandwidth"))
            .map(|(all, one)| all / one);
        let is_direct = match link.get("weight") {
            Some(BETWEEN_PARTITIONS_WEIGHT) => true,
            Some(DIRECT_WEIGHT) if !driver_gives_rates => true,
            _ => count.is_some(),
        };
        if is_direct {
            peers.insert(
                peer,
                count.filter(|count| (1..=MAX_LINKS_TO_ONE_PEER).contains(count)),
            );
        }
    }
    let links = |(peer, count): (PciAddress, Option<u64>)| {
        std::iter::repeat_n(
            Link {
                uncounted: count.is_none(),
                ..link_to(Some(peer))
            },
            count.unwrap_or(1) as usize,
        )
    };
    peers.into_iter().flat_map(links).collect()
}
