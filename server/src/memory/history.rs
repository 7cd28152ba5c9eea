//! Past events, for the operator who asks what happened last night.

use std::sync::Arc;

use gputopo_proto::v1::{Event, EventKind};
use gputopo_shared::health::xid;
use serde::{Deserialize, Serialize};

const MAX_EVENTS: usize = 512;
/// Routine events may fill this many places before they begin to push out only each other.
const MAX_ROUTINE_EVENTS: usize = MAX_EVENTS / 4;

/// It is cheap to clone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct History {
    /// Oldest first.
    pub events: Arc<Vec<Event>>,
    /// The time of the latest event that had to go.
    pub dropped_until_unix_ms: Option<u64>,
}

/// Whether a sound node with faulty jobs can have any number of them.
fn is_routine(event: &Event) -> bool {
    let is_harmless_xid = event.xid.as_ref().is_some_and(|xid| !xid::is_fatal(xid));
    is_harmless_xid
        || matches!(
            event.kind(),
            EventKind::EccCorrected | EventKind::LinkErrors
        )
}

impl History {
    /// The events of the agent's present run.
    pub fn since_last_start(&self) -> Self {
        let start = self
            .events
            .iter()
            .rposition(|event| event.kind() == EventKind::AgentStarted);
        Self {
            events: Arc::new(self.events[start.unwrap_or(0)..].to_vec()),
            dropped_until_unix_ms: None,
        }
    }

    pub fn notable(&self) -> impl Iterator<Item = &Event> {
        self.events.iter().filter(|event| !is_routine(event))
    }

    pub fn add(&mut self, mut event: Event) {
        event.sequence = 0;
        if let Some(finding) = &mut event.finding {
            finding.expected = String::new();
            finding.action = String::new();
        }
        let events = Arc::make_mut(&mut self.events);
        // A line of the kernel's log can be older than the events that are kept.
        let place = events.partition_point(|kept| kept.time_unix_ms <= event.time_unix_ms);
        events.insert(place, event);
        if events.len() > MAX_EVENTS {
            let has_too_much_routine =
                events.iter().filter(|kept| is_routine(kept)).count() > MAX_ROUTINE_EVENTS;
            let oldest = events
                .iter()
                .position(|kept| is_routine(kept) == has_too_much_routine);
            let dropped = events.remove(oldest.unwrap_or(0));
            self.dropped_until_unix_ms = self.dropped_until_unix_ms.max(Some(dropped.time_unix_ms));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn xid_at(time_unix_ms: u64, code: u32) -> Event {
        Event {
            time_unix_ms,
            xid: Some(xid::describe(code)),
            ..Event::default()
        }
    }

    #[test]
    fn a_storm_of_routine_events_pushes_out_no_grave_one() {
        let mut history = History::default();
        history.add(xid_at(1, 79));
        for time_unix_ms in 2..=2000 {
            history.add(xid_at(time_unix_ms, 13));
        }
        assert_eq!(history.events.len(), MAX_EVENTS);
        assert_eq!(history.events[0], xid_at(1, 79));
        assert_eq!(
            history.dropped_until_unix_ms,
            Some(history.events[1].time_unix_ms - 1)
        );
    }
}
