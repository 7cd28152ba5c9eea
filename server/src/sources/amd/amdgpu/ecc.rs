//! The memory controller's error counts.

use std::path::Path;
use std::time::{Duration, Instant};

use gputopo_proto::v1::{Aspect, Cause, Device, DeviceTelemetry, EccCounters, Problem};

use crate::sources::notes::{Notes, problem};

/// Each read messages the firmware, or scans and clears registers.
const INTERVAL: Duration = Duration::from_secs(5);
/// Newer drivers use the first name on bare-metal MI300 and MI350. The text is the same.
const FILES: [&str; 2] = ["ras/aca_umc", "ras/umc_err_count"];

#[derive(Default)]
pub struct Ecc {
    read_at: Option<Instant>,
    counts: Option<EccCounters>,
    /// Why the last read gave no counts.
    problems: Vec<Problem>,
    /// A read that fails does not take errors back.
    last_uncorrected: Option<u64>,
}

impl Ecc {
    pub fn refresh(&mut self, directory: &Path) {
        if self.read_at.is_some_and(|at| at.elapsed() < INTERVAL) {
            return;
        }
        let mut notes = Notes::new(Aspect::Telemetry);
        self.counts = FILES
            .iter()
            .find_map(|file| notes.parsed(directory.join(file), parse));
        self.last_uncorrected = self
            .counts
            .and_then(|counts| counts.uncorrected)
            .or(self.last_uncorrected);
        self.problems = notes.problems;
        self.read_at = Some(Instant::now());
    }

    pub fn add_to_readings(&self, readings: &mut DeviceTelemetry) {
        readings.ecc = self.counts;
        readings.problems.extend(self.problems.iter().cloned());
    }

    pub fn add_to_device(&self, device: &mut Device) {
        device.uncorrected_ecc_errors = self.last_uncorrected.filter(|count| *count > 0);
        if self.counts.is_none() {
            let cause = self
                .problems
                .first()
                .map_or(Cause::NotSupported, Problem::cause);
            device.problems.push(problem(
                Aspect::Ecc,
                cause,
                "the driver gives no ECC counts",
            ));
        }
    }
}

/// The file holds a sentence while the counts are out of reach.
fn parse(text: &str) -> Option<EccCounters> {
    let count = |key| {
        text.lines()
            .find_map(|line| line.strip_prefix(key)?.trim().parse::<u64>().ok())
    };
    // Deferred errors are uncorrectable ones that nothing has read yet.
    let uncorrected = count("ue:")?.saturating_add(count("de:").unwrap_or(0));
    Some(EccCounters {
        corrected: count("ce:"),
        uncorrected: Some(uncorrected),
    })
}
