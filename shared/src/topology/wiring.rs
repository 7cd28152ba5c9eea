//! Link health: which links work, and which inactive ones are unused by design.

use gputopo_proto::v1::{Device, FarEnd, Link, LinkKind, LinkState};

use crate::topology::graph::far_gpu;

/// Whether a link can carry traffic now.
pub fn is_up(link: &Link) -> bool {
    matches!(link.state(), LinkState::Up | LinkState::Sleeping)
}

pub fn links_up(device: &Device) -> usize {
    device.links.iter().filter(|link| is_up(link)).count()
}

/// Links that should work: all but those that are not fitted.
pub fn links_fitted(device: &Device) -> usize {
    device
        .links
        .iter()
        .filter(|link| link.state() != LinkState::NotFitted)
        .count()
}

/// Under MIG the driver withdraws a GPU's NVLinks, and their far ends go quiet too.
pub fn has_mig_on(device: &Device) -> bool {
    device.partition_mode == "MIG"
}

/// A link whose far end is known was up once.
pub fn was_up(link: &Link) -> bool {
    is_up(link) || link.far_end() != FarEnd::Unspecified
}

/// How a model's NVLinks are connected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wiring {
    /// A card. Bridges are optional, and each brings a fixed number of links.
    Bridged {
        links_per_bridge: usize,
    },
    /// A module on a baseboard. `usable` is set for models that use only some of their links.
    Baseboard {
        usable: Option<usize>,
    },
    Unknown,
}

pub fn wiring(device: &Device) -> Wiring {
    let words: Vec<&str> = device.model.split([' ', '-']).collect();
    let named = |names: &[&str]| {
        words
            .iter()
            .any(|word| names.iter().any(|name| word.eq_ignore_ascii_case(name)))
    };
    let switched = device
        .links
        .iter()
        .any(|link| link.far_end() == FarEnd::Switch);
    let card_names = [
        "PCIe", "NVL", "RTX", "GeForce", "Quadro", "TITAN", "A30", "A40", "Active",
    ];
    let module_names = [
        "H100", "H200", "H800", "H20", "B200", "B300", "GB200", "GB300",
    ];
    if named(&card_names) && !switched {
        let links_per_bridge = match device.architecture.as_str() {
            "pascal" | "volta" => 2,
            // Its one bridge carries all links, whether the chip has one or two.
            "turing" => device.links.len().max(1),
            // Its one bridge carries all links, in groups of six to each neighbour.
            _ if named(&["H200"]) => 6,
            _ => 4,
        };
        Wiring::Bridged { links_per_bridge }
    } else if switched || device.model.contains("SXM") || named(&module_names) {
        Wiring::Baseboard {
            usable: named(&["H800", "A800"]).then_some(8),
        }
    } else {
        Wiring::Unknown
    }
}

/// Drivers call a link inactive whether it broke or was never connected. These are the positions
/// in a GPU's list of those that are down by design.
pub fn unused_links(devices: &[Device], gpu: &Device) -> Vec<usize> {
    let is_down = |link: &Link| link.state() == LinkState::Down && link.kind() == LinkKind::Nvlink;
    if !gpu.links.iter().any(is_down) {
        return Vec::new();
    }
    let rest_is_unused = is_rest_unused(devices, gpu);
    let is_unused = |link: &Link| match far_gpu(devices, link) {
        _ if has_mig_on(gpu) => true,
        Some(peer) => has_mig_on(&devices[peer]),
        None => rest_is_unused && !was_up(link),
    };
    let links = gpu.links.iter().enumerate();
    links
        .filter(|(_, link)| is_down(link) && is_unused(link))
        .map(|(position, _)| position)
        .collect()
}

/// Whether the links that have never been up are all accounted for.
fn is_rest_unused(devices: &[Device], gpu: &Device) -> bool {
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

/// Whether so many links could be the direct ones to GPUs under MIG.
fn may_lead_to_mig(devices: &[Device], gpu: &Device, links: usize) -> bool {
    let links_to = |peer: &Device| {
        gpu.links
            .iter()
            .filter(|link| link.far_gpu == Some(peer.index))
            .count()
    };
    let unseen_mig_peers = devices
        .iter()
        .filter(|peer| has_mig_on(peer) && links_to(peer) == 0)
        .count();
    let mut all_links = devices.iter().flat_map(|device| &device.links);
    if unseen_mig_peers == 0 || all_links.any(|link| link.far_end() == FarEnd::Switch) {
        return false;
    }
    let links_to_one_peer = devices.iter().map(links_to).max().filter(|most| *most > 0);
    // A mesh shares each GPU's links evenly among all the others.
    let even_share = gpu.links.len() / (devices.len() - 1).max(1);
    links <= links_to_one_peer.unwrap_or(even_share) * unseen_mig_peers
}

/// Marks the links that are down by design as not fitted.
pub fn mark_unfitted_links(devices: &mut [Device]) {
    for index in 0..devices.len() {
        for position in unused_links(devices, &devices[index]) {
            devices[index].links[position].set_state(LinkState::NotFitted);
        }
    }
}

/// The signalling rate of most of the links on a model's GPUs.
fn usual_link_rate(devices: &[Device], model: &str) -> Option<u64> {
    let links = devices
        .iter()
        .filter(|gpu| gpu.model == model)
        .flat_map(|gpu| &gpu.links);
    let mut rates: Vec<u64> = links
        .filter_map(|link| link.signalling_bytes_per_second)
        .collect();
    let middle = rates.len() / 2;
    (!rates.is_empty()).then(|| *rates.select_nth_unstable(middle).1)
}

/// The signalling rate of a link, beside that of most links on its model's GPUs.
pub struct SlowLink {
    pub bytes_per_second: u64,
    pub usual_bytes_per_second: u64,
}

/// A GPU's slowest link, if its rate is well below what its sisters' links have.
pub fn slow_link(devices: &[Device], gpu: &Device) -> Option<SlowLink> {
    let working = gpu.links.iter().filter(|link| is_up(link));
    let slowest = working
        .filter_map(|link| link.signalling_bytes_per_second)
        .min()?;
    // Drivers round the same rate in different ways.
    let is_much_faster = |rate: &u64| slowest < rate / 10 * 9;
    // On most nodes no link is, and the median is then not worth finding.
    let links = devices.iter().flat_map(|device| &device.links);
    links
        .filter_map(|link| link.signalling_bytes_per_second)
        .find(is_much_faster)?;
    let usual = usual_link_rate(devices, &gpu.model).filter(is_much_faster)?;
    Some(SlowLink {
        bytes_per_second: slowest,
        usual_bytes_per_second: usual,
    })
}

/// A link that has trained narrow or slow carries no more than it signals.
pub fn limit_slow_links(devices: &mut [Device]) {
    for index in 0..devices.len() {
        if slow_link(devices, &devices[index]).is_none() {
            continue;
        }
        for link in &mut devices[index].links {
            let rates = link
                .nominal_bytes_per_second
                .zip(link.signalling_bytes_per_second);
            if let Some((nominal, signalling)) = rates {
                link.nominal_bytes_per_second = Some(nominal.min(signalling));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gpu(model: &str, up: u32, total: u32, far_end: FarEnd) -> Device {
        let link = |index| Link {
            index,
            kind: LinkKind::Nvlink.into(),
            state: if index < up {
                LinkState::Up
            } else {
                LinkState::Down
            }
            .into(),
            far_end: if index < up {
                far_end
            } else {
                FarEnd::Unspecified
            }
            .into(),
            ..Link::default()
        };
        Device {
            model: model.into(),
            links: (0..total).map(link).collect(),
            ..Device::default()
        }
    }

    /// The first GPU's links that count as down.
    fn down_among(devices: &mut [Device]) -> usize {
        devices
            .iter_mut()
            .zip(0..)
            .for_each(|(gpu, index)| gpu.index = index);
        mark_unfitted_links(devices);
        links_fitted(&devices[0]) - links_up(&devices[0])
    }

    fn down(device: Device) -> usize {
        down_among(&mut [device, Device::default()])
    }

    #[test]
    fn a_lone_module_needs_no_links_unless_some_are_up() {
        assert_eq!(
            down_among(&mut [gpu("NVIDIA H100 80GB HBM3", 0, 18, FarEnd::Switch)]),
            0
        );
        assert_eq!(
            down_among(&mut [gpu("NVIDIA GH200 480GB", 0, 18, FarEnd::Switch)]),
            0
        );
        assert_eq!(
            down_among(&mut [gpu("NVIDIA H100 80GB HBM3", 17, 18, FarEnd::Switch)]),
            1
        );
    }

    #[test]
    fn mig_on_one_gpu_does_not_excuse_a_board_with_no_links() {
        let mut board = vec![gpu("NVIDIA H100 80GB HBM3", 0, 18, FarEnd::Switch); 7];
        board.push(Device {
            partition_mode: "MIG".into(),
            ..Device::default()
        });
        assert_eq!(down_among(&mut board), 18);
    }

    #[test]
    fn half_a_turing_bridge_is_down() {
        let card = gpu("NVIDIA TITAN RTX", 1, 2, FarEnd::Gpu);
        assert_eq!(
            down(Device {
                architecture: "turing".into(),
                ..card
            }),
            1
        );
    }

    #[test]
    fn mig_explains_only_as_many_links_as_lead_to_one_peer() {
        for (up, expected) in [(12, 0), (11, 7)] {
            let mut meshed = gpu("NVIDIA H100 80GB HBM3", up, 18, FarEnd::Gpu);
            meshed.links[..up as usize]
                .iter_mut()
                .for_each(|link| link.far_gpu = Some(1 + link.index / 6));
            let sliced = Device {
                partition_mode: "MIG".into(),
                ..Device::default()
            };
            assert_eq!(
                down_among(&mut [meshed, Device::default(), Device::default(), sliced]),
                expected
            );
        }
    }

    #[test]
    fn unused_links_are_not_faults() {
        assert_eq!(down(gpu("NVIDIA RTX A6000", 0, 4, FarEnd::Gpu)), 0);
        assert_eq!(down(gpu("NVIDIA H100 PCIe", 12, 18, FarEnd::Gpu)), 0);
        assert_eq!(down(gpu("NVIDIA H800", 8, 18, FarEnd::Switch)), 0);
    }

    #[test]
    fn missing_links_are_down() {
        assert_eq!(
            down(gpu("NVIDIA H100 80GB HBM3", 17, 18, FarEnd::Switch)),
            1
        );
        assert_eq!(down(gpu("NVIDIA B200", 0, 18, FarEnd::Switch)), 18);
        assert_eq!(down(gpu("NVIDIA RTX A6000", 3, 4, FarEnd::Gpu)), 1);
    }

    #[test]
    fn a_bridge_that_was_up_is_down_and_not_unfitted() {
        let mut card = gpu("NVIDIA H100 PCIe", 12, 18, FarEnd::Gpu);
        card.links[..4]
            .iter_mut()
            .for_each(|link| link.set_state(LinkState::Down));
        assert_eq!(down(card), 4);
    }
}
