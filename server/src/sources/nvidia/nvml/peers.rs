//! The PCIe distances between GPUs.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use gputopo_proto::v1::PathClass;
use nvml_wrapper::enum_wrappers::device::TopologyLevel;

use super::raw::Gpu;
use crate::sources::protocol::PeerDistance;

/// The GPUs that have answered, by PCI address. Threads ask only about these, so that a GPU that
/// hangs from the start holds up nobody else.
#[derive(Default)]
pub struct Registry(Mutex<BTreeMap<String, Gpu>>);

impl Registry {
    /// Of any two GPUs, the one that registers second learns their distance. Where NVML gives none,
    /// the PCI tree in sysfs decides.
    pub fn register(&self, gpu: Gpu, pci_address: &str) -> Vec<PeerDistance> {
        let all = {
            let mut registered = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            registered.insert(pci_address.into(), gpu);
            registered.clone()
        };
        all.into_iter()
            .filter(|(_, peer)| *peer != gpu)
            .filter_map(|(pci_address, peer)| {
                Some(PeerDistance {
                    pci_address,
                    class: distance(gpu, peer)?.into(),
                })
            })
            .collect()
    }
}

fn distance(gpu: Gpu, peer: Gpu) -> Option<PathClass> {
    Some(
        match gpu.device().topology_common_ancestor(peer.device()).ok()? {
            TopologyLevel::Internal | TopologyLevel::Single => PathClass::Pix,
            TopologyLevel::Multiple => PathClass::Pxb,
            TopologyLevel::HostBridge => PathClass::Phb,
            TopologyLevel::Node => PathClass::Node,
            TopologyLevel::System => PathClass::Sys,
        },
    )
}
