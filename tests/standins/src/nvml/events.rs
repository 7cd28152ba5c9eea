//! NVML's event sets. A set's handle is its position plus one, so that it is never null.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use gputopo_standin_driver::out::{Out, SUCCESS};
use gputopo_standin_driver::scenario::{Gpu, Scenario};

use super::call::{Handle, device_functions};
use super::status::{GPU_LOST, NOT_SUPPORTED, TIMEOUT};

const XID_EVENT: u64 = 0x8;
/// The events for Xids, and for changes of state, clocks, power source and MIG.
const TYPES_OF_EVERY_DRIVER: u64 = 0x19c;
/// The events for a GPU that has become unavailable, and for a new recovery action.
const TYPES_FROM_DRIVER_570: u64 = 0xc000;

const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// One GPU in a set. A real driver does not replay what happened before it was added.
struct Registration {
    slot: u32,
    types: u64,
    xids_seen: usize,
    events_seen: usize,
}

struct Event {
    kind: u64,
    data: u64,
}

static SETS: Mutex<Vec<Vec<Registration>>> = Mutex::new(Vec::new());

impl Registration {
    fn next_event(&mut self, gpu: &Gpu) -> Option<Event> {
        // A new scenario may have shorter lists than the last.
        self.xids_seen = self.xids_seen.min(gpu.xids.len());
        self.events_seen = self.events_seen.min(gpu.events.len());
        if let Some(code) = gpu.xids.get(self.xids_seen) {
            self.xids_seen += 1;
            return Some(Event {
                kind: XID_EVENT,
                data: *code,
            });
        }
        let kind = *gpu.events.get(self.events_seen)?;
        self.events_seen += 1;
        (kind & self.types != 0).then_some(Event { kind, data: 0 })
    }
}

fn supported_types(scenario: &Scenario) -> u64 {
    if scenario.driver_branch() >= 570 {
        TYPES_OF_EVERY_DRIVER | TYPES_FROM_DRIVER_570
    } else {
        TYPES_OF_EVERY_DRIVER
    }
}

/// The status with which a wait ends now. `None` if it must go on.
fn poll(set: usize, out: Out) -> Option<u32> {
    const KIND_OFFSET: usize = 8;
    const DATA_OFFSET: usize = 16;
    let scenario = Scenario::current();
    for registration in &mut SETS.lock().unwrap()[set - 1] {
        let Some(gpu) = scenario.gpu_in(registration.slot) else {
            return Some(GPU_LOST);
        };
        if let Some(event) = registration.next_event(gpu) {
            out.put(0, Handle::of_gpu(registration.slot));
            out.put(KIND_OFFSET, event.kind);
            out.put(DATA_OFFSET, event.data);
            return Some(SUCCESS);
        }
        if gpu.lost {
            return Some(GPU_LOST);
        }
    }
    None
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlEventSetCreate(out: Out) -> u32 {
    let mut sets = SETS.lock().unwrap();
    sets.push(Vec::new());
    out.answer(sets.len())
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlEventSetFree(set: usize) -> u32 {
    SETS.lock().unwrap()[set - 1].clear();
    SUCCESS
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlEventSetWait_v2(set: usize, out: Out, timeout_ms: u32) -> u32 {
    let deadline = Instant::now() + Duration::from_millis(timeout_ms.into());
    while Instant::now() < deadline {
        if let Some(status) = poll(set, out) {
            return status;
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    TIMEOUT
}

device_functions! {
    fn nvmlDeviceGetSupportedEventTypes(call, out: Out) {
        out.answer(supported_types(call.scenario))
    }

    fn nvmlDeviceRegisterEvents(call, types: u64, set: usize) {
        if types & !supported_types(call.scenario) != 0 {
            return NOT_SUPPORTED;
        }
        let registration = Registration {
            slot: call.slot,
            types,
            xids_seen: call.gpu.xids.len(),
            events_seen: call.gpu.events.len(),
        };
        SETS.lock().unwrap()[set - 1].push(registration);
        SUCCESS
    }
}
