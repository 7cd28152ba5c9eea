//! The node's GPU slots, in PCI order. A slot once seen is never forgotten, so indexes stay put.

use std::collections::BTreeMap;

use gputopo_proto::v1::{Aspect, Device, DeviceStatus, DeviceTelemetry, ErrorKind, Event, Vendor};
use gputopo_shared::MAX_GPUS_PER_NODE;
use gputopo_shared::ids::pci_address::PciAddress;

use super::slot::Slot;
use super::source::SourceRecord;
use crate::sources::SourceKind;
use crate::sources::protocol::{FaultReport, Report};

/// A PCI address and 0. A GPU with no known address takes that of the driver's GPU before it, and
/// its own unit number plus one, because drivers count in PCI order.
type Key = (Option<PciAddress>, u32);

type Unit = (SourceKind, u32);

/// The graphics in an AMD CPU drives a console, and counts only on a node with no other GPU. Those
/// chips have device ids in this range, which no card has.
fn is_integrated(gpu: &Device) -> bool {
    gpu.vendor() == Vendor::Amd && (0x1000..0x2000).contains(&gpu.pci_device_id())
}

#[derive(Default)]
pub struct Slots {
    slots: BTreeMap<Key, Slot>,
    /// Where the running collectors' units sit.
    units: BTreeMap<Unit, Key>,
    /// Units that failed before they could give an address.
    nameless: BTreeMap<Unit, Device>,
    /// The last assembly's GPUs: their slot, and their telemetry without readings.
    order: Vec<(Key, DeviceTelemetry)>,
}

impl Slots {
    pub fn forget_units(&mut self, kind: SourceKind) {
        self.units.retain(|unit, _| unit.0 != kind);
        self.nameless.retain(|unit, _| unit.0 != kind);
    }

    pub fn set_bus(&mut self, on_bus: Vec<Device>) {
        self.slots
            .values_mut()
            .for_each(|slot| slot.set_on_bus(None));
        for gpu in on_bus {
            self.slots
                .entry((gpu.pci_address.parse().ok(), 0))
                .or_default()
                .set_on_bus(Some(gpu));
        }
    }

    /// True when the GPU's description changed.
    pub fn absorb(&mut self, kind: SourceKind, report: Report, now_ms: u64) -> bool {
        let unit = (kind, report.unit);
        if let Some(device) = &report.device {
            self.nameless.remove(&unit);
            let by_address = device
                .pci_address
                .parse()
                .ok()
                .map(|address| (Some(address), 0));
            let by_unit = (device.status() == DeviceStatus::Ok).then_some((None, report.unit + 1));
            if let Some(key) = by_address.or(by_unit) {
                self.units.insert(unit, key);
            } else if !self.units.contains_key(&unit) {
                self.nameless.insert(unit, device.clone());
            }
        }
        match self.units.get(&unit) {
            Some(key) => self.slots.entry(*key).or_default().absorb(report, now_ms),
            None => report.device.is_some(),
        }
    }

    pub fn record_fault(&mut self, fault: &FaultReport, now_ms: u64) {
        let Some(slot) = self.slots.get_mut(&(fault.pci_address.parse().ok(), 0)) else {
            return;
        };
        match fault.xid {
            Some(code) => slot.errors.record_xid(code, now_ms),
            None => slot
                .errors
                .record((ErrorKind::GpuUnavailable, None), 1, now_ms),
        }
    }

    pub fn oldest_reading_ms(&self) -> Option<u64> {
        let counts =
            |gpu: &DeviceTelemetry| matches!(gpu.status(), DeviceStatus::Ok | DeviceStatus::Stale);
        self.order
            .iter()
            .filter(|(_, gpu)| counts(gpu))
            .filter_map(|(key, _)| self.slots.get(key)?.answered_ms())
            .min()
    }

    /// Gives each unit that has no address the free slot between its neighbours. Where there is no
    /// such slot it becomes one, and where there are too many the slots explain themselves.
    fn place_nameless(&self, kind: SourceKind, source: &SourceRecord) -> Vec<(Key, Device)> {
        let Some(vendor) = kind.vendor_found() else {
            return Vec::new();
        };
        let silent = Device {
            vendor: vendor.into(),
            status: DeviceStatus::Unreadable.into(),
            problems: vec![source.explain(Aspect::Device)],
            ..Device::default()
        };
        let failed = self
            .nameless
            .iter()
            .filter(|(unit, _)| unit.0 == kind)
            .map(|(unit, gpu)| (unit.1, gpu.clone()));
        let nameless: BTreeMap<u32, Device> = source
            .silent_units()
            .into_iter()
            .map(|unit| (unit, silent.clone()))
            .chain(failed)
            .collect();

        let mut gaps = BTreeMap::<(Option<Key>, Option<Key>), Vec<(u32, Device)>>::new();
        for (unit, gpu) in nameless {
            let before = self
                .units
                .range((kind, 0)..(kind, unit))
                .next_back()
                .map(|(_, key)| *key);
            let after = self
                .units
                .range((kind, unit)..=(kind, u32::MAX))
                .next()
                .map(|(_, key)| *key);
            gaps.entry((before, after)).or_default().push((unit, gpu));
        }
        let mut placed = Vec::new();
        for ((before, after), gpus) in gaps {
            let in_gap = |key: &Key| {
                before.is_none_or(|before| before < *key) && after.is_none_or(|after| *key < after)
            };
            let free = self.slots.iter().filter(|(key, slot)| {
                in_gap(key)
                    && slot.vendor() == vendor
                    && !self.units.values().any(|taken| taken == *key)
            });
            let (seen, unseen): (Vec<_>, Vec<_>) =
                free.partition(|(_, slot)| slot.answered_ms().is_some());
            let mut keys: Vec<Key> = seen.iter().map(|(key, _)| **key).collect();
            if keys.len() < gpus.len() {
                keys.extend(unseen.iter().map(|(key, _)| **key));
                keys.sort_unstable();
            }
            if keys.len() <= gpus.len() {
                let after_last = keys.last().or(before.as_ref()).and_then(|key| key.0);
                let key = |position: usize, unit: u32| {
                    keys.get(position)
                        .copied()
                        .unwrap_or((after_last, unit + 1))
                };
                placed.extend(
                    gpus.into_iter()
                        .enumerate()
                        .map(|(position, (unit, gpu))| (key(position, unit), gpu)),
                );
            }
        }
        placed
    }

    /// The GPUs in index order, and their new events.
    pub fn assemble(
        &mut self,
        sources: &BTreeMap<SourceKind, SourceRecord>,
        now_ms: u64,
    ) -> (Vec<Device>, Vec<Event>) {
        let mut gpus: BTreeMap<Key, Device> = sources
            .iter()
            .flat_map(|(kind, source)| self.place_nameless(*kind, source))
            .collect();
        for (key, slot) in &mut self.slots {
            let source = sources
                .iter()
                .find(|(kind, _)| kind.vendor_found() == Some(slot.vendor()))
                .map(|(_, source)| source);
            let is_listed = self.units.values().any(|taken| taken == key);
            let nameless = gpus.remove(key);
            gpus.insert(*key, slot.describe(source, is_listed, nameless, now_ms));
        }
        if !gpus.values().all(is_integrated) {
            gpus.retain(|_, gpu| !is_integrated(gpu));
        }
        let (keys, mut devices): (Vec<Key>, Vec<Device>) =
            gpus.into_iter().take(MAX_GPUS_PER_NODE).unzip();

        let mut events = Vec::new();
        let count = devices.len();
        devices
            .iter_mut()
            .for_each(|device| device.pcie_distances.resize(count, 0));
        for (index, key) in keys.iter().enumerate() {
            let Some(slot) = self.slots.get_mut(key) else {
                continue;
            };
            for peer in &slot.peer_distances {
                if let Some(other) = devices.iter().position(|gpu| {
                    !gpu.pci_address.is_empty() && gpu.pci_address == peer.pci_address
                }) {
                    devices[index].pcie_distances[other] = peer.class;
                    devices[other].pcie_distances[index] = peer.class;
                }
            }
            let (uuid, pci_address) = (&devices[index].uuid, &devices[index].pci_address);
            let named = |event| Event {
                index: index as u32,
                uuid: uuid.clone(),
                pci_address: pci_address.clone(),
                ..event
            };
            events.extend(slot.errors.take_events(now_ms).into_iter().map(named));
        }
        let header = |(device, index): (&Device, u32)| DeviceTelemetry {
            index,
            uuid: device.uuid.clone(),
            status: device.status,
            problems: device
                .problems
                .iter()
                .filter(|problem| matches!(problem.aspect(), Aspect::Device | Aspect::Telemetry))
                .cloned()
                .collect(),
            ..DeviceTelemetry::default()
        };
        self.order = keys
            .into_iter()
            .zip(devices.iter().zip(0..).map(header))
            .collect();
        (devices, events)
    }

    pub fn telemetry(&self, now_ms: u64) -> Vec<DeviceTelemetry> {
        let with_readings = |(key, header): &(Key, DeviceTelemetry)| {
            self.slots
                .get(key)
                .and_then(|slot| slot.telemetry(header, now_ms))
                .unwrap_or_else(|| header.clone())
        };
        self.order.iter().map(with_readings).collect()
    }
}
