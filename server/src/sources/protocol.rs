//! What the agent and a collector say to each other: protobuf messages, each behind its length as
//! four big-endian bytes. Both are the same binary, so nothing here needs to stay compatible.

use std::time::Duration;

use gputopo_proto::v1::{
    CudaProperties, Device, DeviceTelemetry, FabricCounterSet, GpcLayout, Host, Nic, PathClass,
    Problem,
};
use prost::{Message, Oneof};
use serde::{Deserialize, Serialize};

/// The agent's first message.
#[derive(Clone, PartialEq, Message)]
pub struct Start {
    /// The GPUs to read, for sources that add to what another has found.
    #[prost(message, repeated, tag = "1")]
    pub gpus: Vec<Device>,
    /// A one-shot is run again when this changes.
    #[prost(uint64, tag = "2")]
    pub round: u64,
}

/// Each later message of the agent.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Poll {
    /// On the agent's clock.
    #[prost(uint64, tag = "1")]
    pub at_ms: u64,
    #[prost(bool, tag = "2")]
    pub telemetry: bool,
    #[prost(bool, tag = "3")]
    pub topology: bool,
}

impl Poll {
    /// Asks only which units can be read. It costs the driver little.
    pub const ROLL_CALL: Self = Self {
        at_ms: 0,
        telemetry: false,
        topology: false,
    };

    pub fn is_roll_call(&self) -> bool {
        !self.telemetry && !self.topology
    }
}

/// Each message of a collector.
#[derive(Clone, PartialEq, Message)]
pub struct Envelope {
    #[prost(oneof = "Update", tags = "1, 2, 3, 4, 5, 6, 7")]
    pub update: Option<Update>,
}

#[derive(Clone, PartialEq, Oneof)]
pub enum Update {
    #[prost(message, tag = "1")]
    Opened(OpenedReport),
    /// Why the source did not open.
    #[prost(message, tag = "2")]
    Unavailable(Problem),
    #[prost(message, boxed, tag = "3")]
    Report(Box<Report>),
    #[prost(message, tag = "4")]
    Fault(FaultReport),
    /// The set of GPUs, or the driver, has changed.
    #[prost(message, tag = "5")]
    Outdated(()),
    #[prost(message, tag = "6")]
    Log(LogReport),
    #[prost(message, tag = "7")]
    Counters(CounterReport),
}

#[derive(Clone, PartialEq, Message)]
pub struct OpenedReport {
    #[prost(uint32, tag = "1")]
    pub units: u32,
    #[prost(string, tag = "2")]
    pub detail: String,
    /// The PCI addresses of GPUs that, unless a unit has them, the collector may not open.
    #[prost(string, repeated, tag = "3")]
    pub withheld_addresses: Vec<String>,
}

/// One unit's answer to a poll. `device` and `host` come only when they have changed.
#[derive(Clone, PartialEq, Message)]
pub struct Report {
    #[prost(uint32, tag = "1")]
    pub unit: u32,
    /// `Poll.at_ms`.
    #[prost(uint64, tag = "2")]
    pub poll_at_ms: u64,
    #[prost(message, optional, tag = "3")]
    pub device: Option<Device>,
    #[prost(message, repeated, tag = "4")]
    pub peer_distances: Vec<PeerDistance>,
    /// With the driver's own totals, and no rates from them.
    #[prost(message, optional, tag = "5")]
    pub telemetry: Option<DeviceTelemetry>,
    /// On the system's monotonic clock, which all collectors share.
    #[prost(uint64, tag = "6")]
    pub telemetry_read_at_us: u64,
    #[prost(message, optional, tag = "7")]
    pub host: Option<HostReport>,
    #[prost(message, repeated, tag = "8")]
    pub additions: Vec<Addition>,
    /// True while a fresh process might succeed where this one fails.
    #[prost(bool, tag = "9")]
    pub wants_restart: bool,
}

impl Report {
    pub fn set_telemetry(&mut self, telemetry: DeviceTelemetry) {
        let now = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
        let since_boot = Duration::new(now.tv_sec as u64, now.tv_nsec as u32);
        self.telemetry_read_at_us = since_boot.as_micros() as u64;
        self.telemetry = Some(telemetry);
    }
}

#[derive(Clone, PartialEq, Message)]
pub struct PeerDistance {
    #[prost(string, tag = "1")]
    pub pci_address: String,
    #[prost(enumeration = "PathClass", tag = "2")]
    pub class: i32,
}

#[derive(Clone, PartialEq, Message)]
pub struct HostReport {
    #[prost(message, optional, tag = "1")]
    pub host: Option<Host>,
    /// The GPUs on the PCI bus, as they look without a driver.
    #[prost(message, repeated, tag = "2")]
    pub slots: Vec<Device>,
    #[prost(message, repeated, tag = "3")]
    pub nics: Vec<Nic>,
    /// True where containers may take RDMA devices out of our sight.
    #[prost(bool, tag = "4")]
    pub nics_may_be_hidden: bool,
    /// The PCI addresses of the functions that are set aside for guests.
    #[prost(string, repeated, tag = "5")]
    pub passed_through: Vec<String>,
}

/// What one source adds to a GPU that another has found.
#[derive(Clone, PartialEq, Message)]
pub struct Addition {
    #[prost(string, tag = "1")]
    pub uuid: String,
    #[prost(string, tag = "2")]
    pub pci_address: String,
    #[prost(message, optional, tag = "3")]
    pub cuda: Option<CudaProperties>,
    #[prost(message, optional, tag = "4")]
    pub gpc: Option<GpcLayout>,
    #[prost(uint32, optional, tag = "5")]
    pub fabric_version: Option<u32>,
    #[prost(message, repeated, tag = "6")]
    pub counter_sets: Vec<FabricCounterSet>,
    #[prost(message, repeated, tag = "7")]
    pub problems: Vec<Problem>,
}

impl Addition {
    pub fn about(gpu: &Device) -> Self {
        Self {
            uuid: gpu.uuid.clone(),
            pci_address: gpu.pci_address.clone(),
            ..Self::default()
        }
    }

    pub fn is_about(&self, gpu: &Device) -> bool {
        self.uuid == gpu.uuid && self.pci_address == gpu.pci_address
    }
}

/// An error that the driver has announced. It names its GPU by address, because unit numbers change
/// with the collector.
#[derive(Clone, PartialEq, Message)]
pub struct FaultReport {
    #[prost(string, tag = "1")]
    pub pci_address: String,
    /// Absent when the driver says only that it has given the GPU up.
    #[prost(uint32, optional, tag = "2")]
    pub xid: Option<u32>,
}

/// Lines of the kernel's log that bear on GPUs.
#[derive(Clone, PartialEq, Message)]
pub struct LogReport {
    #[prost(message, repeated, tag = "1")]
    pub lines: Vec<LogLine>,
    /// Why the log cannot be read. Empty while it can.
    #[prost(string, tag = "2")]
    pub problem: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct LogLine {
    #[prost(message, optional, tag = "1")]
    pub position: Option<LogPosition>,
    #[prost(uint64, tag = "2")]
    pub age_ms: u64,
    #[prost(uint64, tag = "3")]
    pub logged_unix_ms: u64,
    #[prost(string, tag = "4")]
    pub message: String,
}

/// A line's place in the log of one boot.
#[derive(Clone, Copy, PartialEq, Message, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LogPosition {
    /// Only one of the two ways to read the log gives it.
    #[prost(uint64, optional, tag = "1")]
    pub sequence: Option<u64>,
    #[prost(uint64, tag = "2")]
    pub time_us: u64,
}

impl LogPosition {
    pub fn is_after(&self, other: &Self) -> bool {
        match (self.sequence, other.sequence) {
            (Some(own), Some(others)) => own > others,
            _ => self.time_us > other.time_us,
        }
    }
}

#[derive(Clone, PartialEq, Message)]
pub struct CounterReport {
    #[prost(message, repeated, tag = "1")]
    pub ports: Vec<PortCounters>,
    #[prost(message, repeated, tag = "2")]
    pub pcie: Vec<PcieErrors>,
}

/// A port's own totals. Some have few bits and stop at their limit, and a fabric's manager may reset any.
#[derive(Clone, PartialEq, Message)]
pub struct PortCounters {
    #[prost(string, tag = "1")]
    pub nic: String,
    #[prost(uint32, tag = "2")]
    pub port: u32,
    #[prost(uint64, optional, tag = "3")]
    pub sent_bytes: Option<u64>,
    #[prost(uint64, optional, tag = "4")]
    pub received_bytes: Option<u64>,
    #[prost(uint64, optional, tag = "5")]
    pub link_drops: Option<u64>,
    #[prost(uint64, optional, tag = "6")]
    pub link_recoveries: Option<u64>,
    #[prost(uint64, optional, tag = "7")]
    pub symbol_errors: Option<u64>,
    #[prost(uint64, optional, tag = "8")]
    pub receive_errors: Option<u64>,
    #[prost(uint64, optional, tag = "9")]
    pub integrity_errors: Option<u64>,
    #[prost(uint64, optional, tag = "10")]
    pub send_discards: Option<u64>,
    #[prost(uint64, optional, tag = "11")]
    pub acknowledgement_timeouts: Option<u64>,
    #[prost(uint64, optional, tag = "12")]
    pub sequence_errors: Option<u64>,
}

/// The errors since the boot, of a device and the bridges above it.
#[derive(Clone, PartialEq, Message)]
pub struct PcieErrors {
    #[prost(string, tag = "1")]
    pub pci_address: String,
    #[prost(uint64, tag = "2")]
    pub corrected: u64,
    #[prost(uint64, tag = "3")]
    pub nonfatal: u64,
    #[prost(uint64, tag = "4")]
    pub fatal: u64,
}
