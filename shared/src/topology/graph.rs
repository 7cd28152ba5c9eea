//! A node's link graph, and the path and bandwidth that it gives each pair of GPUs.
//!
//! All switches count as one non-blocking vertex, because drivers often hide which switch a link
//! leads to.

use gputopo_proto::v1::{
    Aspect, Cause, Device, FarEnd, GpuPair, Link, LinkKind, LinkState, NvlinkVersion, PathClass,
    Problem,
};

use crate::topology::domain::domain_of;
use crate::topology::pcie;
use crate::topology::wiring::is_up;

/// Links that are up and lead to one place.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bundle {
    /// An uncounted entry counts as one.
    pub links: u32,
    pub uncounted: bool,
    rate_unknown: bool,
    known_bytes_per_second: u64,
}

impl Bundle {
    fn add(&mut self, link: &Link) {
        let rate = link.nominal_bytes_per_second;
        self.links += 1;
        self.uncounted |= link.uncounted;
        self.rate_unknown |= rate.is_none();
        self.known_bytes_per_second = self
            .known_bytes_per_second
            .saturating_add(rate.unwrap_or(0));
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

    pub fn bytes_per_second(self) -> Option<u64> {
        (!self.rate_unknown).then_some(self.known_bytes_per_second)
    }
}

pub struct LinkGraph<'a> {
    devices: &'a [Device],
    to_switch: Vec<Bundle>,
    /// Row `from`, column `to`.
    to_gpu: Vec<Bundle>,
}

impl<'a> LinkGraph<'a> {
    pub fn new(devices: &'a [Device]) -> Self {
        let count = devices.len();
        let mut to_switch = vec![Bundle::default(); count];
        let mut to_gpu = vec![Bundle::default(); count * count];
        for (from, device) in devices.iter().enumerate() {
            for link in device.links.iter().filter(|link| is_up(link)) {
                if is_kept_asleep(device, link) {
                    to_switch[from].links += 1;
                } else if link.far_end() == FarEnd::Switch {
                    to_switch[from].add(link);
                } else if let Some(to) = far_gpu(devices, link) {
                    to_gpu[from * count + to].add(link);
                }
            }
            // A UALink station shows as a rate, with no links to count.
            let pod = device
                .fabric
                .as_ref()
                .and_then(|fabric| fabric.ualink.as_ref());
            if let (Some(pod), Some(_)) = (pod, domain_of(device)) {
                let nominal_bytes_per_second = pod.bytes_per_second;
                to_switch[from].add(&Link {
                    nominal_bytes_per_second,
                    uncounted: true,
                    ..Link::default()
                });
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

    pub fn pair(&self, first: usize, second: usize) -> GpuPair {
        let (a, b) = (&self.devices[first], &self.devices[second]);
        let mut pair = GpuPair {
            first: first as u32,
            second: second as u32,
            ..GpuPair::default()
        };
        let (direct, switched) = (self.direct(first, second), self.switched(first, second));
        if first == second {
            pair.set_path_class(PathClass::SameDevice);
        } else if direct.links > 0 || switched.links > 0 {
            pair.switched = direct.links == 0;
            let bundle = if pair.switched { switched } else { direct };
            pair.links = (!bundle.uncounted).then_some(bundle.links);
            pair.bytes_per_second = bundle.bytes_per_second();
            pair.set_path_class(match a.links.first().map(Link::kind) {
                Some(LinkKind::Nvlink) => PathClass::Nvlink,
                _ if pair.switched => PathClass::Ualink,
                _ => PathClass::Xgmi,
            });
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
        let (a, b) = (&self.devices[first], &self.devices[second]);
        let lists_b = a
            .amd
            .as_ref()
            .is_some_and(|amd| amd.indirect_xgmi_peers.contains(&b.pci_address));
        lists_b && links_are_known(a) && links_are_known(b)
    }

    /// The rate of the route over direct links whose weakest hop is strongest.
    fn widest_route(&self, from: usize, to: usize) -> Option<u64> {
        let mut widest = vec![0; self.devices.len()];
        widest[from] = u64::MAX;
        let mut unvisited: Vec<usize> = (0..widest.len()).collect();
        while let Some(position) =
            (0..unvisited.len()).max_by_key(|position| widest[unvisited[*position]])
        {
            let via = unvisited.swap_remove(position);
            for &next in &unvisited {
                let rate = widest[via].min(self.direct(via, next).bytes_per_second()?);
                widest[next] = widest[next].max(rate);
            }
        }
        Some(widest[to]).filter(|rate| *rate > 0)
    }

    /// Each pair once, with `first` below `second`.
    pub fn pairs(&self) -> impl Iterator<Item = GpuPair> + '_ {
        let count = self.devices.len();
        (0..count)
            .flat_map(move |first| (first + 1..count).map(move |second| self.pair(first, second)))
    }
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

/// Without this, "no link is up" would pass for "PCIe is the best way".
pub fn links_are_known(device: &Device) -> bool {
    let failed = |problem: &Problem| {
        problem.aspect() == Aspect::Links && problem.cause() != Cause::NotSupported
    };
    let none_read = device
        .links
        .iter()
        .all(|link| link.state() == LinkState::Unspecified);
    let unread = none_read && (!device.links.is_empty() || device.problems.iter().any(failed));
    !unread && super::status::is_described(device)
}

/// The index of the node's GPU that a link leads to.
pub fn far_gpu(devices: &[Device], link: &Link) -> Option<usize> {
    let index = link.far_gpu? as usize;
    (index < devices.len()).then_some(index)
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
    Some(
        pair.links
            .map_or_else(|| class.into(), |links| format!("{class}{links}")),
    )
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
