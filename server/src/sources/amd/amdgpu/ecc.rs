//! A GPU's counts of errors.

use std::path::Path;
use std::time::{Duration, Instant};

use gputopo_proto::v1::{Aspect, Cause, Device, DeviceTelemetry, EccCounters, Problem};

use super::ras::{self, Ras};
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
    other_blocks: Ras,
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
            .find_map(|file| notes.parsed(directory.join(file), ras::parse_counts));
        if let Some(uncorrected) = self.counts.and_then(|counts| counts.uncorrected) {
            self.last_uncorrected = Some(uncorrected);
        }
        self.other_blocks.read(&directory.join("ras"));
        self.problems = notes.problems;
        self.read_at = Some(Instant::now());
    }

    pub fn add_to_readings(&self, readings: &mut DeviceTelemetry) {
        readings.ecc = self.counts;
        readings.problems.extend_from_slice(&self.problems);
    }

    pub fn add_to_device(&self, device: &mut Device) {
        device.uncorrected_ecc_errors = self.last_uncorrected.filter(|count| *count > 0);
        self.other_blocks.add_to(device);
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
