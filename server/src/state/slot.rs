//! One GPU slot: what the bus and the driver say of it, and what they said before.

use gputopo_proto::v1::{
    Aspect, Cause, Device, DeviceStatus, DeviceTelemetry, Fabric, Temperatures, Vendor,
};
use gputopo_shared::topology::domain::{FabricState, is_down};
use gputopo_shared::topology::node::forget_live_state;
use gputopo_shared::topology::status::describes_gpu;

use super::bus_view::add_bus_view;
use super::condition::{Bus, Condition, Evidence};
use super::counters::Counters;
use super::errors::ErrorHistory;
use super::insight::Insight;
use super::pcie_load::PcieLoad;
use super::slowdowns::Slowdowns;
use super::source::SourceRecord;
use crate::sources::protocol::{PeerDistance, Report};

/// One each for load, power, temperature and clock.
const FAILURES_OF_A_DEAD_GPU: usize = 4;
const POWER_LIMIT_TOLERANCE: f64 = 0.05;

/// Something that a driver said, and when it last stood by it.
struct Dated<T> {
    value: T,
    at_ms: u64,
}

/// What the running collector has for a slot.
pub enum Listing {
    /// It has a unit with the slot's address.
    Listed,
    Unlisted,
    /// It has a unit that failed before it gave an address, and whose number puts it here.
    FailedUnit(Box<Device>),
}

/// What belongs to the GPU, and goes with it when another takes its slot.
#[derive(Default)]
struct History {
    readings: Option<Dated<DeviceTelemetry>>,
    counters: Counters,
    pcie_load: PcieLoad,
    slowdowns: Slowdowns,
    errors: ErrorHistory,
    power_limit_watts: Option<u32>,
}

#[derive(Default)]
pub struct Slot {
    /// As the PCI bus last showed it.
    bus_view: Option<Device>,
    is_on_bus: bool,
    /// As the driver last described it.
    known: Option<Dated<Device>>,
    /// The driver's answer, while that is a failure.
    failure: Option<Device>,
    /// How it was lost. It stays so until its driver describes it again.
    loss: Option<Condition>,
    /// The GPU that was here before the agent started, if the agent remembers one.
    pub expected: Option<Device>,
    pub peer_distances: Vec<PeerDistance>,
    history: History,
}

impl Slot {
    pub fn leave_bus(&mut self) {
        self.is_on_bus = false;
    }

    pub fn see_on_bus(&mut self, view: Device) {
        self.is_on_bus = true;
        self.bus_view = Some(view);
    }

    fn known_gpu(&self) -> Option<&Device> {
        self.known.as_ref().map(|known| &known.value)
    }

    pub fn vendor(&self) -> Vendor {
        let gpu = self
            .known_gpu()
            .or(self.failure.as_ref())
            .or(self.bus_view.as_ref())
            .or(self.expected.as_ref());
        gpu.map(Device::vendor).unwrap_or_default()
    }

    pub fn answered_ms(&self) -> Option<u64> {
        self.known.as_ref().map(|known| known.at_ms)
    }

    pub fn is_on_bus(&self) -> bool {
        self.is_on_bus
    }

    /// Whether the bus or a driver has shown a GPU here since the agent started.
    pub fn was_ever_seen(&self) -> bool {
        self.bus_view.is_some() || self.known.is_some() || self.failure.is_some()
    }

    pub fn insight(&self) -> Insight {
        Insight {
            totals: self.history.counters.driver_totals(),
            fatal_pcie_errors: None,
            slowdowns_are_known: self.history.slowdowns.are_known(),
            is_cool_under_load: self.history.slowdowns.is_cool_under_load(),
            has_been_busy: self.history.pcie_load.has_seen_load(),
        }
    }

    pub fn is_idle(&self) -> bool {
        let readings = self.history.readings.as_ref();
        readings.and_then(|last| last.value.utilization?.gpu_percent) == Some(0)
    }

    pub fn errors(&mut self) -> &mut ErrorHistory {
        &mut self.history.errors
    }

    /// True when the GPU's description changed, or there are events.
    pub fn absorb(&mut self, report: Report, now_ms: u64) -> bool {
        let is_described_anew = report.device.is_some();
        match report.device {
            Some(device) if device.status() == DeviceStatus::Ok => self.remember(device, now_ms),
            Some(failure) => self.failure = Some(failure),
            None => {}
        }
        // A report with no description means that the last one still holds.
        if self.failure.is_none()
            && let Some(known) = &mut self.known
        {
            known.at_ms = now_ms;
        }
        for peer in report.peer_distances {
            self.peer_distances
                .retain(|old| old.pci_address != peer.pci_address);
            self.peer_distances.push(peer);
        }
        if let Some(readings) = report.telemetry {
            self.history
                .absorb(readings, report.telemetry_read_at_us, now_ms);
        }
        is_described_anew || self.history.errors.has_events(now_ms)
    }

    fn remember(&mut self, mut device: Device, now_ms: u64) {
        self.failure = None;
        self.loss = None;
        let before = match self.known.take() {
            Some(known) if known.value.uuid == device.uuid => known.value,
            Some(_) => {
                self.history = History::default();
                Device::default()
            }
            // An error that came before the first description is this GPU's, and stays.
            None => Device::default(),
        };
        if let Some(fabric) = &mut device.fabric {
            let unchanged = before
                .fabric
                .filter(|before| is_same_standing(before, fabric));
            let since_ms = unchanged.and_then(|before| before.state_since_uptime_ms);
            fabric.state_since_uptime_ms = since_ms.or(Some(now_ms));
        }
        self.known = Some(Dated {
            value: device,
            at_ms: now_ms,
        });
    }

    /// The GPU as it is served. `source` is the one that lists its vendor's GPUs.
    pub fn describe(
        &mut self,
        source: Option<&SourceRecord>,
        listing: Listing,
        bus: Bus,
        now_ms: u64,
    ) -> Device {
        let is_listed = matches!(listing, Listing::Listed);
        let failure = match listing {
            Listing::FailedUnit(failure) => Some(*failure),
            // An earlier collector's failure counts only until the present one has listed all its GPUs.
            Listing::Unlisted if source.is_none_or(SourceRecord::list_is_complete) => None,
            Listing::Unlisted | Listing::Listed => self.failure.clone(),
        };
        let evidence = Evidence {
            bus_view: self.bus_view.as_ref(),
            is_on_bus: self.is_on_bus,
            bus,
            expected: self.expected.as_ref(),
            source,
            is_listed,
            answered_ms: self.answered_ms(),
            failure: failure.as_ref(),
        };
        let mut condition = evidence.condition(now_ms);
        let last_readings = self.history.readings.as_ref();
        // AMD's driver refuses all readings during a reset, and its source allows for that itself.
        if condition.status == DeviceStatus::Ok
            && self.vendor() == Vendor::Nvidia
            && last_readings.is_some_and(|last| have_all_failed(&last.value))
        {
            condition = Condition::unreadable("its driver lists it, but every reading fails");
        }
        let driver_has_spoken = self.known.is_some() || failure.is_some();
        if condition.status == DeviceStatus::Lost && driver_has_spoken {
            self.loss = Some(condition.clone());
        }
        let description = self
            .known_gpu()
            .or(self.bus_view.as_ref())
            .or(self.expected.as_ref())
            .cloned()
            .or(failure);
        self.in_condition(
            description.unwrap_or_default(),
            self.loss.clone().unwrap_or(condition),
            now_ms,
        )
    }

    fn in_condition(&mut self, mut device: Device, condition: Condition, now_ms: u64) -> Device {
        device
            .problems
            .retain(|problem| problem.aspect() != Aspect::Device);
        device.problems.extend(condition.problems);
        device.set_status(condition.status);
        device.recent_errors = self.history.errors.recent(now_ms);
        if let Some(bus_view) = &self.bus_view {
            add_bus_view(&mut device, bus_view);
        }
        if condition.status == DeviceStatus::Ok {
            self.history.pcie_load.apply(&mut device, now_ms);
        } else {
            device.last_seen_uptime_ms = self.answered_ms();
        }
        let slowdowns = self.history.slowdowns.lasting(now_ms);
        if describes_gpu(condition.status) {
            device.slowdowns = slowdowns;
            device.power_limit_watts = self.history.power_limit_watts;
        } else if self.known.is_some() {
            forget_live_state(&mut device);
        }
        device
    }

    /// `header` with the last readings, if the GPU is there to have any.
    pub fn telemetry(&self, header: &DeviceTelemetry, now_ms: u64) -> Option<DeviceTelemetry> {
        if !describes_gpu(header.status()) {
            return None;
        }
        let last = self.history.readings.as_ref()?;
        let mut readings = DeviceTelemetry {
            index: header.index,
            uuid: header.uuid.clone(),
            status: header.status,
            age_ms: Some(now_ms - last.at_ms),
            ..last.value.clone()
        };
        let problems = header
            .problems
            .iter()
            .filter(|problem| problem.cause() != Cause::NotSupported);
        readings.problems.extend(problems.cloned());
        if header.status() == DeviceStatus::Stale {
            forget_rates(&mut readings);
        }
        Some(readings)
    }
}

impl History {
    fn absorb(&mut self, mut readings: DeviceTelemetry, read_at_us: u64, now_ms: u64) {
        for new in self.counters.update(&mut readings, read_at_us) {
            self.errors.record(new.series, new.count, now_ms);
        }
        self.pcie_load.note_readings(&readings, now_ms);
        self.slowdowns.note(&readings, now_ms);
        self.note_power_limit(&readings);
        self.readings = Some(Dated {
            value: readings,
            at_ms: now_ms,
        });
    }

    /// Some boards move the limit all the time, and each change of the node goes to every watcher.
    fn note_power_limit(&mut self, readings: &DeviceTelemetry) {
        let Some(watts) = readings
            .power
            .and_then(|power| power.limit_watts)
            .filter(|watts| *watts > 0.0)
        else {
            return;
        };
        let shown = f64::from(self.power_limit_watts.unwrap_or(0));
        if (watts - shown).abs() > shown * POWER_LIMIT_TOLERANCE {
            self.power_limit_watts = Some(watts.round() as u32);
        }
    }
}

/// A GPU that only lacks these readings, or sleeps, gives no failure.
fn have_all_failed(readings: &DeviceTelemetry) -> bool {
    let has_any = readings.utilization.is_some()
        || readings
            .power
            .is_some_and(|power| power.draw_watts.is_some())
        || readings
            .temperatures
            .is_some_and(|temperatures| temperatures != Temperatures::default())
        || readings
            .clocks
            .is_some_and(|clocks| clocks.compute_mhz.is_some());
    let failures = readings
        .problems
        .iter()
        .filter(|problem| problem.cause() == Cause::Failed);
    !has_any && failures.count() >= FAILURES_OF_A_DEAD_GPU
}

/// A fabric manager that keeps restarting moves a GPU between states, and it stays outside all the while.
fn is_same_standing(before: &Fabric, now: &Fabric) -> bool {
    FabricState::of(before) == FabricState::of(now) || (is_down(before) && is_down(now))
}

/// An old total is still a total, but an old rate says nothing of now.
fn forget_rates(readings: &mut DeviceTelemetry) {
    for link in &mut readings.links {
        link.rates = None;
    }
    if let Some(pcie) = &mut readings.pcie {
        pcie.rates = None;
        pcie.combined_bytes_per_second = None;
    }
}
