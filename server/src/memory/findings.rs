//! The findings that stand, since when, and how often they have come before.

use gputopo_proto::v1::{Event, EventKind, Finding, GpuIdentity, Severity, SubjectKind};

use super::clearance::Clearance;
use super::record::{Findings, PastFailure, StandingFinding};

const HISTORY_MS: u64 = 30 * 24 * 3600 * 1000;
const MAX_PAST_FAILURES: usize = 512;

/// What makes a finding the same as an earlier one. Its message is no part of that, because the
/// counts in a message change while the fault stays.
#[derive(PartialEq)]
struct Identity<'a> {
    part: String,
    code: &'a str,
    severity: Severity,
    xid: Option<u32>,
}

impl<'a> Identity<'a> {
    /// `finding` must be about one part.
    fn of(finding: &'a Finding) -> Self {
        Self {
            part: part_name(finding),
            code: &finding.code,
            severity: finding.severity(),
            xid: finding.xid,
        }
    }
}

/// An index shifts when a missing GPU appears, and a GPU that does not answer has no UUID.
fn part_name(finding: &Finding) -> String {
    match (subject_gpus(finding), &finding.subject) {
        ([gpu, ..], _) if !gpu.pci_address.is_empty() => gpu.pci_address.clone(),
        ([gpu, ..], _) if !gpu.uuid.is_empty() => gpu.uuid.clone(),
        ([gpu, ..], _) => format!("gpu{}", gpu.index),
        ([], Some(subject)) if !subject.nic.is_empty() => {
            format!("{}:{}", subject.nic, subject.port())
        }
        ([], _) => String::new(),
    }
}

impl Findings {
    pub(super) fn note_reboot(&mut self) {
        for standing in &mut self.standing {
            standing.holds_unverified = false;
        }
    }

    pub(super) fn release(&mut self, clearance: &Clearance) {
        for standing in &mut self.standing {
            if clearance.covers(&standing.finding.pci_address) {
                standing.holds_unverified = false;
            }
        }
    }

    /// Gives each finding its start and its count of repeats. The events are for the new ones.
    pub(super) fn raise(&mut self, findings: &mut [Finding], now_unix_ms: u64) -> Vec<Event> {
        self.past_failures
            .retain(|past| now_unix_ms.saturating_sub(past.raised_unix_ms) < HISTORY_MS);
        let mut events = Vec::new();
        let mut seen = Vec::new();
        for finding in findings {
            let mut earliest_ms = u64::MAX;
            for mut part in split_by_part(finding) {
                let position = self.position_of(&part).unwrap_or_else(|| {
                    part.since_unix_ms = Some(now_unix_ms);
                    part.occurrences = self.count_failure(&part, now_unix_ms);
                    events.push(event(EventKind::FindingRaised, part.clone()));
                    self.standing.push(StandingFinding {
                        finding: part.clone(),
                        holds_unverified: true,
                    });
                    self.standing.len() - 1
                });
                let standing = &mut self.standing[position];
                // Two findings can share a record, and it must not swing between their messages.
                if !seen.contains(&position) {
                    seen.push(position);
                    standing.renew(part);
                }
                earliest_ms = earliest_ms.min(standing.finding.since_unix_ms());
                finding.occurrences = finding.occurrences.max(standing.finding.occurrences);
            }
            finding.since_unix_ms = Some(earliest_ms);
            mention_repeats(finding);
        }
        events
    }

    /// Ends the standing findings that are not among these. The events are for those that end.
    pub(super) fn end_all_but(&mut self, findings: &[Finding]) -> Vec<Event> {
        let parts: Vec<Finding> = findings.iter().flat_map(split_by_part).collect();
        let current: Vec<Identity> = parts.iter().map(Identity::of).collect();
        let ended = self.standing.extract_if(.., |standing| {
            !current.contains(&Identity::of(&standing.finding))
        });
        ended
            .map(|ended| event(EventKind::FindingCleared, ended.finding))
            .collect()
    }

    fn position_of(&self, part: &Finding) -> Option<usize> {
        let identity = Identity::of(part);
        self.standing
            .iter()
            .position(|standing| Identity::of(&standing.finding) == identity)
    }

    /// Notes a new failure, and gives how often it has been raised in 30 days. Other findings get 0.
    fn count_failure(&mut self, finding: &Finding, now_unix_ms: u64) -> u32 {
        if finding.severity() != Severity::Fail {
            return 0;
        }
        if self.past_failures.len() >= MAX_PAST_FAILURES {
            self.past_failures.remove(0);
        }
        // A GPU's record of failures does not pass to the one that takes its slot.
        let uuid = subject_gpus(finding)
            .first()
            .map(|gpu| gpu.uuid.clone())
            .filter(|uuid| !uuid.is_empty());
        let new = PastFailure {
            part: uuid.unwrap_or_else(|| part_name(finding)),
            code: finding.code.clone(),
            xid: finding.xid,
            raised_unix_ms: now_unix_ms,
        };
        let earlier = self
            .past_failures
            .iter()
            .filter(|past| past.part == new.part && past.code == new.code && past.xid == new.xid);
        let count = earlier.count() as u32 + 1;
        self.past_failures.push(new);
        count
    }
}

impl StandingFinding {
    /// Takes the finding's latest form.
    fn renew(&mut self, now: Finding) {
        self.finding = Finding {
            since_unix_ms: self.finding.since_unix_ms,
            occurrences: self.finding.occurrences,
            ..now
        };
        self.holds_unverified = true;
    }
}

fn mention_repeats(finding: &mut Finding) {
    let repeats = match finding.occurrences {
        0 | 1 => return,
        2 => " (the second in 30 days)".into(),
        3 => " (the third in 30 days)".into(),
        count => format!(" ({count} times in 30 days)"),
    };
    finding.message += &repeats;
}

/// The GPUs that are at fault. A NIC's finding only lists the GPUs that it serves.
pub(super) fn subject_gpus(finding: &Finding) -> &[GpuIdentity] {
    match finding.subject.as_ref().map(|subject| subject.kind()) {
        Some(SubjectKind::Gpu | SubjectKind::Link) => &finding.gpu_identities,
        _ => &[],
    }
}

/// A finding about several GPUs starts and ends for each by itself.
fn split_by_part(finding: &Finding) -> Vec<Finding> {
    match subject_gpus(finding) {
        [] => vec![finding.clone()],
        gpus => gpus.iter().map(|gpu| narrowed(finding, gpu)).collect(),
    }
}

pub(super) fn narrowed(finding: &Finding, gpu: &GpuIdentity) -> Finding {
    Finding {
        gpus: vec![gpu.index],
        pci_address: gpu.pci_address.clone(),
        gpu_identities: vec![gpu.clone()],
        ..finding.clone()
    }
}

fn event(kind: EventKind, finding: Finding) -> Event {
    let gpu = subject_gpus(&finding).first().cloned().unwrap_or_default();
    let message = match kind {
        EventKind::FindingCleared => format!("{} cleared", finding.code),
        _ => format!("{} raised: {}", finding.code, finding.message),
    };
    Event {
        kind: kind.into(),
        index: gpu.index,
        uuid: gpu.uuid,
        pci_address: gpu.pci_address,
        message,
        subject: finding.subject.clone(),
        finding: Some(finding),
        ..Event::default()
    }
}
