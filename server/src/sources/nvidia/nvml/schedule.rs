//! When to read again what rarely changes.

use std::time::{Duration, Instant};

use crate::sources::notes::Notes;

const FIRST_RETRY: Duration = Duration::from_secs(2);
/// The GPUs of a node take their turns this far apart, so that their reads make no burst.
const STAGGER: Duration = Duration::from_secs(3);

pub struct Schedule {
    interval: Duration,
    /// This is added once, to the first full interval.
    offset: Duration,
    /// How long to wait after the next failure.
    retry: Duration,
    due: Instant,
}

impl Schedule {
    /// A schedule whose first read is due at once.
    pub fn new(interval: Duration, gpu_index: u32) -> Self {
        Self {
            interval,
            offset: STAGGER * gpu_index,
            retry: FIRST_RETRY,
            due: Instant::now(),
        }
    }

    pub fn is_due(&self) -> bool {
        self.due <= Instant::now()
    }

    /// Sets the time of the next read, from the notes of the one just made.
    pub fn record(&mut self, notes: &Notes) {
        if notes.has_failures() {
            self.failed();
        } else {
            self.retry = FIRST_RETRY;
            self.wait_full_interval();
        }
    }

    /// Schedules a retry. Some calls fail for good, so the wait doubles until it is the usual one.
    pub fn failed(&mut self) {
        if self.retry >= self.interval {
            self.wait_full_interval();
        } else {
            self.due = Instant::now() + self.retry;
            self.retry *= 2;
        }
    }

    fn wait_full_interval(&mut self) {
        self.due = Instant::now() + self.interval + std::mem::take(&mut self.offset);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lasting_failure_ends_at_the_usual_interval() {
        let mut schedule = Schedule::new(Duration::from_secs(30), 1);
        let waits = [(); 6].map(|()| {
            let before = Instant::now();
            schedule.failed();
            (schedule.due - before).as_secs()
        });
        assert_eq!(waits, [2, 4, 8, 16, 33, 30]);
    }
}
