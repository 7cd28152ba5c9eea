//! The ioctls on `/dev/nvidiactl` and `/dev/nvidiaN`.

use std::fs::File;
use std::io::Write;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::controls::call::Call;
use crate::out::Out;
use crate::scenario::Scenario;
use crate::{controls, events, lock, machine, objects, status};

const NVIDIA_TYPE: u64 = b'F' as u64;

const RM_FREE: u64 = 0x29;
const RM_CONTROL: u64 = 0x2a;
const RM_ALLOC: u64 = 0x2b;
const RM_GET_EVENT_DATA: u64 = 0x52;
const CARD_INFO: u64 = 200;
const REGISTER_FD: u64 = 201;
const ALLOC_OS_EVENT: u64 = 206;
const CHECK_VERSION: u64 = 210;

/// The parts of an ioctl's request number.
struct Request {
    number: u64,
    driver_type: u64,
    argument_bytes: usize,
}

impl Request {
    fn unpack(bits: u64) -> Self {
        Self {
            number: bits & 0xff,
            driver_type: bits >> 8 & 0xff,
            argument_bytes: (bits >> 16 & 0x3fff) as usize,
        }
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ioctl(file: i32, request_bits: u64, argument: Out) -> i32 {
    let request = Request::unpack(request_bits);
    if request.driver_type != NVIDIA_TYPE {
        // SAFETY: this is the call that our caller meant to make.
        return unsafe { libc::syscall(libc::SYS_ioctl, file, request_bits, argument.0) } as i32;
    }
    match request.number {
        CHECK_VERSION => accept_version(argument),
        CARD_INFO => list_cards(argument, request.argument_bytes),
        REGISTER_FD => objects::register_gpu_file(file),
        ALLOC_OS_EVENT => events::make_waitable(file),
        RM_GET_EVENT_DATA => get_event(file, argument),
        RM_ALLOC => allocate(argument, request.argument_bytes),
        RM_FREE => free(argument),
        RM_CONTROL => control(argument),
        _ => {}
    }
    0
}

fn accept_version(argument: Out) {
    const REPLY_OFFSET: usize = 4;
    const RECOGNIZED: u32 = 1;
    argument.put(REPLY_OFFSET, RECOGNIZED);
}

fn list_cards(cards: Out, size: usize) {
    const ENTRY_BYTES: usize = 72;
    const IS_VALID_OFFSET: usize = 0;
    const BUS_OFFSET: usize = 8;
    const PCI_ID_OFFSET: usize = 12;
    const GPU_ID_OFFSET: usize = 16;
    const MINOR_OFFSET: usize = 56;
    cards.fill(size, 0);
    for (position, slot) in Scenario::current().slots().enumerate() {
        let card = cards.at(position * ENTRY_BYTES);
        card.put(IS_VALID_OFFSET, true);
        card.put(BUS_OFFSET, machine::bus(slot) as u8);
        card.put(PCI_ID_OFFSET, machine::GPU_PCI_ID);
        card.put(GPU_ID_OFFSET, objects::gpu_id(slot));
        card.put(MINOR_OFFSET, machine::minor(slot));
    }
}

fn get_event(file: i32, argument: Out) {
    const STATUS_OFFSET: usize = 12;
    argument.put(STATUS_OFFSET, events::deliver(file, argument));
}

/// An allocation's argument has a long form and a short one.
fn allocate(argument: Out, size: usize) {
    const LONG_FORM_BYTES: usize = 48;
    const LONG_STATUS_OFFSET: usize = 40;
    const SHORT_STATUS_OFFSET: usize = 28;
    /// Up to release 530 the short form had no field for the parameters' size.
    const OLD_SHORT_STATUS_OFFSET: usize = 24;
    let status_offset = if size == LONG_FORM_BYTES {
        LONG_STATUS_OFFSET
    } else if Scenario::current().driver_branch() <= 530 {
        OLD_SHORT_STATUS_OFFSET
    } else {
        SHORT_STATUS_OFFSET
    };
    argument.put(status_offset, objects::allocate(argument));
}

fn free(argument: Out) {
    const STATUS_OFFSET: usize = 12;
    argument.put(STATUS_OFFSET, status::OK);
}

fn control(argument: Out) {
    const OBJECT_OFFSET: usize = 4;
    const NUMBER_OFFSET: usize = 8;
    const PARAMETERS_OFFSET: usize = 16;
    const SIZE_OFFSET: usize = 24;
    const STATUS_OFFSET: usize = 28;
    let call = Call {
        number: argument.get(NUMBER_OFFSET),
        parameters: argument.get(PARAMETERS_OFFSET),
        size: argument.get::<u32>(SIZE_OFFSET) as usize,
    };
    let slot = objects::slot_of(argument.get(OBJECT_OFFSET));
    let scenario = Scenario::current();
    if lock::is_taken_by(call.number) {
        lock::hold_for(Duration::from_micros(scenario.lock_microseconds));
    }
    let status = controls::answer(&scenario, slot, &call);
    log(&call, slot, status);
    argument.put(STATUS_OFFSET, status);
}

/// Adds a line to the file that `GPUTOPO_STANDIN_LOG` names, if it names one.
fn log(call: &Call, slot: Option<u32>, status: u32) {
    static LOG: LazyLock<Option<File>> = LazyLock::new(open_log);
    let Some(mut file) = LOG.as_ref() else { return };
    let Call { number, size, .. } = *call;
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    let unix_us = now.as_micros();
    let slot = slot.map_or("none".into(), |slot| slot.to_string());
    let lock = if lock::is_taken_by(number) {
        "all"
    } else {
        "less"
    };
    // The line is written in one piece, because other threads and processes share the file.
    let line = format!(
        "{number:#x} unix_us={unix_us} slot={slot} size={size} status={status} lock={lock}\n"
    );
    file.write_all(line.as_bytes()).unwrap();
}

fn open_log() -> Option<File> {
    let path = std::env::var_os("GPUTOPO_STANDIN_LOG")?;
    let file = File::options().create(true).append(true).open(path);
    Some(file.unwrap())
}
