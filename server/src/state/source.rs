//! How one source is doing, and what it has added to GPUs.

use gputopo_proto::v1::{Aspect, Cause, Device, Problem, Source, SourceState};

use crate::collector::STALE_AFTER_MS;
use crate::sources::notes::problem;
use crate::sources::protocol::{Addition, OpenedReport, Report};
use crate::sources::{Role, SourceKind};

/// A unit this far behind does not hold a sample up.
const LAGGING_AFTER_MS: u64 = 900;

/// A unit's last answer.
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
    /// What to blame when the source has nothing current on a GPU.
    cause: Cause,
    /// It stands from a collector's failure until another one opens.
    cuda_error: Option<u32>,
    is_running: bool,
    opened_ms: u64,
    /// For each unit of the latest collector.
    answers: Vec<Option<Answer>>,
    /// True once every unit of some collector has answered.
    was_ever_complete: bool,
    withheld_addresses: Vec<String>,
    additions: Vec<Addition>,
}

impl SourceRecord {
    pub fn new(kind: SourceKind) -> Self {
        Self {
            kind,
            state: None,
            detail: String::new(),
            cause: Cause::Unspecified,
            cuda_error: None,
            is_running: false,
            opened_ms: 0,
            answers: Vec::new(),
            was_ever_complete: false,
            withheld_addresses: Vec::new(),
            additions: Vec::new(),
        }
    }

    fn set_state(&mut self, state: SourceState, cause: Cause, detail: String) {
        let name = self.kind.spec().name;
        if self.state != Some(state) || self.detail != detail {
            match state {
                SourceState::Starting => {}
                SourceState::Failed => tracing::warn!("{name}: {detail}"),
                _ => tracing::info!("{name}: {detail}"),
            }
        }
        self.state = Some(state);
        self.cause = cause;
        self.detail = detail;
    }

    /// Notes that its collector has an order to run.
    pub fn wanted(&mut self) {
        if matches!(self.state, None | Some(SourceState::Released)) {
            self.set_state(
                SourceState::Starting,
                Cause::Timeout,
                "it has not answered yet".into(),
            );
        }
    }

    pub fn opened(&mut self, opened: OpenedReport, now_ms: u64) {
        self.set_state(SourceState::Active, Cause::Timeout, opened.detail);
        self.is_running = true;
        self.cuda_error = None;
        self.opened_ms = now_ms;
        self.answers = vec![None; opened.units as usize];
        self.withheld_addresses = opened.withheld_addresses;
        self.was_ever_complete |= opened.units == 0;
    }

    /// Notes that its collector has ended by plan.
    pub fn ended(&mut self) {
        self.is_running = false;
    }

    /// Notes that its collector has ended, or has not opened, for this reason.
    pub fn failed(&mut self, problem: Problem) {
        self.ended();
        let state = match problem.cause() {
            Cause::NotFound | Cause::NotSupported => SourceState::Absent,
            _ => SourceState::Failed,
        };
        self.cuda_error = problem.cuda_error;
        self.set_state(state, problem.cause(), problem.detail);
    }

    /// Notes that it has no collector, because an operator wants the GPUs left alone.
    pub fn released(&mut self) {
        self.ended();
        let was_in_use = matches!(
            self.state,
            Some(SourceState::Active | SourceState::Starting | SourceState::Failed)
        );
        if was_in_use && !self.kind.is_one_shot() {
            let detail = "released by SIGUSR1; SIGUSR2 takes the GPUs back";
            self.set_state(SourceState::Released, Cause::NoPermission, detail.into());
        }
    }

    /// Takes the report's additions. True when the node may have changed.
    pub fn reported(&mut self, report: &mut Report, now_ms: u64) -> bool {
        let answer = Answer {
            poll_at_ms: report.poll_at_ms,
            at_ms: now_ms,
        };
        let unit = self.answers.get_mut(report.unit as usize);
        let previous = unit.and_then(|last| last.replace(answer));
        let was_silent = previous.is_none_or(|previous| now_ms - previous.at_ms > STALE_AFTER_MS);
        let has_additions = !report.additions.is_empty();
        for addition in report.additions.drain(..) {
            self.additions
                .retain(|old| !are_about_one_slot(old, &addition));
            self.additions.push(addition);
        }
        self.was_ever_complete |= self.all_have_answered();
        was_silent || has_additions
    }

    fn all_have_answered(&self) -> bool {
        self.answers.iter().all(Option::is_some)
    }

    fn is_overdue(&self, answer: Option<Answer>, now_ms: u64) -> bool {
        let last_sign_ms = answer.map_or(self.opened_ms, |answer| answer.at_ms);
        now_ms.saturating_sub(last_sign_ms) > STALE_AFTER_MS
    }

    fn has_overdue_unit(&self, now_ms: u64) -> bool {
        self.answers
            .iter()
            .any(|answer| self.is_overdue(*answer, now_ms))
    }

    pub fn is_running(&self) -> bool {
        self.is_running
    }

    pub fn is_released(&self) -> bool {
        self.state == Some(SourceState::Released)
    }

    /// Whether a GPU that the source does not list is one that it may not open.
    pub fn withholds(&self, gpu: &Device) -> bool {
        self.withheld_addresses.contains(&gpu.pci_address)
    }

    /// Whether the running collector has named all its GPUs, so that any other is gone.
    pub fn list_is_complete(&self) -> bool {
        self.is_running && self.all_have_answered()
    }

    /// Whether the sources that depend on this one may start. They do not wait for a GPU that hangs.
    pub fn has_listed_its_gpus(&self, now_ms: u64) -> bool {
        self.was_ever_complete || !self.silent_units(now_ms).is_empty()
    }

    /// The units that have not answered once since their collector opened a while ago.
    pub fn silent_units(&self, now_ms: u64) -> Vec<u32> {
        let mut silent = Vec::new();
        for (answer, unit) in self.answers.iter().zip(0..) {
            if answer.is_none() && self.is_overdue(None, now_ms) {
                silent.push(unit);
            }
        }
        silent
    }

    pub fn has_settled(&self) -> bool {
        self.state != Some(SourceState::Starting) && (!self.is_running || self.all_have_answered())
    }

    /// Whether a sample has nothing more to wait for from this source.
    pub fn has_answered(&self, poll_at_ms: u64, now_ms: u64) -> bool {
        if self.kind.vendor_found().is_none() || !self.is_running {
            return true;
        }
        self.answers.iter().flatten().all(|answer| {
            answer.poll_at_ms >= poll_at_ms || now_ms - answer.at_ms > LAGGING_AFTER_MS
        })
    }

    /// A silent GPU is marked on the GPU. The units of other sources have no such place.
    fn has_fallen_silent(&self, now_ms: u64) -> bool {
        self.is_running && self.kind.vendor_found().is_none() && self.has_overdue_unit(now_ms)
    }

    fn served_state(&self, now_ms: u64) -> Option<SourceState> {
        let is_still_listing =
            self.is_running && !self.all_have_answered() && !self.has_listed_its_gpus(now_ms);
        Some(match self.state? {
            _ if self.has_fallen_silent(now_ms) => SourceState::Failed,
            SourceState::Active if is_still_listing => SourceState::Starting,
            state => state,
        })
    }

    pub fn awaits_first_listing(&self, now_ms: u64) -> bool {
        self.kind.vendor_found().is_some()
            && !self.was_ever_complete
            && self.served_state(now_ms) == Some(SourceState::Starting)
    }

    /// Whether the node is stale for want of this source.
    pub fn is_missed(&self, now_ms: u64) -> bool {
        let state = self.served_state(now_ms);
        let is_out = !matches!(
            state,
            None | Some(SourceState::Active | SourceState::Absent)
        );
        is_out && self.kind.spec().is_essential
    }

    pub fn describe(&self, now_ms: u64) -> Option<Source> {
        let detail = if self.has_fallen_silent(now_ms) {
            "it has stopped answering"
        } else {
            &self.detail
        };
        Some(Source {
            name: self.kind.spec().name.into(),
            state: self.served_state(now_ms)?.into(),
            detail: detail.into(),
        })
    }

    /// Why the source has nothing current on a GPU.
    pub fn explain(&self, aspect: Aspect) -> Problem {
        let detail = match self.state {
            None | Some(SourceState::Active) => "no answer",
            Some(_) => &self.detail,
        };
        Problem {
            cuda_error: self.cuda_error,
            ..problem(
                aspect,
                self.cause,
                format!("{}: {detail}", self.kind.spec().name),
            )
        }
    }

    pub fn addition_for(&self, gpu: &Device, now_ms: u64) -> Option<&Addition> {
        let addition = self
            .additions
            .iter()
            .find(|addition| addition.is_about(gpu))?;
        // Old counters must not pass for current ones. A one-shot's answer does not age.
        let is_current =
            self.kind.is_one_shot() || (self.is_running && !self.has_overdue_unit(now_ms));
        is_current.then_some(addition)
    }

    /// Adds this source's part to a GPU, or the reason why it is missing.
    pub fn add_to(&self, gpu: &mut Device, now_ms: u64) {
        if let Role::AddsToGpus {
            aspect, applies_to, ..
        } = self.kind.spec().role
            && applies_to(gpu)
        {
            match self.addition_for(gpu, now_ms) {
                Some(addition) if self.cuda_error.is_none() => apply(addition, gpu),
                _ => gpu.problems.push(self.explain(aspect)),
            }
        }
    }
}

/// GPUs whose addresses are hidden are told apart by UUID.
fn are_about_one_slot(old: &Addition, new: &Addition) -> bool {
    old.pci_address == new.pci_address && (!old.pci_address.is_empty() || old.uuid == new.uuid)
}

fn apply(addition: &Addition, gpu: &mut Device) {
    gpu.problems.extend(addition.problems.iter().cloned());
    if gpu.cuda.is_none() {
        gpu.cuda.clone_from(&addition.cuda);
    }
    if gpu.gpc.is_none() {
        gpu.gpc.clone_from(&addition.gpc);
    }
    if let Some(pod) = gpu
        .fabric
        .as_mut()
        .and_then(|fabric| fabric.ualink.as_mut())
    {
        pod.version = addition.fabric_version;
    }
}
