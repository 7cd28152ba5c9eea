//! One subscriber to `StreamTelemetry`. It holds no queue: whenever the transport has room, it
//! takes the newest sample.

use std::sync::Arc;

use futures_util::{Stream, stream};
use gputopo_proto::Encoded;
use gputopo_proto::v1::{StreamTelemetryRequest, StreamTelemetryResponse};
use gputopo_shared::ids::gpu_set::GpuSet;
use tokio::sync::watch;

use crate::hub::{EventReader, Hub, Sample, Selection};

const SECOND_MS: u64 = 1000;
const SHORTEST_INTERVAL_MS: u64 = 100;
const LONGEST_INTERVAL_MS: u64 = 3600 * SECOND_MS;
const GRANULARITY_MS: u64 = 50;

fn interval_used_ms(asked_ms: u32) -> u64 {
    let asked_ms = if asked_ms == 0 {
        SECOND_MS
    } else {
        u64::from(asked_ms).clamp(SHORTEST_INTERVAL_MS, LONGEST_INTERVAL_MS)
    };
    nearest_multiple(asked_ms, GRANULARITY_MS)
}

fn nearest_multiple(value: u64, step: u64) -> u64 {
    (value + step / 2) / step * step
}

struct Subscriber {
    hub: Arc<Hub>,
    samples: watch::Receiver<Arc<Sample>>,
    events: EventReader,
    selection: Selection,
    interval_ms: u64,
    /// What it asks of the sampler. Whole seconds come with the samples that are taken anyway.
    period_ms: u64,
    /// `None` before the first message, which is sent at once.
    due_ms: Option<u64>,
    sequence: u64,
}

pub fn subscribe(
    hub: Arc<Hub>,
    gpus: GpuSet,
    request: &StreamTelemetryRequest,
) -> impl Stream<Item = Encoded<StreamTelemetryResponse>> + use<> {
    let selection = if request.groups.is_empty() {
        Selection::of_all_groups(gpus)
    } else {
        Selection::of_groups(gpus, request.groups())
    };
    let interval_ms = interval_used_ms(request.interval_ms);
    let period_ms = if interval_ms.is_multiple_of(SECOND_MS) {
        SECOND_MS
    } else {
        interval_ms
    };
    hub.pace.join(period_ms);
    let samples = hub.sample.subscribe();
    let events = hub.events.borrow().reader(request.resume);
    let subscriber = Subscriber {
        hub,
        samples,
        events,
        selection,
        interval_ms,
        period_ms,
        due_ms: None,
        sequence: 0,
    };
    stream::unfold(subscriber, |mut subscriber| async move {
        Some((subscriber.next().await?, subscriber))
    })
}

impl Subscriber {
    async fn next(&mut self) -> Option<Encoded<StreamTelemetryResponse>> {
        let due_ms = self.due_ms.unwrap_or(0);
        let sample = self
            .samples
            .wait_for(|sample| sample.at_ms >= Some(due_ms))
            .await
            .ok()?
            .clone();
        let missed_samples = self.due_ms.map_or(0, |due_ms| {
            (sample.at_ms.unwrap_or(due_ms) - due_ms) / self.interval_ms
        });
        self.sequence += 1 + missed_samples;
        self.due_ms = Some(match self.due_ms {
            Some(due_ms) => due_ms + (1 + missed_samples) * self.interval_ms,
            None => nearest_multiple(
                self.hub.clock.uptime_ms() + self.interval_ms,
                self.period_ms,
            ),
        });
        let events = self
            .events
            .read(&self.hub.events.borrow(), self.selection.gpus);
        Some(
            sample
                .encode(self.selection, &self.hub.agent)
                .with(&StreamTelemetryResponse {
                    freshness: Some(self.hub.freshness()),
                    sequence: self.sequence,
                    interval_ms: self.interval_ms as u32,
                    missed_samples,
                    events: Some(events),
                    ..Default::default()
                }),
        )
    }
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        self.hub.pace.leave(self.period_ms);
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn intervals_are_bounded_and_rounded() {
        assert_eq!(
            [0, 1, 100, 250, 333, u32::MAX].map(super::interval_used_ms),
            [1000, 100, 100, 250, 350, 3_600_000]
        );
    }
}
