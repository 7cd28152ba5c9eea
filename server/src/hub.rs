//! One node as it is served: the latest topology, sample and events, ready for any number of
//! readers. Hardware and simulation both publish here.

mod changes;
mod event_log;
mod pace;
mod sample;
mod topology;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use gputopo_proto::v1::*;
use tokio::sync::watch;
use tokio::time::Instant;

pub use event_log::{EventLog, EventReader};
pub use pace::Pace;
pub use sample::{Sample, Selection};
pub use topology::Topology;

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

fn unix_time_ms() -> u64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .map_or(0, |since| since.as_millis() as u64)
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct Hub {
    pub agent: Agent,
    pub clock: Clock,
    pub pace: Pace,
    pub topology: watch::Sender<Arc<Topology>>,
    pub sample: watch::Sender<Arc<Sample>>,
    pub events: watch::Sender<EventLog>,
    /// By GPU index.
    fabric_counters: Mutex<Arc<Vec<Vec<FabricCounterSet>>>>,
    oldest_reading_ms: Mutex<Option<u64>>,
}

impl Hub {
    pub fn new(hostname: String, origin: Origin, clock: Clock) -> Arc<Self> {
        let agent = Agent {
            hostname,
            version: env!("CARGO_PKG_VERSION").into(),
            origin: origin.into(),
            epoch: fastrand::u64(1..),
        };
        Arc::new(Self {
            clock,
            pace: Pace::default(),
            topology: watch::Sender::default(),
            sample: watch::Sender::default(),
            events: watch::Sender::new(EventLog::new(agent.epoch)),
            fabric_counters: Mutex::default(),
            oldest_reading_ms: Mutex::default(),
            agent,
        })
    }

    pub fn topology(&self) -> Arc<Topology> {
        self.topology.borrow().clone()
    }

    pub fn fabric_counters(&self) -> Arc<Vec<Vec<FabricCounterSet>>> {
        lock(&self.fabric_counters).clone()
    }

    pub fn freshness(&self) -> Option<Freshness> {
        let uptime_ms = self.clock.uptime_ms();
        let age_ms =
            lock(&self.oldest_reading_ms).map_or(0, |at_ms| uptime_ms.saturating_sub(at_ms));
        Some(Freshness {
            uptime_ms,
            age_ms,
            stale: self.topology.borrow().is_stale,
        })
    }

    pub fn set_oldest_reading(&self, at_ms: Option<u64>) {
        *lock(&self.oldest_reading_ms) = at_ms;
    }

    /// Does nothing if the node is as it was. With `announce`, what changed also becomes events.
    pub fn publish_node(&self, mut node: Node, is_stale: bool, announce: bool) {
        node.agent = Some(self.agent.clone());
        let before = self.topology();
        let Some(topology) = before.succeeded_by(&node, is_stale) else {
            return;
        };
        let events = if announce {
            changes::events_between(&before.node(), &node)
        } else {
            Vec::new()
        };
        self.topology.send_replace(Arc::new(topology));
        self.publish_events(events);
    }

    pub fn publish_events(&self, events: Vec<Event>) {
        if !events.is_empty() {
            self.events
                .send_modify(|log| log.append(events, unix_time_ms()));
        }
    }

    /// `at_ms` is the moment that the sample was due.
    pub fn publish_sample(&self, at_ms: u64, devices: Vec<DeviceTelemetry>) {
        self.sample
            .send_replace(Arc::new(Sample::new(at_ms, unix_time_ms(), devices)));
    }

    pub fn publish_fabric_counters(&self, counters: Vec<Vec<FabricCounterSet>>) {
        let mut current = lock(&self.fabric_counters);
        if **current != counters {
            *current = Arc::new(counters);
        }
    }
}
