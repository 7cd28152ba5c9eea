//! A `<gpu>` element, and its links.

use std::collections::HashSet;

use gputopo_proto::v1::{
    Aspect, C2c, Cause, Device, FarEnd, Link, LinkKind, LinkState, Problem, Vendor,
};
use gputopo_shared::ids::pci_address::PciAddress;
use gputopo_shared::topology::node::MAX_LINKS_PER_GPU;
use gputopo_shared::topology::{interconnect, nvlink};

use super::element::{Element, MEGA, children, decimal, hex, line_of};
use crate::input::{InputError, too_large};

/// The PCI classes that NCCL gives to the far end of a link, in `tclass`.
const NVSWITCH_CLASS: u32 = 0x06_8000;
const CPU_CLASS: u32 = 0x06_8001;

/// A GPU that has no `<gpu>` element, as in a hint file.
pub(super) fn undescribed() -> Device {
    Device {
        problems: vec![unknown_links("the file does not describe this GPU's links")],
        ..Device::default()
    }
}

fn unknown_links(detail: &str) -> Problem {
    Problem {
        aspect: Aspect::Links.into(),
        cause: Cause::NotFound.into(),
        detail: detail.into(),
        cuda_error: None,
    }
}

/// `vendor` is the one that the enclosing `<pci>` names, if it names any.
pub(super) fn read(gpu: Element, vendor: Option<Vendor>) -> Result<Device, InputError> {
    // Both vendors' files have `sm`, so it tells nothing: in RCCL's it counts compute units.
    let mut device = if gpu.has_attribute("gcn") || vendor == Some(Vendor::Amd) {
        read_amd(gpu)?
    } else {
        read_nvidia(gpu)?
    };
    device.c2c = children(gpu, "c2c").next().map(read_c2c).transpose()?;
    Ok(device)
}

fn read_amd(gpu: Element) -> Result<Device, InputError> {
    let architecture = gpu.attribute("gcn").map(architecture).unwrap_or_default();
    let each_link = Link {
        kind: LinkKind::Xgmi.into(),
        nominal_bytes_per_second: interconnect::xgmi_bytes_per_second(&architecture),
        ..Link::default()
    };
    Ok(Device {
        vendor: Vendor::Amd.into(),
        architecture,
        links: read_links(gpu, &each_link)?,
        ..Device::default()
    })
}

/// RCCL writes a target such as `gfx942:sramecc+`, or only a number. There gfx90a is `910`.
fn architecture(gcn: &str) -> String {
    match gcn.split_once(':').map_or(gcn, |(target, _)| target) {
        "910" => "gfx90a".into(),
        target => format!("gfx{}", target.trim_start_matches("gfx")),
    }
}

fn read_nvidia(gpu: Element) -> Result<Device, InputError> {
    let nvml_index = decimal(gpu, "dev")?;
    // `sm` is the compute capability without its point, such as 86.
    let version = decimal(gpu, "sm")?
        .map(|sm| nvlink::version_of_chip((sm / 10, sm % 10)))
        .unwrap_or_default();
    let each_link = Link {
        kind: LinkKind::Nvlink.into(),
        version: version.into(),
        nominal_bytes_per_second: interconnect::nvlink_bytes_per_second(version),
        ..Link::default()
    };
    Ok(Device {
        vendor: Vendor::Nvidia.into(),
        nvml_index,
        links: read_links(gpu, &each_link)?,
        ..Device::default()
    })
}

/// `each_link` holds what all of the GPU's links have in common.
fn read_links(gpu: Element, each_link: &Link) -> Result<Vec<Link>, InputError> {
    let mut links = Vec::new();
    for bundle in children(gpu, "nvlink").chain(children(gpu, "xgmi")) {
        let count = decimal(bundle, "count")?.unwrap_or(1) as usize;
        if links.len() + count > MAX_LINKS_PER_GPU {
            return too_large!(
                "line {}: more than the limit of {MAX_LINKS_PER_GPU} links on one GPU",
                line_of(bundle)
            );
        }
        let target: Option<PciAddress> = bundle
            .attribute("target")
            .and_then(|target| target.parse().ok());
        let far_end = match hex(bundle, "tclass")? {
            Some(CPU_CLASS) => FarEnd::Cpu,
            Some(NVSWITCH_CLASS) => FarEnd::Switch,
            None if target.is_none() => FarEnd::Switch,
            _ => FarEnd::Gpu,
        };
        let far_pci_address = target.map(|target| target.to_string()).unwrap_or_default();
        for _ in 0..count {
            links.push(Link {
                index: links.len() as u32,
                state: LinkState::Up.into(),
                far_end: far_end.into(),
                far_pci_address: far_pci_address.clone(),
                ..each_link.clone()
            });
        }
    }
    Ok(links)
}

fn read_c2c(c2c: Element) -> Result<C2c, InputError> {
    let megabytes_per_second = decimal(c2c, "bw")?;
    Ok(C2c {
        links: None,
        links_up: decimal(c2c, "count")?,
        link_bytes_per_second: megabytes_per_second.map(|megabytes| u64::from(megabytes) * MEGA),
    })
}

/// Files that people have written or edited hold links that no machine has.
pub(super) fn correct_links(gpus: &mut [Device]) {
    let gpu_addresses = gpus.iter().map(|gpu| gpu.pci_address.clone()).collect();
    for gpu in gpus {
        forget_links_if_looped(gpu);
        merge_ways_through_a_switch(gpu, &gpu_addresses);
    }
}

fn forget_links_if_looped(gpu: &mut Device) {
    let mut far_addresses = gpu.links.iter().map(|link| &link.far_pci_address);
    if far_addresses.any(|far| *far == gpu.pci_address) {
        gpu.links.clear();
        gpu.problems.push(unknown_links(
            "the file links this GPU to itself, so the far end is unknown",
        ));
    }
}

/// A "switch" at a peer's address stands for the way to that peer through the real switch. Every
/// such way uses the same links, so only the widest is kept.
fn merge_ways_through_a_switch(gpu: &mut Device, gpu_addresses: &HashSet<String>) {
    let widest_way = gpu
        .links
        .chunk_by(|a, b| a.far_pci_address == b.far_pci_address)
        .filter(|way| way[0].far_end() == FarEnd::Switch)
        .filter(|way| gpu_addresses.contains(&way[0].far_pci_address))
        .max_by_key(|way| way.len());
    let Some(widest_way) = widest_way else {
        return;
    };
    gpu.links = widest_way.to_vec();
    for (index, link) in (0..).zip(&mut gpu.links) {
        link.index = index;
        link.far_pci_address.clear();
    }
}
