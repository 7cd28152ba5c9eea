//! NVML's event sets. A set's handle is its position plus one.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::Out;
use crate::nvml::{GPU_LOST, NOT_SUPPORTED, TIMEOUT, device_functions, functions};
use crate::scenario::{Gpu, Scenario};

const XID_EVENT: u64 = 0x8;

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
    fn next(&mut self, gpu: &Gpu) -> Option<Event> {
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
        0xc19c
    } else {
        0x19c
    }
}

/// The status of a wait that is over.
fn poll(set: usize, out: Out) -> Option<u32> {
    let scenario = Scenario::current();
    for registration in &mut SETS.lock().unwrap()[set - 1] {
        let Some(gpu) = scenario.gpu_in(registration.slot) else {
            return Some(GPU_LOST);
        };
        if let Some(event) = registration.next(gpu) {
            return Some(out.put(
                0,
                [u64::from(registration.slot) + 1, event.kind, event.data],
            ));
        }
        if gpu.lost {
            return Some(GPU_LOST);
        }
    }
    None
}

functions! {
    nvmlEventSetCreate(out: Out) {
        let mut sets = SETS.lock().unwrap();
        sets.push(Vec::new());
        out.put(0, sets.len())
    }
    nvmlEventSetFree(set: usize) {
        SETS.lock().unwrap()[set - 1].clear();
        0
    }
    nvmlEventSetWait_v2(set: usize, out: Out, timeout_ms: u32) {
        let started = Instant::now();
        while started.elapsed() < Duration::from_millis(timeout_ms.into()) {
            if let Some(status) = poll(set, out) {
                return status;
            }
            std::thread::sleep(Duration::from_millis(200));
        }
        TIMEOUT
    }
}

device_functions! { call;
    nvmlDeviceGetSupportedEventTypes(out: Out) { out.put(0, supported_types(call.scenario)) }
    nvmlDeviceRegisterEvents(types: u64, set: usize) {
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
        0
    }
}
