//! An AMD GPU's identity, memory and partitions.

use gputopo_proto::v1::{AmdProperties, Cause, Device, DeviceStatus, Partition, Vendor};

use super::gpu::Gpu;
use super::kfd::Node;
use super::models;
use crate::sources::host::pci;
use crate::sources::notes::Notes;
use crate::sources::sysfs;

/// `last_unique_id` stands in while the GPU refuses to give its id, and is brought up to date.
pub fn read(gpu: &Gpu, last_unique_id: &mut Option<u64>, notes: &mut Notes) -> Device {
    let mut device = pci::describe(gpu.address, &gpu.directory, notes);
    device.set_vendor(Vendor::Amd);
    device.set_status(DeviceStatus::Ok);
    device.pci_device_id = gpu.device_id;

    *last_unique_id = read_unique_id(gpu, *last_unique_id, notes);
    device.uuid = last_unique_id.map(uuid).unwrap_or_default();
    device.model = read_model(gpu, notes);
    device.architecture = gpu
        .first_kfd_node()
        .and_then(Node::gfx_target)
        .unwrap_or_default();
    device.serial = notes.text(gpu.file("serial_number")).unwrap_or_default();
    device.driver_version = notes
        .text(gpu.sysfs_root.join("module/amdgpu/version"))
        .unwrap_or_default();
    device.vbios_version = notes.text(gpu.file("vbios_version")).unwrap_or_default();
    device.module_id = notes.value(gpu.file("xgmi_physical_id"));
    device.minor = read_render_minor(gpu);
    device.memory_total_bytes = read_memory_bytes(gpu, notes);
    if !gpu.file("numa_node").exists()
        && let Some(node) = nearest_cpu_node(gpu)
    {
        device.numa_affinity = node.to_string();
    }
    device.partition_mode = notes
        .text(gpu.file("current_compute_partition"))
        .unwrap_or_default();
    device.partitions = partitions(gpu);
    device.amd = Some(read_amd_properties(gpu, notes));
    device
}

/// The id that HIP shows. AMD SMI derives another from the same number, differently by release.
fn uuid(unique_id: u64) -> String {
    format!("GPU-{unique_id:016x}")
}

fn read_unique_id(gpu: &Gpu, last_id: Option<u64>, notes: &mut Notes) -> Option<u64> {
    let own_id = notes
        .parsed(gpu.file("unique_id"), sysfs::parse_hex)
        .filter(|id| *id != 0);
    // ROCr knows a whole GPU by KFD's id, which on some kernels is not the PCI device's.
    let id_of_whole_gpu = gpu.only_kfd_node().and_then(Node::unique_id);
    let id_of_first_partition = gpu.first_kfd_node().and_then(Node::unique_id);
    let id = id_of_whole_gpu
        .or(own_id)
        .or(last_id)
        .or(id_of_first_partition);
    if id.is_none() {
        let detail = "the driver gives this GPU no unique id";
        notes.note(Cause::NotSupported, detail);
    }
    id
}

fn read_model(gpu: &Gpu, notes: &mut Notes) -> String {
    let own_name = notes.text(gpu.file("product_name"));
    let Some(device_id) = gpu.device_id else {
        return own_name.unwrap_or_default();
    };
    let revision = notes.parsed(gpu.file("revision"), sysfs::parse_hex);
    models::name(device_id, revision, own_name)
}

fn read_render_minor(gpu: &Gpu) -> Option<u32> {
    if let Some(minor) = gpu.first_kfd_node().and_then(Node::render_minor) {
        return Some(minor);
    }
    let render_files = sysfs::numbered(&gpu.file("drm"), "renderD");
    Some(render_files.first()?.number)
}

fn read_memory_bytes(gpu: &Gpu, notes: &mut Notes) -> Option<u64> {
    // Partitions can share one bank of memory, so their sizes cannot be added up.
    let usable = gpu.only_kfd_node().and_then(|node| node.memory_bytes);
    let owned = notes
        .value(gpu.file("mem_info_vram_total"))
        .filter(|bytes| *bytes > 0);
    // A GPU that shares its CPU's memory owns none of it, or only a carve-out.
    let total = owned.max(usable);
    if total.is_none() {
        let detail = "no mem_info_vram_total, and KFD does not give the whole GPU's memory";
        notes.note(Cause::NotFound, detail);
    }
    total
}

/// The first CPU node that KFD links the GPU to.
fn nearest_cpu_node(gpu: &Gpu) -> Option<u32> {
    let links = &gpu.first_kfd_node()?.links;
    links.iter().find_map(|link| gpu.kfd.far_cpu(link))
}

fn read_amd_properties(gpu: &Gpu, notes: &mut Notes) -> AmdProperties {
    let node = gpu.first_kfd_node();
    AmdProperties {
        hive_id: node
            .and_then(|node| node.properties.nonzero("hive_id"))
            .or_else(|| notes.value(gpu.file("xgmi_hive_info/xgmi_hive_id"))),
        memory_partition_mode: notes
            .text(gpu.file("current_memory_partition"))
            .unwrap_or_default(),
        kfd_node: node.map(|node| node.id),
        rocr_ordinal: node.map(|node| node.ordinal),
        ..AmdProperties::default()
    }
}

/// A whole GPU has none.
fn partitions(gpu: &Gpu) -> Vec<Partition> {
    if gpu.only_kfd_node().is_some() {
        return Vec::new();
    }
    let numbered_nodes = gpu.kfd_nodes().zip(0..);
    let partitions = numbered_nodes.map(|(node, index)| Partition {
        index,
        uuid: unshared_id(gpu, node).map(uuid).unwrap_or_default(),
        memory_bytes: node.memory_bytes,
        compute_units: node.compute_units(),
        render_minor: node.render_minor(),
        rocr_ordinal: Some(node.ordinal),
        ..Partition::default()
    });
    partitions.collect()
}

/// A partition's id, unless another partition has the same one.
fn unshared_id(gpu: &Gpu, partition: &Node) -> Option<u64> {
    let id = partition.unique_id()?;
    let holders = gpu.kfd_nodes().filter(|node| node.unique_id() == Some(id));
    (holders.count() == 1).then_some(id)
}
