//! The lines of the kernel's log on their way to becoming events, and the driver's own reports of the
//! same errors, which must not count a second time.

use std::collections::BTreeMap;
use std::mem::discriminant;

use gputopo_proto::v1::{Event, EventKind, Subject, SubjectKind, Vendor};
use gputopo_shared::health::kernel_log::Logged;
use gputopo_shared::health::xid;
use gputopo_shared::ids::pci_address::PciAddress;

use super::errors::xid_event;
use crate::sources::protocol::{FaultReport, LogLine, LogPosition, LogReport};

/// In a storm, the lines of this long are summed up.
const DELIVERY_INTERVAL_MS: u64 = 250;
/// With this many different errors waiting, only fatal ones are still taken.
const MAX_WAITING: usize = 64;
/// No node has this many different fatal errors. It bounds memory whatever the log holds.
const MAX_FATAL_WAITING: usize = 4096;
/// The two reports of one Xid come within this time of each other.
const MATCH_WINDOW_MS: u64 = 10_000;
/// Only the log says whether some Xids are fatal, so the driver's report of one waits for it.
const SUB_CODE_WAIT_MS: u64 = 1000;

/// One error, however often it was logged.
pub struct Sighting {
    pub logged: Logged,
    pub count: u64,
    /// These two are of the last line.
    pub age_ms: u64,
    logged_unix_ms: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct GpuXid {
    gpu: PciAddress,
    code: u32,
}

impl GpuXid {
    fn of(fault: &FaultReport) -> Option<Self> {
        Some(Self {
            gpu: fault.pci_address.parse().ok()?,
            code: fault.xid?,
        })
    }
}

/// What each of the two sources has lately said of one Xid.
#[derive(Default)]
struct Mentions {
    last_ms: u64,
    was_logged: bool,
    /// The driver's reports that have been counted, and that no line has matched yet.
    unmatched_reports: u64,
    /// When a report began to wait for its line.
    held_since_ms: Option<u64>,
}

#[derive(Default)]
pub struct KernelLog {
    /// `None` until the source has said whether it can read the log, and empty while it can.
    problem: Option<String>,
    last_taken: Option<LogPosition>,
    last_delivered: Option<LogPosition>,
    delivered_ms: Option<u64>,
    /// Oldest first.
    waiting: Vec<Sighting>,
    mentions: BTreeMap<GpuXid, Mentions>,
}

impl KernelLog {
    /// The lines up to this one have been acted on before.
    pub fn resume_after(&mut self, position: Option<LogPosition>) {
        self.last_taken = position;
        self.last_delivered = position;
    }

    pub fn last_delivered(&self) -> Option<LogPosition> {
        self.last_delivered
    }

    pub fn problem(&self) -> &str {
        self.problem.as_deref().unwrap_or_default()
    }

    /// True when the node may change.
    pub fn absorb(&mut self, report: LogReport, now_ms: u64) -> bool {
        let has_new_problem = self.problem() != report.problem;
        self.problem = Some(report.problem);
        // A fresh collector reads the log from its start. Times may be a little out of order, so each
        // line is compared with where the last report ended.
        let taken_before = self.last_taken;
        for line in report.lines {
            let position = line.position.unwrap_or_default();
            if taken_before.is_none_or(|last| position.is_after(&last)) {
                self.last_taken = Some(position);
                self.take(&line, now_ms);
            }
        }
        has_new_problem || (!self.waiting.is_empty() && self.is_due(now_ms))
    }

    fn take(&mut self, line: &LogLine, now_ms: u64) {
        let Some(logged) = Logged::parse(&line.message) else {
            return;
        };
        let mut waiting = self.waiting.iter();
        let earlier = waiting.position(|sighting| are_one_error(&sighting.logged, &logged));
        let limit = match logged {
            Logged::DriverLoaded(_) => usize::MAX,
            _ if logged.is_fatal() => MAX_FATAL_WAITING,
            _ => MAX_WAITING,
        };
        if earlier.is_none() && self.waiting.len() >= limit {
            return;
        }
        if line.age_ms < MATCH_WINDOW_MS && self.driver_has_reported(&logged, now_ms) {
            return;
        }
        // It moves to the end, so that it stays after any loading of the driver that came between.
        let earlier_count = earlier.map_or(0, |position| self.waiting.remove(position).count);
        self.waiting.push(Sighting {
            logged,
            count: earlier_count + 1,
            age_ms: line.age_ms,
            logged_unix_ms: line.logged_unix_ms,
        });
    }

    fn driver_has_reported(&mut self, logged: &Logged, now_ms: u64) -> bool {
        let Logged::Xid { gpu, xid } = logged else {
            return false;
        };
        let key = GpuXid {
            gpu: *gpu,
            code: xid.code,
        };
        let Some(mentions) = self.mentions_of(key, now_ms) else {
            return false;
        };
        mentions.was_logged = true;
        mentions.held_since_ms = None;
        // A line that makes an error graver than its report did is news, even if it comes late.
        let is_graver = xid::is_fatal(xid) && !xid::is_fatal(&xid::describe(xid.code));
        let is_matched = mentions.unmatched_reports > 0 && !is_graver;
        mentions.unmatched_reports = mentions.unmatched_reports.saturating_sub(1);
        is_matched
    }

    fn mentions_of(&mut self, key: GpuXid, now_ms: u64) -> Option<&mut Mentions> {
        if self.mentions.len() >= MAX_WAITING && !self.mentions.contains_key(&key) {
            return None;
        }
        let mentions = self.mentions.entry(key).or_default();
        mentions.last_ms = now_ms;
        Some(mentions)
    }

    /// Whether a driver's report is to be counted now. If not, the log has it or soon will.
    pub fn admits(&mut self, fault: &FaultReport, now_ms: u64) -> bool {
        let is_read = self.problem.as_deref() == Some("");
        let Some(key) = GpuXid::of(fault).filter(|_| is_read) else {
            return true;
        };
        // The driver reports some Xids once for each channel, and logs them once.
        if self
            .mentions
            .get(&key)
            .is_some_and(|mentions| mentions.was_logged)
        {
            return false;
        }
        let Some(mentions) = self.mentions_of(key, now_ms) else {
            return true;
        };
        if xid::has_sub_codes(key.code) {
            mentions.held_since_ms.get_or_insert(now_ms);
            return false;
        }
        mentions.unmatched_reports += 1;
        true
    }

    /// The driver's reports that have waited for their lines in vain.
    pub fn release_held(&mut self, now_ms: u64) -> Vec<FaultReport> {
        let mut released = Vec::new();
        self.mentions.retain(|key, mentions| {
            let held = &mut mentions.held_since_ms;
            if held
                .take_if(|since_ms| now_ms - *since_ms >= SUB_CODE_WAIT_MS)
                .is_some()
            {
                mentions.unmatched_reports += 1;
                released.push(FaultReport {
                    pci_address: key.gpu.to_string(),
                    xid: Some(key.code),
                });
            }
            now_ms - mentions.last_ms < MATCH_WINDOW_MS
        });
        released
    }

    fn is_due(&self, now_ms: u64) -> bool {
        self.delivered_ms
            .is_none_or(|at_ms| now_ms - at_ms >= DELIVERY_INTERVAL_MS)
    }

    /// The errors that wait, oldest first, unless some have only just been delivered.
    pub fn deliver(&mut self, now_ms: u64) -> Vec<Sighting> {
        if !self.waiting.is_empty() {
            if !self.is_due(now_ms) {
                return Vec::new();
            }
            self.delivered_ms = Some(now_ms);
        }
        self.last_delivered = self.last_taken;
        std::mem::take(&mut self.waiting)
    }
}

/// Errors that differ only in their details are counted together.
fn are_one_error(first: &Logged, second: &Logged) -> bool {
    let have_one_number = match (first, second) {
        (Logged::Xid { xid: first, .. }, Logged::Xid { xid: second, .. }) => {
            first.code == second.code && first.caused_by == second.caused_by
        }
        (Logged::Sxid { code: first, .. }, Logged::Sxid { code: second, .. }) => first == second,
        (Logged::DriverLoaded(first), Logged::DriverLoaded(second)) => first == second,
        _ => discriminant(first) == discriminant(second),
    };
    have_one_number && first.gpu() == second.gpu() && first.is_fatal() == second.is_fatal()
}

impl Sighting {
    /// Its event, as one about the node.
    pub fn event(&self) -> Event {
        let mut event = match &self.logged {
            Logged::Xid { xid, .. } => xid_event(xid.clone()),
            Logged::Sxid {
                switch,
                code,
                is_fatal,
                detail,
            } => {
                let gravity = if *is_fatal { "fatal" } else { "non-fatal" };
                let message = format!("{gravity} SXid {code} on switch {switch} ({detail})");
                plain_event(EventKind::SwitchError, &message)
            }
            Logged::Uncorrectable { detail, .. } => {
                plain_event(EventKind::UncorrectableError, detail)
            }
            Logged::Reset { .. } => plain_event(EventKind::GpuReset, "the driver resets the GPU"),
            Logged::ResetFailed { .. } => plain_event(
                EventKind::GpuResetFailed,
                "the driver failed to reset the GPU",
            ),
            Logged::DriverLoaded(Vendor::Amd) => {
                plain_event(EventKind::DriverLoaded, "AMD's driver was loaded")
            }
            Logged::DriverLoaded(_) => {
                plain_event(EventKind::DriverLoaded, "NVIDIA's driver was loaded")
            }
        };
        event.time_unix_ms = self.logged_unix_ms;
        event.subject = Some(Subject {
            kind: SubjectKind::Node.into(),
            ..Subject::default()
        });
        if self.count > 1 {
            event.count = Some(self.count);
            event.message += &format!(", {} times", self.count);
        }
        event
    }
}

fn plain_event(kind: EventKind, message: &str) -> Event {
    Event {
        kind: kind.into(),
        message: message.into(),
        ..Event::default()
    }
}
