//! How long a unit may hang or fail before a fresh collector is tried.

use std::time::Duration;

use gputopo_shared::runtime::backoff::Backoff;
use tokio::time::Instant;

const FIRST_PATIENCE: Duration = Duration::from_secs(5);
const LONGEST_PATIENCE: Duration = Duration::from_secs(120);

/// After this long without trouble, a supervisor's waits start from their shortest again.
pub const CALM: Duration = Duration::from_secs(240);

/// It doubles for as long as fresh collectors do not help.
pub struct Patience {
    backoff: Backoff,
    /// When a collector was last started, whether to replace another or to run beside it.
    tried_at: Instant,
}

impl Patience {
    pub fn new() -> Self {
        Self {
            backoff: Backoff::new(FIRST_PATIENCE, LONGEST_PATIENCE),
            tried_at: Instant::now(),
        }
    }

    pub fn limit(&self) -> Duration {
        self.backoff.current()
    }

    pub fn reset_if_calm(&mut self) {
        if self.tried_at.elapsed() > CALM {
            self.backoff.reset();
        }
    }

    /// Whether it is time for a fresh collector. Trouble counts only from the last try on.
    pub fn is_exhausted_by(&self, trouble: Duration) -> bool {
        trouble.min(self.tried_at.elapsed()) > self.limit()
    }

    pub fn note_try(&mut self) {
        self.tried_at = Instant::now();
    }

    pub fn double(&mut self) {
        self.backoff.next_wait();
    }
}
