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
        let registered = self.add(gpu, pci_address);
        let mut distances = Vec::new();
        for (pci_address, peer) in registered {
            if peer != gpu
                && let Some(class) = distance(gpu, peer)
            {
                distances.push(PeerDistance {
                    pci_address,
                    class: class.into(),
                });
            }
        }
        distances
    }

    /// Gives a copy of the registry, so that its lock is not held while NVML is asked.
    fn add(&self, gpu: Gpu, pci_address: &str) -> BTreeMap<String, Gpu> {
        let mut registered = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        registered.insert(pci_address.into(), gpu);
        registered.clone()
    }
}

fn distance(gpu: Gpu, peer: Gpu) -> Option<PathClass> {
    let ancestor = gpu.device().topology_common_ancestor(peer.device()).ok()?;
    Some(match ancestor {
        TopologyLevel::Internal | TopologyLevel::Single => PathClass::Pix,
        TopologyLevel::Multiple => PathClass::Pxb,
        TopologyLevel::HostBridge => PathClass::Phb,
        TopologyLevel::Node => PathClass::Node,
        TopologyLevel::System => PathClass::Sys,
    })
}
