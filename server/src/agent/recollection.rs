//! The agent's memory, together with its file and the operator's requests to clear it.

use std::path::PathBuf;

use gputopo_proto::v1::{Event, EventKind, Subject, SubjectKind};
use gputopo_shared::health::Expectations;

use crate::hub::{Hub, moment_at, unix_time_ms};
use crate::memory::machine::Machine;
use crate::memory::store::Store;
use crate::memory::{Memory, clear};
use crate::state::{Assembly, NodeState};

pub struct Recollection {
    memory: Memory,
    store: Store,
    expectations: Expectations,
    /// The requests that have been acted on. Each is removed once the node shows it.
    finished_requests: Vec<clear::Request>,
}

impl Recollection {
    pub fn open(directory: PathBuf, machine: Machine, expectations: Expectations) -> Self {
        let store = Store::open(directory);
        Self {
            memory: Memory::new(store.record(), machine),
            store,
            expectations,
            finished_requests: Vec::new(),
        }
    }

    /// Gives the state and the hub what an earlier run has left for them.
    pub fn resume(&mut self, state: &mut NodeState, hub: &Hub) {
        state.resume_log_after(self.memory.record().log_position);
        let subject = Subject {
            kind: SubjectKind::Node.into(),
            ..Subject::default()
        };
        self.memory.keep_events(vec![Event {
            time_unix_ms: unix_time_ms(),
            kind: EventKind::AgentStarted.into(),
            message: format!("topod {} started", hub.agent.version),
            subject: Some(subject),
            ..Event::default()
        }]);
        hub.publish_history(&self.memory);
    }

    pub fn observe(&mut self, state: &mut NodeState, now_ms: u64) -> Assembly {
        self.memory.observe(state, moment_at(now_ms))
    }

    /// Adds the findings, and saves them before anybody is told.
    pub fn judge(&mut self, assembly: &mut Assembly, now_ms: u64) {
        assembly.node.memory_problem = self.store.problem().unwrap_or_default().into();
        self.memory
            .judge(assembly, &self.expectations, moment_at(now_ms));
        self.store.keep(self.memory.record());
    }

    pub fn publish(&mut self, assembly: Assembly, hub: &Hub) {
        hub.publish(assembly, &mut self.memory);
        // The history also changes when it turns out to be another machine's.
        hub.publish_history(&self.memory);
        self.store.keep(self.memory.record());
    }

    pub fn publish_events(&mut self, events: Vec<Event>, hub: &Hub) {
        hub.publish_events(events, &mut self.memory);
    }

    pub fn act_on_requests(&mut self, state: &mut NodeState, hub: &Hub) {
        let Some(directory) = self.store.directory() else {
            return;
        };
        for request in clear::waiting_requests(directory) {
            // A request that cannot be removed must not clear the faults that come after it.
            if !self.memory.record().clearances.contains(&request.clearance) {
                if request.clearance.pci_address.is_none() {
                    self.store.set_unreadable_file_aside(unix_time_ms());
                }
                self.memory
                    .clear(request.clearance.clone(), state, &hub.topology().node());
            }
            self.finished_requests.push(request);
        }
    }

    pub fn finish_requests(&mut self) {
        if !self.finished_requests.is_empty() {
            self.store.keep_now(self.memory.record());
        }
        self.finished_requests
            .drain(..)
            .for_each(clear::Request::finish);
    }

    pub fn close(mut self) {
        self.store.keep_now(self.memory.record());
    }
}
