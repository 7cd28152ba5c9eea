//! The driver's lock on all GPUs, which jobs wait for when they allocate or map memory.

use std::sync::{Condvar, Mutex};
use std::time::Duration;

/// Of the controls that NVML sends for the agent, those that lock all GPUs in any of the releases
/// 535, 550, 555 and 595, by their flags in the open kernel source. A few are in no open source.
const LOCKING_ALL_GPUS: [u32; 7] = [
    0x127,       // SYSTEM_GET_P2P_CAPS
    0x12b,       // SYSTEM_GET_P2P_CAPS_V2
    0x2080_0110, // GPU_GET_NAME_STRING
    0x2080_0301, // EVENT_SET_NOTIFICATION
    0x2080_0406, // TIMER_GET_GPU_CPU_TIME_CORRELATION_INFO
    0x2080_122b, // GR_GET_TPC_MASK
    0x2080_3002, // NVLINK_GET_NVLINK_STATUS
];

pub fn is_taken_by(control: u32) -> bool {
    LOCKING_ALL_GPUS.contains(&control)
}

struct Queue {
    next_ticket: u64,
    now_serving: u64,
}

static QUEUE: Mutex<Queue> = Mutex::new(Queue {
    next_ticket: 0,
    now_serving: 0,
});
static TURN_HAS_PASSED: Condvar = Condvar::new();

/// Waits for the lock, first come first served, and keeps it for a while. Each process has its own.
pub fn hold_for(duration: Duration) {
    if duration.is_zero() {
        return;
    }
    wait_for_turn();
    std::thread::sleep(duration);
    QUEUE.lock().unwrap().now_serving += 1;
    TURN_HAS_PASSED.notify_all();
}

fn wait_for_turn() {
    let mut queue = QUEUE.lock().unwrap();
    let ticket = queue.next_ticket;
    queue.next_ticket += 1;
    while queue.now_serving != ticket {
        queue = TURN_HAS_PASSED.wait(queue).unwrap();
    }
}
