//! The node's GPU slots, in PCI order. A slot outlasts its GPU, so indexes stay put.

use std::collections::BTreeMap;
use std::ops::Range;

use gputopo_proto::v1::{Aspect, Device, DeviceStatus, DeviceTelemetry, Event, Vendor};
use gputopo_shared::MAX_GPUS_PER_NODE;
use gputopo_shared::topology::events::about_gpu;
use gputopo_shared::topology::status::describes_gpu;

use super::condition::Bus;
use super::errors::{ErrorHistory, ErrorSeries};
use super::insight::Insight;
use super::slot::{Listing, Slot};
use super::slot_key::SlotKey;
use super::source::SourceRecord;
use super::unaddressed::{self, FreeSlot};
use crate::sources::SourceKind;
use crate::sources::protocol::{FaultReport, Report};

/// The graphics in an AMD CPU has a device id in this range, and no card has.
const AMD_INTEGRATED_DEVICE_IDS: Range<u32> = 0x1000..0x2000;

fn is_integrated(gpu: &Device) -> bool {
    gpu.vendor() == Vendor::Amd && AMD_INTEGRATED_DEVICE_IDS.contains(&gpu.pci_device_id())
}

/// The units of one running collector, by number.
#[derive(Default)]
struct Units {
    slots: BTreeMap<u32, SlotKey>,
    /// Those that failed before they could give an address.
    unaddressed_failures: BTreeMap<u32, Device>,
}

impl Units {
    fn note(&mut self, unit: u32, device: &Device) {
        self.unaddressed_failures.remove(&unit);
        if let Some(key) = SlotKey::at(&device.pci_address) {
            self.slots.insert(unit, key);
        } else if device.status() == DeviceStatus::Ok {
            self.slots.insert(unit, SlotKey::after(None, unit));
        } else if !self.slots.contains_key(&unit) {
            self.unaddressed_failures.insert(unit, device.clone());
        }
    }
}

/// A GPU of the last description.
struct Served {
    key: SlotKey,
    /// Its telemetry without readings.
    header: DeviceTelemetry,
}

#[derive(Default)]
pub struct Slots {
    slots: BTreeMap<SlotKey, Slot>,
    units: BTreeMap<SourceKind, Units>,
    /// By index.
    served: Vec<Served>,
    bus: Bus,
}

impl Slots {
    pub fn forget_units(&mut self, kind: SourceKind) {
        self.units.insert(kind, Units::default());
    }

    pub fn set_bus(&mut self, on_bus: Vec<Device>) {
        self.bus = Bus::Read;
        self.slots.values_mut().for_each(Slot::leave_bus);
        for gpu in on_bus {
            if let Some(key) = SlotKey::at(&gpu.pci_address) {
                self.slots.entry(key).or_default().see_on_bus(gpu);
            }
        }
    }

    /// True when the GPU's description changed, or there are events.
    pub fn absorb(&mut self, kind: SourceKind, report: Report, now_ms: u64) -> bool {
        let units = self.units.entry(kind).or_default();
        if let Some(device) = &report.device {
            units.note(report.unit, device);
        }
        match units.slots.get(&report.unit) {
            Some(key) => self.slots.entry(*key).or_default().absorb(report, now_ms),
            None => report.device.is_some(),
        }
    }

    /// Any source may report a fault, whether or not it lists GPUs.
    pub fn record_fault(&mut self, fault: &FaultReport, now_ms: u64) {
        let series = match fault.xid {
            Some(code) => ErrorSeries::Xid { code },
            None => ErrorSeries::GpuUnavailable,
        };
        if let Some(errors) = self.errors_at(&fault.pci_address) {
            errors.record(series, 1, now_ms);
        }
    }

    pub fn errors_at(&mut self, pci_address: &str) -> Option<&mut ErrorHistory> {
        Some(self.slots.get_mut(&SlotKey::at(pci_address)?)?.errors())
    }

    pub fn has_gpu_on_bus(&self) -> bool {
        self.slots.values().any(Slot::is_on_bus)
    }

    /// Whether every GPU is awake and has no work.
    pub fn are_all_idle(&self) -> bool {
        self.slots.values().all(Slot::is_idle)
    }

    pub fn count_seen(&self) -> usize {
        let served = self
            .served
            .iter()
            .filter_map(|gpu| self.slots.get(&gpu.key));
        served.filter(|slot| slot.was_ever_seen()).count()
    }

    pub fn has_seen_bus(&self) -> bool {
        self.bus == Bus::Read
    }

    /// True when that changes anything.
    pub fn expect(&mut self, gpus: &[Device]) -> bool {
        let wanted: BTreeMap<SlotKey, &Device> = gpus
            .iter()
            .filter_map(|gpu| Some((SlotKey::at(&gpu.pci_address)?, gpu)))
            .collect();
        let mut has_changed = false;
        for key in wanted.keys() {
            self.slots.entry(*key).or_default();
        }
        self.slots.retain(|key, slot| {
            let expected = wanted.get(key).copied();
            if slot.expected.as_ref() != expected {
                slot.expected = expected.cloned();
                has_changed |= !slot.was_ever_seen();
            }
            slot.expected.is_some() || slot.was_ever_seen()
        });
        has_changed
    }

    pub fn forget_errors(&mut self, pci_address: &str) {
        if let Some(errors) = self.errors_at(pci_address) {
            *errors = ErrorHistory::default();
        }
    }

    pub fn forget_if_gone(&mut self, pci_address: &str) {
        if let Some(key) = SlotKey::at(pci_address)
            && !is_listed(&self.units, key)
            && self.slots.get(&key).is_some_and(|slot| !slot.is_on_bus())
        {
            self.slots.remove(&key);
        }
    }

    /// By index.
    pub fn insights(&self) -> Vec<Insight> {
        let slots = self.served.iter().map(|gpu| self.slots.get(&gpu.key));
        slots
            .map(|slot| slot.map(Slot::insight).unwrap_or_default())
            .collect()
    }

    pub fn oldest_reading_ms(&self) -> Option<u64> {
        self.served
            .iter()
            .filter(|gpu| describes_gpu(gpu.header.status()))
            .filter_map(|gpu| self.slots.get(&gpu.key)?.answered_ms())
            .min()
    }

    /// The failures of a source's units that have no address, by the slot that each must be in.
    fn place_unaddressed(
        &self,
        kind: SourceKind,
        source: &SourceRecord,
        now_ms: u64,
    ) -> BTreeMap<SlotKey, Device> {
        let (Some(vendor), Some(units)) = (kind.vendor_found(), self.units.get(&kind)) else {
            return BTreeMap::new();
        };
        let mut failures = units.unaddressed_failures.clone();
        for unit in source.silent_units(now_ms) {
            failures.entry(unit).or_insert_with(|| Device {
                vendor: vendor.into(),
                status: DeviceStatus::Unreadable.into(),
                problems: vec![source.explain(Aspect::Device)],
                ..Device::default()
            });
        }
        let free: Vec<FreeSlot> = self
            .slots
            .iter()
            .filter(|(key, slot)| slot.vendor() == vendor && !is_listed(&self.units, **key))
            .map(|(key, slot)| FreeSlot {
                key: *key,
                was_seen: slot.answered_ms().is_some(),
            })
            .collect();
        unaddressed::place(failures, &units.slots, &free)
    }

    /// The GPUs, with their indexes.
    pub fn describe_all(
        &mut self,
        sources: &BTreeMap<SourceKind, SourceRecord>,
        now_ms: u64,
    ) -> Vec<Device> {
        let mut gpus = BTreeMap::new();
        for (kind, source) in sources {
            gpus.extend(self.place_unaddressed(*kind, source, now_ms));
        }
        for (key, slot) in &mut self.slots {
            let listing = match gpus.remove(key) {
                Some(failure) => Listing::FailedUnit(failure.into()),
                None if is_listed(&self.units, *key) => Listing::Listed,
                None => Listing::Unlisted,
            };
            let source = finder_of(sources, slot.vendor());
            gpus.insert(*key, slot.describe(source, listing, self.bus, now_ms));
        }
        // The graphics in a CPU drives a console, and counts only on a node with no other GPU.
        if !gpus.values().all(is_integrated) {
            gpus.retain(|_, gpu| !is_integrated(gpu));
        }

        self.served.clear();
        let mut devices = Vec::new();
        for ((key, mut gpu), index) in gpus.into_iter().take(MAX_GPUS_PER_NODE).zip(0..) {
            gpu.index = index;
            self.served.push(Served {
                key,
                header: telemetry_header(&gpu),
            });
            devices.push(gpu);
        }
        self.add_drivers_distances(&mut devices);
        devices
    }

    fn add_drivers_distances(&self, devices: &mut [Device]) {
        let count = devices.len();
        for device in devices.iter_mut() {
            device.pcie_distances.resize(count, 0);
        }
        for (own, served) in self.served.iter().enumerate() {
            let Some(slot) = self.slots.get(&served.key) else {
                continue;
            };
            for peer in slot
                .peer_distances
                .iter()
                .filter(|peer| !peer.pci_address.is_empty())
            {
                if let Some(other) = devices
                    .iter()
                    .position(|gpu| gpu.pci_address == peer.pci_address)
                {
                    devices[own].pcie_distances[other] = peer.class;
                    devices[other].pcie_distances[own] = peer.class;
                }
            }
        }
    }

    /// The events of errors. `devices` is what [`Self::describe_all`] has just given.
    pub fn take_events(&mut self, devices: &[Device], now_ms: u64) -> Vec<Event> {
        let mut events = Vec::new();
        for (served, gpu) in self.served.iter().zip(devices) {
            if let Some(slot) = self.slots.get_mut(&served.key) {
                let unnamed = slot.errors().take_events(now_ms);
                events.extend(unnamed.into_iter().map(|event| about_gpu(gpu, event)));
            }
        }
        events
    }

    pub fn telemetry(&self, now_ms: u64) -> Vec<DeviceTelemetry> {
        let mut all = Vec::new();
        for Served { key, header } in &self.served {
            let readings = self
                .slots
                .get(key)
                .and_then(|slot| slot.telemetry(header, now_ms));
            all.push(readings.unwrap_or_else(|| header.clone()));
        }
        all
    }
}

fn is_listed(units: &BTreeMap<SourceKind, Units>, key: SlotKey) -> bool {
    let mut taken = units.values().flat_map(|units| units.slots.values());
    taken.any(|taken| *taken == key)
}

fn finder_of(
    sources: &BTreeMap<SourceKind, SourceRecord>,
    vendor: Vendor,
) -> Option<&SourceRecord> {
    let kind = sources
        .keys()
        .find(|kind| kind.vendor_found() == Some(vendor))?;
    sources.get(kind)
}

fn telemetry_header(gpu: &Device) -> DeviceTelemetry {
    let problems = gpu
        .problems
        .iter()
        .filter(|problem| matches!(problem.aspect(), Aspect::Device | Aspect::Telemetry));
    DeviceTelemetry {
        index: gpu.index,
        uuid: gpu.uuid.clone(),
        status: gpu.status,
        problems: problems.cloned().collect(),
        ..DeviceTelemetry::default()
    }
}
