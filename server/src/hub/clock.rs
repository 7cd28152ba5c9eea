//! The agent's clocks.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tokio::time::Instant;

use crate::memory::Moment;

/// The agent's monotonic clock.
#[derive(Clone, Copy)]
pub struct Clock {
    started: Instant,
    uptime_at_start_ms: u64,
}

impl Clock {
    pub fn starting_at(uptime_ms: u64) -> Self {
        Self {
            started: Instant::now(),
            uptime_at_start_ms: uptime_ms,
        }
    }

    pub fn uptime_ms(&self) -> u64 {
        self.uptime_at_start_ms + self.started.elapsed().as_millis() as u64
    }

    pub fn instant_at(&self, uptime_ms: u64) -> Instant {
        self.started + Duration::from_millis(uptime_ms.saturating_sub(self.uptime_at_start_ms))
    }
}

/// The present, given the time on the monotonic clock.
pub fn moment_at(uptime_ms: u64) -> Moment {
    Moment {
        uptime_ms,
        unix_ms: unix_time_ms(),
    }
}

/// Milliseconds since 1970.
pub fn unix_time_ms() -> u64 {
    let since_1970 = SystemTime::now().duration_since(UNIX_EPOCH);
    since_1970.unwrap_or_default().as_millis() as u64
}
