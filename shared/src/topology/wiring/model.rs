//! How a model's NVLinks are meant to be connected, which mostly only its name tells.

use gputopo_proto::v1::Device;

use super::links::has_link_to_switch;

const CARD_NAMES: &[&str] = &[
    "PCIe", "NVL", "RTX", "GeForce", "Quadro", "TITAN", "A30", "A40", "Active",
];
const MODULE_NAMES: &[&str] = &[
    "H100", "H200", "H800", "H20", "B200", "B300", "GB200", "GB300",
];

/// These models were made for export, and use only some of their links.
const RESTRICTED_NAMES: &[&str] = &["H800", "A800"];
const RESTRICTED_LINKS: usize = 8;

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
    let is_switched = has_link_to_switch(device);
    if !is_switched && is_named(device, CARD_NAMES) {
        Wiring::Bridged {
            links_per_bridge: links_per_bridge(device),
        }
    } else if is_switched || device.model.contains("SXM") || is_named(device, MODULE_NAMES) {
        Wiring::Baseboard {
            usable: is_named(device, RESTRICTED_NAMES).then_some(RESTRICTED_LINKS),
        }
    } else {
        Wiring::Unknown
    }
}

fn links_per_bridge(card: &Device) -> usize {
    match card.architecture.as_str() {
        "pascal" | "volta" => 2,
        // Its one bridge carries all links, whether the chip has one or two.
        "turing" => card.links.len().max(1),
        // Its one bridge carries all links, in groups of six to each neighbour.
        _ if is_named(card, &["H200"]) => 6,
        _ => 4,
    }
}

/// Whether any of `names` is a whole word of the model's name.
fn is_named(device: &Device, names: &[&str]) -> bool {
    let mut words = device.model.split([' ', '-']);
    words.any(|word| names.iter().any(|name| word.eq_ignore_ascii_case(name)))
}
