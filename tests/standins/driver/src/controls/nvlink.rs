//! Controls about a GPU's NVLinks.

use super::call::Call;
use crate::out::Out;
use crate::scenario::Gpu;
use crate::{machine, status};

const GET_CAPS: u32 = 0x2080_3001;
const GET_STATUS: u32 = 0x2080_3002;

const ALL_CAPABILITIES: u32 = 0x1ff;
/// The driver's structs have room for this many links.
const MAX_LINKS: usize = 32;
const SWITCH_PCI_ID: u32 = 0x22a3_10de;

/// The offsets in one link's entry of the status.
mod link_field {
    pub const CAPABILITIES: usize = 0;
    pub const LANES: usize = 5;
    pub const STATE: usize = 8;
    pub const SUBLINK_STATES: usize = 12;
    pub const VERSION: usize = 15;
    pub const CLOCK_KHZ: usize = 20;
    pub const LANE_MEGABITS: usize = 36;
    pub const DATA_RATE_KIB: usize = 48;
    pub const IS_CONNECTED: usize = 56;
    pub const FAR_LINK: usize = 58;
    pub const OWN_LINK: usize = 59;
    /// This is counted from the entry's end, because release 555 put eight more bytes before it.
    pub const FAR_END_FROM_END: usize = 96;
}

/// The offsets in the description of a link's far end.
mod far_end_field {
    pub const FLAGS: usize = 0;
    pub const BUS: usize = 8;
    pub const PCI_ID: usize = 16;
    pub const TYPE: usize = 24;
}

pub fn answer(gpu: &Gpu, call: &Call) -> Option<u32> {
    Some(match call.number {
        GET_CAPS => put_capabilities(gpu, call.parameters),
        GET_STATUS => put_status(gpu, call),
        _ => return None,
    })
}

fn put_capabilities(gpu: &Gpu, out: Out) -> u32 {
    const VERSION_RANGE_OFFSET: usize = 4;
    const DISCOVERED_LINKS_OFFSET: usize = 8;
    const ENABLED_LINKS_OFFSET: usize = 12;
    if gpu.links == 0 {
        return status::NOT_SUPPORTED;
    }
    if !gpu.has_mig_on() {
        out.put(0, ALL_CAPABILITIES);
        out.put(VERSION_RANGE_OFFSET, [version_code(gpu); 2]);
    }
    out.put(DISCOVERED_LINKS_OFFSET, mask_of(gpu.links));
    out.put(ENABLED_LINKS_OFFSET, mask_of(gpu.enabled_links()));
    status::OK
}

/// The status is a mask of the enabled links, and then an entry for each link.
fn put_status(gpu: &Gpu, call: &Call) -> u32 {
    const ENTRIES_OFFSET: usize = 8;
    let entries = call.parameters.at(ENTRIES_OFFSET);
    let entry_bytes = (call.size - ENTRIES_OFFSET) / MAX_LINKS;
    for link in 0..gpu.enabled_links() {
        let entry = entries.at(entry_bytes * link as usize);
        let far_end = entry.at(entry_bytes - link_field::FAR_END_FROM_END);
        put_design(gpu, link, entry);
        if gpu.link_is_up(link) {
            put_live_state(gpu, link, entry);
            put_far_end(gpu, link, far_end);
        } else {
            put_dead_state(entry, far_end);
        }
    }
    call.parameters.answer(mask_of(gpu.enabled_links()))
}

fn mask_of(links: u32) -> u32 {
    ((1u64 << links) - 1) as u32
}

/// The kernel's code for the NVLink generation, which is not NVML's.
fn version_code(gpu: &Gpu) -> u8 {
    const NVLINK_2_0: u8 = 2;
    const NVLINK_2_2: u8 = 4;
    const NVLINK_3_0: u8 = 5;
    const NVLINK_3_1: u8 = 6;
    const NVLINK_4_0: u8 = 7;
    match (gpu.compute_capability.major, gpu.compute_capability.minor) {
        (7, 0) => NVLINK_2_0,
        (7, _) => NVLINK_2_2,
        (8, 0) => NVLINK_3_0,
        (8, _) => NVLINK_3_1,
        _ => NVLINK_4_0,
    }
}

/// Writes what holds of a link whether or not it is up.
fn put_design(gpu: &Gpu, link: u32, entry: Out) {
    const LANES: u8 = 2;
    const CLOCK_KHZ: u32 = 1_660_000;
    let lane_megabits = gpu.link_megabytes * u8::BITS / u32::from(LANES);
    let data_rate_kib = (u64::from(gpu.link_megabytes) * 1_000_000).div_ceil(1024);
    entry.put(link_field::CAPABILITIES, ALL_CAPABILITIES);
    entry.put(link_field::LANES, LANES);
    entry.put(link_field::VERSION, version_code(gpu));
    entry.put(link_field::CLOCK_KHZ, CLOCK_KHZ);
    entry.put(link_field::LANE_MEGABITS, lane_megabits);
    entry.put(link_field::DATA_RATE_KIB, data_rate_kib as u32);
    entry.put(link_field::OWN_LINK, link as u8);
}

fn put_live_state(gpu: &Gpu, link: u32, entry: Out) {
    const ACTIVE: u32 = 3;
    const SLEEP: u32 = 5;
    let is_asleep = gpu.sleeping_links.contains(&link);
    entry.put(link_field::STATE, if is_asleep { SLEEP } else { ACTIVE });
    entry.put(link_field::IS_CONNECTED, true);
    entry.put(link_field::FAR_LINK, machine::far_link(link) as u8);
}

fn put_dead_state(entry: Out, far_end: Out) {
    const INIT: u32 = 0;
    const SUBLINK_OFF: u8 = 7;
    const NO_LINK: u8 = u8::MAX;
    const NO_DEVICE: u64 = 255;
    entry.put(link_field::STATE, INIT);
    entry.put(link_field::SUBLINK_STATES, [SUBLINK_OFF; 2]);
    entry.put(link_field::FAR_LINK, NO_LINK);
    far_end.put(far_end_field::TYPE, NO_DEVICE);
}

fn put_far_end(gpu: &Gpu, link: u32, far_end: Out) {
    const GPU: u64 = 2;
    const SWITCH: u64 = 3;
    const ADDRESS_IS_VALID: u32 = 1;
    let is_gpu = gpu.peer_of(link).is_some();
    far_end.put(far_end_field::TYPE, if is_gpu { GPU } else { SWITCH });
    if gpu.hides_far_ends {
        return;
    }
    let pci_id = if is_gpu {
        machine::GPU_PCI_ID
    } else {
        SWITCH_PCI_ID
    };
    far_end.put(far_end_field::FLAGS, ADDRESS_IS_VALID);
    far_end.put(far_end_field::BUS, gpu.far_bus(link) as u16);
    far_end.put(far_end_field::PCI_ID, pci_id);
}
