//! The memory controller's error counts.

use std::path::Path;
use std::time::{Duration, Instant};

use gputopo_proto::v1::{Aspect, Cause, Device, DeviceTelemetry, EccCounters, Problem};

use crate::sources::notes::{Notes, problem};

/// Reads are few, because each sends a message to the firmware, or scans and clears registers.
const READ_INTERVAL: Duration = Duration::from_secs(5);
/// Newer drivers use the first name on bare-metal MI300 and MI350. The text is the same.
const FILES: [&str; 2] = ["ras/aca_umc", "ras/umc_err_count"];

#[derive(Default)]
pub struct Ecc {
    read_at: Option<Instant>,
    counts: Option<EccCounters>,
    /// Why the last read gave no counts.
    problems: Vec<Problem>,
    /// This outlasts a read that fails, which is no sign that the errors have gone.
    last_uncorrected: Option<u64>,
}

impl Ecc {
    /// Reads the counts again, if it is time to.
    pub fn refresh(&mut self, directory: &Path) {
        if self.read_at.is_some_and(|at| at.elapsed() < READ_INTERVAL) {
            return;
        }
        let mut notes = Notes::new(Aspect::Telemetry);
        self.counts = FILES
            .iter()
            .find_map(|file| notes.parsed(directory.join(file), parse));
        if let Some(uncorrected) = self.counts.and_then(|counts| counts.uncorrected) {
            self.last_uncorrected = Some(uncorrected);
        }
        self.problems = notes.problems;
        self.read_at = Some(Instant::now());
    }

    pub fn add_to_readings(&self, readings: &mut DeviceTelemetry) {
        readings.ecc = self.counts;
        readings.problems.extend_from_slice(&self.problems);
    }

    pub fn add_to_device(&self, device: &mut Device) {
        device.uncorrected_ecc_errors = self.last_uncorrected.filter(|count| *count > 0);
        if self.counts.is_none() {
            let cause = match self.problems.first() {
                Some(failure) => failure.cause(),
                None => Cause::NotSupported,
            };
            let detail = "the driver gives no ECC counts";
            device.problems.push(problem(Aspect::Ecc, cause, detail));
        }
    }
}

/// `None` while the counts are out of reach, when the file holds a sentence in their place.
fn parse(text: &str) -> Option<EccCounters> {
    let uncorrectable = count_after("ue:", text)?;
    // Deferred errors are uncorrectable ones that nothing has read yet.
    let deferred = count_after("de:", text).unwrap_or(0);
    Some(EccCounters {
        corrected: count_after("ce:", text),
        uncorrected: Some(uncorrectable.saturating_add(deferred)),
    })
}

fn count_after(key: &str, text: &str) -> Option<u64> {
    text.lines()
        .find_map(|line| line.strip_prefix(key)?.trim().parse().ok())
}
