//! PCIe links, access control services, and whether the tree is visible at all.

use gputopo_proto::v1::{Severity::*, *};
use gputopo_shared::graph::class_label;
use gputopo_shared::pcie::{distance_at, switches_between};

use super::{Code, Inspection, majority};

pub(super) fn inspect(inspection: &mut Inspection) {
    // On Grace the one-lane link above each GPU is only a side channel.
    for gpu in inspection.described_gpus().filter(|gpu| gpu.c2c.is_none()) {
        inspect_link(inspection, gpu);
        inspect_acs(inspection, gpu);
    }
    inspect_flatness(inspection);
}

fn own_link(gpu: &Device) -> Option<PcieLink> {
    gpu.pcie.as_ref()?.link
}

/// The generation now is not checked, because idle GPUs lower it.
fn inspect_link(inspection: &mut Inspection, gpu: &Device) {
    let Some((link, width)) = own_link(gpu).and_then(|link| Some((link, link.width?))) else {
        return inspection.skip("PCIe width", "the driver does not give it");
    };
    let sisters =
        inspection.described_gpus().filter(|other| other.model == gpu.model).filter_map(own_link);
    let usual = |figure: fn(PcieLink) -> Option<u32>| {
        majority(sisters.clone().filter_map(figure))
            .filter(|(_, count)| *count >= 2)
            .map(|(value, _)| value)
    };
    match (link.max_width, usual(|link| link.width)) {
        (Some(most), _) if width < most => inspection.find(
            Warn,
            Code::PcieWidth,
            Some(gpu),
            format!("x{width}; slot and card can do x{most}"),
        ),
        (None, Some(usual)) if width < usual => inspection.find(
            Warn,
            Code::PcieWidth,
            Some(gpu),
            format!("x{width}; its sister GPUs have x{usual}"),
        ),
        _ => {}
    }
    if let Some((own, usual)) = link
        .max_generation
        .zip(usual(|link| link.max_generation))
        .filter(|(own, usual)| own < usual)
    {
        inspection.find(
            Warn,
            Code::PcieSpeed,
            Some(gpu),
            format!("at most Gen{own}; its sister GPUs can do Gen{usual}"),
        );
    }
    for switch in gpu.pcie.iter().flat_map(|path| &path.switches) {
        if let Some((width, most)) = switch
            .uplink
            .and_then(|link| link.width.zip(link.max_width))
            .filter(|(width, most)| width < most)
        {
            inspection.find(
                Warn,
                Code::PcieWidth,
                Some(gpu),
                format!("switch {} above it runs x{width}; it can do x{most}", switch.pci_address),
            );
        }
    }
}

/// Only ports that peer traffic crosses count: towards a NIC, or a GPU with no faster link.
fn inspect_acs(inspection: &mut Inspection, gpu: &Device) {
    let Some(path) = gpu.pcie.as_ref().filter(|path| !path.root_complex.is_empty()) else {
        return inspection.skip("ACS", "the PCIe tree is not visible");
    };
    let (node, index) = (inspection.node, gpu.index as usize);
    let uses_pcie = |peer: &&Device| {
        let other = peer.index as usize;
        other != index
            && inspection.graph.direct(index, other).links == 0
            && inspection.graph.switched(index, other).links == 0
    };
    let gpus: Vec<&Device> = inspection.described_gpus().filter(uses_pcie).collect();
    let peers = gpus
        .iter()
        .map(|peer| (&peer.pci_address, &peer.pcie))
        .chain(node.nics.iter().map(|nic| (&nic.name, &nic.pcie)));
    for (peer, peer_path) in peers {
        for switch in
            peer_path.iter().filter_map(|peer_path| switches_between(path, peer_path)).flatten()
        {
            match switch.acs_redirect {
                Some(true) => {
                    return inspection.find(
                        Warn,
                        Code::AcsRedirect,
                        Some(gpu),
                        format!("switch {} redirects its traffic with {peer}", switch.pci_address),
                    );
                }
                Some(false) => {}
                None => inspection.skip("ACS", "reading it takes CAP_SYS_ADMIN"),
            }
        }
    }
}

fn inspect_flatness(inspection: &mut Inspection) {
    let (node, gpus) = (inspection.node, &inspection.node.devices);
    let [first, _, ..] = &gpus[..] else { return };
    let class = distance_at(&first.pcie_distances, 1);
    let is_alike = |gpu: &Device| {
        let mut others = (0..gpus.len()).filter(|other| *other != gpu.index as usize);
        gpu.cpu_affinity == first.cpu_affinity
            && others.all(|other| distance_at(&gpu.pcie_distances, other) == class)
    };
    if !gpus.iter().all(is_alike) {
        return;
    }
    let host = node.host.as_ref();
    let has_sockets_to_choose_from = host.is_some_and(|host| {
        host.numa_nodes.iter().filter(|numa| !numa.cpus.is_empty()).count() > 1
    });
    let every_pair = || {
        format!(
            "every pair is {} with one CPU set; probably a virtual machine",
            class_label(class).unwrap_or("alike")
        )
    };
    // One socket puts all pairs at NODE, and a workstation has two cards on one host bridge.
    let message = match class {
        PathClass::Sys | PathClass::Soc if !first.cpu_affinity.is_empty() => every_pair(),
        PathClass::Phb if gpus.len() > 2 => every_pair(),
        _ if gpus.len() > 2 && host.is_some_and(Host::virtual_machine) => every_pair(),
        _ if has_sockets_to_choose_from && gpus.iter().all(|gpu| gpu.numa_affinity.is_empty()) => {
            "no GPU has a NUMA node, though the host has several".into()
        }
        _ => return,
    };
    inspection.find(Warn, Code::FlatTopology, None, message);
}
