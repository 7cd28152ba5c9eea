//! A simulated node's hardware at one moment, before any agent has looked at it.

use gputopo_proto::v1::{Device, Host, Nic};

use super::presets::Preset;
use crate::sources::protocol::PortCounters;

pub struct Machine {
    pub preset: Preset,
    /// Its rank within its preset, from 0.
    pub rank: u32,
    pub gpus: Vec<Gpu>,
    pub nics: Vec<Nic>,
    pub host: Option<Host>,
    pub port_counters: Vec<PortCounters>,
    pub kernel_log: Vec<LogEntry>,
}

pub struct LogEntry {
    pub age_ms: u64,
    pub message: String,
}

pub struct Gpu {
    /// What its driver says of it, if it says anything.
    pub device: Device,
    pub presence: Presence,
    pub symptoms: Symptoms,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Presence {
    Answers,
    /// Its driver never returns.
    Hangs,
    /// Its driver returns an error.
    Unreadable,
    /// Its driver says that it has fallen off the bus.
    Lost,
    /// Neither the bus nor the driver has a trace of it.
    Absent,
}

/// The faults that show in a GPU's readings and reports, and not in its description.
#[derive(Clone, Copy, Default)]
pub struct Symptoms {
    pub xids: u64,
    pub uncorrected_errors: u64,
    /// On its first link.
    pub link_recoveries: u64,
    pub is_overheating: bool,
    pub has_low_power_limit: bool,
}

impl Machine {
    pub fn sound(preset: Preset, rank: u32) -> Self {
        let node = preset.node(rank);
        let gpus = node.devices.into_iter().map(|device| Gpu {
            device,
            presence: Presence::Answers,
            symptoms: Symptoms::default(),
        });
        Self {
            preset,
            rank,
            gpus: gpus.collect(),
            port_counters: node.nics.iter().flat_map(counters_without_errors).collect(),
            nics: node.nics,
            host: node.host,

            kernel_log: Vec::new(),
        }
    }

    pub fn devices_mut(&mut self) -> impl Iterator<Item = &mut Device> {
        self.gpus.iter_mut().map(|gpu| &mut gpu.device)
    }
}

fn counters_without_errors(nic: &Nic) -> impl Iterator<Item = PortCounters> {
    nic.ports.iter().map(|port| PortCounters {
        nic: nic.name.clone(),
        port: port.number,
        link_drops: Some(0),
        link_recoveries: Some(0),
        ..PortCounters::default()
    })
}
