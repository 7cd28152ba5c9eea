//! The simulated NICs: RoCE in a pod, and InfiniBand elsewhere.

use gputopo_proto::v1::{Nic, NicPort, PortState};
use gputopo_shared::text::BYTES_PER_GIGABIT;
use gputopo_shared::topology::network::{ETHERNET, INFINIBAND};

use super::pcie;
use super::spec::{Slot, Spec, Wiring};

/// On Grace a NIC has a PCI domain to itself, this far below its GPU's.
const GRACE_DOMAINS_FROM_NIC_TO_GPU: u32 = 8;

pub fn nics(spec: &Spec) -> Vec<Nic> {
    let count = spec.slots.len() / spec.gpus_per_nic;
    (0..count).map(|number| nic(spec, number)).collect()
}

/// A NIC sits on the bus before the first of the GPUs that share it.
fn nic(spec: &Spec, number: usize) -> Nic {
    let gpu = number * spec.gpus_per_nic;
    let mut slot = spec.slots[gpu].buses_before(1);
    let mut path = pcie::path_of_gpu(spec, gpu);
    if spec.has_grace() {
        slot.domain -= GRACE_DOMAINS_FROM_NIC_TO_GPU;
        path.root_complex = Slot::new(slot.domain, 0).bus_name();
        path.switches.clear();
    }
    let is_roce = matches!(spec.wiring, Wiring::Pod);
    let port = NicPort {
        number: 1,
        state: PortState::Active.into(),
        link_layer: if is_roce { ETHERNET } else { INFINIBAND }.into(),
        has_routable_gid: is_roce.then_some(true),
        bytes_per_second: Some(spec.nic_gigabits_per_second * BYTES_PER_GIGABIT),
        was_active: true,
        ..NicPort::default()
    };
    Nic {
        name: format!("mlx5_{number}"),
        pci_address: slot.address(),
        numa_node: Some(spec.socket_of(gpu) as u32),
        pcie: Some(path),
        ports: vec![port],
        ..Nic::default()
    }
}
