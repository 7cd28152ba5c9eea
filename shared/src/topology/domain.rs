//! Which GPUs share a fabric across nodes.

use gputopo_proto::v1::{AcceleratorState, Device, Fabric, HealthSummary, RegistrationState};

/// The value for `Fabric.domain_id`: empty unless the fabric is up and its ids are real. Backends
/// have already turned sentinel ids into absence.
pub fn domain_id(fabric: &Fabric) -> String {
    let ids = match (&fabric.nvlink, &fabric.ualink) {
        _ if !is_up(fabric) => None,
        (Some(nvlink), _) => nvlink
            .clique_id
            .map(|clique| (&nvlink.cluster_uuid, clique)),
        (_, Some(ualink)) => ualink.vpod_id.map(|vpod| (&ualink.ppod_id, vpod)),
        _ => None,
    };
    ids.filter(|(cluster, _)| !cluster.is_empty())
        .map_or_else(String::new, |(cluster, part)| format!("{cluster}.{part}"))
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

pub fn domain_of(device: &Device) -> Option<&str> {
    device
        .fabric
        .as_ref()
        .map(|fabric| fabric.domain_id.as_str())
        .filter(|id| !id.is_empty())
}

/// What the driver holds against a GPU's fabric, and whether each makes it unfit for jobs.
pub fn health_faults(fabric: &Fabric) -> Vec<(bool, String)> {
    let Some(health) = fabric
        .nvlink
        .as_ref()
        .and_then(|nvlink| nvlink.health.as_ref())
    else {
        return Vec::new();
    };
    let misconfigured = !matches!(health.misconfiguration.as_str(), "" | "none");
    let is_limited =
        health.summary() == HealthSummary::LimitedCapacity || health.capacity_limited();
    // What is fatal here is what the driver calls unhealthy, where it gives a summary.
    let faults = [
        (
            health.summary() == HealthSummary::Unhealthy,
            true,
            "unhealthy",
        ),
        (health.route_unhealthy(), true, "a route is broken"),
        (misconfigured, true, health.misconfiguration.as_str()),
        (
            health.access_timeout_recovery(),
            true,
            "recovering from an access timeout",
        ),
        (
            health.partition_assigned == Some(false),
            true,
            "in no partition",
        ),
        (is_limited, false, "limited capacity"),
        (
            health.manager_connected == Some(false),
            false,
            "the fabric manager is disconnected",
        ),
        (health.bandwidth_degraded(), false, "bandwidth degraded"),
        (health.route_recovery(), false, "routes in recovery"),
    ];
    faults
        .into_iter()
        .filter(|fault| fault.0)
        .map(|(_, is_fatal, text)| (is_fatal, text.into()))
        .collect()
}

/// The fabric's state in a few words.
pub fn state_text(fabric: &Fabric) -> String {
    use crate::text::word;
    match (&fabric.nvlink, &fabric.ualink) {
        (Some(nvlink), _) => match nvlink.status_code {
            Some(code @ 1..) => format!("failed (status {code})"),
            _ => word(nvlink.state()),
        },
        (_, Some(ualink)) => word(ualink.state()),
        _ => "unknown".into(),
    }
}

#[cfg(test)]
mod tests {
    use gputopo_proto::v1::{NvlinkFabric, UalinkFabric};

    use super::*;

    #[test]
    fn nvidia_needs_success_and_a_cluster_uuid() {
        let id = |state: RegistrationState, status_code, cluster_uuid: &str| {
            let (state, cluster_uuid) = (state.into(), cluster_uuid.into());
            let nvlink = NvlinkFabric {
                state,
                status_code,
                cluster_uuid,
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
