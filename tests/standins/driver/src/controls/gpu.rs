//! Controls about one GPU's identity, memory, PCIe link, fabric and C2C links.

use super::Call;
use crate::scenario::{self, Gpu};
use crate::{Out, status};

const GET_INFO_V2: u32 = 0x2080_0102;
const GET_NAME_STRING: u32 = 0x2080_0110;
const GET_GID_INFO: u32 = 0x2080_014a;
const GET_FABRIC_PROBE_INFO: u32 = 0x2080_01a3;
const FB_GET_INFO_V2: u32 = 0x2080_1303;
const MC_GET_ARCH_INFO: u32 = 0x2080_1701;
const BUS_GET_PCI_INFO: u32 = 0x2080_1801;
const BUS_GET_INFO: u32 = 0x2080_1802;
const BUS_GET_INFO_V2: u32 = 0x2080_1823;
const BUS_GET_C2C_INFO: u32 = 0x2080_182b;

pub fn answer(slot: u32, gpu: &Gpu, call: &Call) -> Option<u32> {
    let out = call.parameters;
    Some(match call.number {
        GET_INFO_V2 => fill_list(out, out.at(4), |index| gpu_info(gpu, index)),
        GET_NAME_STRING => out.text(4, &gpu.name),
        GET_GID_INFO => put_uuid(slot, out),
        GET_FABRIC_PROBE_INFO => put_fabric(gpu, call),
        FB_GET_INFO_V2 => fill_list(out, out.at(4), memory_kib),
        MC_GET_ARCH_INFO => out.put(0, [chip_family(gpu), 0, 0xa1]),
        BUS_GET_PCI_INFO => out.put(
            0,
            [
                scenario::GPU_PCI_ID,
                0x16c1_10de,
                0xa1,
                scenario::GPU_PCI_ID >> 16,
            ],
        ),
        BUS_GET_INFO => fill_list(out, out.get(8), |index| bus_info(gpu, index)),
        BUS_GET_INFO_V2 => fill_list(out, out.at(4), |index| bus_info(gpu, index)),
        BUS_GET_C2C_INFO => put_c2c(gpu, out),
        _ => return None,
    })
}

/// Each entry is an index that the caller sets, and a value that the driver sets.
fn fill_list(count: Out, entries: Out, value_of: impl Fn(u32) -> u32) -> u32 {
    for position in 0..count.get::<u32>(0) as usize {
        entries.put(8 * position + 4, value_of(entries.get(8 * position)));
    }
    status::OK
}

fn gpu_info(gpu: &Gpu, index: u32) -> u32 {
    const MIG_MODE: u32 = 0x2a;
    const MIG_ON: u32 = 1;
    const MIG_OFF: u32 = 2;
    const IS_SELF_HOSTED: u32 = 0x3b;
    match index {
        MIG_MODE if gpu.has_mig_on() => MIG_ON,
        MIG_MODE => MIG_OFF,
        IS_SELF_HOSTED => gpu.grace.into(),
        _ => 0,
    }
}

fn memory_kib(index: u32) -> u32 {
    const RAM_SIZE: u32 = 0x07;
    const TOTAL_RAM_SIZE: u32 = 0x08;
    const HEAP_SIZE: u32 = 0x09;
    const HEAP_FREE: u32 = 0x16;
    const USABLE_RAM_SIZE: u32 = 0x20;
    let memory = scenario::MEMORY;
    let mebibytes = match index {
        RAM_SIZE | TOTAL_RAM_SIZE | USABLE_RAM_SIZE => memory.total_mib,
        HEAP_SIZE => memory.total_mib - memory.reserved_mib,
        HEAP_FREE => memory.total_mib - memory.reserved_mib - memory.used_mib,
        _ => 0,
    };
    mebibytes * 1024
}

fn chip_family(gpu: &Gpu) -> u32 {
    match gpu.compute_capability {
        (7, 0) => 0x140,
        (7, _) => 0x160,
        (8, 9) => 0x190,
        (8, _) => 0x170,
        _ => 0x180,
    }
}

fn bus_info(gpu: &Gpu, index: u32) -> u32 {
    const TYPE: u32 = 0;
    const PCI_EXPRESS: u32 = 3;
    const GPU_LINK_CAPS: u32 = 3;
    const ROOT_LINK_CAPS: u32 = 4;
    const UPSTREAM_LINK_CAPS: u32 = 5;
    const GPU_LINK_STATUS: u32 = 7;
    const GENERATIONS: u32 = 0x2d;
    const SPEED_GEN5: u32 = 5;
    const X16_AT_GEN5: u32 = 16 << 4 | SPEED_GEN5;
    /// The link's, the present and the GPU's generation, each counted from 0.
    const ALL_GEN5: u32 = 0x44_4000;
    const PRESENT_GENERATION: u32 = 0xf << 16;
    match index {
        TYPE => PCI_EXPRESS,
        GPU_LINK_CAPS => ALL_GEN5 | X16_AT_GEN5,
        ROOT_LINK_CAPS | UPSTREAM_LINK_CAPS => X16_AT_GEN5,
        GPU_LINK_STATUS => gpu.pcie_width << 20 | gpu.pcie_generation << 16,
        GENERATIONS => ALL_GEN5 & !PRESENT_GENERATION | (gpu.pcie_generation - 1) << 16,
        _ => 0,
    }
}

fn put_uuid(slot: u32, out: Out) -> u32 {
    const BINARY: u32 = 2;
    if out.get::<u32>(4) & BINARY != 0 {
        out.put(8, 16u32);
        return out.put(12, scenario::uuid(slot));
    }
    let text = format!("GPU-{}", scenario::uuid_text(slot));
    out.put(8, text.len() as u32 + 1);
    out.text(12, &text)
}

fn put_fabric(gpu: &Gpu, call: &Call) -> u32 {
    /// What NVML calls an unknown error.
    const GENERIC_ERROR: u32 = 0xffff;
    let out = call.parameters;
    let (state, outcome, cluster, clique, health_mask, _) = gpu.fabric;
    out.put(0, state);
    out.put(
        4,
        if outcome == 0 {
            status::OK
        } else {
            GENERIC_ERROR
        },
    );
    // The struct of release 535 ends before these.
    if call.size >= 48 {
        out.put(40, [clique, health_mask]);
    }
    out.put(8, [cluster; 16])
}

fn put_c2c(gpu: &Gpu, out: Out) -> u32 {
    const TO_CPU: u32 = 1;
    if !gpu.grace {
        return status::NOT_SUPPORTED;
    }
    let up = gpu.c2c_links_up;
    out.put(0, up > 0);
    out.put(
        4,
        [
            up,
            scenario::C2C_LINKS,
            (1 << up) - 1,
            scenario::C2C_LINK_MEGABYTES,
        ],
    );
    out.put(24, TO_CPU)
}
