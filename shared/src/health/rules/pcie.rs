//! PCIe links that are narrow or slow, and switches that redirect peer traffic.

use gputopo_proto::v1::{Device, PcieLink, PciePath};

use crate::health::inspection::Inspection;
use crate::health::majority::majority;
use crate::health::{Code, Observation};
use crate::topology::pcie::{is_way_to_host, switches_between, working_width, working_width_among};

pub(super) fn inspect(inspection: &mut Inspection) {
    for gpu in inspection.described_gpus() {
        if is_way_to_host(gpu) {
            inspect_link(inspection, gpu);
            inspect_acs(inspection, gpu);
        }
    }
}

fn own_link(gpu: &Device) -> Option<PcieLink> {
    gpu.pcie.as_ref()?.link
}

/// The figure that most GPUs of a model have, if at least two do.
fn usual(
    inspection: &Inspection,
    gpu: &Device,
    figure: fn(&PcieLink) -> Option<u32>,
) -> Option<u32> {
    let figures = inspection
        .described_gpus()
        .filter(|other| other.model == gpu.model)
        .filter_map(|other| figure(&own_link(other)?));
    let usual = majority(figures)?;
    (usual.count >= 2).then_some(usual.value)
}

fn inspect_link(inspection: &mut Inspection, gpu: &Device) {
    let Some(link) = own_link(gpu).filter(|link| link.width.is_some()) else {
        return inspection.skip("PCIe width", "the driver does not give it");
    };
    inspect_width(inspection, gpu, link);
    inspect_generation(inspection, gpu, link);
    inspect_uplinks(inspection, gpu);
}

fn inspect_width(inspection: &mut Inspection, gpu: &Device, link: PcieLink) {
    let Some(width) = working_width_among(&inspection.node.devices, gpu) else {
        return inspection.skip("PCIe width", "an idle GPU may give up lanes");
    };
    let message = match link.max_width {
        Some(most) if width < most => format!("x{width}; slot and card can do x{most}"),
        Some(_) => return,
        None => match usual(inspection, gpu, working_width) {
            Some(usual) if width < usual => format!("x{width}; its sister GPUs have x{usual}"),
            _ => return,
        },
    };
    let message = format!("its PCIe link is {message}");
    inspection.report(Observation::warn(Code::PcieWidth, message).on_gpu(gpu));
}

/// The generation of the moment is not checked, because idle GPUs lower it.
fn inspect_generation(inspection: &mut Inspection, gpu: &Device, link: PcieLink) {
    let Some(most) = link.max_generation else {
        return;
    };
    let message = match link.generation_under_load {
        Some(loaded) => format!("Gen{loaded} under load; slot and card can do Gen{most}"),
        None => match usual(inspection, gpu, |link| link.max_generation) {
            Some(usual) if most < usual => {
                format!("at most Gen{most}; its sister GPUs can do Gen{usual}")
            }
            _ => return,
        },
    };
    let message = format!("its PCIe link is {message}");
    inspection.report(Observation::warn(Code::PcieSpeed, message).on_gpu(gpu));
}

fn inspect_uplinks(inspection: &mut Inspection, gpu: &Device) {
    for switch in gpu.pcie.iter().flat_map(|path| &path.switches) {
        let uplink = switch.uplink.unwrap_or_default();
        if let Some(width) = uplink.width
            && let Some(most) = uplink.max_width
            && width < most
        {
            let address = &switch.pci_address;
            let message = format!("switch {address} above it runs x{width}; it can do x{most}");
            inspection.report(Observation::warn(Code::PcieWidth, message).on_gpu(gpu));
        }
    }
}

/// A device that a GPU's traffic reaches over PCIe.
struct Peer<'a> {
    name: &'a str,
    path: &'a PciePath,
}

/// The NICs, and the GPUs to which there is no faster link.
fn pcie_peers<'a>(inspection: &Inspection<'a>, gpu: &Device) -> Vec<Peer<'a>> {
    let own = gpu.index as usize;
    let mut peers = Vec::new();
    for peer in inspection.described_gpus() {
        let other = peer.index as usize;
        if other != own
            && inspection.graph.direct(own, other).links == 0
            && inspection.graph.switched(own, other).links == 0
        {
            let name = &peer.pci_address;
            peers.extend(peer.pcie.as_ref().map(|path| Peer { name, path }));
        }
    }
    for nic in &inspection.node.nics {
        let name = &nic.name;
        peers.extend(nic.pcie.as_ref().map(|path| Peer { name, path }));
    }
    peers
}

fn inspect_acs(inspection: &mut Inspection, gpu: &Device) {
    let visible = gpu
        .pcie
        .as_ref()
        .filter(|path| !path.root_complex.is_empty());
    let Some(path) = visible else {
        return inspection.skip("ACS", "the PCIe tree is not visible");
    };
    for peer in pcie_peers(inspection, gpu) {
        for switch in switches_between(path, peer.path).into_iter().flatten() {
            match switch.acs_redirect {
                Some(false) => {}
                None => inspection.skip("ACS", "reading it takes CAP_SYS_ADMIN"),
                Some(true) => {
                    let address = &switch.pci_address;
                    let message =
                        format!("switch {address} redirects its traffic with {}", peer.name);
                    return inspection
                        .report(Observation::warn(Code::AcsRedirect, message).on_gpu(gpu));
                }
            }
        }
    }
}
