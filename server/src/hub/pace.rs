//! When subscribers need samples. Each needs them at the multiples of its period on the hub's
//! clock, so that any number with one period cost as much as one.

use std::collections::BTreeMap;
use std::sync::Mutex;

use tokio::sync::Notify;

use super::lock::lock;

#[derive(Default)]
pub struct Pace {
    subscribers_by_period_ms: Mutex<BTreeMap<u64, usize>>,
    changed: Notify,
}

impl Pace {
    pub fn join(&self, period_ms: u64) {
        *lock(&self.subscribers_by_period_ms)
            .entry(period_ms)
            .or_default() += 1;
        self.changed.notify_one();
    }

    pub fn leave(&self, period_ms: u64) {
        lock(&self.subscribers_by_period_ms).retain(|period, subscribers| {
            *subscribers -= usize::from(*period == period_ms);
            *subscribers > 0
        });
    }

    pub fn is_idle(&self) -> bool {
        lock(&self.subscribers_by_period_ms).is_empty()
    }

    /// Completes when a subscriber has joined.
    pub async fn changed(&self) {
        self.changed.notified().await;
    }

    /// The first moment past `after_ms` at which a subscriber, or the idle period, wants a sample.
    pub fn next_due_ms(&self, after_ms: u64, idle_period_ms: u64) -> u64 {
        let subscribers = lock(&self.subscribers_by_period_ms);
        let due = subscribers
            .keys()
            .map(|period_ms| next_multiple_past(after_ms, *period_ms));
        due.fold(next_multiple_past(after_ms, idle_period_ms), u64::min)
    }
}

fn next_multiple_past(after_ms: u64, period_ms: u64) -> u64 {
    (after_ms + 1).next_multiple_of(period_ms)
}
