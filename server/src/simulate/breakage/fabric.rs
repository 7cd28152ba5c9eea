//! Faults of an NVLink fabric or a UALink pod.

use anyhow::{Context, Result, ensure};
use gputopo_proto::v1::{AcceleratorState, Fabric, HealthSummary, NvlinkFabric, RegistrationState};
use gputopo_shared::topology::domain::domain_id;

use super::strike::Strike;
use crate::simulate::machine::Machine;

/// This is `NVML_ERROR_UNKNOWN`.
const FAILED_REGISTRATION_STATUS: u32 = 999;

fn all_fabrics(machine: &mut Machine) -> Result<Vec<&mut Fabric>> {
    let fabrics: Vec<_> = machine
        .devices_mut()
        .filter_map(|device| device.fabric.as_mut())
        .collect();
    ensure!(!fabrics.is_empty(), "it has no fabric");
    Ok(fabrics)
}

fn own_fabric(machine: &mut Machine, strike: Strike) -> Result<&mut Fabric> {
    machine.gpus[strike.gpu]
        .device
        .fabric
        .as_mut()
        .context("it has no fabric")
}

pub fn leave(machine: &mut Machine, _: Strike) -> Result<()> {
    for fabric in all_fabrics(machine)? {
        if let Some(nvlink) = &mut fabric.nvlink {
            *nvlink = NvlinkFabric {
                state: RegistrationState::InProgress.into(),
                ..NvlinkFabric::default()
            };
        }
        if let Some(pod) = &mut fabric.ualink {
            pod.set_state(AcceleratorState::VpodConfigured);
        }
    }
    Ok(())
}

pub fn fail(machine: &mut Machine, strike: Strike) -> Result<()> {
    let fabric = own_fabric(machine, strike)?;
    if let Some(nvlink) = &mut fabric.nvlink {
        nvlink.status_code = Some(FAILED_REGISTRATION_STATUS);
    }
    if let Some(pod) = &mut fabric.ualink {
        pod.set_state(AcceleratorState::Error);
    }
    Ok(())
}

pub fn break_route(machine: &mut Machine, strike: Strike) -> Result<()> {
    let nvlink = own_fabric(machine, strike)?.nvlink.as_mut();
    let health = nvlink
        .context("only NVIDIA's driver reports that")?
        .health
        .get_or_insert_default();
    health.set_summary(HealthSummary::Unhealthy);
    health.route_unhealthy = Some(true);
    Ok(())
}

/// The node goes into a clique or virtual pod of its own.
pub fn split_off(machine: &mut Machine, _: Strike) -> Result<()> {
    for fabric in all_fabrics(machine)? {
        ensure!(
            !domain_id(fabric).is_empty(),
            "its fabric does not span nodes"
        );
        if let Some(nvlink) = &mut fabric.nvlink {
            nvlink.clique_id = Some(nvlink.clique_id() + 1);
        }
        if let Some(pod) = &mut fabric.ualink {
            pod.vpod_id = Some(pod.vpod_id() + 1);
        }
    }
    Ok(())
}

pub fn miscount_pod(machine: &mut Machine, strike: Strike) -> Result<()> {
    let pod = own_fabric(machine, strike)?
        .ualink
        .as_mut()
        .context("it is in no pod")?;
    pod.vpod_size = Some(pod.vpod_size() + 1);
    Ok(())
}
