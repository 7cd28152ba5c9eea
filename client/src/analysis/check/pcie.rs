//! PCIe links, access control services, and whether the tree is visible at all.

use gputopo_proto::v1::Severity::*;
use gputopo_proto::v1::*;
use gputopo_shared::topology::graph::class_label;
use gputopo_shared::topology::pcie::{
    distance_at, is_way_to_host, switches_between, working_width, working_width_among,
};

use super::{Code, Inspection, majority};

pub(super) fn inspect(inspection: &mut Inspection) {
    for gpu in inspection
        .described_gpus()
        .filter(|gpu| is_way_to_host(gpu))
    {
        inspect_link(inspection, gpu);
        inspect_acs(inspection, gpu);
    }
    inspect_flatness(inspection);
}

fn own_link(gpu: &Device) -> Option<PcieLink> {
    gpu.pcie.as_ref()?.link
}

/// The figure that most GPUs of a model have, if at least two do.
fn usual(
    inspection: &Inspection,
    gpu: &Device,
    figure: impl Fn(PcieLink) -> Option<u32>,
) -> Option<u32> {
    let sisters = inspection
        .described_gpus()
        .filter(|other| other.model == gpu.model);
    let (value, count) = majority(sisters.filter_map(own_link).filter_map(figure))?;
    (count >= 2).then_some(value)
}

fn inspect_width(inspection: &mut Inspection, gpu: &Device, link: PcieLink) {
    let Some(width) = working_width_among(&inspection.node.devices, gpu) else {
        return inspection.skip("PCIe width", "an idle GPU may give up lanes");
    };
    let sisters_width = usual(inspection, gpu, |other| working_width(&other));
    let message = match (link.max_width, sisters_width) {
        (Some(most), _) if width < most => format!("x{width}; slot and card can do x{most}"),
        (None, Some(usual)) if width < usual => format!("x{width}; its sister GPUs have x{usual}"),
        _ => return,
    };
    inspection.find(Warn, Code::PcieWidth, Some(gpu), message);
}

/// The generation now is not checked, because idle GPUs lower it.
fn inspect_generation(inspection: &mut Inspection, gpu: &Device, link: PcieLink) {
    let Some(most) = link.max_generation else {
        return;
    };
    let message = match (
        link.generation_under_load,
        usual(inspection, gpu, |link| link.max_generation),
    ) {
        (Some(loaded), _) => format!("Gen{loaded} under load; slot and card can do Gen{most}"),
        (_, Some(usual)) if most < usual => {
            format!("at most Gen{most}; its sister GPUs can do Gen{usual}")
        }
        _ => return,
    };
    inspection.find(Warn, Code::PcieSpeed, Some(gpu), message);
}

fn inspect_link(inspection: &mut Inspection, gpu: &Device) {
    let Some(link) = own_link(gpu).filter(|link| link.width.is_some()) else {
        return inspection.skip("PCIe width", "the driver does not give it");
    };
    inspect_width(inspection, gpu, link);
    inspect_generation(inspection, gpu, link);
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
                format!(
                    "switch {} above it runs x{width}; it can do x{most}",
                    switch.pci_address
                ),
            );
        }
    }
}

/// Only ports that peer traffic crosses count: towards a NIC, or a GPU with no faster link.
fn inspect_acs(inspection: &mut Inspection, gpu: &Device) {
    let Some(path) = gpu
        .pcie
        .as_ref()
        .filter(|path| !path.root_complex.is_empty())
    else {
        return inspection.skip("ACS", "the PCIe tree is not visible");
    };
    let node = inspection.node;
    let index = gpu.index as usize;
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
        for switch in peer_path
            .iter()
            .filter_map(|peer_path| switches_between(path, peer_path))
            .flatten()
        {
            match switch.acs_redirect {
                Some(true) => {
                    return inspection.find(
                        Warn,
                        Code::AcsRedirect,
                        Some(gpu),
                        format!(
                            "switch {} redirects its traffic with {peer}",
                            switch.pci_address
                        ),
                    );
                }
                Some(false) => {}
                None => inspection.skip("ACS", "reading it takes CAP_SYS_ADMIN"),
            }
        }
    }
}

fn inspect_flatness(inspection: &mut Inspection) {
    let node = inspection.node;
    let gpus = &node.devices;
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
        host.numa_nodes
            .iter()
            .filter(|numa| !numa.cpus.is_empty())
            .count()
            > 1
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
