//! Link health: which links work, and which inactive ones are unused by design.

use gputopo_proto::v1::{Device, FarEnd, Link, LinkKind, LinkState};

/// Whether a link can carry traffic now.
pub fn is_up(link: &Link) -> bool {
    matches!(link.state(), LinkState::Up | LinkState::Sleeping)
}

pub fn links_up(device: &Device) -> usize {
    device.links.iter().filter(|link| is_up(link)).count()
}

/// Links that should work: all but those that are not fitted.
pub fn links_fitted(device: &Device) -> usize {
    device.links.iter().filter(|link| link.state() != LinkState::NotFitted).count()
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
        words.iter().any(|word| names.iter().any(|name| word.eq_ignore_ascii_case(name)))
    };
    let switched = device.links.iter().any(|link| link.far_end() == FarEnd::Switch);
    let card_names = ["PCIe", "NVL", "RTX", "GeForce", "Quadro", "TITAN", "A30", "A40", "Active"];
    let module_names = ["H100", "H200", "H800", "H20", "B200", "B300", "GB200", "GB300"];
    if named(&card_names) && !switched {
        let links_per_bridge = match device.architecture.as_str() {
            "pascal" | "volta" => 2,
            "turing" => 1,
            // Its one bridge carries all links, in groups of six to each neighbour.
            _ if named(&["H200"]) => 6,
            _ => 4,
        };
        Wiring::Bridged { links_per_bridge }
    } else if switched || device.model.contains("SXM") || named(&module_names) {
        Wiring::Baseboard { usable: named(&["H800", "A800"]).then_some(8) }
    } else {
        Wiring::Unknown
    }
}

/// Drivers call a link inactive whether it broke or was never connected. This marks those that are
/// unused by design as not fitted. A link whose far end is known was up once, and stays down.
pub fn mark_unfitted_links(device: &mut Device) {
    let was_up = |link: &Link| is_up(link) || link.far_end() != FarEnd::Unspecified;
    let connected = device.links.iter().filter(|link| was_up(link)).count();
    let rest_is_unused = match wiring(device) {
        Wiring::Bridged { links_per_bridge } => connected % links_per_bridge == 0,
        Wiring::Baseboard { usable } => usable.is_some_and(|usable| connected >= usable),
        Wiring::Unknown => false,
    };
    for link in &mut device.links {
        let never_up = link.state() == LinkState::Down && !was_up(link);
        if rest_is_unused && never_up && link.kind() == LinkKind::Nvlink {
            link.set_state(LinkState::NotFitted);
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
            state: if index < up { LinkState::Up } else { LinkState::Down }.into(),
            far_end: if index < up { far_end } else { FarEnd::Unspecified }.into(),
            ..Link::default()
        };
        Device { model: model.into(), links: (0..total).map(link).collect(), ..Device::default() }
    }

    fn down(mut device: Device) -> usize {
        mark_unfitted_links(&mut device);
        links_fitted(&device) - links_up(&device)
    }

    #[test]
    fn unused_links_are_not_faults() {
        assert_eq!(down(gpu("NVIDIA RTX A6000", 0, 4, FarEnd::Gpu)), 0);
        assert_eq!(down(gpu("NVIDIA H100 PCIe", 12, 18, FarEnd::Gpu)), 0);
        assert_eq!(down(gpu("NVIDIA H800", 8, 18, FarEnd::Switch)), 0);
    }

    #[test]
    fn missing_links_are_down() {
        assert_eq!(down(gpu("NVIDIA H100 80GB HBM3", 17, 18, FarEnd::Switch)), 1);
        assert_eq!(down(gpu("NVIDIA B200", 0, 18, FarEnd::Switch)), 18);
        assert_eq!(down(gpu("NVIDIA RTX A6000", 3, 4, FarEnd::Gpu)), 1);
    }

    #[test]
    fn a_bridge_that_was_up_is_down_and_not_unfitted() {
        let mut card = gpu("NVIDIA H100 PCIe", 12, 18, FarEnd::Gpu);
        card.links[..4].iter_mut().for_each(|link| link.set_state(LinkState::Down));
        assert_eq!(down(card), 4);
    }
}
