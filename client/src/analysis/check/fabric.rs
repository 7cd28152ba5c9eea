//! Each GPU's standing in its fabric.

use std::collections::BTreeSet;
use std::time::Duration;

use gputopo_proto::v1::Severity::*;
use gputopo_proto::v1::*;
use gputopo_shared::topology::domain;

use super::{Code, Inspection};

/// After a boot, the fabric manager takes up to a minute or so.
const STUCK_AFTER: Duration = Duration::from_secs(120);

pub(super) fn inspect(inspection: &mut Inspection) {
    if inspection.is_imported() {
        return inspection.skip("fabric", "");
    }
    for gpu in inspection.described_gpus() {
        match &gpu.fabric {
            Some(fabric) => inspect_gpu(inspection, gpu, fabric),
            None if gpu
                .problems
                .iter()
                .any(|problem| problem.aspect() == Aspect::Fabric) =>
            {
                inspection.skip("fabric", "the driver does not answer")
            }
            None => {}
        }
    }
    let domains: BTreeSet<&str> = inspection
        .described_gpus()
        .filter_map(domain::domain_of)
        .collect();
    if domains.len() > 1 {
        inspection.find(
            Warn,
            Code::FabricSplit,
            None,
            format!("its GPUs are in {} domains", domains.len()),
        );
    }
}

fn inspect_gpu(inspection: &mut Inspection, gpu: &Device, fabric: &Fabric) {
    let (state, pod_state) = (
        domain::state_text(fabric),
        fabric.ualink.as_ref().map(UalinkFabric::state),
    );
    if fabric
        .nvlink
        .as_ref()
        .is_some_and(|nvlink| nvlink.status_code() != 0)
        || pod_state == Some(AcceleratorState::Error)
    {
        return inspection.find(
            Fail,
            Code::FabricFailed,
            Some(gpu),
            format!("fabric state: {state}"),
        );
    }
    if state == "unknown" {
        return inspection.skip("fabric", "its state is one that this release does not know");
    }
    if domain::is_down(fabric) || pod_state == Some(AcceleratorState::Unconfigured) {
        let lasted = time_in_state(inspection, |other| !domain::is_up(other));
        let is_stuck = lasted >= STUCK_AFTER && domain::is_down(fabric);
        let (severity, code) = if is_stuck {
            (Fail, Code::FabricStuck)
        } else {
            (Warn, Code::FabricStarting)
        };
        let message = format!("{state} for {} or more", humantime::format_duration(lasted));
        return inspection.find(severity, code, Some(gpu), message);
    }
    if is_only_ready(fabric) && time_in_state(inspection, is_only_ready) >= STUCK_AFTER {
        let message = "ready, but not activated after two minutes; its address translation is off";
        inspection.find(Warn, Code::FabricUnhealthy, Some(gpu), message.into());
    }
    let faults = domain::health_faults(fabric);
    if !faults.is_empty() {
        let severity = if faults.iter().any(|(is_fatal, _)| *is_fatal) {
            Fail
        } else {
            Warn
        };
        let faults: Vec<String> = faults.into_iter().map(|(_, fault)| fault).collect();
        inspection.find(
            severity,
            Code::FabricUnhealthy,
            Some(gpu),
            format!("{state}, but {}", faults.join(", ")),
        );
    }
    if let Some(contradiction) = fabric.ualink.as_ref().and_then(contradiction) {
        inspection.find(Fail, Code::PodMismatch, Some(gpu), contradiction);
    }
}

/// The kernel leaves a pod member in this state when its activation fails.
fn is_only_ready(fabric: &Fabric) -> bool {
    fabric
        .ualink
        .as_ref()
        .is_some_and(|pod| pod.state() == AcceleratorState::Ready)
}

/// How long all the GPUs in some state have been in it. They wait together, and share one finding.
fn time_in_state(inspection: &mut Inspection, is_in_state: fn(&Fabric) -> bool) -> Duration {
    inspection.verdict.depends_on_time = true;
    let fabrics = inspection
        .described_gpus()
        .filter_map(|gpu| gpu.fabric.as_ref());
    let since_ms = fabrics
        .filter(|fabric| is_in_state(fabric))
        .filter_map(|fabric| fabric.state_since_uptime_ms)
        .max();
    let lasted_ms = inspection
        .uptime_ms
        .zip(since_ms)
        .map_or(0, |(now, since)| now.saturating_sub(since));
    Duration::from_secs(lasted_ms / 1000)
}

/// The checks that the kernel makes of one member.
fn contradiction(pod: &UalinkFabric) -> Option<String> {
    let members = Some(&pod.vpod_active_accelerators)
        .filter(|members| pod.vpod_id.is_some() && !members.is_empty())?;
    if let Some(size) = pod.vpod_size.filter(|size| *size as usize != members.len()) {
        return Some(format!(
            "its virtual pod has size {size}, but lists {} members",
            members.len()
        ));
    }
    pod.accelerator_id
        .filter(|id| !members.contains(id))
        .map(|id| format!("its id {id} is not among its pod's members"))
}
