//! Fields: the values that NVML gives by number, many in one call. A field's scope is its link.

use gputopo_standin_driver::machine;
use gputopo_standin_driver::out::{Out, SUCCESS};
use gputopo_standin_driver::scenario::Gpu;

use super::call::{Call, device_functions};
use super::links;
use super::readings::unix_milliseconds;
use super::status::{INVALID_ARGUMENT, NOT_SUPPORTED};

const ECC_MODE: u32 = 1;
const PAGES_RETIRED_FOR_SINGLE_BITS: u32 = 29;
const PAGES_RETIRED_FOR_DOUBLE_BITS: u32 = 30;
const PAGES_PENDING: u32 = 31;
const MEMORY_TEMPERATURE: u32 = 82;
const LINK_COUNT: u32 = 91;
const LINK_SENT_KIB: u32 = 138;
const LINK_RECEIVED_KIB: u32 = 139;
const PENDING_REMAPS: u32 = 144;
const FAILED_REMAPS: u32 = 145;
const FAR_LINK: u32 = 146;
const SWITCH_LINK_COUNT: u32 = 147;
const LINK_REPLAYS: u32 = 161;
const LINK_RECOVERIES: u32 = 162;
const LINK_CRC_ERRORS: u32 = 163;
const LINK_SPEED: u32 = 164;
const LINK_STATE: u32 = 165;
const LINK_VERSION: u32 = 166;
const C2C_LINK_COUNT: u32 = 170;
const C2C_LINK_STATE: u32 = 171;
const C2C_LINK_SPEED: u32 = 172;
const PCIE_SENT_BYTES: u32 = 197;
const PCIE_RECEIVED_BYTES: u32 = 198;
const LINK_SENT_BYTES: u32 = 202;
const LINK_RECEIVED_BYTES: u32 = 204;
const LINK_RECEIVE_ERRORS: u32 = 208;
const LINK_RECOVERY_EVENTS: u32 = 215;
const LINK_BIT_ERROR_RATE: u32 = 220;
const RECOVERY_ACTION: u32 = 230;

const AMPERE: u32 = 7;
const MEMORY_CELSIUS: u32 = 47;
const PCIE_BYTES_PER_MILLISECOND: u64 = 2_000_000;
const LINK_SENT_KIB_PER_MILLISECOND: u64 = 1000;
const LINK_RECEIVED_KIB_PER_MILLISECOND: u64 = 500;

const INACTIVE: u32 = 0;
const ACTIVE: u32 = 1;
const ASLEEP: u32 = 2;

/// What NVML says of one field.
enum Answer {
    U32(u32),
    U64(u64),
    Refused(u32),
}

const UNSUPPORTED: Answer = Answer::Refused(NOT_SUPPORTED);

device_functions! {
    fn nvmlDeviceGetFieldValues(call, count: u32, entries: Out) {
        const ENTRY_BYTES: usize = 40;
        for position in 0..count as usize {
            fill_entry(&call, entries.at(position * ENTRY_BYTES));
        }
        SUCCESS
    }
}

fn fill_entry(call: &Call, entry: Out) {
    const ID_OFFSET: usize = 0;
    const SCOPE_OFFSET: usize = 4;
    const TYPE_OFFSET: usize = 24;
    const STATUS_OFFSET: usize = 28;
    const VALUE_OFFSET: usize = 32;
    const U32_TYPE: u32 = 1;
    const U64_TYPE: u32 = 3;
    /// A 32-bit value leaves the rest of the union as rubbish.
    const RUBBISH: u32 = 0xdead;

    match field(call, entry.get(ID_OFFSET), entry.get(SCOPE_OFFSET)) {
        Answer::U32(value) => {
            entry.put(TYPE_OFFSET, U32_TYPE);
            entry.put(STATUS_OFFSET, SUCCESS);
            entry.put(VALUE_OFFSET, [value, RUBBISH]);
        }
        Answer::U64(value) => {
            entry.put(TYPE_OFFSET, U64_TYPE);
            entry.put(STATUS_OFFSET, SUCCESS);
            entry.put(VALUE_OFFSET, value);
        }
        Answer::Refused(status) => entry.put(STATUS_OFFSET, status),
    }
}

fn field(call: &Call, id: u32, scope: u32) -> Answer {
    let gpu = call.gpu;
    let branch = call.scenario.driver_branch();
    // The count is of the C2C links that work, and each link below it reads as up.
    let is_c2c_link = gpu.grace && scope < gpu.c2c_links_up;
    match id {
        ECC_MODE => Answer::U32(gpu.ecc_enabled.into()),
        PAGES_RETIRED_FOR_SINGLE_BITS if gpu.architecture < AMPERE => Answer::U32(0),
        PAGES_RETIRED_FOR_DOUBLE_BITS if gpu.architecture < AMPERE => {
            Answer::U32(gpu.retired_pages)
        }
        PAGES_PENDING if gpu.architecture < AMPERE => Answer::U32(gpu.pending_pages),
        MEMORY_TEMPERATURE => Answer::U32(MEMORY_CELSIUS),
        PENDING_REMAPS => Answer::U32(gpu.recovery.pending_remaps),
        FAILED_REMAPS => Answer::U32(gpu.recovery.failed_remaps),
        C2C_LINK_COUNT if gpu.grace => Answer::U32(gpu.c2c_links_up),
        C2C_LINK_STATE if is_c2c_link => Answer::U32(ACTIVE),
        C2C_LINK_SPEED if is_c2c_link => Answer::U32(machine::C2C_LINK_MEGABYTES),
        PCIE_SENT_BYTES | PCIE_RECEIVED_BYTES if branch >= 555 => {
            Answer::U32((unix_milliseconds() * PCIE_BYTES_PER_MILLISECOND) as u32)
        }
        RECOVERY_ACTION if branch >= 570 => Answer::U32(gpu.recovery.action),
        // A library refuses the fields that are newer than itself.
        PCIE_SENT_BYTES | PCIE_RECEIVED_BYTES | RECOVERY_ACTION => {
            Answer::Refused(INVALID_ARGUMENT)
        }
        _ => nvlink_field(call, id, scope),
    }
}

fn nvlink_field(call: &Call, id: u32, link: u32) -> Answer {
    let gpu = call.gpu;
    if !links::has_nvlink(call) {
        return UNSUPPORTED;
    }
    match id {
        LINK_COUNT if gpu.counts_links => Answer::U32(gpu.links),
        SWITCH_LINK_COUNT => Answer::U32(live_links_to_switches(gpu)),
        _ if link < gpu.links => field_of_link(call, id, link),
        FAR_LINK if gpu.links_enabled => Answer::Refused(INVALID_ARGUMENT),
        _ => UNSUPPORTED,
    }
}

fn live_links_to_switches(gpu: &Gpu) -> u32 {
    let live = (0..gpu.links).filter(|link| gpu.link_is_up(*link));
    live.filter(|link| gpu.peer_of(*link).is_none()).count() as u32
}

fn field_of_link(call: &Call, id: u32, link: u32) -> Answer {
    let gpu = call.gpu;
    let is_up = gpu.link_is_up(link);
    match id {
        LINK_STATE => Answer::U32(link_state(call, link)),
        LINK_VERSION => Answer::U32(links::version(call)),
        FAR_LINK if is_up => Answer::U32(machine::far_link(link)),
        FAR_LINK if gpu.links_enabled => Answer::U32(links::UNKNOWN),
        LINK_SPEED if is_up => Answer::U32(gpu.link_megabytes),
        _ if is_up => link_counter(gpu, id).map_or(UNSUPPORTED, Answer::U64),
        _ => UNSUPPORTED,
    }
}

fn link_state(call: &Call, link: u32) -> u32 {
    let tells_of_sleep = call.scenario.driver_branch() >= 570;
    if !call.gpu.link_is_up(link) {
        INACTIVE
    } else if tells_of_sleep && call.gpu.sleeping_links.contains(&link) {
        ASLEEP
    } else {
        ACTIVE
    }
}

/// All links have the same counts. From Blackwell on they are in other fields.
fn link_counter(gpu: &Gpu, id: u32) -> Option<u64> {
    const BLACKWELL: u32 = 10;
    const KIBIBYTE: u64 = 1024;
    let now = unix_milliseconds();
    let sent_kib = gpu.traffic_offset_kib + now * LINK_SENT_KIB_PER_MILLISECOND;
    let received_kib = gpu.traffic_offset_kib + now * LINK_RECEIVED_KIB_PER_MILLISECOND;
    if gpu.architecture < BLACKWELL {
        match id {
            LINK_SENT_KIB => Some(sent_kib),
            LINK_RECEIVED_KIB => Some(received_kib),
            LINK_REPLAYS => Some(gpu.link_replays),
            LINK_RECOVERIES | LINK_CRC_ERRORS => Some(0),
            _ => None,
        }
    } else {
        match id {
            LINK_SENT_BYTES => Some(sent_kib * KIBIBYTE),
            LINK_RECEIVED_BYTES => Some(received_kib * KIBIBYTE),
            LINK_RECEIVE_ERRORS | LINK_RECOVERY_EVENTS => Some(0),
            LINK_BIT_ERROR_RATE => Some(gpu.bit_error_rate),
            _ => None,
        }
    }
}
