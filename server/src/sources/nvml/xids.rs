//! The thread that waits for the driver's error reports.

use std::{thread, time::Duration};

use gputopo_proto::v1::{Aspect, Cause, Problem};
use nvml_wrapper::{Nvml, error::NvmlError};

use super::{
    Registered, Registry, cause,
    raw::{Gpu, XidSet},
};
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
        let unheard = |error: &NvmlError| {
            problem(Aspect::Telemetry, cause(error), format!("NVML, Xid events: {error}"))
        };
        // Each GPU that has been tried, and why it could not be added.
        let mut tried = Vec::<(Gpu, Option<Problem>)>::new();
        let mut wait_problem = None;
        loop {
            tried.retain(|(_, problem)| {
                problem.as_ref().is_none_or(|problem| problem.cause() != Cause::Failed)
            });
            let gpus = registry.lock().clone();
            for (index, &Registered { gpu, .. }) in &gpus {
                let earlier = tried.iter().find(|(other, _)| *other == gpu).cloned();
                let (_, problem) = earlier.unwrap_or_else(|| {
                    let set = set.as_ref().map_err(unheard);
                    let outcome = set.and_then(|set| set.add(gpu).map_err(|error| unheard(&error)));
                    tried.push((gpu, outcome.clone().err()));
                    (gpu, outcome.err())
                });
                let problem = problem.or(wait_problem.clone());
                registry.lock().entry(*index).and_modify(|gpu| gpu.xid_problem = problem);
            }
            wait_problem = None;
            match set.as_ref().map(|set| set.wait(WAIT_MS)) {
                Ok(Ok((gpu, code))) => {
                    if let Some((unit, _)) = gpus.iter().find(|(_, known)| known.gpu == gpu) {
                        outbox.send(Update::Xid(XidReport { unit: *unit, code }));
                    }
                }
                // With an empty set or a lost GPU the wait returns at once.
                Ok(Err(NvmlError::Timeout)) => thread::sleep(Duration::from_millis(10)),
                outcome => {
                    // One lost GPU says nothing of the others.
                    let error = outcome
                        .ok()
                        .and_then(Result::err)
                        .filter(|error| cause(error) != Cause::GpuLost);
                    wait_problem = error.filter(|_| !gpus.is_empty()).as_ref().map(unheard);
                    thread::sleep(Duration::from_millis(WAIT_MS.into()));
                }
            }
        }
    });
}
