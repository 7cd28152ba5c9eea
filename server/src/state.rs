//! What the agent knows of its node: the collectors' reports, joined and remembered.

mod counters;
mod errors;
mod link_limits;
mod pcie_load;
mod slot;
mod slots;
mod source;

use std::collections::BTreeMap;

use gputopo_proto::v1::*;

use crate::collector::supervisor::News;
use crate::sources::notes::problem;
use crate::sources::protocol::{HostReport, Report, Start};
use crate::sources::{Role, SourceKind};
use link_limits::LinkLimits;
use slots::Slots;
use source::SourceRecord;

/// A GPU is polled twice a second, and is stale after this long without an answer.
const STALE_AFTER_MS: u64 = 2500;

pub struct NodeState {
    sources: BTreeMap<SourceKind, SourceRecord>,
    /// The vendors whose PCI slots count.
    vendors: Vec<Vendor>,
    slots: Slots,
    host: Option<Host>,
    nics: Vec<Nic>,
    /// By NIC and port number, the last rate of each port that has been active.
    ports_seen_active: BTreeMap<(String, u32), Option<u64>>,
    link_limits: LinkLimits,
    released: bool,
}

impl NodeState {
    pub fn new(kinds: &[SourceKind], vendors: Vec<Vendor>) -> Self {
        Self {
            sources: kinds
                .iter()
                .map(|kind| (*kind, SourceRecord::new(*kind)))
                .collect(),
            vendors,
            slots: Slots::default(),
            host: None,
            nics: Vec::new(),
            ports_seen_active: BTreeMap::new(),
            link_limits: LinkLimits::default(),
            released: false,
        }
    }

    /// True when the news may change the node.
    pub fn absorb(&mut self, kind: SourceKind, news: News, now_ms: u64) -> bool {
        let Some(source) = self.sources.get_mut(&kind) else {
            return false;
        };
        match news {
            News::Opened(opened) => {
                source.opened(opened, now_ms);
                self.slots.forget_units(kind);
            }
            News::Ended(problem) => source.ended(problem, self.released),
            News::Fault(fault) => self.slots.record_fault(&fault, now_ms),
            News::Report(mut report) => {
                let mut changed = source.reported(&mut report, now_ms);
                if let Some(host) = report.host.take() {
                    self.absorb_host(host);
                    changed = true;
                }
                return self.absorb_gpu(kind, *report, now_ms) || changed;
            }
        }
        true
    }

    fn absorb_host(&mut self, mut report: HostReport) {
        for nic in &mut report.nics {
            for port in &mut nic.ports {
                let key = (nic.name.clone(), port.number);
                if port.was_active {
                    self.ports_seen_active.insert(key, port.bytes_per_second);
                } else if let Some(last_rate) = self.ports_seen_active.get(&key) {
                    port.was_active = true;
                    port.last_bytes_per_second = *last_rate;
                }
            }
        }
        report
            .slots
            .retain(|slot| self.vendors.contains(&slot.vendor()));
        self.slots.set_bus(report.slots);
        (self.host, self.nics) = (report.host, report.nics);
    }

    fn absorb_gpu(&mut self, kind: SourceKind, report: Report, now_ms: u64) -> bool {
        kind.vendor_found().is_some() && self.slots.absorb(kind, report, now_ms)
    }

    pub fn set_released(&mut self, released: bool) {
        self.released = released;
    }

    /// What a source's collector should be doing, given the node as it stands.
    pub fn order_for(&mut self, kind: SourceKind, node: &Node) -> Option<Start> {
        let finder_is_ready = |finder| {
            self.sources
                .get(&finder)
                .is_some_and(SourceRecord::has_listed_its_gpus)
        };
        let gpus = |wanted: fn(&Device) -> bool| {
            // Only what a one-shot's answer depends on, because any change runs it again.
            let essentials = |gpu: &Device| Device {
                uuid: gpu.uuid.clone(),
                pci_address: gpu.pci_address.clone(),
                partition_mode: gpu.partition_mode.clone(),
                driver_version: gpu.driver_version.clone(),
                status: if matches!(gpu.status(), DeviceStatus::Ok | DeviceStatus::Stale) {
                    DeviceStatus::Ok
                } else {
                    gpu.status()
                }
                .into(),
                ..Device::default()
            };
            let gpus: Vec<Device> = node
                .devices
                .iter()
                .filter(|gpu| wanted(gpu))
                .map(essentials)
                .collect();
            gpus.iter()
                .any(|gpu| gpu.status() == DeviceStatus::Ok)
                .then_some(Start { gpus })
        };
        let order = match kind.spec().role {
            Role::ObservesHost => Some(Start::default()),
            _ if self.released => None,
            Role::FindsGpus(_) => Some(Start::default()),
            Role::AddsToGpus {
                finder, applies_to, ..
            } => gpus(applies_to).filter(|_| finder_is_ready(finder)),
        };
        self.sources
            .get_mut(&kind)?
            .set_wanted(order.is_some(), self.released);
        order
    }

    /// Whether a GPU or an essential source is not answering.
    pub fn is_stale(&self, node: &Node) -> bool {
        node.devices
            .iter()
            .any(|gpu| gpu.status() == DeviceStatus::Stale)
            || self.sources.values().any(SourceRecord::is_missed)
    }

    pub fn has_heard_from_all(&self) -> bool {
        self.sources.values().all(SourceRecord::has_settled)
    }

    /// Whether every GPU that is keeping up has answered a poll.
    pub fn has_answered(&self, poll_at_ms: u64, now_ms: u64) -> bool {
        self.sources
            .values()
            .all(|source| source.has_answered(poll_at_ms, now_ms))
    }

    pub fn oldest_reading_ms(&self) -> Option<u64> {
        self.slots.oldest_reading_ms()
    }

    /// The node now, and the events that have waited for its indexes.
    pub fn assemble(&mut self, now_ms: u64) -> (Node, Vec<Event>) {
        for source in self.sources.values_mut() {
            source.now_ms = now_ms;
        }
        let (mut devices, events) = self.slots.assemble(&self.sources, now_ms);
        for device in devices.iter_mut().filter(|device| {
            device.last_seen_uptime_ms.is_some() || device.status() == DeviceStatus::Ok
        }) {
            self.sources
                .values()
                .for_each(|source| source.add_to(device));
            drop_layout_that_cuda_contradicts(device);
        }
        let mut node = Node {
            devices,
            nics: self.nics.clone(),
            host: self.host.clone(),
            sources: self
                .sources
                .values()
                .filter_map(SourceRecord::describe)
                .collect(),
            ..Node::default()
        };
        self.link_limits.apply(&mut node);
        gputopo_shared::topology::node::complete(&mut node);
        (node, events)
    }

    pub fn telemetry(&self, now_ms: u64) -> Vec<DeviceTelemetry> {
        self.slots.telemetry(now_ms)
    }

    /// By GPU index.
    pub fn fabric_counters(&self, node: &Node) -> Vec<Vec<FabricCounterSet>> {
        let source = self.sources.get(&SourceKind::Amdsmi);
        let counters = |gpu| {
            source
                .and_then(|source| source.addition_for(gpu))
                .map(|addition| addition.counter_sets.clone())
        };
        node.devices
            .iter()
            .map(|gpu| counters(gpu).unwrap_or_default())
            .collect()
    }
}

fn drop_layout_that_cuda_contradicts(device: &mut Device) {
    let mapped = device.gpc.as_ref().and_then(|layout| layout.sm_count);
    let counted = device
        .cuda
        .as_ref()
        .and_then(|cuda| cuda.multiprocessor_count);
    if let Some((mapped, counted)) = mapped
        .zip(counted)
        .filter(|(mapped, counted)| mapped != counted)
    {
        device.gpc = None;
        device.problems.push(problem(
            Aspect::Gpc,
            Cause::Malformed,
            format!("the driver maps {mapped} SMs, but CUDA counts {counted}"),
        ));
    }
}
