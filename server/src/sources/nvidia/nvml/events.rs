//! The driver's error reports. Each GPU has a set and a thread of its own, because a set with a
//! lost GPU in it answers only with errors.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use gputopo_proto::v1::{Aspect, Cause, Problem};
use gputopo_shared::health::xid;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper_sys::bindings as sys;

use super::errors::cause;
use super::raw::{Event, EventSet, Gpu};
use crate::sources::notes::problem;
use crate::sources::outbox::Outbox;
use crate::sources::protocol::{FaultReport, Update};

const XID: u64 = sys::nvmlEventTypeXidCriticalError as u64;
/// Drivers send this from 570 on. It is the only event for Xid 119.
const GPU_UNAVAILABLE: u64 = sys::nvmlEventTypeGpuUnavailableError as u64;
/// Drivers send this from 570 on. The kernel logs it as an Xid.
const RECOVERY_ACTION_CHANGED: u64 = sys::nvmlEventTypeGpuRecoveryAction as u64;

const WAIT_TIMEOUT: Duration = Duration::from_secs(5);
/// A wait that fails returns at once, so without a pause the thread would spin.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(200);

/// The thread that relays one GPU's error reports to the agent.
#[derive(Clone, Default)]
pub struct Listener {
    /// Why the reports do not reach us, while that is so.
    problem: Arc<Mutex<Option<Problem>>>,
}

impl Listener {
    pub fn start(gpu: Gpu, pci_address: String, outbox: Outbox) -> Result<Self, Problem> {
        let supported = gpu.supported_event_types().unwrap_or(0);
        let newer_types = supported & (GPU_UNAVAILABLE | RECOVERY_ACTION_CHANGED);
        let set =
            EventSet::of(gpu, XID | newer_types).map_err(|error| failure_to_listen(&error))?;
        let listener = Self::default();
        let in_thread = listener.clone();
        thread::spawn(move || in_thread.relay(&set, &pci_address, &outbox));
        Ok(listener)
    }

    pub fn problem(&self) -> Option<Problem> {
        self.lock_problem().clone()
    }

    fn lock_problem(&self) -> MutexGuard<'_, Option<Problem>> {
        self.problem.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn relay(&self, set: &EventSet, pci_address: &str, outbox: &Outbox) {
        loop {
            match set.wait(WAIT_TIMEOUT) {
                Ok(event) => {
                    *self.lock_problem() = None;
                    if let Some(fault) = fault_in(&event, pci_address) {
                        outbox.send(Update::Fault(fault));
                    }
                }
                Err(error) => {
                    *self.lock_problem() = match cause(&error) {
                        // A timeout is no failure, and the GPU's own reader reports its loss.
                        Cause::Timeout | Cause::GpuLost => None,
                        _ => Some(failure_to_listen(&error)),
                    };
                    thread::sleep(PAUSE_AFTER_ERROR);
                }
            }
        }
    }
}

fn failure_to_listen(error: &NvmlError) -> Problem {
    let detail = format!("NVML, Xid events: {error}");
    problem(Aspect::Telemetry, cause(error), detail)
}

fn fault_in(event: &Event, pci_address: &str) -> Option<FaultReport> {
    let xid = match event.kind {
        XID => Some(event.data as u32),
        RECOVERY_ACTION_CHANGED => Some(xid::RECOVERY_ACTION),
        GPU_UNAVAILABLE => None,
        _ => return None,
    };
    Some(FaultReport {
        pci_address: pci_address.into(),
        xid,
    })
}
