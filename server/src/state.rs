//! What the agent knows of its node: the collectors' reports, joined into one.
//!
//! Nothing here reads a clock. Each call is told the time, so that a test or a simulation can set it.

mod bus_view;
mod condition;
mod counters;
mod errors;
mod host_counters;
mod incidents;
mod insight;
mod kernel_log;
mod link_limits;
mod pcie_load;
mod rounds;
mod slot;
mod slot_key;
mod slots;
mod slowdowns;
mod source;
mod unaddressed;

use std::collections::BTreeMap;

use gputopo_proto::v1::{
    Aspect, Cause, Device, DeviceStatus, DeviceTelemetry, Event, FabricCounterSet, Host, Nic, Node,
    Vendor,
};
use gputopo_shared::health::kernel_log::Logged;
use gputopo_shared::topology::events::about_gpu;
use gputopo_shared::topology::status::is_described;

use crate::collector::supervisor::News;
use crate::sources::notes::problem;
use crate::sources::protocol::{CounterReport, HostReport, LogPosition, Report, Start};
use crate::sources::{Role, SourceKind};
pub use counters::DriverTotals;
use errors::ErrorSeries;
pub use errors::RECENT_ERRORS_MS;
use host_counters::HostCounters;
pub use incidents::{Incident, What};
pub use insight::Insight;
use kernel_log::{KernelLog, Sighting};
use link_limits::LinkLimits;
use rounds::Rounds;
use slots::Slots;
use source::SourceRecord;

/// The node at one moment.
pub struct Assembly {
    pub node: Node,
    /// What has happened since the last assembly, and does not show as a change of the node.
    pub events: Vec<Event>,
    /// Whether a GPU or an essential source is not answering.
    pub is_stale: bool,
    /// Whether a driver has yet to list its GPUs for the first time.
    pub awaits_first_listing: bool,
    /// Those of the events that the memory may have to keep, oldest first.
    pub incidents: Vec<Incident>,
    /// By GPU index.
    pub insights: Vec<Insight>,
}

pub struct NodeState {
    sources: BTreeMap<SourceKind, SourceRecord>,
    /// The vendors whose PCI slots count.
    vendors: Vec<Vendor>,
    slots: Slots,
    host: Option<Host>,
    nics: Vec<Nic>,
    nics_may_be_hidden: bool,
    passed_through: Vec<String>,
    link_limits: LinkLimits,
    kernel_log: KernelLog,
    host_counters: HostCounters,
    cuda_rounds: Rounds,

    /// Whether an operator has told the agent to let go of the GPUs.
    is_released: bool,
}

impl NodeState {
    pub fn new(kinds: &[SourceKind], vendors: Vec<Vendor>) -> Self {
        let sources = kinds.iter().map(|kind| (*kind, SourceRecord::new(*kind)));
        Self {
            sources: sources.collect(),
            vendors,
            slots: Slots::default(),
            host: None,
            nics: Vec::new(),
            nics_may_be_hidden: false,
            passed_through: Vec::new(),
            link_limits: LinkLimits::default(),
            kernel_log: KernelLog::default(),
            host_counters: HostCounters::default(),
            cuda_rounds: Rounds::default(),
            is_released: false,
        }
    }

    /// True when the news may change the node.
    pub fn absorb(&mut self, kind: SourceKind, news: News, now_ms: u64) -> bool {
        let Some(source) = self.sources.get_mut(&kind) else {
            return false;
        };
        match news {
            News::Report(mut report) => {
                let source_changed = source.reported(&mut report, now_ms);
                let node_changed = self.absorb_report(kind, *report, now_ms);
                return source_changed || node_changed;
            }
            News::Opened(opened) => {
                source.opened(opened, now_ms);
                self.slots.forget_units(kind);
            }
            News::Ended(Some(problem)) => source.failed(problem),
            News::Ended(None) if self.is_released => source.released(),
            News::Ended(None) => source.ended(),
            News::Fault(fault) if self.kernel_log.admits(&fault, now_ms) => {
                self.slots.record_fault(&fault, now_ms)
            }
            News::Fault(_) => return false,
            News::Log(report) => return self.kernel_log.absorb(report, now_ms),
            News::Counters(report) => self.absorb_counters(report, now_ms),
        }
        true
    }

    fn absorb_report(&mut self, kind: SourceKind, report: Report, now_ms: u64) -> bool {
        match kind.spec().role {
            Role::FindsGpus(_) => self.slots.absorb(kind, report, now_ms),
            Role::ObservesHost => {
                let Some(host) = report.host else {
                    return false;
                };
                self.absorb_host(host);
                true
            }
            // The source's record has taken the additions.
            Role::AddsToGpus { .. } => false,
        }
    }

    fn absorb_host(&mut self, mut report: HostReport) {
        report.slots.retain(|slot| {
            slot.vendor() == Vendor::Unspecified || self.vendors.contains(&slot.vendor())
        });
        self.slots.set_bus(report.slots);
        self.host = report.host;
        self.nics = report.nics;
        self.nics_may_be_hidden = report.nics_may_be_hidden;
        self.passed_through = report.passed_through;
    }

    fn absorb_counters(&mut self, report: CounterReport, now_ms: u64) {
        for new in self.host_counters.absorb(report, &self.nics, now_ms) {
            if let Some(errors) = self.slots.errors_at(&new.pci_address) {
                errors.record(new.errors.series, new.errors.count, now_ms);
            }
        }
    }

    /// Lets go of the GPUs, for a reset or a driver upgrade.
    pub fn release(&mut self) {
        self.is_released = true;
    }

    pub fn take_back(&mut self) {
        self.is_released = false;
    }

    /// What a source's collector should be doing, given the node as it stands.
    pub fn order_for(&mut self, kind: SourceKind, node: &Node, now_ms: u64) -> Option<Start> {
        let order = match kind.spec().role {
            Role::ObservesHost => Some(Start::default()),
            _ if self.is_released => None,
            Role::FindsGpus(_) => Some(Start::default()),
            Role::AddsToGpus {
                finder, applies_to, ..
            } => {
                let finder = self.sources.get(&finder)?;
                let round = match kind {
                    SourceKind::Cuda => {
                        self.cuda_rounds
                            .current(node, self.slots.are_all_idle(), now_ms)
                    }
                    _ => 0,
                };
                order_for_gpus(node, applies_to, round)
                    .filter(|_| finder.has_listed_its_gpus(now_ms))
            }
        };
        let source = self.sources.get_mut(&kind)?;
        if order.is_some() {
            source.wanted();
        } else if self.is_released && !source.is_running() {
            source.released();
        }
        order
    }

    pub fn has_heard_from_all(&self) -> bool {
        self.sources.values().all(SourceRecord::has_settled)
    }

    /// Whether every GPU that is keeping up has answered a poll.
    pub fn has_answered(&self, poll_at_ms: u64, now_ms: u64) -> bool {
        let mut sources = self.sources.values();
        sources.all(|source| source.has_answered(poll_at_ms, now_ms))
    }

    pub fn oldest_reading_ms(&self) -> Option<u64> {
        self.slots.oldest_reading_ms()
    }

    /// The node as its sources show it now. Its derived fields are still to be filled.
    pub fn assemble(&mut self, now_ms: u64) -> Assembly {
        let awaits_first_listing = self
            .sources
            .values()
            .any(|source| source.awaits_first_listing(now_ms));
        // A line of the log must wait until its GPU has a slot.
        let has_slots =
            self.has_seen_host() && (self.slots.has_gpu_on_bus() || !awaits_first_listing);
        let sightings = if has_slots {
            self.take_sightings(now_ms)
        } else {
            Vec::new()
        };
        let mut devices = self.slots.describe_all(&self.sources, now_ms);
        let mut events = self.slots.take_events(&devices, now_ms);
        let mut incidents = Vec::new();
        let reported: Vec<Incident> = events.iter().filter_map(Incident::reported).collect();
        for sighting in &sightings {
            let event = event_of(sighting, &devices);
            incidents.extend(Incident::logged(sighting, &event));
            events.push(event);
        }
        // The log may hold a loading of the driver, which came before anything that it reports now.
        incidents.extend(reported);

        for device in devices
            .iter_mut()
            .filter(|device| has_ever_answered(device))
        {
            for source in self.sources.values() {
                source.add_to(device, now_ms);
            }
            drop_layout_that_cuda_contradicts(device);
        }
        let sources = self.sources.values();
        let is_stale = devices
            .iter()
            .any(|gpu| gpu.status() == DeviceStatus::Stale)
            || sources.clone().any(|source| source.is_missed(now_ms));
        let mut node = Node {
            devices,
            nics: self.nics.clone(),
            host: self.host.clone(),
            sources: sources
                .filter_map(|source| source.describe(now_ms))
                .collect(),
            kernel_log_problem: self.kernel_log.problem().into(),
            ..Node::default()
        };
        self.link_limits.apply(&mut node);
        events.extend(self.host_counters.add_to(&mut node.nics, now_ms));
        Assembly {
            insights: self.insights(&node.devices),
            node,
            events,
            is_stale,
            awaits_first_listing,
            incidents,
        }
    }

    /// Takes the log's new errors, and counts the recent Xids among them for their GPUs.
    fn take_sightings(&mut self, now_ms: u64) -> Vec<Sighting> {
        for fault in self.kernel_log.release_held(now_ms) {
            self.slots.record_fault(&fault, now_ms);
        }
        let sightings = self.kernel_log.deliver(now_ms);
        for sighting in &sightings {
            if let Logged::Xid { gpu, xid } = &sighting.logged
                && sighting.age_ms < RECENT_ERRORS_MS
                && let Some(errors) = self.slots.errors_at(&gpu.to_string())
            {
                errors.count(ErrorSeries::Xid { code: xid.code }, sighting.count, now_ms);
            }
        }
        sightings
    }

    fn insights(&self, devices: &[Device]) -> Vec<Insight> {
        let mut insights = self.slots.insights();
        for (insight, gpu) in insights.iter_mut().zip(devices) {
            let pcie = self.host_counters.pcie_errors_of(&gpu.pci_address);
            insight.fatal_pcie_errors = pcie.map(|errors| errors.fatal);
        }
        insights
    }

    /// The lines of the kernel's log up to this one have been acted on before.
    pub fn resume_log_after(&mut self, position: Option<LogPosition>) {
        self.kernel_log.resume_after(position);
    }

    /// The last line of the kernel's log that an assembly has taken in.
    pub fn log_position(&self) -> Option<LogPosition> {
        self.kernel_log.last_delivered()
    }

    pub fn host_counters(&self) -> &CounterReport {
        self.host_counters.last()
    }

    pub fn forget_nic_errors(&mut self) {
        self.host_counters.forget_errors();
    }

    /// Keeps a slot for each of these GPUs, which were here once. True when that changes anything.
    pub fn expect(&mut self, gpus: &[Device]) -> bool {
        self.slots.expect(gpus)
    }

    /// Drops the recent errors of the GPU at an address.
    pub fn forget_errors(&mut self, pci_address: &str) {
        self.slots.forget_errors(pci_address);
    }

    /// Drops the slot at an address, unless the bus or a driver still has its GPU.
    pub fn forget_if_gone(&mut self, pci_address: &str) {
        self.slots.forget_if_gone(pci_address);
    }

    /// Whether a NIC that the node no longer lists may be at work in a container or a guest.
    pub fn may_have_lent_nic(&self, pci_address: &str) -> bool {
        self.nics_may_be_hidden
            || self
                .passed_through
                .iter()
                .any(|address| address == pci_address)
    }

    /// How many GPUs the bus or a driver has shown since the agent started.
    pub fn count_gpus_seen(&self) -> usize {
        self.slots.count_seen()
    }

    /// Whether the host has been read at least once.
    pub fn has_seen_host(&self) -> bool {
        self.slots.has_seen_bus()
    }

    pub fn telemetry(&self, now_ms: u64) -> Vec<DeviceTelemetry> {
        self.slots.telemetry(now_ms)
    }

    /// By GPU index.
    pub fn fabric_counters(&self, node: &Node, now_ms: u64) -> Vec<Vec<FabricCounterSet>> {
        let mut by_gpu = Vec::new();
        for gpu in &node.devices {
            let sources = self.sources.values();
            let additions = sources.filter_map(|source| source.addition_for(gpu, now_ms));
            by_gpu.push(
                additions
                    .flat_map(|addition| addition.counter_sets.clone())
                    .collect(),
            );
        }
        by_gpu
    }
}

/// An error of a GPU that the node does not list is an event of the node.
fn event_of(sighting: &Sighting, devices: &[Device]) -> Event {
    let mut event = sighting.event();
    let Some(address) = sighting.logged.gpu().map(|address| address.to_string()) else {
        return event;
    };
    match devices.iter().find(|gpu| gpu.pci_address == address) {
        Some(gpu) => about_gpu(gpu, event),
        None => {
            event.message += &format!(", on {address}");
            event
        }
    }
}

fn has_ever_answered(gpu: &Device) -> bool {
    gpu.status() == DeviceStatus::Ok || gpu.last_seen_uptime_ms.is_some()
}

/// The order for a source that adds to some GPUs. There is none while no such GPU can be read.
fn order_for_gpus(node: &Node, applies_to: fn(&Device) -> bool, round: u64) -> Option<Start> {
    let wanted = node.devices.iter().filter(|gpu| applies_to(gpu));
    let gpus: Vec<Device> = wanted.map(essentials).collect();
    gpus.iter()
        .any(is_described)
        .then_some(Start { gpus, round })
}

/// Only what a one-shot's answer depends on, because any change to its order runs it again.
fn essentials(gpu: &Device) -> Device {
    let status = match gpu.status() {
        DeviceStatus::Stale => DeviceStatus::Ok,
        status => status,
    };
    Device {
        uuid: gpu.uuid.clone(),
        pci_address: gpu.pci_address.clone(),
        partition_mode: gpu.partition_mode.clone(),
        driver_version: gpu.driver_version.clone(),
        status: status.into(),
        ..Device::default()
    }
}

fn drop_layout_that_cuda_contradicts(device: &mut Device) {
    if let Some(mapped) = device.gpc.as_ref().and_then(|layout| layout.sm_count)
        && let Some(counted) = device
            .cuda
            .as_ref()
            .and_then(|cuda| cuda.multiprocessor_count)
        && mapped != counted
    {
        let detail = format!("the driver maps {mapped} SMs, but CUDA counts {counted}");
        device.gpc = None;
        device
            .problems
            .push(problem(Aspect::Gpc, Cause::Malformed, detail));
    }
}
