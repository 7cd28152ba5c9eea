//! Controls about one GPU's identity, memory, PCIe link, fabric and C2C links.

use super::call::Call;
use crate::out::Out;
use crate::scenario::Gpu;
use crate::{machine, status};

const GET_INFO_V2: u32 = 0x2080_0102;
const GET_NAME_STRING: u32 = 0x2080_0110;
const QUERY_ECC_STATUS: u32 = 0x2080_012f;
const QUERY_ECC_CONFIGURATION: u32 = 0x2080_0133;
const GET_GID_INFO: u32 = 0x2080_014a;
const GET_FABRIC_PROBE_INFO: u32 = 0x2080_01a3;
const FB_GET_INFO_V2: u32 = 0x2080_1303;
const MC_GET_ARCH_INFO: u32 = 0x2080_1701;
const BUS_GET_PCI_INFO: u32 = 0x2080_1801;
const BUS_GET_INFO: u32 = 0x2080_1802;
const BUS_GET_INFO_V2: u32 = 0x2080_1823;
const BUS_GET_C2C_INFO: u32 = 0x2080_182b;

const CHIP_REVISION: u32 = 0xa1;

pub fn answer(slot: u32, gpu: &Gpu, call: &Call) -> Option<u32> {
    let out = call.parameters;
    Some(match call.number {
        GET_INFO_V2 => InfoList::inline(out).fill(|index| gpu_info(gpu, index)),
        GET_NAME_STRING => put_name(gpu, out),
        QUERY_ECC_STATUS => put_ecc_status(gpu, call),
        QUERY_ECC_CONFIGURATION => out.answer([u32::from(gpu.ecc_enabled); 2]),
        GET_GID_INFO => put_uuid(slot, out),
        GET_FABRIC_PROBE_INFO => put_fabric(gpu, call),
        FB_GET_INFO_V2 => InfoList::inline(out).fill(memory_kib),
        MC_GET_ARCH_INFO => put_architecture(gpu, out),
        BUS_GET_PCI_INFO => put_pci_ids(out),
        BUS_GET_INFO => InfoList::behind_pointer(out).fill(|index| bus_info(gpu, index)),
        BUS_GET_INFO_V2 => InfoList::inline(out).fill(|index| bus_info(gpu, index)),
        BUS_GET_C2C_INFO => put_c2c(gpu, out),
        _ => return None,
    })
}

/// The answer has an entry for each unit of the chip. All errors are put in that of the main memory.
fn put_ecc_status(gpu: &Gpu, call: &Call) -> u32 {
    const UNIT_BYTES: usize = 40;
    const MAIN_MEMORY_UNIT: usize = 3;
    const COUNTS_OFFSET: usize = 8;
    let out = call.parameters;
    for unit in 0..call.size / UNIT_BYTES {
        let is_scrubbed = true;
        let is_supported = true;
        out.put(
            unit * UNIT_BYTES,
            [gpu.ecc_enabled, is_scrubbed, is_supported],
        );
    }
    // Each count is given as one that a user can reset, and as one that only the driver does.
    let counts = [[gpu.ecc_uncorrected; 2], [gpu.ecc_corrected; 2]];
    out.at(MAIN_MEMORY_UNIT * UNIT_BYTES + COUNTS_OFFSET)
        .answer(counts)
}

/// A list of questions. Each entry is an index that the caller sets, and a value that the driver
/// sets.
struct InfoList {
    count: u32,
    entries: Out,
}

impl InfoList {
    /// In the newer controls the entries follow their count.
    fn inline(parameters: Out) -> Self {
        Self {
            count: parameters.get(0),
            entries: parameters.at(size_of::<u32>()),
        }
    }

    /// In the older controls a pointer to the entries does.
    fn behind_pointer(parameters: Out) -> Self {
        Self {
            count: parameters.get(0),
            entries: parameters.get(align_of::<Out>()),
        }
    }

    fn fill(self, value_of: impl Fn(u32) -> u32) -> u32 {
        const ENTRY_BYTES: usize = 8;
        const VALUE_OFFSET: usize = 4;
        for position in 0..self.count as usize {
            let entry = self.entries.at(position * ENTRY_BYTES);
            entry.put(VALUE_OFFSET, value_of(entry.get(0)));
        }
        status::OK
    }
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
    let mebibytes = match index {
        RAM_SIZE | TOTAL_RAM_SIZE | USABLE_RAM_SIZE => machine::TOTAL_MEMORY_MIB,
        HEAP_SIZE => machine::USABLE_MEMORY_MIB,
        HEAP_FREE => machine::FREE_MEMORY_MIB,
        _ => 0,
    };
    mebibytes * 1024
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
    /// It holds the link's, the present and the GPU's generation, each counted from 0.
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

fn put_name(gpu: &Gpu, out: Out) -> u32 {
    const NAME_OFFSET: usize = 4;
    out.at(NAME_OFFSET).answer_text(&gpu.name)
}

fn put_architecture(gpu: &Gpu, out: Out) -> u32 {
    const VOLTA: u32 = 0x140;
    const TURING: u32 = 0x160;
    const AMPERE: u32 = 0x170;
    const HOPPER: u32 = 0x180;
    const ADA: u32 = 0x190;
    const FIRST_CHIP_OF_FAMILY: u32 = 0;
    let family = match (gpu.compute_capability.major, gpu.compute_capability.minor) {
        (7, 0) => VOLTA,
        (7, _) => TURING,
        (8, 9) => ADA,
        (8, _) => AMPERE,
        _ => HOPPER,
    };
    out.answer([family, FIRST_CHIP_OF_FAMILY, CHIP_REVISION])
}

fn put_pci_ids(out: Out) -> u32 {
    let device_id = machine::GPU_PCI_ID >> u16::BITS;
    out.answer([
        machine::GPU_PCI_ID,
        machine::GPU_SUBSYSTEM_ID,
        CHIP_REVISION,
        device_id,
    ])
}

fn put_uuid(slot: u32, out: Out) -> u32 {
    const FLAGS_OFFSET: usize = 4;
    const LENGTH_OFFSET: usize = 8;
    const DATA_OFFSET: usize = 12;
    const AS_BINARY: u32 = 2;
    if out.get::<u32>(FLAGS_OFFSET) & AS_BINARY != 0 {
        let uuid = machine::uuid(slot);
        out.put(LENGTH_OFFSET, uuid.len() as u32);
        out.put(DATA_OFFSET, uuid);
    } else {
        let text = format!("GPU-{}", machine::uuid_text(slot));
        out.put(LENGTH_OFFSET, text.len() as u32 + 1);
        out.put_text(DATA_OFFSET, &text);
    }
    status::OK
}

fn put_fabric(gpu: &Gpu, call: &Call) -> u32 {
    const STATUS_OFFSET: usize = 4;
    const CLUSTER_OFFSET: usize = 8;
    const CLIQUE_OFFSET: usize = 40;
    const HEALTH_MASK_OFFSET: usize = 44;
    let out = call.parameters;
    let fabric = &gpu.fabric;
    let outcome = match fabric.status {
        0 => status::OK,
        _ => status::GENERIC_ERROR,
    };
    out.put(0, fabric.state);
    out.put(STATUS_OFFSET, outcome);
    out.put(CLUSTER_OFFSET, fabric.cluster_uuid());
    // The struct of release 535 ends before these.
    if call.size >= HEALTH_MASK_OFFSET + size_of::<u32>() {
        out.put(CLIQUE_OFFSET, fabric.clique);
        out.put(HEALTH_MASK_OFFSET, fabric.health_mask);
    }
    status::OK
}

fn put_c2c(gpu: &Gpu, out: Out) -> u32 {
    const LINKS_UP_OFFSET: usize = 4;
    const MAX_LINKS_OFFSET: usize = 8;
    const LINK_MASK_OFFSET: usize = 12;
    const LINK_MEGABYTES_OFFSET: usize = 16;
    const FAR_END_OFFSET: usize = 24;
    const TO_CPU: u32 = 1;
    if !gpu.grace {
        return status::NOT_SUPPORTED;
    }
    let links_up = gpu.c2c_links_up;
    out.put(0, links_up > 0);
    out.put(LINKS_UP_OFFSET, links_up);
    out.put(MAX_LINKS_OFFSET, machine::C2C_LINKS);
    out.put(LINK_MASK_OFFSET, (1u32 << links_up) - 1);
    out.put(LINK_MEGABYTES_OFFSET, machine::C2C_LINK_MEGABYTES);
    out.put(FAR_END_OFFSET, TO_CPU);
    status::OK
}
