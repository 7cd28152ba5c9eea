//! Faults of the machine around the GPUs: PCIe and NICs.

use anyhow::{Context, Result, ensure};
use gputopo_proto::v1::{Nic, NicPort, PcieLink, PciePath, PortState};
use gputopo_shared::topology::pcie::is_way_to_host;

use super::strike::Strike;
use crate::simulate::machine::Machine;

use crate::sources::protocol::PortCounters;

const DROPS_PER_MINUTE: u64 = 3;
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

fn own_nic(machine: &mut Machine, strike: Strike) -> Result<&mut Nic> {
    let position = strike.gpu * machine.nics.len() / machine.gpus.len();
    machine.nics.get_mut(position).context("it has no NIC")
}

fn own_port(machine: &mut Machine, strike: Strike) -> Result<&mut NicPort> {
    own_nic(machine, strike)?
        .ports
        .first_mut()
        .context("its NIC has no port")
}

pub fn take_port_down(machine: &mut Machine, strike: Strike) -> Result<()> {
    let port = own_port(machine, strike)?;
    port.set_state(PortState::Down);
    port.bytes_per_second = None;
    port.was_active = false;
    Ok(())
}

pub fn slow_port_down(machine: &mut Machine, strike: Strike) -> Result<()> {
    let port = own_port(machine, strike)?;
    port.bytes_per_second = port.bytes_per_second.map(|rate| rate / 2);
    Ok(())
}

pub fn remove_gid(machine: &mut Machine, strike: Strike) -> Result<()> {
    let port = own_port(machine, strike)?;
    ensure!(port.has_routable_gid.is_some(), "its NICs are not for RoCE");
    port.has_routable_gid = Some(false);
    Ok(())
}

fn own_counters(machine: &mut Machine, strike: Strike) -> Result<&mut PortCounters> {
    let nic = own_nic(machine, strike)?.name.clone();
    let mut ports = machine.port_counters.iter_mut();
    ports
        .find(|counters| counters.nic == nic)
        .context("its NIC has no port")
}

pub fn make_port_flap(machine: &mut Machine, strike: Strike) -> Result<()> {
    own_counters(machine, strike)?.link_drops = Some(DROPS_PER_MINUTE * strike.errors_so_far());
    Ok(())
}

pub fn make_port_retrain(machine: &mut Machine, strike: Strike) -> Result<()> {
    own_counters(machine, strike)?.link_recoveries = Some(strike.errors_so_far());
    Ok(())
}
