//! An AMD GPU's identity, partitions and shader counts.

use gputopo_proto::v1::*;

use super::{Gpu, kfd, models};
use crate::sources::host::pci;
use crate::sources::notes::Notes;
use crate::sources::sysfs;

/// The id that HIP shows. AMD SMI derives another from the same number, differently by release.
fn uuid(unique_id: u64) -> String {
    format!("GPU-{unique_id:016x}")
}

pub fn read(gpu: &Gpu, last_unique_id: &mut Option<u64>, notes: &mut Notes) -> Device {
    let file = |name| gpu.directory.join(name);
    let nodes: Vec<&kfd::Node> = gpu.kfd_nodes().collect();
    let first = nodes.first();
    let property = |key| first.and_then(|node| node.properties.nonzero(key));
    let mut device = pci::describe(gpu.address, &gpu.directory, notes);
    device.set_vendor(Vendor::Amd);
    device.set_status(DeviceStatus::Ok);

    // ROCr knows a GPU by KFD's id, which on some kernels is not the PCI device's.
    let own_id = notes
        .parsed(file("unique_id"), sysfs::parse_hex)
        .filter(|id| *id != 0);
    let unique_id = match property("unique_id") {
        Some(kfd_id) if nodes.len() == 1 => Some(kfd_id),
        kfd_id => own_id.or(*last_unique_id).or(kfd_id),
    };
    *last_unique_id = unique_id;
    if unique_id.is_none() {
        notes.note(
            Cause::NotSupported,
            "the driver gives this GPU no unique id",
        );
    }
    device.uuid = unique_id.map(uuid).unwrap_or_default();
    let id_in_uevent = || {
        let uevent = sysfs::read_text(&file("uevent")).ok()?;
        sysfs::parse_hex(
            uevent
                .lines()
                .find_map(|line| line.strip_prefix("PCI_ID=1002:"))?,
        )
    };
    device.pci_device_id = device
        .pci_device_id
        .or_else(|| property("device_id").or_else(id_in_uevent)?.try_into().ok());
    let own_name = notes.text(file("product_name"));
    device.model = match device.pci_device_id {
        Some(id) => models::name(
            id,
            notes.parsed(file("revision"), sysfs::parse_hex),
            own_name,
        ),
        None => own_name.unwrap_or_default(),
    };
    device.architecture = first.and_then(|node| node.gfx_target()).unwrap_or_default();
    device.serial = notes.text(file("serial_number")).unwrap_or_default();
    device.driver_version = notes
        .text(gpu.sysfs_root.join("module/amdgpu/version"))
        .unwrap_or_default();
    device.module_id = notes.value(file("xgmi_physical_id"));
    device.minor = first.and_then(|node| node.properties.count("drm_render_minor"));
    device.minor = device
        .minor
        .or_else(|| Some(sysfs::numbered(&file("drm"), "renderD").first()?.0));

    // Partitions can share one bank, so theirs cannot be added up.
    let whole_memory = first
        .filter(|_| nodes.len() == 1)
        .and_then(|node| node.memory_bytes);
    let own_memory = notes
        .value(file("mem_info_vram_total"))
        .filter(|bytes| *bytes > 0);
    // A GPU that shares its CPU's memory owns none of it, or only a carve-out.
    device.memory_total_bytes = own_memory.max(whole_memory);
    if device.memory_total_bytes.is_none() {
        notes.note(
            Cause::NotFound,
            "no mem_info_vram_total, and KFD does not give the whole GPU's memory",
        );
    }
    if !file("numa_node").exists() {
        let nearest =
            first.and_then(|node| node.links.iter().find_map(|link| gpu.kfd.far_cpu(link)));
        device.numa_affinity = nearest.map(|id| id.to_string()).unwrap_or_default();
    }

    device.partition_mode = notes
        .text(file("current_compute_partition"))
        .unwrap_or_default();
    if nodes.len() > 1 {
        device.partitions = nodes
            .iter()
            .zip(0..)
            .map(|(node, index)| partition(node, index, &nodes))
            .collect();
    }
    device.amd = Some(AmdProperties {
        hive_id: property("hive_id").or_else(|| notes.value(file("xgmi_hive_info/xgmi_hive_id"))),
        memory_partition_mode: notes
            .text(file("current_memory_partition"))
            .unwrap_or_default(),
        kfd_node: first.map(|node| node.id),
        rocr_ordinal: first.map(|node| node.ordinal),
        ..AmdProperties::default()
    });
    device
}

fn partition(node: &kfd::Node, index: u32, siblings: &[&kfd::Node]) -> Partition {
    let unique_id = |node: &kfd::Node| node.properties.nonzero("unique_id");
    let is_own = siblings
        .iter()
        .filter(|sibling| unique_id(sibling) == unique_id(node))
        .count()
        == 1;
    Partition {
        index,
        uuid: unique_id(node)
            .filter(|_| is_own)
            .map(uuid)
            .unwrap_or_default(),
        memory_bytes: node.memory_bytes,
        compute_units: node.compute_units(),
        render_minor: node.properties.count("drm_render_minor"),
        rocr_ordinal: Some(node.ordinal),
        ..Partition::default()
    }
}

pub fn shader_layout(gpu: &Gpu, notes: &mut Notes) -> Option<GpcLayout> {
    if gpu.kfd_nodes().next().is_none() {
        notes.note(Cause::NotFound, "KFD shows no node for this GPU");
        return None;
    }
    let total = |each: fn(&kfd::Node) -> Option<u32>| {
        gpu.kfd_nodes()
            .try_fold(0u32, |sum, node| sum.checked_add(each(node)?))
    };
    // `array_count` already covers all XCCs.
    let shader_counts = ShaderCounts {
        xccs: total(|node| node.properties.count("num_xcc")),
        shader_engines: total(|node| {
            Some(
                node.properties.count("array_count")?
                    / node.properties.count("simd_arrays_per_engine")?,
            )
        }),
        compute_units: total(kfd::Node::compute_units),
        compute_unit_slots: total(|node| {
            node.properties
                .count("array_count")?
                .checked_mul(node.properties.count("cu_per_simd_array")?)
        }),
    };
    Some(GpcLayout {
        source: GpcSource::Kfd.into(),
        shader_counts: Some(shader_counts),
        ..GpcLayout::default()
    })
}
