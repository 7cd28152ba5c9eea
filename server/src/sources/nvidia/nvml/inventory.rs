//! Identity, affinity, PCIe and MIG.

use std::ffi::c_ulong;

use gputopo_proto::v1::{Device, DeviceStatus, Partition, PcieLink, PciePath, Vendor};
use gputopo_shared::ids::id_set::IdSet;
use gputopo_shared::ids::pci_address::PciAddress;
use nvml_wrapper::error::NvmlError;

use super::raw::Gpu;
use crate::sources::notes::Notes;

/// Room for 4,096 CPUs or NUMA nodes.
const AFFINITY_WORDS: usize = 64;
const NUMA_NODE_SCOPE: u32 = 0;
const MIB: u64 = 1 << 20;

/// The facts that rarely change.
pub fn read(gpu: Gpu, notes: &mut Notes) -> Device {
    let device = gpu.device();
    let list = |words: Option<Vec<c_ulong>>| {
        IdSet::from_words(words.unwrap_or_default(), c_ulong::BITS).to_string()
    };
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
        pci_device_id: pci.map(|pci| pci.pci_device_id >> 16),
        model: notes.call("name", device.name()).unwrap_or_default(),
        architecture: notes
            .call("architecture", gpu.architecture())
            .map_or("", architecture_name)
            .into(),
        serial: notes.call("serial", device.serial()).unwrap_or_default(),
        minor: notes.call("minor number", device.minor_number()),
        module_id: notes.call("module id", gpu.module_id()),
        memory_total_bytes: notes
            .call("memory size", device.memory_info())
            .map(|memory| memory.total),
        cpu_affinity: list(notes.call("CPU affinity", device.cpu_affinity(AFFINITY_WORDS))),
        numa_affinity: list(notes.call(
            "memory affinity",
            device.memory_affinity(AFFINITY_WORDS, NUMA_NODE_SCOPE),
        )),
        gpu_numa_node: notes
            .call("NUMA node id", device.numa_node_id())
            .filter(|id| *id != u32::MAX),
        ..Device::default()
    }
}

fn architecture_name(code: u32) -> &'static str {
    match code {
        2 => "kepler",
        3 => "maxwell",
        4 => "pascal",
        5 => "volta",
        6 => "turing",
        7 => "ampere",
        8 => "ada",
        9 => "hopper",
        10 => "blackwell",
        13 => "rubin",
        _ => "",
    }
}

pub fn read_pcie(gpu: Gpu, notes: &mut Notes) -> Option<PciePath> {
    let device = gpu.device();
    let mut figure = |result| notes.call("PCIe link", result).filter(|figure| *figure > 0);
    let link = PcieLink {
        generation: figure(device.current_pcie_link_gen()),
        width: figure(device.current_pcie_link_width()),
        max_generation: figure(device.max_pcie_link_gen()),
        max_width: figure(device.max_pcie_link_width()),
        ..PcieLink::default()
    };
    (link != PcieLink::default()).then(|| PciePath {
        link: Some(link),
        ..PciePath::default()
    })
}

/// A GPU's slices as last read. `None` when MIG is off.
#[derive(Default)]
pub struct Mig(Option<Vec<Partition>>);

impl Mig {
    pub fn is_on(&self) -> bool {
        self.0.is_some()
    }

    /// A call that fails changes nothing: a sliced GPU must not pass for a whole one.
    pub fn update(&mut self, gpu: Gpu, into: &mut Device, notes: &mut Notes) {
        let slices = read_slices(gpu, notes);
        if let Some(slices) = notes.call("MIG", slices) {
            self.0 = slices;
        }
        if let Some(slices) = &self.0 {
            (into.partition_mode, into.partitions) = ("MIG".into(), slices.clone());
        }
    }
}

fn read_slices(gpu: Gpu, notes: &mut Notes) -> Result<Option<Vec<Partition>>, NvmlError> {
    if gpu.device().mig_mode()?.current != 1 {
        return Ok(None);
    }
    let places = notes
        .call("MIG slice count", gpu.device().mig_device_count())
        .unwrap_or(0);
    let mut slices = Vec::new();
    for place in 0..places.min(gputopo_shared::topology::node::MAX_PARTITIONS_PER_GPU as u32) {
        // Handles go stale and are reused, so each read takes new ones.
        let slice = match gpu.mig_slice(place) {
            Err(NvmlError::NotFound) => None,
            slice => notes.call("MIG slice", slice),
        };
        let index = slices.len() as u32;
        slices.extend(slice.map(|slice| read_slice(slice, index, notes)));
    }
    Ok(Some(slices))
}

fn read_slice(slice: Gpu, index: u32, notes: &mut Notes) -> Partition {
    let attributes = notes.call("MIG attributes", slice.device().attributes());
    let name = notes
        .call("MIG name", slice.device().name())
        .unwrap_or_default();
    Partition {
        index,
        uuid: notes
            .call("MIG UUID", slice.device().uuid())
            .unwrap_or_default(),
        profile: name
            .rsplit_once("MIG ")
            .map_or("", |(_, profile)| profile)
            .into(),
        memory_bytes: attributes
            .as_ref()
            .and_then(|attributes| attributes.memory_size_mb.checked_mul(MIB)),
        compute_units: attributes.map(|attributes| attributes.multiprocessor_count),
        gpu_instance_id: notes.call("GPU instance id", slice.gpu_instance_id()),
        compute_instance_id: notes.call("compute instance id", slice.compute_instance_id()),
        ..Partition::default()
    }
}
