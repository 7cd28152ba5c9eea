//! Faults of a GPU itself, or of its driver.

use anyhow::{Result, ensure};
use gputopo_proto::v1::{Aspect, Cause, FarEnd, LinkState, Problem, Recovery, Vendor};

use super::strike::Strike;
use crate::simulate::machine::{Gpu, LogEntry, Machine, Presence};
use crate::sources::notes::problem;

/// What `cuInit` gives while the fabric manager is not running.
const SYSTEM_NOT_READY: u32 = 802;

pub fn hang(machine: &mut Machine, strike: Strike) -> Result<()> {
    machine.gpus[strike.gpu].presence = Presence::Hangs;
    Ok(())
}

pub fn make_unreadable(machine: &mut Machine, strike: Strike) -> Result<()> {
    machine.gpus[strike.gpu].presence = Presence::Unreadable;
    Ok(())
}

pub fn lose(machine: &mut Machine, strike: Strike) -> Result<()> {
    let gpu = &mut machine.gpus[strike.gpu];
    gpu.presence = Presence::Lost;
    let address = gpu.device.pci_address.clone();
    for link in machine.devices_mut().flat_map(|device| &mut device.links) {
        if link.far_pci_address == address {
            link.set_state(LinkState::Down);
        }
    }
    Ok(())
}

pub fn remove(machine: &mut Machine, strike: Strike) -> Result<()> {
    lose(machine, strike)?;
    machine.gpus[strike.gpu].presence = Presence::Absent;
    Ok(())
}

pub fn remove_all(machine: &mut Machine, _: Strike) -> Result<()> {
    for gpu in &mut machine.gpus {
        gpu.presence = Presence::Absent;
    }
    Ok(())
}

fn nvidia_gpu(machine: &mut Machine, strike: Strike) -> Result<&mut Gpu> {
    let gpu = &mut machine.gpus[strike.gpu];
    ensure!(
        gpu.device.vendor() == Vendor::Nvidia,
        "only NVIDIA's driver reports that"
    );
    Ok(gpu)
}

pub fn fail_row_remap(machine: &mut Machine, strike: Strike) -> Result<()> {
    nvidia_gpu(machine, strike)?
        .device
        .set_recovery(Recovery::Replacement);
    Ok(())
}

pub fn report_xids(machine: &mut Machine, strike: Strike) -> Result<()> {
    nvidia_gpu(machine, strike)?.symptoms.xids = strike.errors_so_far();
    Ok(())
}

pub fn corrupt_memory(machine: &mut Machine, strike: Strike) -> Result<()> {
    let gpu = &mut machine.gpus[strike.gpu];
    gpu.symptoms.uncorrected_errors = strike.errors_so_far();
    if gpu.device.vendor() == Vendor::Amd {
        gpu.device.uncorrected_ecc_errors = Some(strike.errors_so_far());
    }
    Ok(())
}

pub fn overheat(machine: &mut Machine, strike: Strike) -> Result<()> {
    machine.gpus[strike.gpu].symptoms.is_overheating = true;
    Ok(())
}

pub fn downgrade_driver(machine: &mut Machine, _: Strike) -> Result<()> {
    for device in machine.devices_mut() {
        device.driver_version = match device.vendor() {
            Vendor::Amd => "6.10.5".into(),
            _ => "570.172.08".into(),
        };
    }
    Ok(())
}

/// The neighbour is the node before it, or for the first node the second.
pub fn copy_neighbours_uuid(machine: &mut Machine, strike: Strike) -> Result<()> {
    let neighbour = machine
        .preset
        .node(machine.rank.checked_sub(1).unwrap_or(1));
    let uuid = &neighbour.devices[strike.gpu].uuid;
    machine.gpus[strike.gpu].device.uuid.clone_from(uuid);
    Ok(())
}

pub fn break_cuda(machine: &mut Machine, strike: Strike) -> Result<()> {
    nvidia_gpu(machine, strike)?;
    for device in machine.devices_mut() {
        device.cuda = None;
        device.problems.push(Problem {
            cuda_error: Some(SYSTEM_NOT_READY),
            ..problem(
                Aspect::Cuda,
                Cause::Failed,
                format!("cuda: cuInit gave error {SYSTEM_NOT_READY}"),
            )
        });
    }
    Ok(())
}

pub fn lower_power_limit(machine: &mut Machine, strike: Strike) -> Result<()> {
    machine.gpus[strike.gpu].symptoms.has_low_power_limit = true;
    Ok(())
}

pub fn turn_ecc_off(machine: &mut Machine, strike: Strike) -> Result<()> {
    nvidia_gpu(machine, strike)?.device.ecc_enabled = Some(false);
    Ok(())
}

pub fn log_switch_error(machine: &mut Machine, strike: Strike) -> Result<()> {
    let mut links = nvidia_gpu(machine, strike)?.device.links.iter();
    ensure!(
        links.any(|link| link.far_end() == FarEnd::Switch),
        "it has no NVSwitch"
    );
    machine.kernel_log.push(LogEntry {
        age_ms: strike.age_ms,
        message: "nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 20034, Fatal, Link 32 went down"
            .into(),
    });
    Ok(())
}

pub fn log_reset(machine: &mut Machine, strike: Strike) -> Result<()> {
    let gpu = &machine.gpus[strike.gpu].device;
    ensure!(
        gpu.vendor() == Vendor::Amd,
        "only AMD's driver resets a GPU by itself"
    );
    machine.kernel_log.push(LogEntry {
        age_ms: strike.age_ms,
        message: format!("amdgpu {}: amdgpu: GPU reset begin!", gpu.pci_address),
    });
    Ok(())
}

pub fn reload_driver(machine: &mut Machine, age_ms: u64) {
    let message = match machine.gpus[0].device.vendor() {
        Vendor::Amd => "[drm] amdgpu kernel modesetting enabled.",
        _ => "NVRM: loading NVIDIA UNIX Open Kernel Module",
    };
    let message = message.into();
    machine.kernel_log.push(LogEntry { age_ms, message });
}
