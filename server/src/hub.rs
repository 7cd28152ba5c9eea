//! One node as it is served: the latest topology, sample and events, ready for any number of readers.

mod changes;
mod clock;
mod event_log;
mod lock;
mod log_line;
mod pace;
mod sample;
mod topology;

use std::sync::{Arc, Mutex};

use gputopo_proto::v1::{Agent, DeviceTelemetry, Event, FabricCounterSet, Freshness, Origin};
use tokio::sync::watch;

use crate::memory::Memory;
use crate::memory::history::History;
use crate::sources::protocol::CounterReport;
use crate::state::Assembly;
pub use clock::{Clock, moment_at, unix_time_ms};
pub use event_log::{EventLog, EventReader};
use lock::lock;
pub use pace::Pace;
pub use sample::{Sample, Selection};
pub use topology::{FabricCounters, Topology};

pub struct Hub {
    pub agent: Agent,
    pub clock: Clock,
    pub pace: Pace,
    pub topology: watch::Sender<Arc<Topology>>,
    pub sample: watch::Sender<Arc<Sample>>,
    pub events: watch::Sender<EventLog>,
    fabric_counters: Mutex<FabricCounters>,
    host_counters: Mutex<CounterReport>,
    history: Mutex<History>,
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
            host_counters: Mutex::default(),
            history: Mutex::default(),
            oldest_reading_ms: Mutex::default(),
            agent,
        })
    }

    pub fn topology(&self) -> Arc<Topology> {
        self.topology.borrow().clone()
    }

    pub fn fabric_counters(&self) -> FabricCounters {
        lock(&self.fabric_counters).clone()
    }

    pub fn freshness(&self) -> Freshness {
        let uptime_ms = self.clock.uptime_ms();
        let oldest_ms = lock(&self.oldest_reading_ms).unwrap_or(uptime_ms);
        Freshness {
            uptime_ms,
            age_ms: uptime_ms.saturating_sub(oldest_ms),
            stale: self.topology.borrow().is_stale,
        }
    }

    pub fn set_oldest_reading(&self, at_ms: Option<u64>) {
        *lock(&self.oldest_reading_ms) = at_ms;
    }

    /// Makes a new revision if the node has changed. What changed becomes events, before those of the assembly.
    pub fn publish(&self, assembly: Assembly, memory: &mut Memory) {
        let mut node = assembly.node;
        node.agent = Some(self.agent.clone());
        let last = self.topology();
        let before = last.node();
        if before != node {
            // The first revision is no change from anything.
            if last.revision > 0 {
                self.publish_events(changes::events_between(&before, &node), memory);
            }
            let mut next = last.next(before, node);
            next.is_stale = assembly.is_stale;
            self.topology.send_replace(Arc::new(next));
        }
        self.publish_events(assembly.events, memory);
    }

    /// The memory keeps them.
    pub fn publish_events(&self, mut events: Vec<Event>, memory: &mut Memory) {
        if events.is_empty() {
            return;
        }
        let now_unix_ms = unix_time_ms();
        for event in events.iter_mut().filter(|event| event.time_unix_ms == 0) {
            event.time_unix_ms = now_unix_ms;
        }
        // A simulated fleet has too many events to log.
        if self.agent.origin() == Origin::Hardware {
            events.iter().for_each(log_line::write);
        }
        memory.keep_events(events.clone());
        self.publish_history(memory);
        self.events.send_modify(|log| log.append(events));
    }

    pub fn publish_history(&self, memory: &Memory) {
        *lock(&self.history) = memory.record().history.clone();
    }

    pub fn history(&self) -> History {
        lock(&self.history).clone()
    }

    pub fn publish_host_counters(&self, counters: &CounterReport) {
        lock(&self.host_counters).clone_from(counters);
    }

    pub fn host_counters(&self) -> CounterReport {
        lock(&self.host_counters).clone()
    }

    /// `at_ms` is the moment that the sample was due.
    pub fn publish_sample(&self, at_ms: u64, devices: Vec<DeviceTelemetry>) {
        let sample = Sample::new(at_ms, unix_time_ms(), devices);
        self.sample.send_replace(Arc::new(sample));
    }

    /// The counters are by GPU index.
    pub fn publish_fabric_counters(&self, counters: Vec<Vec<FabricCounterSet>>) {
        let mut current = lock(&self.fabric_counters);
        if **current != counters {
            *current = Arc::new(counters);
        }
    }
}
