//! The errors of each GPU that are worth remembering.

use std::collections::HashMap;

use gputopo_proto::v1::{
    Device, DeviceStatus, ErrorKind, Event, EventKind, LastingError, Slowdown,
};
use gputopo_shared::health::{MANY_CORRECTED_ERRORS, xid};
use gputopo_shared::topology::events::about_gpu;

use super::clearance::Clearance;
use super::moment::Moment;
use super::record::{GpuErrors, Witnesses};
use super::repairs::{self, Hold};
use crate::state::{Assembly, Incident, Insight, NodeState, What};

/// Xid 94 and the rise of the count that belongs to it reach the agent within this time of each other.
const CONTAINMENT_WINDOW_MS: u64 = 7000;
/// A warning describes this long a period. A GPU may well have been reset after a fatal error that
/// is older than this when the agent first learns of it.
const DAY_MS: u64 = 24 * 3600 * 1000;
/// Sound memory does not have this many corrected errors between two resets, however slowly they come.
const MANY_CORRECTED_SINCE_RESET: u64 = 1000;
/// A driver could otherwise fill the node with Xid numbers. Other errors have few kinds, and are always kept.
const MAX_WARNINGS: usize = 8;

#[derive(Default)]
pub struct ErrorKeeper {
    /// By PCI address, when the agent last learnt that a GPU had contained an error.
    contained_unix_ms: HashMap<String, u64>,
    /// By PCI address, when the agent last found a GPU reset. The kernel's log may be read after that.
    found_reset_unix_ms: HashMap<String, u64>,
}

impl ErrorKeeper {
    /// Ends the errors that have been repaired, notes the new ones, and gives each GPU its own.
    pub fn join(
        &mut self,
        records: &mut Vec<GpuErrors>,
        assembly: &mut Assembly,
        state: &mut NodeState,
        now: Moment,
    ) {
        let hold = Hold::of(&assembly.node);
        for (gpu, insight) in assembly.node.devices.iter_mut().zip(&assembly.insights) {
            let Some(record) = record_of(records, gpu) else {
                continue;
            };
            let mut repair = repairs::seen(record, gpu, &insight.totals, hold);
            let mut had_errors = !record.lasting.is_empty();
            if repair.is_some() {
                record.start_afresh();
            }
            if gpu.status() == DeviceStatus::Ok {
                record.uuid.clone_from(&gpu.uuid);
            }
            for incident in assembly
                .incidents
                .iter()
                .filter(|incident| incident.target.covers(gpu))
            {
                if self.note_incident(record, incident, now.unix_ms) {
                    repair = Some("its driver was loaded again");
                    had_errors = true;
                }
            }
            if let Some(evidence) = repair {
                assembly
                    .events
                    .extend(had_errors.then(|| about_gpu(gpu, repair_event(evidence))));
                state.forget_errors(&gpu.pci_address);
                gpu.recent_errors.clear();
            }
            if repairs::doubt_errors_around_unseen_reset(record, &insight.totals) {
                self.found_reset_unix_ms
                    .insert(gpu.pci_address.clone(), now.unix_ms);
            }
            // The rise that belongs to an Xid 94 cannot be seen until the count can be read.
            if let Some(at_ms) = self.contained_unix_ms.get_mut(&gpu.pci_address)
                && (gpu.status() != DeviceStatus::Ok || hold != Hold::Firm)
                && at_ms.abs_diff(now.unix_ms) < CONTAINMENT_WINDOW_MS
            {
                *at_ms = now.unix_ms;
            }
            self.note_uncorrected(record, insight.totals.uncorrected_errors, now.unix_ms);
            record.note_corrected(gpu, insight.totals.corrected_errors, now.unix_ms);
            record.note_fatal_pcie(insight.fatal_pcie_errors, now.unix_ms);
            record.note_heat(gpu, insight, now.unix_ms);
            record
                .lasting
                .retain(|error| !has_aged_out(error, now.unix_ms));
            repairs::note_witnesses(record, gpu, &insight.totals, hold);
            record.add_to(gpu);
        }
    }

    /// True when it has ended errors.
    fn note_incident(
        &mut self,
        record: &mut GpuErrors,
        incident: &Incident,
        now_unix_ms: u64,
    ) -> bool {
        let at_unix_ms = now_unix_ms.saturating_sub(incident.age_ms);
        let error = match &incident.what {
            What::DriverLoaded => {
                let before = record.lasting.len();
                // The clock may have been set back, so only a line from the past is placed by its time.
                record
                    .lasting
                    .retain(|error| incident.age_ms > 0 && error.last_unix_ms > at_unix_ms);
                return record.lasting.len() < before;
            }
            What::Cause(error) if record.lasting.iter().any(|known| known.xid == error.xid) => {
                return false;
            }
            What::Cause(error) | What::Error(error) => error,
        };
        if error.xid == Some(xid::CONTAINED_MEMORY_ERROR) {
            self.note_containment(record, now_unix_ms);
        }
        let found_reset = self.found_reset_unix_ms.get(&record.pci_address);
        let may_precede_reset =
            incident.age_ms > 0 && found_reset.is_some_and(|found_ms| at_unix_ms < *found_ms);
        let error = LastingError {
            inherited: error.fatal && (may_precede_reset || incident.age_ms > DAY_MS),
            ..error.clone()
        };
        record.add(error, at_unix_ms);
        false
    }

    fn note_containment(&mut self, record: &mut GpuErrors, at_unix_ms: u64) {
        self.contained_unix_ms
            .insert(record.pci_address.clone(), at_unix_ms);
        // The count may have been read a moment before the Xid came.
        let early = record.lasting.iter().position(|error| {
            error.kind() == ErrorKind::EccUncorrected
                && error.since_unix_ms.abs_diff(at_unix_ms) < CONTAINMENT_WINDOW_MS
        });
        if let Some(early) = early.map(|position| record.lasting.remove(position)) {
            record.add(
                warning(ErrorKind::EccContained, early.count),
                early.since_unix_ms,
            );
        }
    }

    /// The count is compared with the record's, so errors from while the agent was down count too.
    fn note_uncorrected(&self, record: &mut GpuErrors, count: Option<u64>, now_unix_ms: u64) {
        let Some(mut error) = rise(
            ErrorKind::EccUncorrected,
            &mut record.uncorrected_count,
            count,
        ) else {
            return;
        };
        let contained_at = self.contained_unix_ms.get(&record.pci_address);
        if contained_at.is_some_and(|at_ms| at_ms.abs_diff(now_unix_ms) < CONTAINMENT_WINDOW_MS) {
            error = warning(ErrorKind::EccContained, error.count);
        }
        record.add(error, now_unix_ms);
    }
}

fn warning(kind: ErrorKind, count: u64) -> LastingError {
    LastingError {
        kind: kind.into(),
        count,
        ..LastingError::default()
    }
}

/// Brings a count of fatal errors up to date, and gives the new ones. Those of the first reading
/// are inherited.
fn rise(kind: ErrorKind, known: &mut Option<u64>, now: Option<u64>) -> Option<LastingError> {
    let before = known.replace(now?);
    let count = now?.saturating_sub(before.unwrap_or(0));
    (count > 0).then(|| LastingError {
        fatal: true,
        inherited: before.is_none(),
        ..warning(kind, count)
    })
}

fn has_aged_out(error: &LastingError, now_unix_ms: u64) -> bool {
    let describes_a_period = matches!(
        error.kind(),
        ErrorKind::Xid | ErrorKind::Switch | ErrorKind::Reset
    );
    describes_a_period && !error.fatal && now_unix_ms.saturating_sub(error.last_unix_ms) > DAY_MS
}

impl GpuErrors {
    fn add(&mut self, new: LastingError, at_unix_ms: u64) {
        // Whatever was done while the GPU was released came before this error.
        self.witnesses.was_released &= !new.fatal;
        let known = self.lasting.iter_mut().find(|known| {
            known.kind == new.kind
                && known.xid == new.xid
                && known.fatal == new.fatal
                && known.inherited == new.inherited
        });
        if let Some(known) = known {
            known.count = known.count.saturating_add(new.count);
            known.last_unix_ms = at_unix_ms;
        } else if new.fatal || new.xid.is_none() || self.lasting.len() < MAX_WARNINGS {
            self.lasting.push(LastingError {
                since_unix_ms: at_unix_ms,
                last_unix_ms: at_unix_ms,
                ..new
            });
        }
    }

    fn count_of(&self, kind: ErrorKind) -> u64 {
        let error = self.lasting.iter().find(|error| error.kind() == kind);
        error.map_or(0, |error| error.count)
    }

    /// The figure is raised only when it has doubled, because each change is a write of the file.
    fn note_corrected(&mut self, gpu: &Device, total: Option<u64>, now_unix_ms: u64) {
        let Some(total) = total else { return };
        if std::mem::take(&mut self.awaits_corrected_count) || total < self.acknowledged_corrected {
            self.acknowledged_corrected = total;
        }
        let count = total - self.acknowledged_corrected;
        let has_had_burst = gpu.recent_errors.iter().any(|recent| {
            recent.kind() == ErrorKind::EccCorrected && recent.count >= MANY_CORRECTED_ERRORS
        });
        let known = self.count_of(ErrorKind::EccCorrected);
        if (has_had_burst || count >= MANY_CORRECTED_SINCE_RESET) && count / 2 > known {
            self.add(warning(ErrorKind::EccCorrected, count - known), now_unix_ms);
        }
    }

    fn note_fatal_pcie(&mut self, count: Option<u64>, now_unix_ms: u64) {
        if let Some(error) = rise(ErrorKind::PcieFatal, &mut self.fatal_pcie_count, count) {
            self.add(error, now_unix_ms);
        }
    }

    /// Any GPU cools down when its job ends. Only load shows whether its cooling has been repaired.
    fn note_heat(&mut self, gpu: &Device, insight: &Insight, now_unix_ms: u64) {
        if gpu
            .slowdowns()
            .any(|slowdown| slowdown == Slowdown::SevereHeat)
        {
            if self.count_of(ErrorKind::Overheated) == 0 {
                self.add(warning(ErrorKind::Overheated, 1), now_unix_ms);
            }
        } else if insight.is_cool_under_load {
            self.lasting
                .retain(|error| error.kind() != ErrorKind::Overheated);
        }
    }

    /// The counts that AMD's driver keeps cannot be cleared, so what an operator has cleared is hidden.
    fn add_to(&mut self, gpu: &mut Device) {
        gpu.lasting_errors.clone_from(&self.lasting);
        gpu.uncorrected_ecc_errors
            .take_if(|count| *count <= self.acknowledged_count);
        if gpu.status() == DeviceStatus::Ok {
            self.block_errors.clone_from(&gpu.block_errors);
            self.acknowledged_blocks
                .retain(|block| gpu.block_errors.contains(block));
        }
        gpu.block_errors
            .retain(|block| !self.acknowledged_blocks.contains(block));
    }

    /// The kernel's count of PCIe errors goes on through a reset.
    fn start_afresh(&mut self) {
        *self = Self {
            pci_address: std::mem::take(&mut self.pci_address),
            uuid: std::mem::take(&mut self.uuid),
            fatal_pcie_count: self.fatal_pcie_count,
            ..Self::default()
        };
    }
}

/// `None` for a GPU that has neither an address nor a UUID to be known by.
fn record_of<'a>(records: &'a mut Vec<GpuErrors>, gpu: &Device) -> Option<&'a mut GpuErrors> {
    if gpu.pci_address.is_empty() && gpu.uuid.is_empty() {
        return None;
    }
    let known = records.iter().position(|record| {
        record.pci_address == gpu.pci_address
            && (!gpu.pci_address.is_empty() || record.uuid == gpu.uuid)
    });
    let position = known.unwrap_or(records.len());
    if known.is_none() {
        records.push(GpuErrors {
            pci_address: gpu.pci_address.clone(),
            ..GpuErrors::default()
        });
    }
    records.get_mut(position)
}

fn repair_event(evidence: &str) -> Event {
    Event {
        kind: EventKind::GpuRepaired.into(),
        message: format!("its errors have ended: {evidence}"),
        ..Event::default()
    }
}

/// Ends the errors of all GPUs. The events have no index yet.
pub fn end_all(records: &mut Vec<GpuErrors>, evidence: &str) -> Vec<Event> {
    let mut events = Vec::new();
    for record in records
        .drain(..)
        .filter(|record| !record.lasting.is_empty())
    {
        let gpu = Device {
            uuid: record.uuid,
            pci_address: record.pci_address,
            ..Device::default()
        };
        events.push(about_gpu(&gpu, repair_event(evidence)));
    }
    events
}

/// The driver's counts stay as they are, so they are noted, and only errors beyond them count from now on.
pub fn acknowledge(records: &mut [GpuErrors], clearance: &Clearance) {
    for record in records
        .iter_mut()
        .filter(|record| clearance.covers(&record.pci_address))
    {
        record.lasting.retain(|error| {
            error.last_unix_ms > clearance.time_unix_ms && !clearance.agent_was_running
        });
        record.witnesses = Witnesses::default();
        record.acknowledged_count = record.uncorrected_count.unwrap_or(0);
        record.acknowledged_blocks.clone_from(&record.block_errors);
        record.awaits_corrected_count = true;
    }
}
