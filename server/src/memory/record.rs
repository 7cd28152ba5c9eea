//! All that the agent remembers, as its file holds it.

use gputopo_proto::v1::{BlockErrors, Device, Finding, GpuIdentity, LastingError, Nic};
use serde::{Deserialize, Serialize};

use super::clearance::Clearance;
use super::flaps::Flaps;
use super::history::History;
use crate::sources::protocol::LogPosition;

/// A release reads every format up to its own, and leaves a newer one alone.
pub const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    /// The kernel's id of the boot that `errors` belong to. Empty when unknown.
    pub boot_id: String,
    pub hardware: Hardware,
    /// The GPUs as they were last served, so that `topod clear` knows their indexes.
    pub served: Vec<GpuIdentity>,
    pub errors: Vec<GpuErrors>,
    pub findings: Findings,
    /// Oldest first.
    pub clearances: Vec<Clearance>,
    /// The last line of this boot's kernel log that has been acted on.
    pub log_position: Option<LogPosition>,
    pub flaps: Flaps,
    pub history: History,
}

impl Record {
    /// Whether the two differ in no more than events that a sound node can have all the time.
    pub fn differs_only_in_routine(&self, other: &Self) -> bool {
        let Self {
            boot_id,
            hardware,
            served,
            errors,
            findings,
            clearances,
            log_position: _,
            flaps,
            history,
        } = self;
        *boot_id == other.boot_id
            && *hardware == other.hardware
            && *served == other.served
            && *errors == other.errors
            && *findings == other.findings
            && *clearances == other.clearances
            && *flaps == other.flaps
            && history.notable().eq(other.history.notable())
    }
}

/// What has been seen working, and so is expected to work.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Hardware {
    /// The last boot in which the machine was recognised. Empty when unknown.
    pub boot_id: String,
    pub traits: MachineTraits,
    /// Each has its identity, and the links that have been up.
    pub gpus: Vec<Device>,
    /// Each has the ports that have been active, at their best rate.
    pub nics: Vec<Nic>,
}

/// What tells one machine from another, besides its GPUs. An empty text is unknown.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MachineTraits {
    pub hostname: String,
    /// The firmware's name for the model, which in a cloud is often the instance type.
    pub product: String,
    pub firmware_uuid: String,
    /// Each socket's CPUs.
    pub cpus: String,
}

/// The errors of the GPU in one slot.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GpuErrors {
    pub pci_address: String,
    /// Empty until a driver has described the GPU.
    pub uuid: String,
    pub lasting: Vec<LastingError>,
    /// The driver's count when it was last read.
    pub uncorrected_count: Option<u64>,
    /// The part of that count that an operator has cleared.
    pub acknowledged_count: u64,
    /// The count of corrected errors when an operator last cleared the GPU.
    pub acknowledged_corrected: u64,
    /// True from a clearance until that count has been read.
    pub awaits_corrected_count: bool,
    /// As AMD's driver last gave them.
    pub block_errors: Vec<BlockErrors>,
    /// Those of them that an operator has cleared.
    pub acknowledged_blocks: Vec<BlockErrors>,
    /// The kernel's count when it was last read.
    pub fatal_pcie_count: Option<u64>,
    pub witnesses: Witnesses,
    /// The counters while no error stood. They are no higher than the driver's were.
    pub earlier_totals: Totals,
}

/// Counters that start again when a GPU is reset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Totals {
    pub corrected_count: Option<u64>,
    pub energy_millijoules: Option<u64>,
}

/// What was so while the lasting errors stood. A change in any of these shows a reset.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Witnesses {
    pub totals: Totals,
    pub driver_asked_for_reset: bool,
    /// Whether an operator has since made the agent let go of the GPU.
    pub was_released: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Findings {
    pub standing: Vec<StandingFinding>,
    /// The failures that were raised in the last 30 days, oldest first.
    pub past_failures: Vec<PastFailure>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StandingFinding {
    /// It is about one part, and holds its start.
    pub finding: Finding,
    /// False after a reboot or a clearance. It then ends unless the rules make it again.
    pub holds_unverified: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PastFailure {
    /// A GPU's UUID or address, a NIC port, or nothing for the node.
    pub part: String,
    pub code: String,
    pub xid: Option<u32>,
    pub raised_unix_ms: u64,
}
