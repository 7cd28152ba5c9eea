//! What shows that a GPU has been reset or replaced. No driver says so outright.

use gputopo_proto::v1::{Aspect, Device, DeviceStatus, Node, Recovery, SourceState};
use gputopo_shared::topology::status::has_problem;

use super::record::{GpuErrors, Totals};
use crate::state::DriverTotals;

/// Whether the agent has hold of its GPUs.
#[derive(Clone, Copy, PartialEq)]
pub enum Hold {
    Released,
    /// What is served of the GPUs may be from before they were released.
    Starting,
    Firm,
}

impl Hold {
    pub fn of(node: &Node) -> Self {
        let states: Vec<SourceState> = node.sources.iter().map(|source| source.state()).collect();
        if states.contains(&SourceState::Released) {
            Self::Released
        } else if states.contains(&SourceState::Starting) {
            Self::Starting
        } else {
            Self::Firm
        }
    }
}

fn has_fallen(before: Option<u64>, now: Option<u64>) -> bool {
    before.zip(now).is_some_and(|(before, now)| now < before)
}

fn have_restarted(before: Totals, now: &DriverTotals) -> bool {
    has_fallen(before.corrected_count, now.corrected_errors)
        || has_fallen(before.energy_millijoules, now.energy_millijoules)
}

/// Follows a counter in steps of doubling, because each change is a write of the file.
fn follow(known: &mut Option<u64>, now: Option<u64>) {
    if now.is_some_and(|now| known.is_none_or(|known| now < known || now / 2 > known)) {
        *known = now;
    }
}

/// A GPU that was reset while the agent could not read it may have had its errors before or after that.
/// This gives true when it finds such a reset.
pub fn doubt_errors_around_unseen_reset(record: &mut GpuErrors, totals: &DriverTotals) -> bool {
    let was_reset = have_restarted(record.earlier_totals, totals)
        && record.witnesses.totals == Totals::default();
    if was_reset {
        for error in record.lasting.iter_mut().filter(|error| error.fatal) {
            error.inherited = true;
        }
    }
    follow(
        &mut record.earlier_totals.corrected_count,
        totals.corrected_errors,
    );
    follow(
        &mut record.earlier_totals.energy_millijoules,
        totals.energy_millijoules,
    );
    was_reset
}

fn asks_for_reset(gpu: &Device) -> bool {
    matches!(
        gpu.recovery(),
        Recovery::Reset | Recovery::BusReset | Recovery::Reboot | Recovery::RowRemap
    )
}

/// What shows that the GPU has been repaired, if anything does.
pub fn seen(
    record: &GpuErrors,
    gpu: &Device,
    totals: &DriverTotals,
    hold: Hold,
) -> Option<&'static str> {
    if gpu.status() != DeviceStatus::Ok {
        return None;
    }
    let witnesses = &record.witnesses;
    let needs_nothing = gpu.recovery.is_none() && !has_problem(gpu, Aspect::Recovery);
    let still_counts_errors = totals.uncorrected_errors.or(record.uncorrected_count) > Some(0);
    let looks_fresh = needs_nothing && !still_counts_errors;
    let could_show_reset = witnesses.totals.corrected_count > Some(0);
    if !record.uuid.is_empty() && record.uuid != gpu.uuid {
        Some("another GPU is in its slot")
    } else if has_fallen(record.uncorrected_count, totals.uncorrected_errors)
        || have_restarted(witnesses.totals, totals)
    {
        Some("the driver's counters have started again")
    } else if witnesses.driver_asked_for_reset && looks_fresh {
        Some("the driver no longer asks for a reset")
    } else if witnesses.was_released && hold == Hold::Firm && looks_fresh && !could_show_reset {
        // An operator releases the GPUs in order to reset them, and a count of 0 cannot fall.
        Some("it was released for a reset, and answers again")
    } else {
        None
    }
}

pub fn note_witnesses(record: &mut GpuErrors, gpu: &Device, totals: &DriverTotals, hold: Hold) {
    let witnesses = &mut record.witnesses;
    if record.lasting.is_empty() {
        return *witnesses = Default::default();
    }
    // The first reading will do, and following each would write the file every second.
    let first = &mut witnesses.totals;
    first.corrected_count = first.corrected_count.or(totals.corrected_errors);
    first.energy_millijoules = first.energy_millijoules.or(totals.energy_millijoules);
    witnesses.driver_asked_for_reset |= asks_for_reset(gpu);
    witnesses.was_released |= hold == Hold::Released;
}
