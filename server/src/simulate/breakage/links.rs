//! Faults of NVLink, XGMI and C2C links.

use anyhow::{Context, Result, ensure};
use gputopo_proto::v1::{FarEnd, LinkKind, LinkState};
use gputopo_shared::topology::wiring::is_up;

use super::strike::Strike;
use crate::simulate::machine::Machine;

/// One end of a link, as positions in the machine.
#[derive(Clone, Copy)]
struct End {
    gpu: usize,
    link: usize,
}

fn first_working_link(machine: &Machine, gpu: usize) -> Result<End> {
    let link = machine.gpus[gpu].device.links.iter().position(is_up);
    Ok(End {
        gpu,
        link: link.context("it has no link to break")?,
    })
}

/// `None` for a link to a switch.
fn far_end(machine: &Machine, near: End) -> Option<End> {
    let own = &machine.gpus[near.gpu].device;
    let far_address = &own.links[near.link].far_pci_address;
    let gpu = machine
        .gpus
        .iter()
        .position(|gpu| gpu.device.pci_address == *far_address)?;
    let mut links = machine.gpus[gpu].device.links.iter();
    let link = links.position(|link| link.far_pci_address == own.pci_address && is_up(link))?;
    Some(End { gpu, link })
}

fn both_ends(machine: &Machine, strike: Strike) -> Result<Vec<End>> {
    let near = first_working_link(machine, strike.gpu)?;
    Ok([near].into_iter().chain(far_end(machine, near)).collect())
}

pub fn take_down(machine: &mut Machine, strike: Strike) -> Result<()> {
    for end in both_ends(machine, strike)? {
        machine.gpus[end.gpu].device.links[end.link].set_state(LinkState::Down);
    }
    Ok(())
}

pub fn take_xgmi_down(machine: &mut Machine, strike: Strike) -> Result<()> {
    let mut links = machine.gpus[strike.gpu].device.links.iter();
    ensure!(
        links.any(|link| link.kind() == LinkKind::Xgmi),
        "it has no XGMI link"
    );
    take_down(machine, strike)
}

pub fn remove(machine: &mut Machine, strike: Strike) -> Result<()> {
    for end in both_ends(machine, strike)? {
        machine.gpus[end.gpu].device.links.remove(end.link);
    }
    Ok(())
}

pub fn remove_one_end(machine: &mut Machine, strike: Strike) -> Result<()> {
    let end = first_working_link(machine, strike.gpu)?;
    let link = machine.gpus[end.gpu].device.links.remove(end.link);
    ensure!(
        link.far_end() == FarEnd::Gpu,
        "its links lead to switches, which report none"
    );
    Ok(())
}

pub fn slow_down(machine: &mut Machine, strike: Strike) -> Result<()> {
    for end in both_ends(machine, strike)? {
        let link = &mut machine.gpus[end.gpu].device.links[end.link];
        link.signalling_bytes_per_second = Some(link.signalling_bytes_per_second() / 2);
    }
    Ok(())
}

pub fn keep_retraining(machine: &mut Machine, strike: Strike) -> Result<()> {
    let gpu = &mut machine.gpus[strike.gpu];
    let has_nvlink = gpu
        .device
        .links
        .iter()
        .any(|link| link.kind() == LinkKind::Nvlink);
    ensure!(
        has_nvlink,
        "it has no NVLink, and no other link counts its errors"
    );
    gpu.symptoms.link_recoveries = strike.errors_so_far();
    Ok(())
}

/// The driver counts only the C2C links that work.
pub fn take_c2c_down(machine: &mut Machine, strike: Strike) -> Result<()> {
    let c2c = machine.gpus[strike.gpu]
        .device
        .c2c
        .as_mut()
        .context("it has no C2C link")?;
    c2c.links_up = Some(c2c.links_up().saturating_sub(1));
    c2c.links = c2c.links_up;
    Ok(())
}
