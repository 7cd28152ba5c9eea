//! Waits between tries, which grow while the tries keep failing.

use std::time::Duration;

/// A wait that doubles each time that it is taken, up to a limit.
#[derive(Clone, Debug)]
pub struct Backoff {
    shortest: Duration,
    longest: Duration,
    current: Duration,
}

impl Backoff {
    /// Waits that begin at `shortest`, and stop growing at `longest`.
    pub const fn new(shortest: Duration, longest: Duration) -> Self {
        Self {
            shortest,
            longest,
            current: shortest,
        }
    }

    /// The wait that [`Self::next_wait`] would give.
    pub fn current(&self) -> Duration {
        self.current
    }

    /// Gives the current wait, and makes the next one longer.
    pub fn next_wait(&mut self) -> Duration {
        let wait = self.current;
        self.current = wait.saturating_mul(2).min(self.longest);
        wait
    }

    /// A random time from half of [`Self::next_wait`] to all of it, so that clients which failed
    /// together do not come back together.
    pub fn next_wait_with_jitter(&mut self) -> Duration {
        let wait = self.next_wait();
        wait - (wait / 2).mul_f64(fastrand::f64())
    }

    /// Starts again from the shortest wait.
    pub fn reset(&mut self) {
        self.current = self.shortest;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    const BACKOFF: Backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(5));

    #[test]
    fn waits_double_up_to_the_limit_and_start_again_after_a_reset() {
        let mut backoff = BACKOFF;
        let waits_ms: Vec<_> = (0..7).map(|_| backoff.next_wait().as_millis()).collect();
        assert_eq!(waits_ms, [200, 400, 800, 1600, 3200, 5000, 5000]);

        backoff.reset();
        assert_eq!(backoff.next_wait(), Duration::from_millis(200));
    }

    #[test]
    fn a_wait_without_a_real_limit_does_not_overflow() {
        let mut backoff = Backoff::new(Duration::from_secs(1), Duration::MAX);
        for _ in 0..100 {
            backoff.next_wait_with_jitter();
        }
        assert_eq!(backoff.current(), Duration::MAX);
    }

    #[test]
    fn jitter_spreads_waits_over_the_upper_half_of_each_step() {
        let mut backoff = BACKOFF;
        let mut waits = BTreeSet::new();
        for _ in 0..1000 {
            let step = backoff.current();
            let wait = backoff.next_wait_with_jitter();
            assert!((step / 2..=step).contains(&wait), "{wait:?} of {step:?}");
            waits.insert(wait);
        }
        assert!(waits.len() > 900);
    }
}
