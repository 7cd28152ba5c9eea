//! The thread that waits for the driver's error reports.

use std::{thread, time::Duration};

use gputopo_proto::v1::Aspect;
use nvml_wrapper::{Nvml, error::NvmlError};

use super::{Registry, cause, raw::XidSet};
use crate::collector::{
    child::Outbox,
    protocol::{Update, XidReport},
};
use crate::sources::problem;

/// Also how soon a GPU that has just answered is listened to.
const WAIT_MS: u32 = 200;

pub fn watch(nvml: &'static Nvml, registry: &'static Registry, outbox: Outbox) {
    thread::spawn(move || {
        let set = XidSet::new(nvml);
        let mut added = Vec::new();
        loop {
            let gpus = registry.lock().clone();
            for (index, registered) in &gpus {
                if added.contains(&registered.gpu) {
                    continue;
                }
                added.push(registered.gpu);
                let unheard = |error: &NvmlError| {
                    problem(Aspect::Telemetry, cause(error), format!("NVML, Xid events: {error}"))
                };
                let outcome = set
                    .as_ref()
                    .map_err(unheard)
                    .and_then(|set| set.add(registered.gpu).map_err(|error| unheard(&error)));
                registry.lock().entry(*index).and_modify(|gpu| gpu.xid_problem = outcome.err());
            }
            match set.as_ref().map(|set| set.wait(WAIT_MS)) {
                Ok(Ok((gpu, code))) => {
                    if let Some((unit, _)) = gpus.iter().find(|(_, known)| known.gpu == gpu) {
                        outbox.send(Update::Xid(XidReport { unit: *unit, code }));
                    }
                }
                // With an empty set or a lost GPU the wait returns at once.
                Ok(Err(NvmlError::Timeout)) => thread::sleep(Duration::from_millis(10)),
                _ => thread::sleep(Duration::from_millis(WAIT_MS.into())),
            }
        }
    });
}
