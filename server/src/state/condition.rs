//! Whether the GPU in a slot is there and answers, from all that bears on it.

use gputopo_proto::v1::{Aspect, Cause, Device, DeviceStatus, Problem};

use super::source::SourceRecord;
use crate::collector::STALE_AFTER_MS;
use crate::sources::notes::problem;

/// A GPU's status, and the reasons for it.
#[derive(Clone)]
pub struct Condition {
    pub status: DeviceStatus,
    pub problems: Vec<Problem>,
}

impl Condition {
    fn new(status: DeviceStatus, problems: impl IntoIterator<Item = Problem>) -> Self {
        Self {
            status,
            problems: problems.into_iter().collect(),
        }
    }

    pub fn unreadable(detail: &str) -> Self {
        Self::new(
            DeviceStatus::Unreadable,
            [problem(Aspect::Device, Cause::Failed, detail)],
        )
    }

    fn lost(detail: &str) -> Self {
        Self::new(
            DeviceStatus::Lost,
            [problem(Aspect::Device, Cause::GpuLost, detail)],
        )
    }
}

/// Whether the PCI bus has been read yet.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Bus {
    #[default]
    Unread,
    Read,
}

pub struct Evidence<'a> {
    pub bus: Bus,
    /// The GPU that was here before the agent started.
    pub expected: Option<&'a Device>,
    /// The GPU as the PCI bus last showed it.
    pub bus_view: Option<&'a Device>,
    pub is_on_bus: bool,
    /// The source that lists its vendor's GPUs.
    pub source: Option<&'a SourceRecord>,
    /// Whether that source's collector has a unit for it.
    pub is_listed: bool,
    /// When the driver last answered for it.
    pub answered_ms: Option<u64>,
    /// The driver's answer, while that is a failure.
    pub failure: Option<&'a Device>,
}

impl Evidence<'_> {
    /// The bus is believed before the driver, which can go on listing a GPU that has gone.
    pub fn condition(&self, now_ms: u64) -> Condition {
        if self.bus_view.is_some() && !self.is_on_bus {
            return Condition::lost("it has vanished from the PCI bus");
        }
        if self
            .bus_view
            .is_some_and(|view| view.status() == DeviceStatus::Lost)
        {
            return Condition::new(DeviceStatus::Lost, self.bus_problems());
        }
        if let Some(failure) = self.failure {
            return self.after_failure(failure);
        }
        let Some(answered_ms) = self.answered_ms else {
            if self.has_not_come_back() {
                return Condition::lost(
                    "it was here before, and neither the bus nor its driver has it now",
                );
            }
            let problems = self.bus_problems().chain(self.reason_for_no_answer());
            return Condition::new(DeviceStatus::Unreadable, problems);
        };
        if self.list_is_complete() && !self.is_listed {
            return Condition::lost("its driver no longer lists it");
        }
        let is_released = self.source.is_some_and(SourceRecord::is_released);
        if is_released || now_ms - answered_ms > STALE_AFTER_MS {
            let reason = self.source.map(|source| source.explain(Aspect::Device));
            return Condition::new(DeviceStatus::Stale, reason);
        }
        Condition::new(DeviceStatus::Ok, [])
    }

    /// A GPU that has answered before, and now times out, may only be busy.
    fn after_failure(&self, failure: &Device) -> Condition {
        let timed_out = failure
            .problems
            .iter()
            .any(|problem| problem.cause() == Cause::Timeout);
        let status = if timed_out && self.answered_ms.is_some() {
            DeviceStatus::Stale
        } else {
            failure.status()
        };
        Condition::new(status, failure.problems.clone())
    }

    /// Where the bus never showed the GPU, as in some sandboxes, only the driver's list can tell.
    fn has_not_come_back(&self) -> bool {
        let Some(expected) = self.expected.filter(|_| self.bus_view.is_none()) else {
            return false;
        };
        let was_on_bus = expected
            .pcie
            .as_ref()
            .is_some_and(|path| !path.root_complex.is_empty());
        self.list_is_complete() || (was_on_bus && self.bus == Bus::Read)
    }

    fn list_is_complete(&self) -> bool {
        self.source.is_some_and(SourceRecord::list_is_complete)
    }

    fn bus_problems(&self) -> impl Iterator<Item = Problem> {
        let problems = self.bus_view.into_iter().flat_map(|view| &view.problems);
        problems
            .filter(|problem| problem.aspect() == Aspect::Device)
            .cloned()
    }

    fn reason_for_no_answer(&self) -> Option<Problem> {
        let source = self.source?;
        Some(if !source.list_is_complete() {
            source.explain(Aspect::Device)
        } else if self.bus_view.is_some_and(|gpu| source.withholds(gpu)) {
            problem(
                Aspect::Device,
                Cause::NoPermission,
                "this container or job was not given it",
            )
        } else {
            problem(
                Aspect::Device,
                Cause::NotFound,
                "its driver does not list it to this process",
            )
        })
    }
}
