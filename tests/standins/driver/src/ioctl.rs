//! The ioctls on `/dev/nvidiactl` and `/dev/nvidiaN`.

use std::io::Write;
use std::sync::LazyLock;
use std::time::{SystemTime, UNIX_EPOCH};

use crate::scenario::{self, Scenario};
use crate::{Out, controls, events, lock, objects, status};

const NVIDIA_TYPE: u64 = b'F' as u64;

const RM_FREE: u64 = 0x29;
const RM_CONTROL: u64 = 0x2a;
const RM_ALLOC: u64 = 0x2b;
const RM_GET_EVENT_DATA: u64 = 0x52;
const CARD_INFO: u64 = 200;
const REGISTER_FD: u64 = 201;
const ALLOC_OS_EVENT: u64 = 206;
const CHECK_VERSION: u64 = 210;

const CARD_ENTRY_BYTES: usize = 72;
const VERSION_RECOGNIZED: u32 = 1;

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ioctl(file: i32, request: u64, argument: Out) -> i32 {
    if request >> 8 & 0xff != NVIDIA_TYPE {
        return unsafe { libc::syscall(libc::SYS_ioctl, file, request, argument.0) } as i32;
    }
    let size = (request >> 16 & 0x3fff) as usize;
    match request & 0xff {
        CHECK_VERSION => _ = argument.put(4, VERSION_RECOGNIZED),
        CARD_INFO => list_cards(argument, size),
        REGISTER_FD => objects::register_gpu_file(file),
        ALLOC_OS_EVENT => events::make_waitable(file),
        RM_GET_EVENT_DATA => _ = argument.put(12, events::deliver(file, argument)),
        RM_ALLOC => _ = argument.put(allocation_status_offset(size), objects::allocate(argument)),
        RM_FREE => _ = argument.put(12, status::OK),
        RM_CONTROL => _ = argument.put(28, control(argument)),
        _ => {}
    }
    0
}

fn allocation_status_offset(size: usize) -> usize {
    match size {
        48 => 40,
        // Until then the short form had no field for the parameters' size.
        _ if Scenario::current().driver_branch() <= 530 => 24,
        _ => 28,
    }
}

fn list_cards(cards: Out, size: usize) {
    unsafe { cards.0.write_bytes(0, size) };
    for (position, slot) in Scenario::current().slots().enumerate() {
        let card = cards.at(position * CARD_ENTRY_BYTES);
        card.put(0, true);
        card.put(8, scenario::bus(slot) as u8);
        card.put(12, scenario::GPU_PCI_ID);
        card.put(16, objects::gpu_id(slot));
        card.put(56, scenario::minor(slot));
    }
}

fn control(argument: Out) -> u32 {
    let call = controls::Call {
        number: argument.get(8),
        parameters: argument.get(16),
        size: argument.get::<u32>(24) as usize,
    };
    let slot = objects::slot_of(argument.get(4));
    let scenario = Scenario::current();
    let locks_all_gpus = lock::is_taken_by(call.number);
    if locks_all_gpus {
        lock::hold_for(scenario.lock_microseconds);
    }
    let status = controls::answer(&scenario, slot, &call);
    log(&call, slot, locks_all_gpus, status);
    status
}

/// One line for each control, in the file that `GPUTOPO_STANDIN_LOG` names.
fn log(call: &controls::Call, slot: Option<u32>, locks_all_gpus: bool, status: u32) {
    static LOG: LazyLock<Option<std::fs::File>> = LazyLock::new(|| {
        let path = std::env::var_os("GPUTOPO_STANDIN_LOG")?;
        Some(
            std::fs::File::options()
                .create(true)
                .append(true)
                .open(path)
                .unwrap(),
        )
    });
    let Some(mut file) = LOG.as_ref() else { return };
    let line = format!(
        "{:#x} unix_us={} slot={} size={} status={status} lock={}\n",
        call.number,
        SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap()
            .as_micros(),
        slot.map_or("none".into(), |slot| slot.to_string()),
        call.size,
        if locks_all_gpus { "all" } else { "less" },
    );
    file.write_all(line.as_bytes()).unwrap();
}
