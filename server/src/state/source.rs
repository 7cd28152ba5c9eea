//! How one source is doing, and what it has added to GPUs.

use gputopo_proto::v1::{Aspect, Cause, Device, Problem, Source, SourceState};

use super::STALE_AFTER_MS;
use crate::sources::notes::problem;
use crate::sources::protocol::{Addition, OpenedReport, Report};
use crate::sources::{Role, SourceKind};

/// A unit this far behind does not hold a sample up.
const LAGGING_AFTER_MS: u64 = 900;

#[derive(Clone, Copy)]
struct Answer {
    poll_at_ms: u64,
    at_ms: u64,
}

pub struct SourceRecord {
    kind: SourceKind,
    /// `None` while nothing has needed the source.
    state: Option<SourceState>,
    detail: String,
    cause: Cause,
    is_running: bool,
    opened_ms: u64,
    /// For each unit of the latest collector.
    answers: Vec<Option<Answer>>,
    had_listed_its_gpus: bool,
    withheld_addresses: Vec<String>,
    additions: Vec<Addition>,
    /// The time of the assembly under way.
    pub now_ms: u64,
}

impl SourceRecord {
    pub fn new(kind: SourceKind) -> Self {
        Self {
            kind,
            state: None,
            detail: String::new(),
            cause: Cause::Unspecified,
            is_running: false,
            opened_ms: 0,
            answers: Vec::new(),
            had_listed_its_gpus: false,
            withheld_addresses: Vec::new(),
            additions: Vec::new(),
            now_ms: 0,
        }
    }

    fn set_state(&mut self, state: SourceState, cause: Cause, detail: String) {
        if (Some(state), &detail) != (self.state, &self.detail) && state != SourceState::Starting {
            let name = self.kind.spec().name;
            match state {
                SourceState::Failed => tracing::warn!("{name}: {detail}"),
                _ => tracing::info!("{name}: {detail}"),
            }
        }
        (self.state, self.cause, self.detail) = (Some(state), cause, detail);
    }

    pub fn set_wanted(&mut self, wanted: bool, released: bool) {
        if wanted && matches!(self.state, None | Some(SourceState::Released)) {
            self.set_state(
                SourceState::Starting,
                Cause::Timeout,
                "it has not answered yet".into(),
            );
        } else if released && !wanted && !self.is_running {
            self.ended(None, true);
        }
    }

    pub fn opened(&mut self, opened: OpenedReport, now_ms: u64) {
        self.set_state(SourceState::Active, Cause::Timeout, opened.detail);
        (self.is_running, self.opened_ms) = (true, now_ms);
        self.answers = vec![None; opened.units as usize];
        self.withheld_addresses = opened.withheld_addresses;
    }

    /// Whether a GPU that the source does not list is one that it may not open.
    pub fn withholds(&self, gpu: &Device) -> bool {
        self.withheld_addresses.contains(&gpu.pci_address)
    }

    pub fn ended(&mut self, problem: Option<Problem>, released: bool) {
        self.is_running = false;
        if let Some(problem) = problem {
            let is_absent = matches!(problem.cause(), Cause::NotFound | Cause::NotSupported);
            let state = if is_absent {
                SourceState::Absent
            } else {
                SourceState::Failed
            };
            self.set_state(state, problem.cause(), problem.detail);
        } else if released
            && matches!(
                self.state,
                Some(SourceState::Active | SourceState::Starting | SourceState::Failed)
            )
            && !self.kind.is_one_shot()
        {
            self.set_state(
                SourceState::Released,
                Cause::NoPermission,
                "released by SIGUSR1; SIGUSR2 takes the GPUs back".into(),
            );
        }
    }

    /// Takes the report's additions. True when the node may have changed.
    pub fn reported(&mut self, report: &mut Report, now_ms: u64) -> bool {
        let answer = Answer {
            poll_at_ms: report.poll_at_ms,
            at_ms: now_ms,
        };
        let previous = self
            .answers
            .get_mut(report.unit as usize)
            .and_then(|last| last.replace(answer));
        let changed = !report.additions.is_empty()
            || previous.is_none_or(|previous| now_ms - previous.at_ms > STALE_AFTER_MS);
        for addition in report.additions.drain(..) {
            self.additions.retain(|old| {
                old.pci_address != addition.pci_address
                    || (old.pci_address.is_empty() && old.uuid != addition.uuid)
            });
            self.additions.push(addition);
        }
        self.had_listed_its_gpus |= self.all_have_answered();
        changed
    }

    fn all_have_answered(&self) -> bool {
        self.answers.iter().all(Option::is_some)
    }

    fn is_overdue(&self, answer: &Option<Answer>) -> bool {
        self.now_ms
            .saturating_sub(answer.map_or(self.opened_ms, |answer| answer.at_ms))
            > STALE_AFTER_MS
    }

    /// Whether the node is stale for want of this source.
    pub fn is_missed(&self) -> bool {
        let is_out =
            |source: Source| !matches!(source.state(), SourceState::Active | SourceState::Absent);
        self.kind.spec().is_essential && self.describe().is_some_and(is_out)
    }

    pub fn is_active(&self) -> bool {
        self.state == Some(SourceState::Active)
    }

    pub fn is_released(&self) -> bool {
        self.state == Some(SourceState::Released)
    }

    /// Whether the running collector has named all its GPUs, so that any other is gone.
    pub fn list_is_complete(&self) -> bool {
        self.is_running && self.all_have_answered()
    }

    /// Whether the sources that depend on this one may start. They do not wait for a GPU that hangs.
    pub fn has_listed_its_gpus(&self) -> bool {
        self.had_listed_its_gpus || !self.silent_units().is_empty()
    }

    /// The units that have not answered once since their collector opened a while ago.
    pub fn silent_units(&self) -> Vec<u32> {
        let silent =
            |(answer, _): &(&Option<Answer>, u32)| answer.is_none() && self.is_overdue(answer);
        self.answers
            .iter()
            .zip(0..)
            .filter(silent)
            .map(|(_, unit)| unit)
            .collect()
    }

    pub fn has_settled(&self) -> bool {
        self.state != Some(SourceState::Starting) && (!self.is_running || self.all_have_answered())
    }

    pub fn has_answered(&self, poll_at_ms: u64, now_ms: u64) -> bool {
        let is_done = |answer: &Answer| {
            answer.poll_at_ms >= poll_at_ms || now_ms - answer.at_ms > LAGGING_AFTER_MS
        };
        self.kind.vendor_found().is_none()
            || !self.is_running
            || self.answers.iter().flatten().all(is_done)
    }

    pub fn describe(&self) -> Option<Source> {
        // A silent GPU is marked on the GPU. Other sources have no such place.
        let is_silent = self.is_running
            && self.kind.vendor_found().is_none()
            && self.answers.iter().any(|answer| self.is_overdue(answer));
        let (state, detail) = match self.state? {
            _ if is_silent => (SourceState::Failed, "it has stopped answering"),
            SourceState::Active
                if self.is_running
                    && !self.had_listed_its_gpus
                    && !self.all_have_answered()
                    && self.silent_units().is_empty() =>
            {
                (SourceState::Starting, self.detail.as_str())
            }
            state => (state, self.detail.as_str()),
        };
        Some(Source {
            name: self.kind.spec().name.into(),
            state: state.into(),
            detail: detail.into(),
        })
    }

    /// Why the source has nothing current on a GPU.
    pub fn explain(&self, aspect: Aspect) -> Problem {
        let detail = if self.is_active() || self.state.is_none() {
            "no answer"
        } else {
            &self.detail
        };
        problem(
            aspect,
            self.cause,
            format!("{}: {detail}", self.kind.spec().name),
        )
    }

    pub fn addition_for(&self, gpu: &Device) -> Option<&Addition> {
        // Old counters must not pass for current ones. A one-shot's answer does not age.
        let is_current = self.kind.is_one_shot()
            || (self.is_running && !self.answers.iter().any(|answer| self.is_overdue(answer)));
        self.additions
            .iter()
            .find(|addition| is_current && addition.is_about(gpu))
    }

    /// Adds this source's part to a GPU, or the reason why it is missing.
    pub fn add_to(&self, gpu: &mut Device) {
        let Role::AddsToGpus {
            aspect, applies_to, ..
        } = self.kind.spec().role
        else {
            return;
        };
        if !applies_to(gpu) {
            return;
        }
        let Some(addition) = self.addition_for(gpu) else {
            return gpu.problems.push(self.explain(aspect));
        };
        gpu.problems.extend(addition.problems.iter().cloned());
        gpu.cuda = gpu.cuda.take().or(addition.cuda.clone());
        gpu.gpc = gpu.gpc.take().or(addition.gpc.clone());
        if let Some(pod) = gpu
            .fabric
            .as_mut()
            .and_then(|fabric| fabric.ualink.as_mut())
        {
            pod.version = addition.fabric_version;
        }
    }
}
