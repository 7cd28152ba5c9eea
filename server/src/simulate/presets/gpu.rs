//! One simulated GPU, without its links and fabric.

use std::ops::Range;

use fastrand::Rng;
use gputopo_proto::v1::{
    AmdProperties, C2c, CudaProperties, Device, DeviceStatus, Gpc, GpcLayout, GpcSource,
    ShaderCounts, Vendor,
};

use super::pcie;
use super::spec::{Chip, NvidiaChip, SOCKETS, Spec, Wiring};
use crate::sources::nvidia::gpc::mask::gpcs_from_tpc_owners;

const BYTES_PER_MIB: u32 = 1 << 20;
const SERIAL_NUMBERS: Range<u64> = 1_650_000_000_000..1_660_000_000_000;

const SMS_PER_TPC: u32 = 2;
/// CUDA reports this much less memory than NVML does.
const RESERVED_MIB: u64 = 480;
/// Thread block clusters came with Hopper.
const FIRST_MAJOR_WITH_CLUSTERS: u32 = 9;

/// Beside the socket's own NUMA node, Grace lists nodes that have no CPUs.
const GRACE_NUMA_AFFINITY: [&str; SOCKETS] = ["0,3-9,11-17", "1,19-25,27-33"];
const GRACE_NUMA_NODES_PER_GPU: u32 = 8;
const GRACE_C2C: C2c = C2c {
    links: Some(5),
    links_up: Some(5),
    link_bytes_per_second: Some(44_712_000_000),
};

const FIRST_RENDER_MINOR: u32 = 128;
/// An MI300X has a render node for each partition that it could have.
const RENDER_MINORS_PER_GPU: u32 = 8;
const MI300X_SHADERS: ShaderCounts = ShaderCounts {
    xccs: Some(8),
    shader_engines: Some(32),
    compute_units: Some(304),
    compute_unit_slots: Some(320),
};

pub fn random_uuid(random: &mut Rng) -> String {
    uuid::Builder::from_random_bytes(random.u128(..).to_le_bytes())
        .as_uuid()
        .to_string()
}

/// `hive_id` is what the node's GPUs share if they are joined by XGMI.
pub fn gpu(spec: &Spec, index: usize, hive_id: u64, random: &mut Rng) -> Device {
    let socket = spec.socket_of(index);
    let mut gpu = Device {
        index: index as u32,
        pci_address: spec.slots[index].address(),
        model: spec.model.into(),
        architecture: spec.architecture.into(),
        status: DeviceStatus::Ok.into(),
        serial: random.u64(SERIAL_NUMBERS).to_string(),
        pci_device_id: Some(spec.pci_device_id),
        module_id: spec.module_ids.get(index).copied(),
        memory_total_bytes: Some(spec.memory_mib * u64::from(BYTES_PER_MIB)),
        cpu_affinity: spec.cpus_by_socket[socket].into(),
        numa_affinity: socket.to_string(),
        pcie: Some(pcie::path_of_gpu(spec, index)),
        ..Device::default()
    };
    if spec.has_grace() {
        gpu.numa_affinity = GRACE_NUMA_AFFINITY[socket].into();
        // The sockets' NUMA nodes come first.
        gpu.gpu_numa_node = Some(SOCKETS as u32 + GRACE_NUMA_NODES_PER_GPU * gpu.index);
        gpu.c2c = Some(GRACE_C2C);
    }
    match &spec.chip {
        Chip::Nvidia(chip) => as_nvidia(gpu, spec, chip, random),
        Chip::Amd => as_amd(gpu, spec, hive_id, random),
    }
}

fn as_amd(gpu: Device, spec: &Spec, hive_id: u64, random: &mut Rng) -> Device {
    let properties = AmdProperties {
        hive_id: matches!(spec.wiring, Wiring::Mesh(_)).then_some(hive_id),
        memory_partition_mode: "NPS1".into(),
        // The sockets' KFD nodes come first.
        kfd_node: Some(SOCKETS as u32 + gpu.index),
        rocr_ordinal: Some(gpu.index),
        ..AmdProperties::default()
    };
    let layout = GpcLayout {
        source: GpcSource::Simulated.into(),
        shader_counts: Some(MI300X_SHADERS),
        ..GpcLayout::default()
    };
    Device {
        vendor: Vendor::Amd.into(),
        uuid: format!("GPU-{:016x}", random.u64(..)),
        driver_version: "6.12.12".into(),
        minor: Some(FIRST_RENDER_MINOR + RENDER_MINORS_PER_GPU * gpu.index),
        partition_mode: "SPX".into(),
        amd: Some(properties),
        gpc: Some(layout),
        ..gpu
    }
}

fn as_nvidia(gpu: Device, spec: &Spec, chip: &NvidiaChip, random: &mut Rng) -> Device {
    let layout = GpcLayout {
        source: GpcSource::Simulated.into(),
        gpcs: random_gpcs(chip, random),
        sm_count: Some(sm_count(chip)),
        shader_counts: None,
    };
    Device {
        vendor: Vendor::Nvidia.into(),
        uuid: format!("GPU-{}", random_uuid(random)),
        driver_version: "580.95.05".into(),
        nvml_index: Some(gpu.index),
        minor: Some(gpu.index),
        cuda: Some(cuda_properties(spec, chip, gpu.index)),
        gpc: Some(layout),
        ..gpu
    }
}

fn sm_count(chip: &NvidiaChip) -> u32 {
    SMS_PER_TPC * chip.tpcs_in_gpcs.iter().sum::<u32>()
}

/// Chips of one model differ in which of their GPCs have lost TPCs.
fn random_gpcs(chip: &NvidiaChip, random: &mut Rng) -> Vec<Gpc> {
    let mut sizes = chip.tpcs_in_gpcs.to_vec();
    random.shuffle(&mut sizes);
    // TPC numbers are dealt round the GPCs, as cards are.
    let rounds = sizes.iter().copied().max().unwrap_or(0);
    let mut owners = Vec::new();
    for round in 0..rounds {
        for (gpc, &size) in (0..).zip(&sizes) {
            if round < size {
                owners.push(gpc);
            }
        }
    }
    gpcs_from_tpc_owners(owners)
}

fn cuda_properties(spec: &Spec, chip: &NvidiaChip, ordinal: u32) -> CudaProperties {
    let (major, minor) = chip.compute_capability;
    let (_, memory_mhz) = spec.compute_and_memory_mhz;
    CudaProperties {
        ordinal,
        name: spec.model.into(),
        compute_capability: format!("{major}.{minor}"),
        total_memory_bytes: Some((spec.memory_mib - RESERVED_MIB) * u64::from(BYTES_PER_MIB)),
        multiprocessor_count: Some(sm_count(chip)),
        max_threads_per_block: Some(1024),
        warp_size: Some(32),
        memory_clock_khz: Some(memory_mhz * 1000),
        memory_bus_width_bits: Some(chip.memory_bus_bits),
        l2_cache_bytes: Some(chip.l2_mib * BYTES_PER_MIB),
        ecc_enabled: Some(true),
        unified_addressing: Some(true),
        managed_memory: Some(true),
        cooperative_launch: Some(true),
        gpu_direct_rdma: Some(true),
        memory_pools: Some(true),
        cluster_launch: Some(major >= FIRST_MAJOR_WITH_CLUSTERS),
    }
}
