//! One GPU's errors: those of the last five minutes, and those that no event has reported yet.

use std::collections::{BTreeMap, VecDeque};

use gputopo_proto::v1::{ErrorKind, Event, EventKind, RecentError, Xid};
use gputopo_shared::health::xid;
use gputopo_shared::text::word;

pub const RECENT_ERRORS_MS: u64 = 5 * 60 * 1000;
/// Errors this close together share an entry and an event, so that a storm costs little.
const BUCKET_MS: u64 = 10_000;
/// A driver could otherwise fill our memory with Xid numbers.
const MAX_SERIES: usize = 512;

/// Errors that are counted together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ErrorSeries {
    EccCorrected,
    EccUncorrected,
    PcieReplay,
    LinkReplay { link: u32 },
    LinkRecovery { link: u32 },
    LinkCorruption { link: u32 },
    LinkDropped { link: u32 },
    PcieCorrected,
    PcieNonfatal,
    PcieFatal,
    Xid { code: u32 },
    GpuUnavailable,
}

impl ErrorSeries {
    fn kind(self) -> ErrorKind {
        match self {
            Self::EccCorrected => ErrorKind::EccCorrected,
            Self::EccUncorrected => ErrorKind::EccUncorrected,
            Self::PcieReplay => ErrorKind::PcieReplay,
            Self::LinkReplay { .. } => ErrorKind::LinkReplay,
            Self::LinkRecovery { .. } => ErrorKind::LinkRecovery,
            Self::LinkCorruption { .. } => ErrorKind::LinkCorruption,
            Self::LinkDropped { .. } => ErrorKind::LinkDropped,
            Self::PcieCorrected => ErrorKind::PcieCorrected,
            Self::PcieNonfatal => ErrorKind::PcieNonfatal,
            Self::PcieFatal => ErrorKind::PcieFatal,
            Self::Xid { .. } => ErrorKind::Xid,
            Self::GpuUnavailable => ErrorKind::GpuUnavailable,
        }
    }

    fn link(self) -> Option<u32> {
        match self {
            Self::LinkReplay { link }
            | Self::LinkRecovery { link }
            | Self::LinkCorruption { link }
            | Self::LinkDropped { link } => Some(link),
            _ => None,
        }
    }

    fn xid(self) -> Option<u32> {
        match self {
            Self::Xid { code } => Some(code),
            _ => None,
        }
    }

    /// Whether healthy hardware has these errors now and then.
    fn is_routine(self) -> bool {
        matches!(
            self,
            Self::EccCorrected
                | Self::PcieReplay
                | Self::PcieCorrected
                | Self::LinkReplay { .. }
                | Self::LinkCorruption { .. }
        )
    }

    /// The kind of the event that sums up new errors. Corrected PCIe errors are too common to get one, and
    /// each Xid is an event of its own.
    fn summary_kind(self) -> Option<EventKind> {
        match self {
            Self::EccCorrected => Some(EventKind::EccCorrected),
            Self::EccUncorrected => Some(EventKind::EccUncorrected),
            Self::GpuUnavailable => Some(EventKind::GpuUnavailable),
            Self::LinkReplay { .. } | Self::LinkRecovery { .. } | Self::LinkCorruption { .. } => {
                Some(EventKind::LinkErrors)
            }
            Self::LinkDropped { .. } => Some(EventKind::PortDropped),
            Self::PcieNonfatal | Self::PcieFatal => Some(EventKind::PcieErrors),
            Self::PcieReplay | Self::PcieCorrected | Self::Xid { .. } => None,
        }
    }

    fn name(self) -> String {
        match self {
            Self::EccCorrected => "corrected ECC".into(),
            Self::EccUncorrected => "uncorrected ECC".into(),
            Self::PcieReplay => "PCIe replay".into(),
            Self::LinkReplay { link } => format!("link {link} replay"),
            Self::LinkRecovery { link } => format!("link {link} recovery"),
            Self::LinkCorruption { link } => format!("link {link} corruption"),
            Self::LinkDropped { link } => format!("link {link} loss"),
            Self::PcieCorrected => "corrected PCIe".into(),
            Self::PcieNonfatal => "non-fatal PCIe".into(),
            Self::PcieFatal => "fatal PCIe".into(),
            Self::Xid { code } => format!("Xid {code}"),
            Self::GpuUnavailable => "GPU unavailable".into(),
        }
    }
}

struct Bucket {
    start_ms: u64,
    count: u64,
}

#[derive(Default)]
struct Tally {
    /// Oldest first.
    buckets: VecDeque<Bucket>,
    unreported: u64,
    reported_ms: Option<u64>,
    /// The count that the node shows, and when it was taken.
    shown_count: u64,
    shown_ms: u64,
}

impl Tally {
    fn add(&mut self, count: u64, now_ms: u64) {
        match self.buckets.back_mut() {
            Some(last) if now_ms - last.start_ms < BUCKET_MS => {
                last.count = last.count.saturating_add(count)
            }
            _ => self.buckets.push_back(Bucket {
                start_ms: now_ms,
                count,
            }),
        }
    }

    fn count(&self) -> u64 {
        let counts = self.buckets.iter().map(|bucket| bucket.count);
        counts.fold(0, u64::saturating_add)
    }

    /// Each change of the node goes to every watcher, so a trickle of errors must not change it
    /// every second. A burst shows at once.
    fn damped_count(&mut self, now_ms: u64) -> u64 {
        let count = self.count();
        if count / 2 >= self.shown_count || now_ms - self.shown_ms >= BUCKET_MS {
            self.shown_count = count;
            self.shown_ms = now_ms;
        }
        self.shown_count
    }

    fn has_event_due(&self, now_ms: u64) -> bool {
        self.unreported > 0
            && self
                .reported_ms
                .is_none_or(|at_ms| now_ms - at_ms >= BUCKET_MS)
    }
}

#[derive(Default)]
pub struct ErrorHistory {
    tallies: BTreeMap<ErrorSeries, Tally>,
    unreported_xids: Vec<u32>,
}

impl ErrorHistory {
    pub fn record(&mut self, series: ErrorSeries, count: u64, now_ms: u64) {
        self.unreported_xids.extend(series.xid());
        self.count(series, count, now_ms);
    }

    /// Like [`Self::record`], for an Xid whose event is made elsewhere.
    pub fn count(&mut self, series: ErrorSeries, count: u64, now_ms: u64) {
        if self.tallies.len() >= MAX_SERIES && !self.tallies.contains_key(&series) {
            return;
        }
        let tally = self.tallies.entry(series).or_default();
        tally.add(count, now_ms);
        if series.summary_kind().is_some() {
            tally.unreported = tally.unreported.saturating_add(count);
        }
    }

    /// The value for `Device.recent_errors`.
    pub fn recent(&mut self, now_ms: u64) -> Vec<RecentError> {
        self.tallies.retain(|_, tally| {
            tally
                .buckets
                .retain(|bucket| now_ms - bucket.start_ms < RECENT_ERRORS_MS);
            !tally.buckets.is_empty()
        });
        let mut recent = Vec::new();
        for (series, tally) in &mut self.tallies {
            let count = if series.is_routine() {
                tally.damped_count(now_ms)
            } else {
                tally.count()
            };
            recent.push(RecentError {
                kind: series.kind().into(),
                count,
                link: series.link(),
                xid: series.xid(),
            });
        }
        recent
    }

    pub fn has_events(&self, now_ms: u64) -> bool {
        self.tallies
            .values()
            .any(|tally| tally.has_event_due(now_ms))
    }

    /// The events that are due. They do not name their GPU yet.
    pub fn take_events(&mut self, now_ms: u64) -> Vec<Event> {
        let xids = self.unreported_xids.drain(..).map(xid::describe);
        let mut events: Vec<Event> = xids.map(xid_event).collect();
        for (series, tally) in &mut self.tallies {
            if let Some(kind) = series.summary_kind()
                && tally.has_event_due(now_ms)
            {
                let count = std::mem::take(&mut tally.unreported);
                tally.reported_ms = Some(now_ms);
                events.push(Event {
                    kind: kind.into(),
                    link: series.link(),
                    count: Some(count),
                    message: format!("{} errors +{count}", series.name()),
                    ..Event::default()
                });
            }
        }
        events
    }
}

pub fn xid_event(xid: Xid) -> Event {
    let code = xid.code;
    let mut message = match xid.meaning.as_str() {
        "" => format!("Xid {code}"),
        meaning => format!(
            "Xid {code}: {meaning} (usual cause: {})",
            word(xid.usual_cause())
        ),
    };
    if let Some(is_fatal) = xid.fatal {
        let gravity = if is_fatal { "fatal" } else { "not fatal" };
        message += &format!(", {}, {gravity}", xid.sub_code);
    }
    if let Some(cause) = xid.caused_by {
        message += &format!(", after Xid {cause}");
    }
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

    const REPLAYS: ErrorSeries = ErrorSeries::LinkReplay { link: 7 };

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
    fn a_trickle_seldom_changes_the_node_and_a_burst_does_at_once() {
        let mut history = ErrorHistory::default();
        let mut shown = Vec::new();
        for now_ms in (0..40_000).step_by(1000) {
            history.record(REPLAYS, 1, now_ms);
            shown.push(history.recent(now_ms)[0].count);
        }
        shown.dedup();
        assert_eq!(shown, [1, 2, 4, 8, 16, 26, 36]);
        history.record(REPLAYS, 100, 40_000);
        assert_eq!(history.recent(40_000)[0].count, 140);
    }

    #[test]
    fn errors_clear_after_five_minutes() {
        let mut history = ErrorHistory::default();
        history.record(ErrorSeries::Xid { code: 79 }, 1, 0);
        history.record(REPLAYS, 5, 60_000);
        assert_eq!(history.recent(299_000).len(), 2);
        let replays = RecentError {
            kind: ErrorKind::LinkReplay.into(),
            count: 5,
            link: Some(7),
            xid: None,
        };
        assert_eq!(history.recent(301_000), [replays]);
    }
}
