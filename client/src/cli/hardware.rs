//! The cells that describe GPUs and links in more than one command.

use gputopo_proto::v1::{Device, DeviceStatus, FarEnd, Link, LinkState, Node, PciePath, Severity};
use gputopo_shared::text::word;
use gputopo_shared::topology::pcie::{working_generation, working_width};
use gputopo_shared::topology::wiring::is_up;

use super::grades::Grades;
use super::table::Cell;

/// Each status has a colour of its own, because samples carry no findings.
pub fn status(status: DeviceStatus) -> Cell {
    let cell = Cell::from(word(status));
    match status {
        DeviceStatus::Ok => cell.good(),
        DeviceStatus::Lost => cell.flagged(Severity::Fail),
        _ => cell.flagged(Severity::Unknown),
    }
}

/// The generation and the width under load. Lanes that an idle device may have given up are not
/// shown as missing.
pub fn pcie(path: Option<&PciePath>) -> Cell {
    let link = path.and_then(|path| path.link).unwrap_or_default();
    let width = match (working_width(&link), link.max_width, link.width) {
        (Some(width), Some(most), _) if width < most => format!("x{width} of {most}"),
        (Some(width), _, _) | (None, _, Some(width)) => format!("x{width}"),
        (None, _, None) => return Cell::default(),
    };
    match working_generation(&link) {
        Some(generation) => format!("Gen{generation} {width}").into(),
        None => width.into(),
    }
}

pub fn gpu_pcie(gpu: &Device, grades: &Grades) -> Cell {
    pcie(gpu.pcie.as_ref()).flagged(grades.pcie_width(gpu.index))
}

/// `severity` is that of the findings about the link. Only they make a link that is down look bad.
pub fn link_state(link: &Link, severity: Option<Severity>) -> Cell {
    let cell = Cell::from(word(link.state()));
    let cell = match link.state() {
        _ if is_up(link) => cell.good(),
        LinkState::Unspecified => cell.flagged(Severity::Unknown),
        _ => cell,
    };
    cell.flagged(severity)
}

/// Where a link leads, without saying to which switch.
pub fn far_end(link: &Link) -> String {
    far_end_at(link, &link.far_pci_address)
}

/// Where a link leads, with the address of its switch where that is known.
pub fn exact_far_end(link: &Link, node: &Node) -> String {
    let switches = &node.switch_pci_addresses;
    let switch = link.far_switch.and_then(|far| switches.get(far as usize));
    far_end_at(link, switch.unwrap_or(&link.far_pci_address))
}

fn far_end_at(link: &Link, address: &str) -> String {
    match (link.far_gpu, link.far_end()) {
        (Some(gpu), _) => format!("gpu{gpu}"),
        (None, FarEnd::Unspecified) => link.far_pci_address.clone(),
        (None, kind) => format!("{} {address}", word(kind)).trim().into(),
    }
}
