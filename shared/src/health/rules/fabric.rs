//! Each GPU's standing in its fabric.

use std::collections::BTreeSet;

use gputopo_proto::v1::{AcceleratorState, Aspect, Effect, Fabric, Gap, Severity, UalinkFabric};

use crate::health::inspection::Inspection;
use crate::health::limits::FABRIC_STUCK_AFTER_MS;
use crate::health::{Code, Observation};
use crate::topology::domain::{self, FabricState};
use crate::topology::status::has_problem;

pub(super) fn inspect(inspection: &mut Inspection) {
    if inspection.is_imported() {
        return inspection.skip_for_format("fabric");
    }
    for gpu in inspection.described_gpus() {
        if let Some(fabric) = &gpu.fabric {
            for observation in judge_fabric(inspection, fabric) {
                inspection.report(observation.on_gpu(gpu));
            }
        } else if has_problem(gpu, Aspect::Fabric) {
            inspection.skip("fabric", "the driver does not answer");
        }
    }
    let domains: BTreeSet<&str> = inspection
        .described_gpus()
        .filter_map(domain::domain_of)
        .collect();
    if domains.len() > 1 {
        let message = format!("its GPUs are in {} domains", domains.len());
        inspection.report(Observation::warn(Code::FabricSplit, message));
    }
}

fn judge_fabric(inspection: &mut Inspection, fabric: &Fabric) -> Vec<Observation> {
    if domain::is_down(fabric) {
        let observation = judge_outsider(inspection, fabric).with_gap(Gap::FabricDomain);
        // Until an NVIDIA GPU has joined its fabric, CUDA fails on it, however briefly that has lasted.
        return match fabric.nvlink {
            Some(_) => vec![observation.with_effect(Effect::NoJobs)],
            None => vec![observation],
        };
    }
    if FabricState::of(fabric) == FabricState::Pod(AcceleratorState::Unconfigured) {
        let message = "the GPU has a fabric, but no pod is configured";
        return vec![Observation::warn(Code::FabricStarting, message)];
    }
    let mut observations = Vec::new();
    if is_only_ready(fabric) && has_lasted_too_long(inspection, fabric) {
        let message = "ready, but not activated after two minutes; its address translation is off";
        observations.push(Observation::warn(Code::FabricUnhealthy, message));
    }
    observations.extend(judge_health(fabric));
    if let Some(message) = fabric.ualink.as_ref().and_then(contradiction) {
        observations.push(Observation::fail(Code::PodMismatch, message));
    }
    observations
}

/// Judges a GPU that should have joined its fabric, and has not.
fn judge_outsider(inspection: &mut Inspection, fabric: &Fabric) -> Observation {
    let state = FabricState::of(fabric);
    match state {
        FabricState::RegistrationFailed { .. } | FabricState::Pod(AcceleratorState::Error) => {
            Observation::fail(Code::FabricFailed, format!("fabric state: {state}"))
        }
        FabricState::Unknown => Observation::warn(
            Code::FabricUnhealthy,
            "the fabric's state is unreadable, or one that this release does not know",
        ),
        _ if inspection.circumstances.fabric_was_stuck
            || has_lasted_too_long(inspection, fabric) =>
        {
            let message = format!("the fabric has been {state} for two minutes or more");
            Observation::fail(Code::FabricStuck, message)
        }
        _ => {
            let message = format!("the fabric is {state}, and may still come up");
            Observation::warn(Code::FabricStarting, message)
        }
    }
}

fn judge_health(fabric: &Fabric) -> Option<Observation> {
    let faults = domain::health_faults(fabric);
    if faults.is_empty() {
        return None;
    }
    let severity = if faults.iter().any(|fault| fault.is_fatal) {
        Severity::Fail
    } else {
        Severity::Warn
    };
    let texts: Vec<&str> = faults.iter().map(|fault| fault.text).collect();
    let message = format!("it has joined its fabric, but: {}", texts.join(", "));
    Some(Observation::new(severity, Code::FabricUnhealthy, message))
}

/// The kernel leaves a pod member in this state when its activation fails.
fn is_only_ready(fabric: &Fabric) -> bool {
    FabricState::of(fabric) == FabricState::Pod(AcceleratorState::Ready)
}

fn has_lasted_too_long(inspection: &mut Inspection, fabric: &Fabric) -> bool {
    let since_ms = fabric.state_since_uptime_ms;
    let (Some(now_ms), Some(since_ms)) = (inspection.circumstances.uptime_ms, since_ms) else {
        return false;
    };
    let is_too_long = now_ms.saturating_sub(since_ms) >= FABRIC_STUCK_AFTER_MS;
    inspection.changes_with_time |= !is_too_long;
    is_too_long
}

/// The checks that the kernel makes of one member.
fn contradiction(pod: &UalinkFabric) -> Option<String> {
    let members = &pod.vpod_active_accelerators;
    if pod.vpod_id.is_none() || members.is_empty() {
        return None;
    }
    if let Some(size) = pod.vpod_size
        && size as usize != members.len()
    {
        let listed = members.len();
        return Some(format!(
            "its virtual pod has size {size}, but lists {listed} members"
        ));
    }
    let stranger = pod.accelerator_id.filter(|id| !members.contains(id))?;
    Some(format!("its id {stranger} is not among its pod's members"))
}
