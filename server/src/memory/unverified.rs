//! The findings that the rules cannot make again, because what shows them cannot be read now. That is
//! no sign of a repair, so they stand.

use std::cmp::Reverse;

use gputopo_proto::v1::{
    Aspect, Cause, Device, DeviceStatus, Effect, Finding, Gap, GpuIdentity, Nic, Node, PortState,
    Problem, Severity, Subject,
};
use gputopo_shared::health::{Code, FABRIC_STUCK_AFTER_MS};
use gputopo_shared::topology::status::is_described;

use super::findings::{narrowed, subject_gpus};
use super::machine::are_known_to_differ;
use super::moment::Moment;
use super::record::Findings;
use crate::state::{Insight, RECENT_ERRORS_MS};

impl Findings {
    fn held(&self) -> impl Iterator<Item = &Finding> {
        let held = self
            .standing
            .iter()
            .filter(|standing| standing.holds_unverified);
        held.map(|standing| &standing.finding)
    }

    /// The rules time a fabric from the agent's start, and its wait may have begun before that.
    pub(super) fn has_stuck_fabric(&self, now: Moment) -> bool {
        self.held().any(|finding| match Code::of(finding) {
            Some(Code::FabricStuck) => true,
            Some(Code::FabricStarting) => {
                finding.gap() == Gap::FabricDomain
                    && is_of_an_earlier_run(finding, now)
                    && now.unix_ms.saturating_sub(finding.since_unix_ms()) >= FABRIC_STUCK_AFTER_MS
            }
            _ => false,
        })
    }

    pub(super) fn uphold_unverifiable(&self, node: &mut Node, insights: &[Insight], now: Moment) {
        for finding in self.held().map(as_the_rules_made_it) {
            let upheld = match (subject_gpus(&finding), &finding.subject) {
                ([gpu], _) => uphold_for_gpu(&finding, gpu, node, insights, now),
                ([], Some(subject)) => {
                    holds_for_nic(&finding, subject, node, now).then(|| finding.clone())
                }
                _ => None,
            };
            node.findings.extend(upheld);
        }
        node.findings
            .sort_by_key(|finding| Reverse(finding.severity));
    }
}

/// These can stand unverified for long, and must not keep a weight that the expectations no longer
/// give them.
fn as_the_rules_made_it(finding: &Finding) -> Finding {
    let mut finding = finding.clone();
    let only_warns = matches!(
        Code::of(&finding),
        Some(
            Code::PcieWidth | Code::PcieSpeed | Code::PowerLimit | Code::NicSlow | Code::NicErrors
        )
    );
    if only_warns {
        finding.set_severity(Severity::Warn);
        finding.set_effect(Effect::Advisory);
    }
    finding
}

fn is_of_an_earlier_run(finding: &Finding, now: Moment) -> bool {
    finding.since_unix_ms() < now.unix_ms.saturating_sub(now.uptime_ms)
}

/// The counts of the last five minutes start again with the agent.
fn may_rest_on_lost_counts(finding: &Finding, now: Moment) -> bool {
    finding.severity() == Severity::Warn
        && is_of_an_earlier_run(finding, now)
        && now.uptime_ms < RECENT_ERRORS_MS
}

fn is_as_grave(made: &Finding, held: &Finding) -> bool {
    made.code == held.code && made.severity >= held.severity
}

fn is_failed_read(problem: &Problem) -> bool {
    matches!(
        problem.cause(),
        Cause::Failed | Cause::Timeout | Cause::Malformed
    )
}

fn uphold_for_gpu(
    finding: &Finding,
    identity: &GpuIdentity,
    node: &Node,
    insights: &[Insight],
    now: Moment,
) -> Option<Finding> {
    // A GPU that no driver describes has no UUID, and may be the one that was in its slot.
    let gpu = node.devices.iter().find(|gpu| {
        gpu.pci_address == identity.pci_address && !are_known_to_differ(&gpu.uuid, &identity.uuid)
    })?;
    let is_made_again = node.findings.iter().any(|made| {
        is_as_grave(made, finding)
            && subject_gpus(made)
                .iter()
                .any(|other| other.index == gpu.index)
    });
    let identity = GpuIdentity {
        index: gpu.index,
        ..identity.clone()
    };
    let insight = insights.get(gpu.index as usize)?;
    (!is_made_again && hides_evidence(gpu, insight, finding, now))
        .then(|| narrowed(finding, &identity))
}

/// Some findings take a while of readings, or a job, and an agent that has just started has had neither.
fn hides_evidence(gpu: &Device, insight: &Insight, finding: &Finding, now: Moment) -> bool {
    let link = gpu
        .pcie
        .as_ref()
        .and_then(|path| path.link)
        .unwrap_or_default();
    let may_idle = !insight.has_been_busy;
    match Code::of(finding) {
        Some(Code::GpuThrottled) => {
            !insight.slowdowns_are_known
                && (finding.severity() == Severity::Fail || is_of_an_earlier_run(finding, now))
        }
        Some(Code::PcieSpeed | Code::PcieWidth | Code::PowerLimit) if !is_described(gpu) => {
            gpu.status() == DeviceStatus::Unreadable
        }
        Some(Code::PcieSpeed) => {
            link.generation.is_none() || (may_idle && link.generation < link.max_generation)
        }
        Some(Code::PcieWidth) => link.width.is_none() || (may_idle && link.width < link.max_width),
        Some(Code::PowerLimit) => gpu.power_limit_watts.is_none(),
        Some(Code::LinkErrors) => may_rest_on_lost_counts(finding, now),
        Some(Code::CudaFailed) if gpu.cuda.is_some() => false,
        code => code
            .and_then(Code::evidence)
            .is_some_and(|aspect| cannot_read(gpu, aspect)),
    }
}

fn cannot_read(gpu: &Device, aspect: Aspect) -> bool {
    let mut problems = gpu
        .problems
        .iter()
        .filter(|problem| problem.aspect() == aspect);
    problems.any(is_failed_read) || gpu.status() == DeviceStatus::Unreadable
}

fn holds_for_nic(finding: &Finding, subject: &Subject, node: &Node, now: Moment) -> bool {
    let Some(nic) = node.nics.iter().find(|nic| nic.name == subject.nic) else {
        return false;
    };
    let mut made = node.findings.iter();
    let is_made_again =
        made.any(|made| is_as_grave(made, finding) && made.subject == finding.subject);
    !is_made_again && nic_hides_evidence(nic, subject.port(), finding, now)
}

fn nic_hides_evidence(nic: &Nic, number: u32, finding: &Finding, now: Moment) -> bool {
    let Some(port) = nic.ports.iter().find(|port| port.number == number) else {
        return false;
    };
    let is_active = port.state() == PortState::Active;
    match Code::of(finding) {
        Some(Code::NicErrors) => may_rest_on_lost_counts(finding, now),
        Some(Code::NicDown | Code::NicGid | Code::NicSlow)
            if port.state() == PortState::Unspecified =>
        {
            true
        }
        Some(Code::NicGid) => is_active && port.has_routable_gid.is_none(),
        Some(Code::NicSlow) => is_active && port.bytes_per_second.is_none(),
        _ => false,
    }
}
