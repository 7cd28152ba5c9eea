//! The simulated NVLinks and XGMI links.

use gputopo_proto::v1::{FarEnd, Link, LinkKind, LinkState};
use gputopo_shared::topology::{interconnect, nvlink};

use super::spec::{Chip, NvidiaChip, Spec, Wiring};

const LINKS_TO_HIDDEN_SWITCHES: usize = 18;

/// Each GPU of a board has this many of a switch's ports set aside for it.
const SWITCH_PORTS_PER_GPU: u32 = 6;

/// Some links of one GPU that lead to the same place.
struct Destination {
    far_end: FarEnd,
    /// It is absent when the host does not see the far end.
    pci_address: Option<String>,
    links: usize,
}

pub fn of_gpu(spec: &Spec, gpu: usize) -> Vec<Link> {
    let template = match &spec.chip {
        Chip::Nvidia(chip) => working_nvlink(chip),
        Chip::Amd => working_xgmi_link(spec.architecture),
    };
    let mut links = Vec::new();
    for destination in destinations(spec, gpu) {
        let is_visible_switch =
            destination.far_end == FarEnd::Switch && destination.pci_address.is_some();
        for _ in 0..destination.links {
            let index = links.len() as u32;
            links.push(Link {
                index,
                far_end: destination.far_end.into(),
                far_pci_address: destination.pci_address.clone().unwrap_or_default(),
                far_link: is_visible_switch.then(|| switch_port(gpu, index)),
                ..template.clone()
            });
        }
    }
    links
}

fn destinations(spec: &Spec, gpu: usize) -> Vec<Destination> {
    match spec.wiring {
        Wiring::PcieOnly | Wiring::Pod => Vec::new(),
        Wiring::BoardWithHiddenSwitches | Wiring::Rack => vec![Destination {
            far_end: FarEnd::Switch,
            pci_address: None,
            links: LINKS_TO_HIDDEN_SWITCHES,
        }],
        Wiring::Board(switches) => switches
            .iter()
            .map(|switch| Destination {
                far_end: FarEnd::Switch,
                pci_address: Some(switch.slot.address()),
                links: switch.links_per_gpu,
            })
            .collect(),
        Wiring::Mesh(links_between) => (0..spec.slots.len())
            .filter(|&peer| peer != gpu)
            .map(|peer| Destination {
                far_end: FarEnd::Gpu,
                pci_address: Some(spec.slots[peer].address()),
                links: links_between[gpu][peer],
            })
            .collect(),
    }
}

fn switch_port(gpu: usize, link: u32) -> u32 {
    gpu as u32 * SWITCH_PORTS_PER_GPU + link % SWITCH_PORTS_PER_GPU
}

fn working_nvlink(chip: &NvidiaChip) -> Link {
    let version = nvlink::version_of_chip(chip.compute_capability);
    Link {
        kind: LinkKind::Nvlink.into(),
        state: LinkState::Up.into(),
        version: version.into(),
        raw_version: nvlink::nvml_code(version),
        nominal_bytes_per_second: interconnect::nvlink_bytes_per_second(version),
        signalling_bytes_per_second: interconnect::nvlink_signalling_bytes_per_second(version),
        ..Link::default()
    }
}

fn working_xgmi_link(architecture: &str) -> Link {
    let bytes_per_second = interconnect::xgmi_bytes_per_second(architecture);
    Link {
        kind: LinkKind::Xgmi.into(),
        state: LinkState::Up.into(),
        nominal_bytes_per_second: bytes_per_second,
        signalling_bytes_per_second: bytes_per_second,
        ..Link::default()
    }
}
