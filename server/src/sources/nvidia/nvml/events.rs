//! The driver's error reports. Each GPU has a set and a thread of its own, because a set with a lost
//! GPU in it answers only with errors.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use gputopo_proto::v1::{Aspect, Cause, Problem};
use nvml_wrapper::error::NvmlError;

use super::cause;
use super::raw::{Event, EventSet, Gpu};
use crate::sources::notes::{Notes, problem};
use crate::sources::outbox::Outbox;
use crate::sources::protocol::{FaultReport, Update};

const XID: u64 = 0x8;
/// From driver 570 on. It is the only event for Xid 119.
const GPU_UNAVAILABLE: u64 = 0x4000;
/// From driver 570 on. The kernel logs it as Xid 154.
const RECOVERY_ACTION_CHANGED: u64 = 0x8000;
const RECOVERY_ACTION_XID: u32 = 154;

const WAIT: Duration = Duration::from_secs(5);
/// A wait that fails returns at once.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(200);

/// Holds why the GPU's reports do not reach us, while that is so.
#[derive(Clone, Default)]
pub struct Listener(Arc<Mutex<Option<Problem>>>);

impl Listener {
    pub fn start(gpu: Gpu, pci_address: String, outbox: Outbox, notes: &mut Notes) -> Option<Self> {
        let supported = gpu.supported_event_types().unwrap_or(0);
        let types = XID | supported & (GPU_UNAVAILABLE | RECOVERY_ACTION_CHANGED);
        let set = EventSet::of(gpu, types)
            .map_err(|error| notes.problems.push(unheard(&error)))
            .ok()?;
        let listener = Self::default();
        let shared = listener.clone();
        thread::spawn(move || shared.relay(&set, &pci_address, &outbox));
        Some(listener)
    }

    pub fn problem(&self) -> Option<Problem> {
        self.lock().clone()
    }

    fn lock(&self) -> MutexGuard<'_, Option<Problem>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn relay(&self, set: &EventSet, pci_address: &str, outbox: &Outbox) {
        loop {
            let outcome = set.wait(WAIT);
            // The GPU's own reader reports its loss.
            let failure = outcome
                .as_ref()
                .err()
                .filter(|error| !matches!(cause(error), Cause::Timeout | Cause::GpuLost));
            *self.lock() = failure.map(unheard);
            match outcome.map(|event| fault_in(&event, pci_address)) {
                Ok(Some(fault)) => outbox.send(Update::Fault(fault)),
                Ok(None) => {}
                Err(_) => thread::sleep(PAUSE_AFTER_ERROR),
            }
        }
    }
}

fn unheard(error: &NvmlError) -> Problem {
    problem(
        Aspect::Telemetry,
        cause(error),
        format!("NVML, Xid events: {error}"),
    )
}

fn fault_in(event: &Event, pci_address: &str) -> Option<FaultReport> {
    let xid = match event.kind {
        XID => Some(event.data as u32),
        RECOVERY_ACTION_CHANGED => Some(RECOVERY_ACTION_XID),
        GPU_UNAVAILABLE => None,
        _ => return None,
    };
    Some(FaultReport {
        pci_address: pci_address.into(),
        xid,
    })
}
