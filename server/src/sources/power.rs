//! Runtime power management. Reading a GPU wakes it, and restarts the timer that would suspend it.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use gputopo_proto::v1::{Aspect, Cause, DeviceTelemetry};

use crate::sources::notes::problem;
use crate::sources::protocol::{Poll, Report};
use crate::sources::sysfs;

/// How long an idle GPU is left unread. Drivers suspend a GPU after five idle seconds.
const REST: Duration = Duration::from_secs(12);
/// A GPU that stayed awake through a rest gets no other for this long. Something else may be
/// keeping it awake, and a rest then only hides its faults.
const PAUSE_AFTER_FAILED_REST: Duration = Duration::from_secs(300);

fn read_power_file(directory: &Path, name: &str) -> String {
    sysfs::read_text(&directory.join("power").join(name)).unwrap_or_default()
}

/// Whether the PCI device that has this directory is suspended, or about to be.
pub fn is_suspended(directory: &Path) -> bool {
    let status = read_power_file(directory, "runtime_status");
    matches!(status.as_str(), "suspended" | "suspending")
}

/// Many GPUs are allowed to suspend and never do, so only one that has done so counts.
fn is_known_to_suspend(directory: &Path) -> bool {
    let suspended_ms = read_power_file(directory, "runtime_suspended_time").parse::<u64>();
    suspended_ms.is_ok_and(|ms| ms > 0) && read_power_file(directory, "control") == "auto"
}

/// Says when one GPU is to be left alone.
pub struct Sleep {
    directory: PathBuf,
    /// When its last rest began, unless it has been suspended since.
    resting_since: Option<Instant>,
}

impl Sleep {
    pub fn of(pci_directory: PathBuf) -> Self {
        Self {
            directory: pci_directory,
            resting_since: None,
        }
    }

    /// The answer to a poll that must not reach the GPU. `None` when the GPU may be read.
    pub fn answer_in_its_place(&mut self, poll: &Poll) -> Option<Report> {
        if is_suspended(&self.directory) {
            // Whatever wakes the GPU will make it busy, so it is to be read again at once.
            self.resting_since = None;
            Some(report_of_suspended_gpu(poll))
        } else if self.began_rest_within(REST) {
            Some(Report::default())
        } else {
            None
        }
    }

    /// Begins a rest if the readings show an idle GPU that might suspend when left alone.
    pub fn note_readings(&mut self, readings: &DeviceTelemetry, poll: &Poll) {
        let is_idle = readings.utilization.and_then(|busy| busy.gpu_percent) == Some(0);
        let may_rest = is_idle && !self.began_rest_within(PAUSE_AFTER_FAILED_REST);
        // A rest begins only at a poll of the topology, so that links and health are read first.
        if poll.topology && may_rest && is_known_to_suspend(&self.directory) {
            self.resting_since = Some(Instant::now());
        }
    }

    fn began_rest_within(&self, period: Duration) -> bool {
        self.resting_since
            .is_some_and(|since| since.elapsed() < period)
    }
}

fn report_of_suspended_gpu(poll: &Poll) -> Report {
    let mut report = Report::default();
    if poll.telemetry {
        let detail = "the GPU is suspended, and a reading would wake it";
        report.set_telemetry(DeviceTelemetry {
            problems: vec![problem(Aspect::Telemetry, Cause::NotSupported, detail)],
            ..DeviceTelemetry::default()
        });
    }
    report
}

#[cfg(test)]
mod tests {
    use gputopo_proto::v1::Utilization;

    use super::*;

    #[test]
    fn a_gpu_that_stays_awake_through_its_rest_is_not_given_another() {
        let directory = tempfile::tempdir().unwrap();
        let power = directory.path().join("power");
        std::fs::create_dir(&power).unwrap();
        std::fs::write(power.join("control"), "auto").unwrap();
        std::fs::write(power.join("runtime_suspended_time"), "7").unwrap();
        let utilization = Some(Utilization {
            gpu_percent: Some(0),
            memory_percent: None,
        });
        let idle = DeviceTelemetry {
            utilization,
            ..DeviceTelemetry::default()
        };
        let poll = Poll {
            at_ms: 0,
            telemetry: true,
            topology: true,
        };

        let mut sleep = Sleep::of(directory.path().into());
        sleep.note_readings(&idle, &poll);
        assert!(sleep.resting_since.is_some());
        sleep.resting_since = Some(Instant::now() - REST);
        sleep.note_readings(&idle, &poll);
        assert!(sleep.answer_in_its_place(&poll).is_none());
    }
}
