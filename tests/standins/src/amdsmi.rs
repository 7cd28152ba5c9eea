//! libamd_smi. The handle of a GPU, and of its socket, is its PCI bus.
//!
//! Each category of counters has two instances, with one counter each. A counter's value is its
//! bus, its category and its instance, written as decimal digits.

use gputopo_standin_driver::out::{Out, SUCCESS};
use gputopo_standin_driver::scenario::Scenario;

const INVALID: u32 = 1;
const NOT_FOUND: u32 = 31;

const CATEGORIES: usize = 7;
const INSTANCES: usize = 2;
const ITEM_BYTES: usize = 16;

/// The layout of one category's counters.
mod dataset {
    pub const BYTES: usize = 48;
    pub const CATEGORY: usize = 0;
    pub const GENERATION: usize = 8;
    pub const SECONDS: usize = 16;
    pub const NANOSECONDS: usize = 24;
    pub const INSTANCE_COUNT: usize = 32;
    pub const INSTANCES: usize = 40;
}

/// The layout of one instance in a dataset.
mod instance {
    pub const BYTES: usize = 48;
    pub const NAME: usize = 0;
    pub const LOGICAL_INDEX: usize = 32;
    pub const ITEM_COUNT: usize = 36;
    pub const ITEMS: usize = 40;
}

#[unsafe(no_mangle)]
pub extern "C" fn amdsmi_init(flags: u64) -> u32 {
    const AMD_GPUS: u64 = 2;
    if flags == AMD_GPUS { SUCCESS } else { INVALID }
}

#[unsafe(no_mangle)]
pub extern "C" fn amdsmi_get_lib_version(out: Out) -> u32 {
    let major = Scenario::current().amdsmi_version;
    out.answer([major, 1, 0])
}

#[unsafe(no_mangle)]
pub extern "C" fn amdsmi_get_socket_handles(count: Out, list: Out) -> u32 {
    answer_handles(count, list, &Scenario::current().amd_buses)
}

#[unsafe(no_mangle)]
pub extern "C" fn amdsmi_get_processor_handles(socket: u64, count: Out, list: Out) -> u32 {
    answer_handles(count, list, &[socket])
}

/// The caller asks once for the count, and again with room for that many handles.
fn answer_handles(count: Out, list: Out, handles: &[u64]) -> u32 {
    if !list.is_null() {
        let room = count.get::<u32>(0) as usize;
        for (position, handle) in handles.iter().take(room).enumerate() {
            list.put(position * size_of::<u64>(), *handle);
        }
    }
    count.answer(handles.len() as u32)
}

#[unsafe(no_mangle)]
pub extern "C" fn amdsmi_get_gpu_device_bdf(bus: u64, out: Out) -> u32 {
    out.answer(packed_address(bus))
}

/// After the address, every field is all ones, which means unknown.
#[unsafe(no_mangle)]
pub extern "C" fn amdsmi_get_gpu_fabric_info(bus: u64, out: Out) -> u32 {
    const INFO_OFFSET: usize = 8;
    const INFO_BYTES: usize = 312;
    out.at(INFO_OFFSET).fill(INFO_BYTES, 0xff);
    out.answer(packed_address(bus))
}

/// The lowest byte has the device and the function, which are zero.
fn packed_address(bus: u64) -> u64 {
    bus << u8::BITS
}

/// The storage is a pointer to each category's dataset, or null for one that was not asked for.
#[unsafe(no_mangle)]
pub extern "C" fn amdsmi_alloc_fabric_telemetry(_bus: u64, category_mask: u32, out: Out) -> u32 {
    let storage = allocate(size_of::<[Out; CATEGORIES]>());
    for category in 0..CATEGORIES {
        if category_mask >> category & 1 == 1 {
            storage.put(category * size_of::<Out>(), allocate_dataset(category));
        }
    }
    out.answer(storage)
}

fn allocate_dataset(category: usize) -> Out {
    let instances = allocate(INSTANCES * instance::BYTES);
    for number in 0..INSTANCES {
        let entry = instances.at(number * instance::BYTES);
        entry.put_text(instance::NAME, &format!("port{number}"));
        entry.put(instance::LOGICAL_INDEX, number as u32);
        entry.put(instance::ITEM_COUNT, 1u32);
        entry.put(instance::ITEMS, allocate(ITEM_BYTES));
    }
    let set = allocate(dataset::BYTES);
    set.put(dataset::CATEGORY, category as u32);
    set.put(dataset::INSTANCE_COUNT, INSTANCES as u32);
    set.put(dataset::INSTANCES, instances);
    set
}

/// Zeroed memory that is aligned for any field, and is never freed.
fn allocate(bytes: usize) -> Out {
    let words = vec![0u64; bytes / size_of::<u64>()];
    Out(words.leak().as_mut_ptr().cast())
}

#[unsafe(no_mangle)]
pub extern "C" fn amdsmi_get_fabric_telemetry_data(bus: u64, storage: Out) -> u32 {
    let datasets: [Out; CATEGORIES] = storage.get(0);
    for (category, set) in (0..).zip(datasets) {
        if !set.is_null() {
            refill_dataset(set, bus, category);
        }
    }
    SUCCESS
}

fn refill_dataset(set: Out, bus: u64, category: u64) {
    let generation: u64 = set.get(dataset::GENERATION);
    set.put(dataset::GENERATION, generation + 1);
    set.put(dataset::SECONDS, 1_800_000_000u64);
    set.put(dataset::NANOSECONDS, 250_000_000u64);
    let instances: Out = set.get(dataset::INSTANCES);
    for number in 0..INSTANCES as u64 {
        let entry = instances.at(number as usize * instance::BYTES);
        let item: Out = entry.get(instance::ITEMS);
        let value = 100 * bus + 10 * category + number;
        item.put(0, [counter_id(category, number), value]);
    }
}

fn counter_id(category: u64, instance: u64) -> u64 {
    category << 24 | (instance + 1)
}

/// Version 26 returns the name. Version 27 writes it, and returns a status. Only one counter has a
/// name.
#[unsafe(no_mangle)]
pub extern "C" fn amdsmi_fabric_telem_id_to_string(id: u64, out: Out) -> usize {
    const NETPORT_CATEGORY: u64 = 4;
    let is_known = id == counter_id(NETPORT_CATEGORY, 0);
    let name = if is_known {
        c"NETPORT_TX_TOTAL_BYTES"
    } else {
        c"UNKNOWN"
    };
    if Scenario::current().amdsmi_version == 26 {
        return name.as_ptr() as usize;
    }
    out.put(0, name.as_ptr());
    let status = if is_known { SUCCESS } else { NOT_FOUND };
    status as usize
}
