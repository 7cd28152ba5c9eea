//! What one node has to offer, worked out once for each state of the node.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use gputopo_proto::v1::*;
use gputopo_shared::pcie::{distance_at, home_numa_node};

use super::shape::Shape;
use crate::cluster::bit_set;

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
    /// The rate of each GPU's NIC.
    pub(super) nic_bytes_per_second: Vec<Option<u64>>,
    pub(super) near_a_nic: u64,
    /// GPUs that can be used at all, and those that can be used whole: not under MIG.
    pub(super) described: u64,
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
            bit_set(node.devices.iter().filter(|gpu| test(gpu)).map(|gpu| gpu.index))
        };
        let mut offer = Self {
            shape: shape.into(),
            shape_hash: hasher.finish(),
            described: those(can_run_jobs),
            links_unknown: those(|gpu| !gputopo_shared::graph::links_are_known(gpu)),
            whole: those(|gpu| gpu.partition_mode != "MIG"),
            partitioned: those(|gpu| !gpu.partitions.is_empty()),
            is_imported: node
                .agent
                .as_ref()
                .is_some_and(|agent| agent.origin() == Origin::Imported),
            ..Self::default()
        };
        let mut users = vec![0; node.nics.len()];
        for gpu in &node.devices {
            offer.add_kind(gpu);
            let nic = nearest_nic(node, gpu, &mut users);
            let distance = nic.map_or(PathClass::Unspecified, |(nic, _)| {
                distance_at(&nic.gpu_distances, gpu.index as usize)
            });
            let shares_a_grace = gpu.c2c.is_some()
                && nic.is_some_and(|(nic, _)| {
                    nic.numa_node.is_some() && nic.numa_node == home_numa_node(gpu)
                });
            offer.near_a_nic |= u64::from(
                shares_a_grace
                    || matches!(distance, PathClass::Pix | PathClass::Pxb | PathClass::Phb),
            ) << gpu.index;
            offer.nic_bytes_per_second.push(nic.and_then(|(_, port)| port?.bytes_per_second));
            offer.partitions.push(gpu.partitions.clone());
            offer.gpus.push(PlacedGpu {
                index: gpu.index,
                uuid: gpu.uuid.clone(),
                pci_address: gpu.pci_address.clone(),
                cpus: gpu.cpu_affinity.clone(),
                numa_node: home_numa_node(gpu),
                nic: nic
                    .map(|(nic, port)| {
                        port.map_or(nic.name.clone(), |port| {
                            format!("{}:{}", nic.name, port.number)
                        })
                    })
                    .unwrap_or_default(),
                nic_distance: distance.into(),
                partitions: Vec::new(),
            });
        }
        offer
    }

    fn add_kind(&mut self, gpu: &Device) {
        let by_id =
            gpu.pci_device_id.filter(|_| gpu.model.is_empty()).map(|id| format!("device {id:04x}"));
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

/// Until an NVIDIA GPU has joined its fabric, CUDA fails on it, however briefly that has lasted.
fn can_run_jobs(gpu: &Device) -> bool {
    let awaits_fabric = gpu
        .fabric
        .as_ref()
        .is_some_and(|fabric| fabric.nvlink.is_some() && !gputopo_shared::domain::is_up(fabric));
    matches!(gpu.status(), DeviceStatus::Ok | DeviceStatus::Unspecified) && !awaits_fabric
}

/// The nearest NIC that is not known to be down, then the fastest, then the one that the fewest
/// GPUs have taken. It depends on the node alone, so two jobs never disagree about it.
fn nearest_nic<'a>(
    node: &'a Node,
    gpu: &Device,
    users: &mut [u32],
) -> Option<(&'a Nic, Option<&'a NicPort>)> {
    let rank = |(position, nic): (usize, &'a Nic)| {
        let port = nic
            .ports
            .iter()
            .find(|port| matches!(port.state(), PortState::Active | PortState::Unspecified));
        let distance = Some(distance_at(&nic.gpu_distances, gpu.index as usize))
            .filter(|class| *class != PathClass::Unspecified)?;
        let is_on_another_cpu =
            nic.numa_node.zip(home_numa_node(gpu)).is_some_and(|(nic, gpu)| nic != gpu);
        let key = (
            distance,
            is_on_another_cpu,
            std::cmp::Reverse(port.and_then(|port| port.bytes_per_second)),
            users[position],
        );
        (port.is_some() || nic.ports.is_empty()).then_some((key, position, port))
    };
    let (_, position, port) =
        node.nics.iter().enumerate().filter_map(rank).min_by_key(|(key, ..)| *key)?;
    users[position] += 1;
    Some((&node.nics[position], port))
}
