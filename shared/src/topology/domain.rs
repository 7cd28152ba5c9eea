//! Which GPUs share a fabric across nodes.

use std::fmt;

use gputopo_proto::v1::{AcceleratorState, Device, Fabric, HealthSummary, RegistrationState};

use crate::text::word;

/// The value for `Fabric.domain_id`: empty unless the fabric is up and its ids are real. Sources
/// have already turned the drivers' placeholder ids into absence.
pub fn domain_id(fabric: &Fabric) -> String {
    if !is_up(fabric) {
        return String::new();
    }
    match (&fabric.nvlink, &fabric.ualink) {
        (Some(nvlink), _) => joined_id(&nvlink.cluster_uuid, nvlink.clique_id),
        (None, Some(ualink)) => joined_id(&ualink.ppod_id, ualink.vpod_id),
        (None, None) => String::new(),
    }
}

fn joined_id(rack: &str, part: Option<u32>) -> String {
    match part {
        Some(part) if !rack.is_empty() => format!("{rack}.{part}"),
        _ => String::new(),
    }
}

/// Whether the GPU has joined its fabric. It may be unhealthy all the same.
pub fn is_up(fabric: &Fabric) -> bool {
    let registered = fabric.nvlink.as_ref().is_some_and(|nvlink| {
        nvlink.state() == RegistrationState::Completed && nvlink.status_code == Some(0)
    });
    let configured = fabric.ualink.as_ref().is_some_and(|ualink| {
        matches!(
            ualink.state(),
            AcceleratorState::Ready | AcceleratorState::Active
        )
    });
    registered || configured
}

/// Whether the GPU should have joined its fabric, and has not. An AMD GPU that nobody has put into
/// a virtual pod is at rest.
pub fn is_down(fabric: &Fabric) -> bool {
    let is_at_rest = fabric
        .ualink
        .as_ref()
        .is_some_and(|ualink| match ualink.state() {
            AcceleratorState::Unconfigured => true,
            AcceleratorState::Configured | AcceleratorState::PpodConfigured => {
                ualink.vpod_id.is_none()
            }
            _ => false,
        });
    !is_up(fabric) && !is_at_rest
}

/// The id of the domain that a GPU shares with other nodes' GPUs, if it is in one.
pub fn domain_of(device: &Device) -> Option<&str> {
    let id = &device.fabric.as_ref()?.domain_id;
    (!id.is_empty()).then_some(id)
}

/// Something that NVIDIA's driver holds against a GPU's fabric.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FabricFault<'a> {
    pub text: &'a str,
    /// Whether the driver calls a GPU with this fault unhealthy, where it gives a summary.
    pub is_fatal: bool,
}

impl<'a> FabricFault<'a> {
    fn fatal(text: &'a str) -> Self {
        Self {
            text,
            is_fatal: true,
        }
    }

    fn minor(text: &'a str) -> Self {
        Self {
            text,
            is_fatal: false,
        }
    }
}

/// The fatal faults come first.
pub fn health_faults(fabric: &Fabric) -> Vec<FabricFault<'_>> {
    let Some(health) = fabric
        .nvlink
        .as_ref()
        .and_then(|nvlink| nvlink.health.as_ref())
    else {
        return Vec::new();
    };
    let mut faults = Vec::new();
    if health.summary() == HealthSummary::Unhealthy {
        faults.push(FabricFault::fatal("unhealthy"));
    }
    if health.route_unhealthy() {
        faults.push(FabricFault::fatal("a route is broken"));
    }
    if !matches!(health.misconfiguration.as_str(), "" | "none") {
        faults.push(FabricFault::fatal(&health.misconfiguration));
    }
    if health.access_timeout_recovery() {
        faults.push(FabricFault::fatal("recovering from an access timeout"));
    }
    if health.partition_assigned == Some(false) {
        faults.push(FabricFault::fatal("in no partition"));
    }
    if health.summary() == HealthSummary::LimitedCapacity || health.capacity_limited() {
        faults.push(FabricFault::minor("limited capacity"));
    }
    if health.manager_connected == Some(false) {
        faults.push(FabricFault::minor("the fabric manager is disconnected"));
    }
    if health.bandwidth_degraded() {
        faults.push(FabricFault::minor("bandwidth degraded"));
    }
    if health.route_recovery() {
        faults.push(FabricFault::minor("routes in recovery"));
    }
    faults
}

/// How far a GPU has come in joining its fabric, for either vendor. It prints in a few words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FabricState {
    Unknown,
    Registration(RegistrationState),
    RegistrationFailed { status_code: u32 },
    Pod(AcceleratorState),
}

impl FabricState {
    pub fn of(fabric: &Fabric) -> Self {
        match (&fabric.nvlink, &fabric.ualink) {
            (Some(nvlink), _) if nvlink.status_code() != 0 => Self::RegistrationFailed {
                status_code: nvlink.status_code(),
            },
            (Some(nvlink), _) if nvlink.state() != RegistrationState::Unspecified => {
                Self::Registration(nvlink.state())
            }
            (None, Some(pod)) if pod.state() != AcceleratorState::Unspecified => {
                Self::Pod(pod.state())
            }
            _ => Self::Unknown,
        }
    }
}

impl fmt::Display for FabricState {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Unknown => out.write_str("unknown"),
            Self::Registration(state) => out.write_str(&word(*state)),
            Self::RegistrationFailed { status_code } => {
                write!(out, "failed (status {status_code})")
            }
            Self::Pod(state) => out.write_str(&word(*state)),
        }
    }
}

#[cfg(test)]
mod tests {
    use gputopo_proto::v1::{NvlinkFabric, UalinkFabric};

    use super::*;

    #[test]
    fn nvidia_needs_success_and_a_cluster_uuid() {
        let id = |state: RegistrationState, status_code, cluster_uuid: &str| {
            let nvlink = NvlinkFabric {
                state: state.into(),
                status_code,
                cluster_uuid: cluster_uuid.into(),
                clique_id: Some(7),
                health: None,
            };
            domain_id(&Fabric {
                nvlink: Some(nvlink),
                ..Fabric::default()
            })
        };
        assert_eq!(id(RegistrationState::Completed, Some(0), "c"), "c.7");
        assert_eq!(id(RegistrationState::Completed, Some(0), ""), "");
        assert_eq!(id(RegistrationState::Completed, Some(999), "c"), "");
        assert_eq!(id(RegistrationState::InProgress, None, "c"), "");
    }

    #[test]
    fn amd_needs_a_usable_state_and_both_pods() {
        let id = |state: AcceleratorState, vpod_id| {
            let ualink = UalinkFabric {
                state: state.into(),
                ppod_id: "p".into(),
                vpod_id,
                ..Default::default()
            };
            domain_id(&Fabric {
                ualink: Some(ualink),
                ..Fabric::default()
            })
        };
        assert_eq!(id(AcceleratorState::Ready, Some(2)), "p.2");
        assert_eq!(id(AcceleratorState::Active, None), "");
        assert_eq!(id(AcceleratorState::VpodConfigured, Some(2)), "");
    }
}
