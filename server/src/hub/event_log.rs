//! The latest events, and each reader's place among them.

use std::collections::{BTreeMap, VecDeque};

use gputopo_proto::v1::{Device, Event, EventBatch, EventCursor, EventKind};
use gputopo_shared::ids::gpu_set::GpuSet;
use gputopo_shared::topology::events::gpu_of;
use prost::Message;

const CAPACITY: usize = 1024;
/// Clients refuse a message of over 256 KiB, and a batch shares its message with the node.
const MAX_BATCH_BYTES: usize = 64 * 1024;
/// A driver could otherwise fill our memory with Xid numbers.
const MAX_SERIES: usize = 4096;

/// The events that one total counts. It holds no GPU index, because indexes shift when a missing
/// GPU appears.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct EventSeries {
    pci_address: String,
    uuid: String,
    pub kind: EventKind,
    pub xid: Option<u32>,
}

impl EventSeries {
    fn of(event: &Event) -> Self {
        Self {
            pci_address: event.pci_address.clone(),
            uuid: event.uuid.clone(),
            kind: event.kind(),
            xid: event.xid.as_ref().map(|xid| xid.code),
        }
    }

    pub fn is_about(&self, gpu: &Device) -> bool {
        self.pci_address == gpu.pci_address && self.uuid == gpu.uuid
    }
}

pub struct EventLog {
    epoch: u64,
    last_sequence: u64,
    events: VecDeque<Event>,
    /// How many events about GPUs each series has had so far.
    pub totals: BTreeMap<EventSeries, u64>,
}

impl EventLog {
    pub(super) fn new(epoch: u64) -> Self {
        Self {
            epoch,
            last_sequence: 0,
            events: VecDeque::new(),
            totals: Default::default(),
        }
    }

    pub(super) fn append(&mut self, events: Vec<Event>) {
        for event in events {
            self.last_sequence += 1;
            self.count(&event);
            if self.events.len() == CAPACITY {
                self.events.pop_front();
            }
            self.events.push_back(Event {
                sequence: self.last_sequence,
                ..event
            });
        }
    }

    fn count(&mut self, event: &Event) {
        let series = EventSeries::of(event);
        let has_room = self.totals.len() < MAX_SERIES || self.totals.contains_key(&series);
        if has_room && gpu_of(event).is_some() {
            let count = if event.xid.is_some() {
                event.count.unwrap_or(1)
            } else {
                1
            };
            *self.totals.entry(series).or_default() += count;
        }
    }

    /// A reader that goes on from `resume`, or from now.
    pub fn reader(&self, resume: Option<EventCursor>) -> EventReader {
        match resume {
            None => EventReader {
                sequence: self.last_sequence,
                agent_restarted: false,
            },
            Some(cursor) if cursor.epoch == self.epoch => EventReader {
                sequence: cursor.sequence.min(self.last_sequence),
                agent_restarted: false,
            },
            Some(_) => EventReader {
                sequence: 0,
                agent_restarted: true,
            },
        }
    }
}

pub struct EventReader {
    sequence: u64,
    agent_restarted: bool,
}

impl EventReader {
    pub fn has_unread(&self, log: &EventLog) -> bool {
        self.sequence < log.last_sequence
    }

    /// The next events that are new to this reader: those about `gpus`, and all that are about no GPU.
    pub fn read(&mut self, log: &EventLog, gpus: GpuSet) -> EventBatch {
        let unread = log.last_sequence - self.sequence;
        let kept = unread.min(log.events.len() as u64);
        let mut batch = EventBatch {
            missed: unread - kept,
            agent_restarted: std::mem::take(&mut self.agent_restarted),
            ..EventBatch::default()
        };
        let mut bytes = 0;
        for event in log.events.range(log.events.len() - kept as usize..) {
            self.sequence = event.sequence;
            match gpu_of(event) {
                Some(gpu) if gpus.contains(gpu) => batch.events.push(event.clone()),
                Some(_) => continue,
                None => batch.node_events.push(event.clone()),
            }
            bytes += event.encoded_len();
            if bytes >= MAX_BATCH_BYTES {
                break;
            }
        }
        batch.cursor = Some(EventCursor {
            epoch: log.epoch,
            sequence: self.sequence,
        });
        batch
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn log_of(count: usize) -> EventLog {
        let mut log = EventLog::new(7);
        log.append(vec![Event::default(); count]);
        log
    }

    fn resume(log: &EventLog, epoch: u64, sequence: u64) -> (Option<u64>, usize, u64, bool) {
        let batch = log
            .reader(Some(EventCursor { epoch, sequence }))
            .read(log, GpuSet::ALL);
        (
            batch.events.first().map(|event| event.sequence),
            batch.events.len(),
            batch.missed,
            batch.agent_restarted,
        )
    }

    #[test]
    fn many_large_events_come_in_several_batches() {
        let mut log = EventLog::new(7);
        let mut reader = log.reader(None);
        let large = Event {
            message: "x".repeat(1000),
            ..Event::default()
        };
        log.append(vec![large; 1000]);
        let mut sequences = Vec::new();
        while reader.has_unread(&log) {
            let batch = reader.read(&log, GpuSet::ALL);
            assert!(batch.encoded_len() < 2 * MAX_BATCH_BYTES);
            sequences.extend(batch.events.iter().map(|event| event.sequence));
        }
        assert_eq!(sequences, Vec::from_iter(1..=1000));
    }

    #[test]
    fn a_reader_gets_each_event_once_and_is_told_of_gaps() {
        assert_eq!(resume(&log_of(5), 7, 3), (Some(4), 2, 0, false));
        assert_eq!(resume(&log_of(5), 7, 99), (None, 0, 0, false));
        assert_eq!(resume(&log_of(5), 8, 3), (Some(1), 5, 0, true));
        assert_eq!(resume(&log_of(1030), 7, 1), (Some(7), 1024, 5, false));
    }
}
