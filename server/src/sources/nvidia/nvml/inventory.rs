//! A GPU's identity, its affinity and its PCIe link.

use std::ffi::c_ulong;

use gputopo_proto::v1::{Device, DeviceStatus, PcieLink, PciePath, Vendor};
use gputopo_shared::ids::id_set::IdSet;
use gputopo_shared::ids::pci_address::PciAddress;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper_sys::bindings as sys;

use super::raw::Gpu;
use crate::sources::notes::Notes;

/// This many words have room for 4,096 CPUs or NUMA nodes.
const AFFINITY_WORDS: usize = 64;
const NO_NUMA_NODE: u32 = u32::MAX;
/// Rubin is newer than the bindings.
const NVML_DEVICE_ARCH_RUBIN: u32 = 13;

/// The facts that rarely change.
pub fn read(gpu: Gpu, notes: &mut Notes) -> Device {
    let device = gpu.device();
    let pci = notes.call("PCI info", device.pci_info());
    let address = pci
        .as_ref()
        .and_then(|pci| PciAddress::new(pci.domain, pci.bus, pci.device));
    Device {
        vendor: Vendor::Nvidia.into(),
        status: DeviceStatus::Ok.into(),
        pci_address: address
            .map(|address| address.to_string())
            .unwrap_or_default(),
        // The lower half is the vendor's id.
        pci_device_id: pci.map(|pci| pci.pci_device_id >> u16::BITS),
        model: notes.call("name", device.name()).unwrap_or_default(),
        architecture: notes
            .call("architecture", gpu.architecture())
            .map_or("", architecture_name)
            .into(),
        serial: notes.call("serial", device.serial()).unwrap_or_default(),
        vbios_version: notes
            .call("VBIOS version", device.vbios_version())
            .unwrap_or_default(),
        ecc_enabled: notes
            .call(
                "ECC mode",
                gpu.field(sys::field_id::NVML_FI_DEV_ECC_CURRENT),
            )
            .map(|mode| mode != 0),
        minor: notes.call("minor number", device.minor_number()),
        module_id: notes.call("module id", gpu.module_id()),
        memory_total_bytes: notes
            .call("memory size", device.memory_info())
            .map(|memory| memory.total),
        cpu_affinity: id_list(notes.call("CPU affinity", device.cpu_affinity(AFFINITY_WORDS))),
        numa_affinity: id_list(notes.call(
            "memory affinity",
            device.memory_affinity(AFFINITY_WORDS, sys::NVML_AFFINITY_SCOPE_NODE),
        )),
        gpu_numa_node: notes
            .call("NUMA node id", device.numa_node_id())
            .filter(|id| *id != NO_NUMA_NODE),
        ..Device::default()
    }
}

/// A bit mask as a list, such as `0-31,64-95`.
fn id_list(mask: Option<Vec<c_ulong>>) -> String {
    IdSet::from_words(mask.unwrap_or_default(), c_ulong::BITS).to_string()
}

fn architecture_name(code: u32) -> &'static str {
    match code {
        sys::NVML_DEVICE_ARCH_KEPLER => "kepler",
        sys::NVML_DEVICE_ARCH_MAXWELL => "maxwell",
        sys::NVML_DEVICE_ARCH_PASCAL => "pascal",
        sys::NVML_DEVICE_ARCH_VOLTA => "volta",
        sys::NVML_DEVICE_ARCH_TURING => "turing",
        sys::NVML_DEVICE_ARCH_AMPERE => "ampere",
        sys::NVML_DEVICE_ARCH_ADA => "ada",
        sys::NVML_DEVICE_ARCH_HOPPER => "hopper",
        sys::NVML_DEVICE_ARCH_BLACKWELL => "blackwell",
        NVML_DEVICE_ARCH_RUBIN => "rubin",
        _ => "",
    }
}

/// The GPU's own link. NVML says nothing of the switches above it.
pub fn read_pcie(gpu: Gpu, notes: &mut Notes) -> Option<PciePath> {
    let device = gpu.device();
    let link = PcieLink {
        generation: pcie_figure(device.current_pcie_link_gen(), notes),
        width: pcie_figure(device.current_pcie_link_width(), notes),
        max_generation: pcie_figure(device.max_pcie_link_gen(), notes),
        max_width: pcie_figure(device.max_pcie_link_width(), notes),
        ..PcieLink::default()
    };
    (link != PcieLink::default()).then(|| PciePath {
        link: Some(link),
        ..PciePath::default()
    })
}

/// A generation or a width, for which zero means unknown.
fn pcie_figure(result: Result<u32, NvmlError>, notes: &mut Notes) -> Option<u32> {
    notes.call("PCIe link", result).filter(|figure| *figure > 0)
}
