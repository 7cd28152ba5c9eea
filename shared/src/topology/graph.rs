//! A node's link graph, and the path and bandwidth that it gives each pair of GPUs.
//!
//! All switches count as one non-blocking vertex, because drivers often hide which switch a link
//! leads to.

use gputopo_proto::v1::{
    Aspect, Cause, Device, FarEnd, GpuPair, Link, LinkKind, LinkState, NvlinkVersion, PathClass,
    Problem, UalinkFabric,
};

use crate::topology::domain::domain_of;
use crate::topology::pcie;
use crate::topology::wiring::far_gpu;
use crate::topology::wiring::is_up;

/// Links that are up and lead to one place.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bundle {
    /// How many links there are. An entry that stands for an unknown number counts as one.
    pub links: u32,
    /// Whether `links` includes such an entry.
    pub uncounted: bool,
    rate_unknown: bool,
    known_bytes_per_second: u64,
}

impl Bundle {
    fn add_link(&mut self, link: &Link) {
        self.add_entry(link.nominal_bytes_per_second);
        self.uncounted |= link.uncounted;
    }

    /// A UALink station shows as a rate, with no links to count.
    fn add_station(&mut self, station: &UalinkFabric) {
        self.add_entry(station.bytes_per_second);
        self.uncounted = true;
    }

    fn add_entry(&mut self, bytes_per_second: Option<u64>) {
        self.links += 1;
        match bytes_per_second {
            Some(rate) => {
                self.known_bytes_per_second = self.known_bytes_per_second.saturating_add(rate)
            }
            None => self.rate_unknown = true,
        }
    }

    fn weaker(self, other: Self) -> Self {
        Self {
            links: self.links.min(other.links),
            uncounted: self.uncounted || other.uncounted,
            rate_unknown: self.rate_unknown || other.rate_unknown,
            known_bytes_per_second: self
                .known_bytes_per_second
                .min(other.known_bytes_per_second),
        }
    }

    /// Makes these links the path of `pair`.
    fn describe(self, pair: &mut GpuPair, class: PathClass) {
        pair.set_path_class(class);
        pair.links = (!self.uncounted).then_some(self.links);
        pair.bytes_per_second = self.bytes_per_second();
    }

    /// The sum of the links' nominal rates, one way, if all of them are known.
    pub fn bytes_per_second(self) -> Option<u64> {
        (!self.rate_unknown).then_some(self.known_bytes_per_second)
    }
}

/// The working links of one node's GPUs. Its methods take a GPU's position in the list that it was
/// made from, and panic on a position beyond that list.
pub struct LinkGraph<'a> {
    devices: &'a [Device],
    to_switch: Vec<Bundle>,
    /// This is a square table, with a row for each GPU that links lead from.
    to_gpu: Vec<Bundle>,
}

impl<'a> LinkGraph<'a> {
    /// The graph of all of a node's devices, in the order of their indexes.
    pub fn new(devices: &'a [Device]) -> Self {
        let count = devices.len();
        let mut to_switch = vec![Bundle::default(); count];
        let mut to_gpu = vec![Bundle::default(); count * count];
        for (from, device) in devices.iter().enumerate() {
            for link in device.links.iter().filter(|link| is_up(link)) {
                if is_kept_asleep(device, link) {
                    to_switch[from].add_entry(Some(0));
                } else if link.far_end() == FarEnd::Switch {
                    to_switch[from].add_link(link);
                } else if let Some(to) = far_gpu(devices, link) {
                    to_gpu[from * count + to].add_link(link);
                }
            }
            if let Some(station) = station_in_a_pod(device) {
                to_switch[from].add_station(station);
            }
        }
        Self {
            devices,
            to_switch,
            to_gpu,
        }
    }

    /// What a GPU has towards the switches.
    pub fn to_switch(&self, gpu: usize) -> Bundle {
        self.to_switch[gpu]
    }

    /// What one GPU reports towards another, whatever the other reports.
    pub fn one_way(&self, from: usize, to: usize) -> Bundle {
        self.to_gpu[from * self.devices.len() + to]
    }

    /// The direct links between two GPUs, in the weaker direction.
    pub fn direct(&self, a: usize, b: usize) -> Bundle {
        self.one_way(a, b).weaker(self.one_way(b, a))
    }

    /// The switched links between two GPUs. Switches carry nothing between domains.
    pub fn switched(&self, a: usize, b: usize) -> Bundle {
        match domain_of(&self.devices[a]).zip(domain_of(&self.devices[b])) {
            Some((a, b)) if a != b => Bundle::default(),
            _ => self.to_switch[a].weaker(self.to_switch[b]),
        }
    }

    /// The best path between two GPUs. Its class stays unspecified when their links are unknown.
    pub fn pair(&self, first: usize, second: usize) -> GpuPair {
        let a = &self.devices[first];
        let b = &self.devices[second];
        let direct = self.direct(first, second);
        let switched = self.switched(first, second);
        let mut pair = GpuPair {
            first: first as u32,
            second: second as u32,
            ..GpuPair::default()
        };
        if first == second {
            pair.set_path_class(PathClass::SameDevice);
        } else if direct.links > 0 {
            direct.describe(&mut pair, nvlink_or(PathClass::Xgmi, a));
        } else if switched.links > 0 {
            switched.describe(&mut pair, nvlink_or(PathClass::Ualink, a));
            pair.switched = true;
        } else if self.are_joined_indirectly(first, second) {
            pair.set_path_class(PathClass::Xgmi);
            pair.indirect = true;
            pair.bytes_per_second = self.widest_route(first, second);
        } else if links_are_known(a) && links_are_known(b) {
            pair.set_path_class(pcie::distance_at(&a.pcie_distances, second));
            pair.bytes_per_second = pcie::peer_bytes_per_second(a, b);
        }
        pair
    }

    /// Whether AMD's driver routes a pair's traffic through other GPUs.
    pub fn are_joined_indirectly(&self, first: usize, second: usize) -> bool {
        let a = &self.devices[first];
        let b = &self.devices[second];
        let Some(amd) = &a.amd else {
            return false;
        };
        amd.indirect_xgmi_peers.contains(&b.pci_address) && links_are_known(a) && links_are_known(b)
    }

    /// The rate of the route over direct links whose weakest hop is strongest. This is Dijkstra's
    /// search, with a route's width in place of its length.
    fn widest_route(&self, from: usize, to: usize) -> Option<u64> {
        let mut widest = vec![0; self.devices.len()];
        widest[from] = u64::MAX;
        let mut unvisited: Vec<usize> = (0..widest.len()).collect();
        while let Some(&via) = unvisited.iter().max_by_key(|&&gpu| widest[gpu]) {
            unvisited.retain(|&gpu| gpu != via);
            for &next in &unvisited {
                let hop = self.direct(via, next).bytes_per_second()?;
                widest[next] = widest[next].max(widest[via].min(hop));
            }
        }
        (widest[to] > 0).then_some(widest[to])
    }

    /// Each pair once, with `first` below `second`.
    pub fn pairs(&self) -> impl Iterator<Item = GpuPair> + '_ {
        let count = self.devices.len();
        (0..count)
            .flat_map(move |first| (first + 1..count).map(move |second| self.pair(first, second)))
    }
}

/// The class of a path over a GPU's links, given what it would be on AMD.
fn nvlink_or(class_on_amd: PathClass, device: &Device) -> PathClass {
    match device.links.first().map(Link::kind) {
        Some(LinkKind::Nvlink) => PathClass::Nvlink,
        _ => class_on_amd,
    }
}

fn station_in_a_pod(device: &Device) -> Option<&UalinkFabric> {
    let station = device.fabric.as_ref()?.ualink.as_ref()?;
    domain_of(device).is_some().then_some(station)
}

/// In Blackwell's mode of reduced bandwidth, the fabric manager puts some links to sleep for good.
fn is_kept_asleep(device: &Device, link: &Link) -> bool {
    link.state() == LinkState::Sleeping
        && link.far_end() == FarEnd::Switch
        && link.version() >= NvlinkVersion::V50
        && device
            .links
            .iter()
            .any(|other| other.state() == LinkState::Up)
}

/// Whether the states of a GPU's links could be read. If not, "no link is up" must not pass for
/// "PCIe is the best way".
pub fn links_are_known(device: &Device) -> bool {
    let none_read = device
        .links
        .iter()
        .all(|link| link.state() == LinkState::Unspecified);
    let may_have_links =
        !device.links.is_empty() || device.problems.iter().any(is_failed_link_read);
    let unread = none_read && may_have_links;
    !unread && super::status::is_described(device)
}

fn is_failed_link_read(problem: &Problem) -> bool {
    problem.aspect() == Aspect::Links && problem.cause() != Cause::NotSupported
}

/// A path class as `nvidia-smi topo -m` spells it. `None` when unknown.
pub fn class_label(class: PathClass) -> Option<&'static str> {
    match class {
        PathClass::Unspecified => None,
        PathClass::SameDevice => Some("X"),
        PathClass::Nvlink => Some("NV"),
        class => class.as_str_name().strip_prefix("PATH_CLASS_"),
    }
}

/// A pair's cell in the matrix, such as `NV18` or `SYS`. `None` when unknown.
pub fn pair_label(pair: &GpuPair) -> Option<String> {
    let class = class_label(pair.path_class())?;
    match pair.links {
        Some(links) => Some(format!("{class}{links}")),
        None => Some(class.into()),
    }
}

#[cfg(test)]
mod tests {
    use gputopo_proto::v1::{DeviceStatus, Fabric};

    use super::*;

    /// A GPU with one link of rate 25 to each far end; `None` is a switch.
    fn gpu(far_ends: &[Option<u32>]) -> Device {
        let link = |far_gpu: &Option<u32>| Link {
            kind: LinkKind::Nvlink.into(),
            state: LinkState::Up.into(),
            nominal_bytes_per_second: Some(25),
            far_end: far_gpu.map_or(FarEnd::Switch, |_| FarEnd::Gpu).into(),
            far_gpu: *far_gpu,
            ..Link::default()
        };
        let pcie_distances = vec![PathClass::Sys.into(); 3];
        Device {
            links: far_ends.iter().map(link).collect(),
            pcie_distances,
            ..Device::default()
        }
    }

    fn cell(devices: &[Device], a: usize, b: usize) -> (String, Option<u64>) {
        let pair = LinkGraph::new(devices).pair(a, b);
        (
            pair_label(&pair).unwrap_or("?".into()),
            pair.bytes_per_second,
        )
    }

    #[test]
    fn through_a_switch_the_weaker_gpu_sets_the_rate() {
        let mut devices = [gpu(&[None; 4]), gpu(&[None; 4]), gpu(&[None; 4])];
        devices[1].links[0].set_state(LinkState::Down);
        devices[2].links[0].set_state(LinkState::Sleeping);
        assert_eq!(cell(&devices, 0, 1), ("NV3".into(), Some(75)));
        assert_eq!(cell(&devices, 0, 2), ("NV4".into(), Some(100)));
    }

    #[test]
    fn a_path_takes_the_weaker_direction_and_no_third_gpu() {
        let devices = [
            gpu(&[Some(1), Some(1)]),
            gpu(&[Some(0), Some(2)]),
            gpu(&[Some(1)]),
        ];
        assert_eq!(cell(&devices, 0, 1), ("NV1".into(), Some(25)));
        assert_eq!(cell(&devices, 0, 2), ("SYS".into(), None));
    }

    #[test]
    fn links_that_blackwell_keeps_asleep_add_no_rate() {
        let mut devices = [gpu(&[None; 4]), gpu(&[None; 4])];
        devices[0].links[0].set_state(LinkState::Sleeping);
        devices[0].links[0].set_version(NvlinkVersion::V50);
        assert_eq!(cell(&devices, 0, 1), ("NV4".into(), Some(75)));
    }

    #[test]
    fn switches_do_not_join_two_cliques() {
        let in_domain = |id: &str| {
            let fabric = Some(Fabric {
                domain_id: id.into(),
                ..Fabric::default()
            });
            Device {
                fabric,
                ..gpu(&[None])
            }
        };
        assert_eq!(cell(&[in_domain("c.1"), in_domain("c.2")], 0, 1).0, "SYS");
    }

    #[test]
    fn a_lost_gpu_has_no_known_path() {
        let lost = Device {
            status: DeviceStatus::Lost.into(),
            ..gpu(&[])
        };
        assert_eq!(cell(&[gpu(&[None]), lost], 0, 1), ("?".into(), None));
    }
}
