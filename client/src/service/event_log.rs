//! The members' latest events, kept once for all watchers.

use std::collections::VecDeque;

use gputopo_proto::Encoded;
use gputopo_proto::v1::{EventBatch, NodeEvents};
use prost::Message;

/// This holds a usual batch from each of 10,000 nodes several times over.
const MAX_BYTES: usize = 8 << 20;

pub(super) struct Batch {
    /// How many batches came before it.
    pub number: u64,
    pub node: Box<str>,
    pub message: Encoded<NodeEvents>,
}

#[derive(Default)]
pub(super) struct EventLog {
    /// Oldest first.
    batches: VecDeque<Batch>,
    bytes: usize,
    /// How many have come in all, kept or not.
    count: u64,
}

impl EventLog {
    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn push(&mut self, node: String, batch: EventBatch) {
        let batch = Batch {
            number: self.count,
            node: node.as_str().into(),
            message: Encoded::new(&NodeEvents {
                node,
                batch: Some(batch),
            }),
        };
        self.count += 1;
        self.bytes += batch.message.encoded_len();
        self.batches.push_back(batch);
        while self.bytes > MAX_BYTES
            && let Some(oldest) = self.batches.pop_front()
        {
            self.bytes -= oldest.message.encoded_len();
        }
    }

    /// Counts batches that were lost before they got here.
    pub fn skip(&mut self, batches: u64) {
        self.count += batches;
    }

    /// The batches that are still kept, from the one with this number on.
    pub fn starting_at(&self, number: u64) -> impl Iterator<Item = &Batch> {
        let older = self.batches.partition_point(|batch| batch.number < number);
        self.batches.range(older..)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_numbers_show_which_batches_were_dropped_or_lost() {
        let mut log = EventLog::default();
        let long_name = "n".repeat(MAX_BYTES / 3);
        log.push(long_name.clone(), EventBatch::default());
        log.push(long_name.clone(), EventBatch::default());
        log.skip(5);
        log.push(long_name, EventBatch::default());

        let kept: Vec<u64> = log.starting_at(0).map(|batch| batch.number).collect();
        assert_eq!(kept, [1, 7]);
        assert_eq!(log.starting_at(2).count(), 1);
        assert_eq!(log.count(), 8);
    }
}
