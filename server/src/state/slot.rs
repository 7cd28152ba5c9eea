//! One GPU slot: what the bus and the driver say of it, and what they said before.

use gputopo_proto::v1::*;
use gputopo_shared::topology::wiring::is_up;

use super::STALE_AFTER_MS;
use super::counters::Counters;
use super::errors::ErrorHistory;
use super::pcie_load::PcieLoad;
use super::source::SourceRecord;
use crate::sources::notes::problem;
use crate::sources::protocol::{PeerDistance, Report};

#[derive(Default)]
pub struct Slot {
    /// As the PCI bus last showed it.
    bus_view: Option<Device>,
    is_on_bus: bool,
    /// As the driver last described it, and when the driver last answered for it.
    known: Option<(Device, u64)>,
    /// The driver's answer, while that is a failure.
    failure: Option<Device>,
    /// Why it was lost. It stays so until its driver describes it again.
    loss: Option<Vec<Problem>>,
    pub peer_distances: Vec<PeerDistance>,
    readings: Option<(DeviceTelemetry, u64)>,
    counters: Counters,
    pcie_load: PcieLoad,
    pub errors: ErrorHistory,
}

impl Slot {
    pub fn set_on_bus(&mut self, view: Option<Device>) {
        self.is_on_bus = view.is_some();
        self.bus_view = view.or(self.bus_view.take());
    }

    pub fn vendor(&self) -> Vendor {
        let known = self.known.as_ref().map(|(device, _)| device);
        known
            .or(self.failure.as_ref())
            .or(self.bus_view.as_ref())
            .map(Device::vendor)
            .unwrap_or_default()
    }

    pub fn answered_ms(&self) -> Option<u64> {
        self.known.as_ref().map(|(_, at_ms)| *at_ms)
    }

    /// True when the GPU's description changed, or there are events.
    pub fn absorb(&mut self, report: Report, now_ms: u64) -> bool {
        let changed = report.device.is_some();
        match report.device {
            Some(device) if device.status() == DeviceStatus::Ok => self.remember(device, now_ms),
            Some(failure) => self.failure = Some(failure),
            None => {}
        }
        if let (None, Some((_, answered_ms))) = (&self.failure, &mut self.known) {
            *answered_ms = now_ms;
        }
        for peer in report.peer_distances {
            self.peer_distances
                .retain(|old| old.pci_address != peer.pci_address);
            self.peer_distances.push(peer);
        }
        if let Some(mut readings) = report.telemetry {
            for (errors, count) in self
                .counters
                .update(&mut readings, report.telemetry_read_at_us)
            {
                self.errors.record(errors, count, now_ms);
            }
            self.pcie_load.note_readings(&readings, now_ms);
            self.readings = Some((readings, now_ms));
        }
        changed || self.errors.has_events(now_ms)
    }

    fn remember(&mut self, mut device: Device, now_ms: u64) {
        (self.failure, self.loss) = (None, None);
        let before = self
            .known
            .take()
            .map(|(device, _)| device)
            .filter(|before| before.uuid == device.uuid);
        if before.is_none() {
            self.counters = Counters::default();
            self.errors = ErrorHistory::default();
            self.pcie_load = PcieLoad::default();
            self.readings = None;
        }
        let before = before.unwrap_or_default();
        // The driver forgets where a dead link led. That it once led somewhere shows it is fitted.
        for link in device
            .links
            .iter_mut()
            .filter(|link| !is_up(link) && link.far_end() == FarEnd::Unspecified)
        {
            if let Some(earlier) = before
                .links
                .iter()
                .find(|earlier| earlier.index == link.index)
            {
                *link = Link {
                    state: link.state,
                    ..earlier.clone()
                };
            }
        }
        if let Some(fabric) = &mut device.fabric {
            let state_text = gputopo_shared::topology::domain::state_text;
            let unchanged = before
                .fabric
                .filter(|before| state_text(before) == state_text(fabric));
            fabric.state_since_uptime_ms = unchanged
                .and_then(|before| before.state_since_uptime_ms)
                .or(Some(now_ms));
        }
        self.known = Some((device, now_ms));
    }

    /// The GPU as it is served. `is_listed` says that a running collector has a unit for it, and
    /// `nameless` is the failure of a unit that was matched to it by position.
    pub fn describe(
        &mut self,
        source: Option<&SourceRecord>,
        is_listed: bool,
        nameless: Option<Device>,
        now_ms: u64,
    ) -> Device {
        let failure = nameless.or(self
            .failure
            .clone()
            .filter(|_| is_listed || source.is_some_and(|source| !source.list_is_complete())));
        let (mut status, mut problems) =
            self.condition(source, is_listed, failure.as_ref(), now_ms);
        if status == DeviceStatus::Lost && (self.known.is_some() || failure.is_some()) {
            self.loss = Some(problems.clone());
        } else if let Some(loss) = &self.loss {
            (status, problems) = (DeviceStatus::Lost, loss.clone());
        }
        let known = self.known.as_ref().map(|(device, _)| device);
        let mut device = known
            .or(self.bus_view.as_ref())
            .or(failure.as_ref())
            .cloned()
            .unwrap_or_default();
        device
            .problems
            .retain(|problem| problem.aspect() != Aspect::Device);
        device.problems.extend(problems);
        device.set_status(status);
        device.recent_errors = self.errors.recent(now_ms);
        if let Some(bus_view) = &self.bus_view {
            add_bus_view(&mut device, bus_view);
        }
        if status == DeviceStatus::Ok {
            self.pcie_load.apply(&mut device, now_ms);
        } else {
            device.last_seen_uptime_ms = self.answered_ms();
        }
        if known.is_some() && matches!(status, DeviceStatus::Lost | DeviceStatus::Unreadable) {
            gputopo_shared::topology::node::forget_live_state(&mut device);
        }
        device
    }

    fn condition(
        &self,
        source: Option<&SourceRecord>,
        is_listed: bool,
        failure: Option<&Device>,
        now_ms: u64,
    ) -> (DeviceStatus, Vec<Problem>) {
        let lost = |detail: &str| {
            (
                DeviceStatus::Lost,
                vec![problem(Aspect::Device, Cause::GpuLost, detail)],
            )
        };
        let bus_problems = || {
            self.bus_view
                .iter()
                .flat_map(|view| &view.problems)
                .filter(|problem| problem.aspect() == Aspect::Device)
                .cloned()
        };
        let from_source = source.map(|source| source.explain(Aspect::Device));
        let list_is_complete = source.is_some_and(SourceRecord::list_is_complete);
        match (self.answered_ms(), failure) {
            _ if self.bus_view.is_some() && !self.is_on_bus => {
                lost("it has vanished from the PCI bus")
            }
            _ if self
                .bus_view
                .as_ref()
                .is_some_and(|view| view.status() == DeviceStatus::Lost) =>
            {
                (DeviceStatus::Lost, bus_problems().collect())
            }
            (Some(_), Some(failure))
                if failure
                    .problems
                    .iter()
                    .any(|problem| problem.cause() == Cause::Timeout) =>
            {
                (DeviceStatus::Stale, failure.problems.clone())
            }
            (_, Some(failure)) => (failure.status(), failure.problems.clone()),
            (None, None) => {
                let is_withheld = source
                    .zip(self.bus_view.as_ref())
                    .is_some_and(|(source, gpu)| source.withholds(gpu));
                let unlisted = if is_withheld {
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
                };
                (
                    DeviceStatus::Unreadable,
                    bus_problems()
                        .chain(if list_is_complete {
                            Some(unlisted)
                        } else {
                            from_source
                        })
                        .collect(),
                )
            }
            (Some(_), None) if list_is_complete && !is_listed => {
                lost("its driver no longer lists it")
            }
            (Some(at_ms), None)
                if now_ms - at_ms > STALE_AFTER_MS
                    || source.is_some_and(SourceRecord::is_released) =>
            {
                (DeviceStatus::Stale, from_source.into_iter().collect())
            }
            (Some(_), None) => (DeviceStatus::Ok, Vec::new()),
        }
    }

    /// `header` with the last readings, if the GPU is there to have any.
    pub fn telemetry(&self, header: &DeviceTelemetry, now_ms: u64) -> Option<DeviceTelemetry> {
        let has_readings = matches!(header.status(), DeviceStatus::Ok | DeviceStatus::Stale);
        let (mut readings, read_ms) = self.readings.clone().filter(|_| has_readings)?;
        (readings.index, readings.status, readings.age_ms) =
            (header.index, header.status, Some(now_ms - read_ms));
        readings.uuid.clone_from(&header.uuid);
        readings.problems.extend(
            header
                .problems
                .iter()
                .filter(|problem| problem.cause() != Cause::NotSupported)
                .cloned(),
        );
        if header.status() == DeviceStatus::Stale {
            readings.links.iter_mut().for_each(|link| link.rates = None);
            readings
                .pcie
                .iter_mut()
                .for_each(|pcie| (pcie.rates, pcie.combined_bytes_per_second) = (None, None));
        }
        Some(readings)
    }
}

/// The bus knows the tree, and the slot's limits. The driver's word counts where both have one.
fn add_bus_view(device: &mut Device, bus_view: &Device) {
    for (own, other) in [
        (&mut device.cpu_affinity, &bus_view.cpu_affinity),
        (&mut device.numa_affinity, &bus_view.numa_affinity),
    ] {
        if own.is_empty() {
            own.clone_from(other);
        }
    }
    let Some(mut path) = bus_view.pcie.clone() else {
        return;
    };
    if let Some(own) = device.pcie.as_ref().and_then(|path| path.link) {
        let slot = path.link.unwrap_or_default();
        let lower = |a: Option<u32>, b: Option<u32>| a.into_iter().chain(b).min();
        path.link = Some(PcieLink {
            generation: own.generation.or(slot.generation),
            width: own.width.or(slot.width),
            // A guest's emulated port may claim less than the link is doing.
            max_generation: lower(
                own.max_generation,
                slot.max_generation
                    .filter(|max| Some(*max) >= own.generation),
            ),
            max_width: lower(
                own.max_width,
                slot.max_width.filter(|max| Some(*max) >= own.width),
            ),
            ..PcieLink::default()
        });
    }
    device.pcie = Some(path);
}
