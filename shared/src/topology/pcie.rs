//! Distance and bandwidth over PCIe.

use gputopo_proto::v1::{Device, Node, PathClass, PcieLink, PciePath, PcieSwitch};

use crate::topology::interconnect::pcie_bytes_per_second;

/// The NUMA node whose CPUs are nearest. On Grace the list goes on with nodes that have none.
pub fn home_numa_node(device: &Device) -> Option<u32> {
    device.numa_affinity.split([',', '-']).next()?.parse().ok()
}

/// Makes the link of a GPU's package its own. The links inside a package are always at their best,
/// and say nothing of the slot.
pub fn skip_package(path: &mut PciePath) {
    for switch in path
        .switches
        .iter_mut()
        .rev()
        .take_while(|switch| switch.on_package)
    {
        path.link = switch.uplink.take();
    }
}

/// Whether a switch with these PCI ids sits inside an AMD GPU's package.
pub fn is_on_package_switch(vendor_id: u32, device_id: u32) -> bool {
    vendor_id == 0x1002
        || (vendor_id == 0x1022 && matches!(device_id, 0x14a0 | 0x14c7 | 0x1470 | 0x1500))
}

fn shared_switches(a: &PciePath, b: &PciePath) -> usize {
    a.switches
        .iter()
        .zip(&b.switches)
        .take_while(|(a, b)| a.pci_address == b.pci_address)
        .count()
}

/// The switches that traffic between two devices crosses, or `None` if it reaches a host bridge.
/// The one where it turns comes twice, once for each port.
pub fn switches_between<'a>(
    a: &'a PciePath,
    b: &'a PciePath,
) -> Option<impl Iterator<Item = &'a PcieSwitch>> {
    let turn = shared_switches(a, b).checked_sub(1)?;
    Some(a.switches[turn..].iter().chain(&b.switches[turn..]))
}

type Place<'a> = (Option<&'a PciePath>, Option<u32>);

fn distance((a, a_numa): Place, (b, b_numa): Place) -> PathClass {
    let rooted = |path: &&PciePath| !path.root_complex.is_empty();
    let paths = a.filter(rooted).zip(b.filter(rooted));
    let paths = paths.filter(|(a, b)| a.root_complex == b.root_complex);
    if let Some(switches) = paths.and_then(|(a, b)| switches_between(a, b)) {
        let ports = switches.filter(|switch| !switch.on_package).count();
        return if ports <= 2 {
            PathClass::Pix
        } else {
            PathClass::Pxb
        };
    }
    match a_numa.zip(b_numa) {
        // Guests can have one host bridge for devices on several sockets.
        Some((a, b)) if a != b => PathClass::Sys,
        _ if paths.is_some() => PathClass::Phb,
        // With no tree to look at, this is the farthest that two devices of one node can be.
        Some(_) => PathClass::Node,
        None => PathClass::Unspecified,
    }
}

/// Works out every GPU-to-GPU and GPU-to-NIC distance that the node does not hold yet.
pub fn fill_distances(node: &mut Node) {
    let mut with_cpus = node
        .host
        .iter()
        .flat_map(|host| &host.numa_nodes)
        .filter(|numa| !numa.cpus.is_empty());
    // Single-socket machines give -1 for every device's NUMA node.
    let only_numa_node = with_cpus
        .next()
        .filter(|_| with_cpus.next().is_none())
        .map(|numa| numa.id);
    let gpus: Vec<(Option<PciePath>, Option<u32>)> = node
        .devices
        .iter()
        .map(|gpu| (gpu.pcie.clone(), home_numa_node(gpu).or(only_numa_node)))
        .collect();
    let fill = |distances: &mut Vec<i32>, from: Place| {
        distances.resize(gpus.len(), PathClass::Unspecified.into());
        for (known, (path, numa)) in distances.iter_mut().zip(&gpus) {
            let in_tree = || distance(from, (path.as_ref(), *numa));
            if *known == PathClass::Unspecified as i32 {
                *known = in_tree().into();
            }
            // From 550 on NVML counts the two ports of one switch as two switches. nvidia-smi does not.
            if *known == PathClass::Pxb as i32 && in_tree() == PathClass::Pix {
                *known = PathClass::Pix.into();
            }
        }
    };
    for (index, (gpu, (path, numa))) in node.devices.iter_mut().zip(&gpus).enumerate() {
        fill(&mut gpu.pcie_distances, (path.as_ref(), *numa));
        gpu.pcie_distances[index] = PathClass::SameDevice.into();
    }
    for nic in &mut node.nics {
        fill(
            &mut nic.gpu_distances,
            (nic.pcie.as_ref(), nic.numa_node.or(only_numa_node)),
        );
    }
}

/// Entry `index` of a list of distances.
pub fn distance_at(distances: &[i32], index: usize) -> PathClass {
    distances
        .get(index)
        .and_then(|class| PathClass::try_from(*class).ok())
        .unwrap_or_default()
}

/// The lanes that a link has when it is needed. `None` while it may only be saving power: some idle
/// GPUs give up lanes when they go down to generation 1 or 2.
pub fn working_width(link: &PcieLink) -> Option<u32> {
    let is_lowered =
        matches!(link.generation, Some(1 | 2)) && link.generation < link.max_generation;
    let may_be_saving_power = is_lowered && link.width < link.max_width;
    link.width_under_load
        .or(link.width.filter(|_| !may_be_saving_power))
}

/// The same for a GPU. A sister that idles with more lanes shows that their model gives none up.
pub fn working_width_among(devices: &[Device], gpu: &Device) -> Option<u32> {
    let own = gpu.pcie.as_ref()?.link?;
    working_width(&own).or_else(|| {
        let sisters = devices.iter().filter(|other| other.model == gpu.model);
        let mut links = sisters.filter_map(|other| other.pcie.as_ref()?.link);
        let is_outdone =
            links.any(|other| other.generation == own.generation && other.width > own.width);
        own.width.filter(|_| is_outdone)
    })
}

/// The generation that a link has when it is needed. An idle link lowers it.
pub fn working_generation(link: &PcieLink) -> Option<u32> {
    link.generation_under_load
        .or(link.max_generation)
        .or(link.generation)
}

/// The rate under load. Lanes that may only be resting are not counted.
pub fn link_bytes_per_second(link: &PcieLink) -> Option<u64> {
    pcie_bytes_per_second(
        working_generation(link)?,
        link.width_under_load.or(link.width)?,
    )
}

/// Whether PCIe carries a GPU's traffic to its CPU. Beside C2C or XGMI it is only a side channel.
pub fn is_way_to_host(device: &Device) -> bool {
    device.c2c.is_none()
        && device
            .amd
            .as_ref()
            .is_none_or(|amd| amd.host_xgmi.is_none())
}

/// The slowest link from a device up to, and not including, its first `skipped_switches`.
fn uplink_bytes_per_second(path: &PciePath, skipped_switches: usize) -> Option<u64> {
    let uplinks = path.switches[skipped_switches..]
        .iter()
        .filter_map(|switch| switch.uplink.as_ref());
    Some(
        uplinks
            .filter_map(link_bytes_per_second)
            .fold(link_bytes_per_second(&path.link?)?, u64::min),
    )
}

/// The rate between a GPU and its CPU, over C2C or XGMI where it has those.
pub fn host_bytes_per_second(device: &Device) -> Option<u64> {
    match (
        &device.c2c,
        device.amd.as_ref().and_then(|amd| amd.host_xgmi),
    ) {
        (Some(c2c), _) => c2c.link_bytes_per_second?.checked_mul(c2c.links_up?.into()),
        (_, Some(xgmi)) => xgmi.bytes_per_second,
        _ => uplink_bytes_per_second(device.pcie.as_ref()?, 0),
    }
}

/// The rate between two GPUs with no faster link between them.
pub fn peer_bytes_per_second(a: &Device, b: &Device) -> Option<u64> {
    let paths = a.pcie.as_ref().zip(b.pcie.as_ref());
    let turns_in_a_switch = |(a, b): &(&PciePath, &PciePath)| {
        switches_between(a, b)
            .is_some_and(|mut way| way.all(|switch| switch.acs_redirect != Some(true)))
    };
    let (a, b) = match paths.filter(turns_in_a_switch) {
        Some((a, b)) => {
            let shared = shared_switches(a, b);
            (
                uplink_bytes_per_second(a, shared),
                uplink_bytes_per_second(b, shared),
            )
        }
        None => (host_bytes_per_second(a), host_bytes_per_second(b)),
    };
    Some(a?.min(b?))
}

#[cfg(test)]
mod tests {
    use gputopo_proto::v1::C2c;

    use super::*;

    fn link(width: u32) -> Option<PcieLink> {
        Some(PcieLink {
            generation: Some(1),
            max_generation: Some(4),
            width: Some(width),
            max_width: Some(16),
            ..PcieLink::default()
        })
    }

    /// Switches are named by letters; a capital is on the package, and `n` has a narrow uplink.
    fn gpu(numa: &str, root: &str, switches: &str) -> Device {
        let switch = |name: char| PcieSwitch {
            pci_address: name.into(),
            on_package: name.is_uppercase(),
            uplink: link(if name == 'n' { 4 } else { 16 }),
            acs_redirect: None,
        };
        let switches = switches.chars().map(switch).collect();
        let pcie = Some(PciePath {
            root_complex: root.into(),
            switches,
            link: link(16),
        });
        Device {
            numa_affinity: numa.into(),
            pcie,
            ..Device::default()
        }
    }

    #[test]
    fn classes_follow_the_tree() {
        let devices = vec![
            gpu("0", "r", "a"),
            gpu("0", "r", "aP"),
            gpu("0", "r", "ab"),
            gpu("0", "r", "c"),
            gpu("0,3-9", "s", ""),
            gpu("1", "t", ""),
            gpu("", "u", ""),
        ];
        let mut node = Node {
            devices,
            ..Node::default()
        };
        fill_distances(&mut node);
        use PathClass as P;
        let expected = [
            P::SameDevice,
            P::Pix,
            P::Pxb,
            P::Phb,
            P::Node,
            P::Sys,
            P::Unspecified,
        ];
        assert_eq!(node.devices[0].pcie_distances, expected.map(i32::from));
    }

    #[test]
    fn only_links_on_the_way_limit_a_pair() {
        let (a, mut b) = (gpu("0", "r", "n"), gpu("0", "r", "n"));
        assert_eq!(peer_bytes_per_second(&a, &b), pcie_bytes_per_second(4, 16));
        assert_eq!(
            peer_bytes_per_second(&a, &gpu("1", "s", "")),
            pcie_bytes_per_second(4, 4)
        );
        b.pcie.as_mut().unwrap().switches[0].acs_redirect = Some(true);
        assert_eq!(peer_bytes_per_second(&a, &b), pcie_bytes_per_second(4, 4));
    }

    #[test]
    fn grace_reaches_its_host_over_c2c() {
        let c2c = Some(C2c {
            links: Some(5),
            links_up: Some(5),
            link_bytes_per_second: Some(40),
        });
        assert_eq!(
            host_bytes_per_second(&Device {
                c2c,
                ..gpu("0", "r", "n")
            }),
            Some(200)
        );
    }
}
