//! libcuda. It counts GPUs in the opposite order to NVML, and hides them all when
//! `CUDA_VISIBLE_DEVICES` is set. It has no function that creates a context. A device's handle is
//! its slot.

use gputopo_standin_driver::machine;
use gputopo_standin_driver::out::Out;
use gputopo_standin_driver::scenario::{Gpu, Scenario};

const INVALID_VALUE: u32 = 1;
const NO_DEVICE: u32 = 100;

#[unsafe(no_mangle)]
pub extern "C" fn cuInit(_flags: u32) -> u32 {
    if std::env::var_os("CUDA_VISIBLE_DEVICES").is_some() {
        return NO_DEVICE;
    }
    Scenario::current().cuda_status
}

#[unsafe(no_mangle)]
pub extern "C" fn cuDeviceGetCount(out: Out) -> u32 {
    out.answer(Scenario::current().gpus.len() as u32)
}

#[unsafe(no_mangle)]
pub extern "C" fn cuDeviceGet(out: Out, ordinal: u32) -> u32 {
    match Scenario::current().slots().nth_back(ordinal as usize) {
        Some(slot) => out.answer(slot),
        None => INVALID_VALUE,
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn cuDeviceGetUuid_v2(out: Out, slot: u32) -> u32 {
    out.answer(machine::uuid(slot))
}

#[unsafe(no_mangle)]
pub extern "C" fn cuDeviceGetName(out: Out, _size: u32, slot: u32) -> u32 {
    match Scenario::current().gpu_in(slot) {
        Some(gpu) => out.answer_text(&gpu.name),
        None => INVALID_VALUE,
    }
}

/// Each GPU has one byte more than the last, so that a test can tell whose answer it has.
#[unsafe(no_mangle)]
pub extern "C" fn cuDeviceTotalMem_v2(out: Out, slot: u32) -> u32 {
    const MEBIBYTE: usize = 1 << 20;
    out.answer(machine::USABLE_MEMORY_MIB as usize * MEBIBYTE + slot as usize)
}

#[unsafe(no_mangle)]
pub extern "C" fn cuDeviceGetAttribute(out: Out, id: u32, slot: u32) -> u32 {
    let scenario = Scenario::current();
    match scenario.gpu_in(slot).and_then(|gpu| attribute(gpu, id)) {
        Some(value) => out.answer(value),
        None => INVALID_VALUE,
    }
}

/// The ids are those of `CUdevice_attribute`.
fn attribute(gpu: &Gpu, id: u32) -> Option<u32> {
    const MAX_THREADS_PER_BLOCK: u32 = 1;
    const WARP_SIZE: u32 = 10;
    const MULTIPROCESSOR_COUNT: u32 = 16;
    const ECC_ENABLED: u32 = 32;
    const MEMORY_CLOCK_RATE: u32 = 36;
    const GLOBAL_MEMORY_BUS_WIDTH: u32 = 37;
    const L2_CACHE_SIZE: u32 = 38;
    const UNIFIED_ADDRESSING: u32 = 41;
    const COMPUTE_CAPABILITY_MAJOR: u32 = 75;
    const COMPUTE_CAPABILITY_MINOR: u32 = 76;
    const MANAGED_MEMORY: u32 = 83;
    const COOPERATIVE_LAUNCH: u32 = 95;
    const MEMORY_POOLS_SUPPORTED: u32 = 115;
    const GPU_DIRECT_RDMA_SUPPORTED: u32 = 116;
    const CLUSTER_LAUNCH: u32 = 120;

    Some(match id {
        COMPUTE_CAPABILITY_MAJOR => gpu.compute_capability.major,
        COMPUTE_CAPABILITY_MINOR => gpu.compute_capability.minor,
        MULTIPROCESSOR_COUNT => machine::SMS as u32,
        MAX_THREADS_PER_BLOCK => 1024,
        WARP_SIZE => 32,
        MEMORY_CLOCK_RATE => 2_619_000,
        GLOBAL_MEMORY_BUS_WIDTH => 5120,
        L2_CACHE_SIZE => 50 << 20,
        ECC_ENABLED | UNIFIED_ADDRESSING | MANAGED_MEMORY => true.into(),
        COOPERATIVE_LAUNCH | MEMORY_POOLS_SUPPORTED | CLUSTER_LAUNCH => true.into(),
        GPU_DIRECT_RDMA_SUPPORTED => false.into(),
        _ => return None,
    })
}
