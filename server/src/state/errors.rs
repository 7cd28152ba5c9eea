//! One GPU's errors: those of the last five minutes, and those that no event has reported yet.

use std::collections::{BTreeMap, VecDeque};

use gputopo_proto::v1::{ErrorKind, Event, EventKind, RecentError};
use gputopo_shared::health::xid;
use gputopo_shared::text::word;

use super::counters::Errors;

const WINDOW_MS: u64 = 5 * 60 * 1000;
/// Errors this close together share an entry, and an event. A storm then costs little.
const BUCKET_MS: u64 = 10_000;
/// A driver could otherwise fill our memory with Xid numbers.
const MAX_KINDS: usize = 512;

#[derive(Default)]
struct Series {
    /// (start, count), oldest first.
    buckets: VecDeque<(u64, u64)>,
    unreported: u64,
    reported_ms: Option<u64>,
}

impl Series {
    fn is_due(&self, now_ms: u64) -> bool {
        self.unreported > 0
            && self
                .reported_ms
                .is_none_or(|at_ms| now_ms - at_ms >= BUCKET_MS)
    }
}

#[derive(Default)]
pub struct ErrorHistory {
    /// The number beside an Xid is its code.
    series: BTreeMap<Errors, Series>,
    /// Each Xid is an event of its own.
    xids: Vec<u32>,
}

impl ErrorHistory {
    pub fn record(&mut self, errors: Errors, count: u64, now_ms: u64) {
        if self.series.len() >= MAX_KINDS && !self.series.contains_key(&errors) {
            return;
        }
        let series = self.series.entry(errors).or_default();
        match series
            .buckets
            .back_mut()
            .filter(|(start_ms, _)| now_ms - *start_ms < BUCKET_MS)
        {
            Some((_, sum)) => *sum = sum.saturating_add(count),
            None => series.buckets.push_back((now_ms, count)),
        }
        // PCIe replays are routine, and get no event.
        if !matches!(errors.0, ErrorKind::Xid | ErrorKind::PcieReplay) {
            series.unreported = series.unreported.saturating_add(count);
        }
    }

    pub fn record_xid(&mut self, code: u32, now_ms: u64) {
        self.record((ErrorKind::Xid, Some(code)), 1, now_ms);
        self.xids.push(code);
    }

    pub fn recent(&mut self, now_ms: u64) -> Vec<RecentError> {
        self.series.retain(|_, series| {
            series
                .buckets
                .retain(|(start_ms, _)| now_ms - start_ms < WINDOW_MS);
            !series.buckets.is_empty()
        });
        let entry = |(&(kind, number), series): (&Errors, &Series)| RecentError {
            kind: kind.into(),
            count: series
                .buckets
                .iter()
                .fold(0, |sum, (_, count)| count.saturating_add(sum)),
            link: number.filter(|_| kind != ErrorKind::Xid),
            xid: number.filter(|_| kind == ErrorKind::Xid),
        };
        self.series.iter().map(entry).collect()
    }

    pub fn has_events(&self, now_ms: u64) -> bool {
        self.series.values().any(|series| series.is_due(now_ms))
    }

    /// Events that do not name their GPU yet.
    pub fn take_events(&mut self, now_ms: u64) -> Vec<Event> {
        let mut events: Vec<Event> = self.xids.drain(..).map(xid_event).collect();
        for (&(errors, link), series) in self
            .series
            .iter_mut()
            .filter(|(_, series)| series.is_due(now_ms))
        {
            let count = std::mem::take(&mut series.unreported);
            series.reported_ms = Some(now_ms);
            let (kind, what) = match (errors, link) {
                (_, Some(link)) => (
                    EventKind::LinkErrors,
                    word(errors).replace("link-", &format!("link {link} ")),
                ),
                (ErrorKind::GpuUnavailable, _) => {
                    (EventKind::GpuUnavailable, "GPU unavailable".into())
                }
                (ErrorKind::EccCorrected, _) => (EventKind::EccCorrected, "corrected ECC".into()),
                _ => (EventKind::EccUncorrected, "uncorrected ECC".into()),
            };
            events.push(Event {
                kind: kind.into(),
                link,
                count: Some(count),
                message: format!("{what} errors +{count}"),
                ..Event::default()
            });
        }
        events
    }
}

fn xid_event(code: u32) -> Event {
    let xid = xid::describe(code);
    let message = match xid.meaning.as_str() {
        "" => format!("Xid {code}"),
        meaning => format!(
            "Xid {code}: {meaning} (usual cause: {})",
            word(xid.usual_cause())
        ),
    };
    Event {
        kind: EventKind::Xid.into(),
        xid: Some(xid),
        message,
        ..Event::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const REPLAYS: Errors = (ErrorKind::LinkReplay, Some(7));

    #[test]
    fn a_storm_gives_few_events_that_count_every_error_once() {
        let mut history = ErrorHistory::default();
        let mut counts = Vec::new();
        for now_ms in (0..30_000).step_by(100) {
            if now_ms < 15_000 {
                history.record(REPLAYS, 2, now_ms);
            }
            counts.extend(history.take_events(now_ms).iter().map(Event::count));
        }
        assert_eq!(counts, [2, 200, 98]);
    }

    #[test]
    fn errors_clear_after_five_minutes() {
        let mut history = ErrorHistory::default();
        history.record_xid(79, 0);
        history.record(REPLAYS, 5, 60_000);
        assert_eq!(history.recent(299_000).len(), 2);
        assert_eq!(
            history.recent(301_000),
            [RecentError {
                kind: REPLAYS.0.into(),
                count: 5,
                link: Some(7),
                xid: None
            }]
        );
    }
}
