//! The findings that stand, and since when.

use std::collections::BTreeMap;

use gputopo_proto::v1::{Event, EventKind, Finding, GpuIdentity, Severity, SubjectKind};

/// What makes a finding the same as an earlier one. Its message is no part of that, because the
/// counts in a message change while the fault stays.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Identity {
    part: Part,
    code: String,
    severity: Severity,
    xid: Option<u32>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    /// An index shifts when a missing GPU appears, so it counts only where there is no address.
    Gpu {
        pci_address: String,
        uuid: String,
    },
    UnaddressedGpu {
        index: u32,
    },
    Port {
        nic: String,
        number: Option<u32>,
    },
    Node,
}

impl Identity {
    /// `finding` must be about one part.
    fn of(finding: &Finding) -> Self {
        let subject = finding.subject.clone().unwrap_or_default();
        let part = match finding.gpu_identities.first() {
            _ if subject.kind() == SubjectKind::NicPort => Part::Port {
                nic: subject.nic,
                number: subject.port,
            },
            Some(gpu) if gpu.pci_address.is_empty() => Part::UnaddressedGpu { index: gpu.index },
            Some(gpu) => Part::Gpu {
                pci_address: gpu.pci_address.clone(),
                uuid: gpu.uuid.clone(),
            },
            None => Part::Node,
        };
        Self {
            part,
            code: finding.code.clone(),
            severity: finding.severity(),
            xid: finding.xid,
        }
    }
}

/// Each is about one part, and holds its start.
#[derive(Default)]
pub struct StandingFindings(BTreeMap<Identity, Finding>);

impl StandingFindings {
    /// Takes the findings of the moment, and gives each its start. The events are those for the
    /// findings that have ended, and then for the new ones.
    pub fn update(&mut self, findings: &mut [Finding], now_unix_ms: u64) -> Vec<Event> {
        let mut earlier = std::mem::take(&mut self.0);
        let mut raised = Vec::new();
        for finding in findings {
            let mut earliest_ms = u64::MAX;
            for mut part in split_by_part(finding) {
                let identity = Identity::of(&part);
                let known = earlier
                    .remove(&identity)
                    .or_else(|| self.0.remove(&identity));
                let since_ms = known.as_ref().map_or(now_unix_ms, Finding::since_unix_ms);
                part.since_unix_ms = Some(since_ms);
                earliest_ms = earliest_ms.min(since_ms);
                if known.is_none() {
                    raised.push(event(EventKind::FindingRaised, part.clone()));
                }
                self.0.insert(identity, part);
            }
            finding.since_unix_ms = Some(earliest_ms);
        }
        let cleared = earlier
            .into_values()
            .map(|ended| event(EventKind::FindingCleared, ended));
        cleared.chain(raised).collect()
    }
}

/// The GPUs that are at fault. A NIC's finding only lists the GPUs that it serves.
fn subject_gpus(finding: &Finding) -> &[GpuIdentity] {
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

fn narrowed(finding: &Finding, gpu: &GpuIdentity) -> Finding {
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
