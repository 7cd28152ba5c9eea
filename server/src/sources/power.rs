//! Runtime power management. Reading a GPU wakes it, and restarts the timer that would suspend it.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use gputopo_proto::v1::{Aspect, Cause, DeviceTelemetry};

use super::{problem, sysfs};
use crate::collector::protocol::{Poll, Report};

/// Drivers suspend a GPU after five idle seconds.
const REST: Duration = Duration::from_secs(12);

fn power_file(directory: &Path, name: &str) -> String {
    sysfs::read_text(&directory.join("power").join(name)).unwrap_or_default()
}

/// `directory` is a PCI device's.
pub fn is_suspended(directory: &Path) -> bool {
    matches!(power_file(directory, "runtime_status").as_str(), "suspended" | "suspending")
}

/// Many GPUs are allowed to suspend and never do, so only one that has done so counts.
fn is_known_to_suspend(directory: &Path) -> bool {
    let suspended_ms = power_file(directory, "runtime_suspended_time").parse::<u64>();
    suspended_ms.is_ok_and(|ms| ms > 0) && power_file(directory, "control") == "auto"
}

/// Says when one GPU is to be left alone.
pub struct Sleep {
    directory: PathBuf,
    resting_since: Option<Instant>,
}

impl Sleep {
    pub fn of(directory: PathBuf) -> Self {
        Self { directory, resting_since: None }
    }

    /// The answer to a poll that must not reach the GPU. `None` when the GPU may be read.
    pub fn answer_in_its_place(&mut self, poll: &Poll) -> Option<Report> {
        let mut report = Report::default();
        if !is_suspended(&self.directory) {
            return self.resting_since.filter(|since| since.elapsed() < REST).map(|_| report);
        }
        // Whatever wakes it will make it busy.
        self.resting_since = None;
        if poll.telemetry {
            let detail = "the GPU is suspended, and a reading would wake it";
            report.set_telemetry(DeviceTelemetry {
                problems: vec![problem(Aspect::Telemetry, Cause::NotSupported, detail)],
                ..DeviceTelemetry::default()
            });
        }
        Some(report)
    }

    /// An idle GPU that can suspend gets the quiet that it needs to do so.
    pub fn note_readings(&mut self, readings: &DeviceTelemetry) {
        let is_idle = readings.utilization.and_then(|busy| busy.gpu_percent) == Some(0);
        self.resting_since = (is_idle && is_known_to_suspend(&self.directory)).then(Instant::now);
    }
}
