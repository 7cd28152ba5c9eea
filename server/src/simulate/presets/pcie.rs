//! The simulated PCIe tree: a root complex, one switch, and the GPUs and NIC below it.

use gputopo_proto::v1::{PcieLink, PciePath, PcieSwitch};

use super::spec::Spec;

const FULL_LANES: u32 = 16;
/// Beside C2C, PCIe is only a side channel.
const SIDE_CHANNEL_LANES: u32 = 1;

const BUSES_FROM_SWITCH_TO_GPU: u32 = 3;
const BUSES_FROM_ROOT_TO_GPU: u32 = 4;

/// The path of a GPU, and of any NIC on the same switch.
pub fn path_of_gpu(spec: &Spec, gpu: usize) -> PciePath {
    let first_on_switch = spec.slots[gpu - gpu % spec.gpus_per_pcie_switch];
    let uplink_lanes = if spec.has_grace() {
        SIDE_CHANNEL_LANES
    } else {
        FULL_LANES
    };
    let switch = PcieSwitch {
        pci_address: first_on_switch
            .buses_before(BUSES_FROM_SWITCH_TO_GPU)
            .address(),
        uplink: Some(link(spec, uplink_lanes)),
        acs_redirect: Some(false),
        on_package: false,
    };
    PciePath {
        root_complex: first_on_switch
            .buses_before(BUSES_FROM_ROOT_TO_GPU)
            .bus_name(),
        switches: vec![switch],
        link: Some(link(spec, FULL_LANES)),
    }
}

fn link(spec: &Spec, lanes: u32) -> PcieLink {
    PcieLink {
        generation: Some(spec.pcie_generation),
        width: Some(lanes),
        max_generation: Some(spec.pcie_generation),
        max_width: Some(FULL_LANES),
        ..PcieLink::default()
    }
}
