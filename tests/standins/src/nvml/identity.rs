//! What a GPU is, and where it is in the machine.

use gputopo_standin_driver::machine;
use gputopo_standin_driver::out::{Out, SUCCESS};

use super::call::{Handle, device_functions};
use super::status::NOT_SUPPORTED;

/// Fills an `nvmlPciInfo_t`.
pub fn answer_pci_info(out: Out, domain: u32, bus: u32, device: u32) -> u32 {
    const ADDRESS_OFFSET: usize = 16;
    const IDS_OFFSET: usize = 28;
    const BUS_ID_OFFSET: usize = 36;
    let bus_id = format!("{domain:08X}:{bus:02X}:{device:02X}.0");
    out.put(ADDRESS_OFFSET, [domain, bus, device]);
    out.put(IDS_OFFSET, [machine::GPU_PCI_ID, machine::GPU_SUBSYSTEM_ID]);
    out.put_text(BUS_ID_OFFSET, &bus_id);
    SUCCESS
}

/// Fills a bit mask of `word_count` words, with zeros after those given.
fn answer_mask(out: Out, word_count: u32, words: &[u64]) -> u32 {
    for position in 0..word_count as usize {
        let word = words.get(position).copied().unwrap_or(0);
        out.put(position * size_of::<u64>(), word);
    }
    SUCCESS
}

/// Each pair of GPUs shares a PCIe switch.
fn common_ancestor(slot: u32, other_slot: u32) -> u32 {
    const ONE_SWITCH: u32 = 10;
    const NUMA_NODE: u32 = 40;
    const SYSTEM: u32 = 50;
    if slot == other_slot || machine::socket(slot) != machine::socket(other_slot) {
        SYSTEM
    } else if slot / 2 == other_slot / 2 {
        ONE_SWITCH
    } else {
        NUMA_NODE
    }
}

device_functions! {
    fn nvmlDeviceGetUUID(call, out: Out, _size: u32) {
        let uuid = match call.mig_place {
            // A slice has the UUID of a slot that holds no GPU.
            Some(place) => format!("MIG-{}", machine::uuid_text(call.slot + 16 * (place + 1))),
            None => format!("GPU-{}", machine::uuid_text(call.slot)),
        };
        out.answer_text(&uuid)
    }

    fn nvmlDeviceGetVbiosVersion(_call, out: Out, _size: u32) {
        out.answer_text("96.00.74.00.01")
    }

    fn nvmlDeviceGetName(call, out: Out, _size: u32) {
        match call.mig_place {
            Some(_) => out.answer_text(&format!("{} MIG 1g.10gb", call.gpu.name)),
            None => out.answer_text(&call.gpu.name),
        }
    }

    fn nvmlDeviceGetSerial(call, out: Out, _size: u32) {
        out.answer_text(&format!("16500000{:05}", call.slot))
    }

    fn nvmlDeviceGetPciInfo_v3(call, out: Out) {
        answer_pci_info(out, 0, machine::bus(call.slot), 0)
    }

    fn nvmlDeviceGetMinorNumber(call, out: Out) {
        out.answer(machine::minor(call.slot))
    }

    /// Modules count from 1, and follow neither the slots nor the minor numbers.
    fn nvmlDeviceGetModuleId(call, out: Out) {
        out.answer((call.slot ^ 1) + 1)
    }

    fn nvmlDeviceGetArchitecture(call, out: Out) {
        out.answer(call.gpu.architecture)
    }

    fn nvmlDeviceGetCudaComputeCapability(call, major: Out, minor: Out) {
        major.put(0, call.gpu.compute_capability.major);
        minor.put(0, call.gpu.compute_capability.minor);
        SUCCESS
    }

    /// The first socket has CPUs 0-31 and 64-95, and the second has the rest of 128.
    fn nvmlDeviceGetCpuAffinity(call, word_count: u32, out: Out) {
        const LOWER_HALF: u64 = 0xffff_ffff;
        let word = if machine::socket(call.slot) == 0 { LOWER_HALF } else { !LOWER_HALF };
        answer_mask(out, word_count, &[word, word])
    }

    fn nvmlDeviceGetMemoryAffinity(call, word_count: u32, out: Out, _scope: u32) {
        answer_mask(out, word_count, &[1 << machine::socket(call.slot)])
    }

    /// Beside Grace, the CPUs have the first two NUMA nodes, and each GPU has eight more.
    fn nvmlDeviceGetNumaNodeId(call, out: Out) {
        if !call.gpu.grace {
            return NOT_SUPPORTED;
        }
        out.answer(2 + 8 * call.slot)
    }

    fn nvmlDeviceGetCurrPcieLinkGeneration(call, out: Out) {
        out.answer(call.gpu.pcie_generation)
    }

    fn nvmlDeviceGetMaxPcieLinkGeneration(_call, out: Out) {
        out.answer(machine::PCIE_GENERATION)
    }

    fn nvmlDeviceGetCurrPcieLinkWidth(call, out: Out) {
        out.answer(call.gpu.pcie_width)
    }

    fn nvmlDeviceGetMaxPcieLinkWidth(_call, out: Out) {
        out.answer(machine::PCIE_LANES)
    }

    fn nvmlDeviceGetTopologyCommonAncestor(call, other: Handle, out: Out) {
        out.answer(common_ancestor(call.slot, other.slot()))
    }
}
