//! What was so: the hardware that the agent has seen working, and the faults that no repair has
//! followed. It joins these to the state, and judges the result.
//!
//! Only evidence ends a fault: a reset, a reboot, a new part, or an operator. A timer, a restart or a
//! read that fails is no evidence.

pub mod clear;
pub mod clearance;
mod errors;
mod findings;
mod flaps;
mod gpus;
pub mod history;
pub mod machine;
mod moment;
mod nics;
pub mod record;
mod repairs;
pub mod store;
#[cfg(test)]
mod tests;
mod unverified;

use gputopo_proto::v1::{Event, EventKind, Node, SourceState, Subject, SubjectKind};
use gputopo_shared::health::{Circumstances, Expectations, Verdict, identity};
use gputopo_shared::topology::events::about_gpu;
use gputopo_shared::topology::node::complete;

use crate::state::{Assembly, NodeState};
use clearance::Clearance;
use errors::ErrorKeeper;
use machine::{Machine, Recognition};
pub use moment::Moment;
use record::Record;

/// Only the latest clearances are kept in the record. The log has them all.
const MAX_CLEARANCES: usize = 64;

pub struct Memory {
    record: Record,
    machine: Machine,
    /// Whether the record is known to be about this machine, and not about one that it was copied from.
    is_recognised: bool,
    errors: ErrorKeeper,
    /// The events of our own. They wait until the record is believed to be of this machine.
    events: Vec<Event>,
}

impl Memory {
    pub fn new(mut record: Record, machine: Machine) -> Self {
        let mut events = Vec::new();
        if machine.has_rebooted_since(&record.boot_id) {
            events = errors::end_all(&mut record.errors, "the node has rebooted");
            record.findings.note_reboot();
            record.log_position = None;
        }
        if !machine.boot_id.is_empty() {
            record.boot_id.clone_from(&machine.boot_id);
        }
        Self {
            record,
            machine,
            is_recognised: false,
            errors: ErrorKeeper::default(),
            events,
        }
    }

    pub fn record(&self) -> &Record {
        &self.record
    }

    /// The whole node now, with what is remembered of it, but without its findings.
    pub fn observe(&mut self, state: &mut NodeState, now: Moment) -> Assembly {
        let mut assembly = state.assemble(now.uptime_ms);
        let recognition = self.recognise(state, &assembly.node);
        let hardware = &mut self.record.hardware;
        if self.is_recognised {
            gpus::learn(&mut hardware.gpus, &assembly.node.devices);
        }
        let is_believed = matches!(recognition, Recognition::Same | Recognition::ProbablySame);
        let remembered = if is_believed { &hardware.gpus[..] } else { &[] };
        // With as many GPUs as before, one that is not at its old address has only moved.
        let are_all_here = state.count_gpus_seen() >= remembered.len();
        if state.expect(if are_all_here { &[] } else { remembered }) {
            let first = assembly;
            assembly = state.assemble(now.uptime_ms);
            assembly
                .events
                .splice(..0, renumbered(first.events, &assembly.node));
            assembly.incidents.splice(..0, first.incidents);
        }
        gpus::recall(remembered, &mut assembly.node.devices);
        if is_believed && state.has_seen_host() {
            nics::join(&mut hardware.nics, &mut assembly.node.nics, |address| {
                state.may_have_lent_nic(address)
            });
        }
        self.errors
            .join(&mut self.record.errors, &mut assembly, state, now);
        self.record.log_position = state.log_position();
        self.record.flaps.add_to(&mut assembly.node, now.unix_ms);
        complete(&mut assembly.node);
        if is_believed {
            let own_events = std::mem::take(&mut self.events);
            assembly
                .events
                .splice(..0, renumbered(own_events, &assembly.node));
        }
        assembly
    }

    fn recognise(&mut self, state: &NodeState, node: &Node) -> Recognition {
        if self.is_recognised {
            return Recognition::Same;
        }
        if !state.has_seen_host() {
            return Recognition::Undecided;
        }
        match self.machine.recognise(&self.record.hardware, node) {
            Recognition::Same => {}
            Recognition::Refitted => self.record.hardware.gpus.clear(),
            Recognition::Other => {
                tracing::info!(
                    "the state file is of another machine, or of this one before it was resized; starting afresh"
                );
                // The errors and the place in the log are of this boot, and so of this machine.
                self.record = Record {
                    boot_id: std::mem::take(&mut self.record.boot_id),
                    errors: std::mem::take(&mut self.record.errors),
                    log_position: self.record.log_position,
                    history: self.record.history.since_last_start(),
                    ..Record::default()
                };
                self.events.clear();
            }
            open => return open,
        }
        self.record.hardware.traits = self.machine.traits_with(node);
        self.record
            .hardware
            .boot_id
            .clone_from(&self.machine.boot_id);
        self.is_recognised = true;
        Recognition::Same
    }

    /// Adds the findings to an assembly, and an event for each that is raised or cleared.
    pub fn judge(&mut self, assembly: &mut Assembly, expectations: &Expectations, now: Moment) {
        let node = &mut assembly.node;
        let circumstances = Circumstances {
            uptime_ms: Some(now.uptime_ms),
            is_stale: assembly.is_stale,
            awaits_first_listing: assembly.awaits_first_listing,
            is_booting: self.machine.is_booting_at(now.uptime_ms),
            fabric_was_stuck: self.record.findings.has_stuck_fabric(now),
        };
        let expected = expectations.of(&self.machine.traits.hostname, node);
        let mut verdict = Verdict::judge(node, circumstances);
        expected.apply(node, circumstances, &mut verdict);
        self.record.served = node.devices.iter().map(identity).collect();
        node.judged = true;
        node.findings = verdict.findings;
        node.not_checked = verdict.not_checked;
        let mut sources = node.sources.iter();
        let is_starting = sources.any(|source| source.state() == SourceState::Starting);
        let findings = &mut self.record.findings;
        findings.uphold_unverifiable(node, &assembly.insights, now);
        // What is upheld may be from before the expectations changed.
        expected.weigh_all(&mut node.findings, &mut node.not_checked);
        assembly
            .events
            .extend(findings.raise(&mut node.findings, now.unix_ms));
        // A source that is starting has not shown its faults yet, so their absence says nothing.
        if !(is_starting && assembly.is_stale) {
            let ended = findings.end_all_but(&node.findings);
            let first_raised = assembly
                .events
                .iter()
                .position(|event| event.kind() == EventKind::FindingRaised);
            let place = first_raised.unwrap_or(assembly.events.len());
            assembly
                .events
                .splice(place..place, renumbered(ended, node));
        }
    }

    /// Keeps events that have been published, and so have their times.
    pub fn keep_events(&mut self, events: Vec<Event>) {
        for event in events {
            self.record.flaps.note(&event);
            self.record.history.add(event);
        }
    }

    /// Ends the faults of one GPU or of the node, and takes the hardware as it is now for whole.
    pub fn clear(&mut self, clearance: Clearance, state: &mut NodeState, node: &Node) {
        if self.machine.has_rebooted_since(&clearance.boot_id) {
            return tracing::warn!(
                "`topod clear` was run before the last boot, and so is not applied"
            );
        }
        let event = Event {
            kind: EventKind::ClearedByHand.into(),
            message: format!("cleared by {}: {}", clearance.user, clearance.reason),
            ..Event::default()
        };
        for gpu in node
            .devices
            .iter()
            .filter(|gpu| clearance.covers(&gpu.pci_address))
        {
            state.forget_errors(&gpu.pci_address);
            state.forget_if_gone(&gpu.pci_address);
            if clearance.pci_address.is_some() {
                self.events.push(about_gpu(gpu, event.clone()));
            }
        }
        if clearance.pci_address.is_none() {
            let subject = Subject {
                kind: SubjectKind::Node.into(),
                ..Subject::default()
            };
            self.events.push(Event {
                subject: Some(subject),
                ..event
            });
            self.record.hardware.nics.clear();
            state.forget_nic_errors();
        }
        errors::acknowledge(&mut self.record.errors, &clearance);
        self.record.findings.release(&clearance);
        self.record.flaps.clear(&clearance);
        self.record
            .hardware
            .gpus
            .retain(|gpu| !clearance.covers(&gpu.pci_address));
        let clearances = &mut self.record.clearances;
        clearances.push(clearance);
        clearances.drain(..clearances.len().saturating_sub(MAX_CLEARANCES));
    }
}

/// Events that were made when the GPUs may have had other indexes.
fn renumbered(mut events: Vec<Event>, node: &Node) -> Vec<Event> {
    for event in events
        .iter_mut()
        .filter(|event| !event.pci_address.is_empty())
    {
        if let Some(gpu) = node
            .devices
            .iter()
            .find(|gpu| gpu.pci_address == event.pci_address)
        {
            event.index = gpu.index;
        }
    }
    events
}
