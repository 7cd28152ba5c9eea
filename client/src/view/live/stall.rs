//! What makes a view current again after this process has stood still.
//!
//! The agents' messages have waited in their sockets meanwhile, so one that is read now may be old,
//! and have news behind it. The agent's own clock tells when it was sent.

use std::time::Duration;

use gputopo_proto::v1::WatchTopologyResponse;
use tokio::time::Instant;

use crate::transport::streams::HEARTBEAT_MS;

/// A view that nobody has looked after for this long is no longer current.
pub(crate) const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// An agent's uptime, as it was at one moment of ours.
#[derive(Clone, Copy)]
pub(super) struct AgentClock {
    uptime: Duration,
    read_at: Instant,
}

impl AgentClock {
    /// `None` if the message does not tell the time.
    pub fn read(message: &WatchTopologyResponse, now: Instant) -> Option<Self> {
        Some(Self {
            uptime: Duration::from_millis(message.freshness?.uptime_ms),
            read_at: now,
        })
    }

    /// Whether this reading was sent after `woke_at`, going by one from before the stall.
    pub fn is_after(self, woke_at: Instant, before: Self) -> bool {
        let until_waking = woke_at.duration_since(before.read_at);
        // An agent whose clock stands still must not hold the view up for ever.
        let is_overdue = self.read_at > woke_at + Duration::from_millis(HEARTBEAT_MS.into());
        is_overdue || self.uptime >= before.uptime.saturating_add(until_waking)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_message_that_was_sent_after_the_stall_is_current() {
        let start = Instant::now();
        let clock = |uptime_seconds, read_after_seconds| AgentClock {
            uptime: Duration::from_secs(uptime_seconds),
            read_at: start + Duration::from_secs(read_after_seconds),
        };
        let before = clock(100, 0);
        let woke_at = start + Duration::from_secs(12);

        assert!(!clock(105, 12).is_after(woke_at, before));
        assert!(!clock(110, 13).is_after(woke_at, before));
        assert!(clock(115, 15).is_after(woke_at, before));
        assert!(clock(100, 18).is_after(woke_at, before));
    }
}
