//! What the agent knows of its node: the collectors' reports, joined, remembered and judged.
//!
//! Nothing here reads a clock. Each call is told the time, so that a test or a simulation can set it.

mod bus_view;
mod condition;
mod counters;
mod errors;
mod findings;
mod link_limits;
mod pcie_load;
mod ports;
mod slot;
mod slot_key;
mod slots;
mod slowdowns;
mod source;
#[cfg(test)]
mod tests;
mod unaddressed;

use std::collections::BTreeMap;

use gputopo_proto::v1::{
    Aspect, Cause, Device, DeviceStatus, DeviceTelemetry, Event, FabricCounterSet, Host, Nic, Node,
    Vendor,
};
use gputopo_shared::health::{Circumstances, Verdict};
use gputopo_shared::topology::status::is_described;

use crate::collector::supervisor::News;
use crate::sources::notes::problem;
use crate::sources::protocol::{HostReport, Report, Start};
use crate::sources::{Role, SourceKind};
use findings::StandingFindings;
use link_limits::LinkLimits;
use ports::PortHistory;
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
    at_ms: u64,
}

pub struct NodeState {
    sources: BTreeMap<SourceKind, SourceRecord>,
    /// The vendors whose PCI slots count.
    vendors: Vec<Vendor>,
    slots: Slots,
    host: Option<Host>,
    nics: Vec<Nic>,
    ports: PortHistory,
    link_limits: LinkLimits,
    findings: StandingFindings,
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
            ports: PortHistory::default(),
            link_limits: LinkLimits::default(),
            findings: StandingFindings::default(),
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
            News::Fault(fault) => self.slots.record_fault(&fault, now_ms),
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
        self.ports.apply(&mut report.nics);
        report.slots.retain(|slot| {
            slot.vendor() == Vendor::Unspecified || self.vendors.contains(&slot.vendor())
        });
        self.slots.set_bus(report.slots);
        self.host = report.host;
        self.nics = report.nics;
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
                order_for_gpus(node, applies_to).filter(|_| finder.has_listed_its_gpus(now_ms))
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

    /// The node now, without its findings.
    pub fn assemble(&mut self, now_ms: u64) -> Assembly {
        let mut devices = self.slots.describe_all(&self.sources, now_ms);
        let events = self.slots.take_events(&devices, now_ms);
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
            ..Node::default()
        };
        self.link_limits.apply(&mut node);
        gputopo_shared::topology::node::complete(&mut node);
        Assembly {
            node,
            events,
            is_stale,
            awaits_first_listing: self
                .sources
                .values()
                .any(|source| source.awaits_first_listing(now_ms)),
            at_ms: now_ms,
        }
    }

    /// Adds the findings to an assembly, and an event for each that is raised or cleared.
    pub fn judge(&mut self, assembly: &mut Assembly, now_unix_ms: u64) {
        let circumstances = Circumstances {
            uptime_ms: Some(assembly.at_ms),
            is_stale: assembly.is_stale,
            awaits_first_listing: assembly.awaits_first_listing,
        };
        let mut verdict = Verdict::judge(&assembly.node, circumstances);
        assembly
            .events
            .extend(self.findings.update(&mut verdict.findings, now_unix_ms));
        assembly.node.judged = true;
        assembly.node.findings = verdict.findings;
        assembly.node.not_checked = verdict.not_checked;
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

fn has_ever_answered(gpu: &Device) -> bool {
    gpu.status() == DeviceStatus::Ok || gpu.last_seen_uptime_ms.is_some()
}

/// The order for a source that adds to some GPUs. There is none while no such GPU can be read.
fn order_for_gpus(node: &Node, applies_to: fn(&Device) -> bool) -> Option<Start> {
    let wanted = node.devices.iter().filter(|gpu| applies_to(gpu));
    let gpus: Vec<Device> = wanted.map(essentials).collect();
    gpus.iter().any(is_described).then_some(Start { gpus })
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
