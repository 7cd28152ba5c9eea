//! What one node has to offer, worked out once for each state of the node.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use gputopo_proto::v1::*;
use gputopo_shared::topology::network::{Network, Port};
use gputopo_shared::topology::pcie::home_numa_node;
use gputopo_shared::topology::wiring::has_mig_on;

use super::shape::Shape;
use crate::view::cluster::{bit_set, bits};

/// What makes GPUs interchangeable.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Kind {
    pub vendor: Vendor,
    pub model: String,
    pub memory_bytes: Option<u64>,
}

#[derive(Default)]
pub struct Offer {
    pub(super) shape: Arc<Shape>,
    pub(super) shape_hash: u64,
    /// Each kind, and its GPUs as bits.
    pub(super) kinds: Vec<(Kind, u64)>,
    /// By index, as they are handed out.
    pub(super) gpus: Vec<PlacedGpu>,
    pub(super) partitions: Vec<Vec<Partition>>,
    /// By index, the ids of each GPU's ports.
    gpu_ports: Vec<Vec<usize>>,
    /// By id.
    port_bytes_per_second: Vec<Option<u64>>,
    /// Of the ports that its GPUs get. Empty when unknown.
    pub(super) link_layer: String,
    pub(super) near_a_nic: u64,
    /// The GPUs that can be used whole, because they are not under MIG.
    pub(super) whole: u64,
    pub(super) partitioned: u64,
    pub(super) links_unknown: u64,
    pub(super) is_imported: bool,
}

impl Offer {
    pub fn of(node: &Node) -> Self {
        let shape = Shape::of(&node.devices);
        let mut hasher = DefaultHasher::new();
        shape.hash(&mut hasher);
        let those = |test: fn(&Device) -> bool| {
            bit_set(
                node.devices
                    .iter()
                    .filter(|gpu| test(gpu))
                    .map(|gpu| gpu.index),
            )
        };
        let mut offer = Self {
            shape: shape.into(),
            shape_hash: hasher.finish(),
            links_unknown: those(|gpu| !gputopo_shared::topology::graph::links_are_known(gpu)),
            whole: those(|gpu| !has_mig_on(gpu)),
            partitioned: those(|gpu| !gpu.partitions.is_empty()),
            is_imported: node
                .agent
                .as_ref()
                .is_some_and(|agent| agent.origin() == Origin::Imported),
            ..Self::default()
        };
        offer.port_bytes_per_second = Port::all_of(node)
            .iter()
            .map(Port::bytes_per_second)
            .collect();
        let network = Network::working(node);
        offer.link_layer = network.link_layer().into();
        let mut first_choices = vec![0; offer.port_bytes_per_second.len()];
        for gpu in &node.devices {
            let ports = network.best_for(gpu);
            // It depends on the node alone, so two jobs never disagree about it.
            let first = ports.iter().min_by_key(|port| first_choices[port.id]);
            if let Some(first) = first {
                first_choices[first.id] += 1;
                offer.near_a_nic |= u64::from(is_near(first, gpu)) << gpu.index;
            }
            offer.add_kind(gpu);
            offer.partitions.push(gpu.partitions.clone());
            offer
                .gpu_ports
                .push(ports.iter().map(|port| port.id).collect());
            offer.gpus.push(PlacedGpu {
                index: gpu.index,
                uuid: gpu.uuid.clone(),
                pci_address: gpu.pci_address.clone(),
                cpus: gpu.cpu_affinity.clone(),
                numa_node: home_numa_node(gpu),
                nic: first.and_then(Port::name).unwrap_or_default(),
                nics: ports.iter().filter_map(Port::name).collect(),
                nic_distance: first
                    .map(|port| port.distance_to(gpu))
                    .unwrap_or_default()
                    .into(),
                partitions: Vec::new(),
            });
        }
        offer
    }

    /// The rate of some GPUs' ports together, with each port counted once. `None` when a GPU has no
    /// port, or a rate is unknown.
    pub(super) fn network_bytes_per_second(&self, gpus: u64) -> Option<u64> {
        let mut ports = Vec::new();
        for gpu in bits(gpus) {
            ports.extend(Some(&self.gpu_ports[gpu]).filter(|own| !own.is_empty())?);
        }
        ports.sort_unstable();
        ports.dedup();
        ports.into_iter().try_fold(0u64, |sum, port: &usize| {
            sum.checked_add(self.port_bytes_per_second[*port]?)
        })
    }

    fn add_kind(&mut self, gpu: &Device) {
        let by_id = gpu
            .pci_device_id
            .filter(|_| gpu.model.is_empty())
            .map(|id| format!("device {id:04x}"));
        let kind = Kind {
            vendor: gpu.vendor(),
            model: by_id.unwrap_or(gpu.model.clone()),
            memory_bytes: gpu.memory_total_bytes,
        };
        match self.kinds.iter_mut().find(|(known, _)| *known == kind) {
            Some((_, gpus)) => *gpus |= 1 << gpu.index,
            None => self.kinds.push((kind, 1 << gpu.index)),
        }
    }
}

/// Under the GPU's host bridge; on Grace, on its CPU.
fn is_near(port: &Port, gpu: &Device) -> bool {
    let shares_a_cpu = port.nic.numa_node.is_some() && port.nic.numa_node == home_numa_node(gpu);
    matches!(
        port.distance_to(gpu),
        PathClass::Pix | PathClass::Pxb | PathClass::Phb
    ) || (gpu.c2c.is_some() && shares_a_cpu)
}
