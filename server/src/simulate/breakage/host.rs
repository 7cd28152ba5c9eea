//! Faults of the machine around the GPUs: PCIe and NICs.

use anyhow::{Context, Result, ensure};
use gputopo_proto::v1::{PcieLink, PciePath, PortState};
use gputopo_shared::topology::pcie::is_way_to_host;

use super::strike::Strike;
use crate::simulate::machine::Machine;

const HALF_OF_THE_LANES: u32 = 8;

fn path_to_host(machine: &mut Machine, strike: Strike) -> Result<&mut PciePath> {
    let device = &mut machine.gpus[strike.gpu].device;
    ensure!(
        is_way_to_host(device),
        "it reaches its CPU over C2C, not PCIe"
    );
    Ok(device.pcie.get_or_insert_default())
}

fn pcie_link(machine: &mut Machine, strike: Strike) -> Result<&mut PcieLink> {
    Ok(path_to_host(machine, strike)?.link.get_or_insert_default())
}

pub fn narrow_pcie(machine: &mut Machine, strike: Strike) -> Result<()> {
    pcie_link(machine, strike)?.width = Some(HALF_OF_THE_LANES);
    Ok(())
}

/// The firmware has limited the slot to one generation less.
pub fn slow_pcie(machine: &mut Machine, strike: Strike) -> Result<()> {
    let link = pcie_link(machine, strike)?;
    link.max_generation = Some(link.max_generation().saturating_sub(1));
    link.generation = link.max_generation;
    Ok(())
}

pub fn redirect_peer_traffic(machine: &mut Machine, strike: Strike) -> Result<()> {
    for switch in &mut path_to_host(machine, strike)?.switches {
        switch.acs_redirect = Some(true);
    }
    Ok(())
}

/// This is what a guest sees under a hypervisor that passes no layout on.
pub fn hide_layout(machine: &mut Machine, _: Strike) -> Result<()> {
    machine.host.get_or_insert_default().virtual_machine = Some(true);
    for device in machine.devices_mut() {
        device.cpu_affinity.clear();
        device.numa_affinity.clear();
        device.pcie = Some(PciePath {
            link: device.pcie.as_ref().and_then(|path| path.link),
            ..PciePath::default()
        });
    }
    Ok(())
}

/// The port is that of the GPU's own NIC.
pub fn take_port_down(machine: &mut Machine, strike: Strike) -> Result<()> {
    let nic = strike.gpu * machine.nics.len() / machine.gpus.len();
    let port = machine
        .nics
        .get_mut(nic)
        .and_then(|nic| nic.ports.first_mut());
    let port = port.context("it has no NIC")?;
    port.set_state(PortState::Down);
    port.bytes_per_second = None;
    port.was_active = false;
    Ok(())
}
