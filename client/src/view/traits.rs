//! What a node is compared with others by.

use std::hash::{DefaultHasher, Hash, Hasher};

use gputopo_proto::v1::{Device, Node, PortState};
use gputopo_shared::topology::domain::domain_of;
use gputopo_shared::topology::wiring::{has_mig_on, links_fitted};

const BYTES_PER_GIB: u64 = 1 << 30;

/// The model of a node's GPUs.
#[derive(Default, PartialEq)]
pub enum Model {
    #[default]
    Unknown,
    Mixed,
    One(String),
}

/// What nodes of one model should have in common. A figure that is unknown is `None`.
#[derive(Default)]
pub struct Traits {
    pub model: Model,
    pub gpu_count: usize,
    pub links_per_gpu: Option<usize>,
    pub memory_gib: Option<u64>,
    pub driver: Option<String>,
    /// Those that are active, or have been.
    pub active_ports: usize,
    pub fastest_port_bytes_per_second: Option<u64>,
    pub pod_members: Vec<PodMember>,
}

/// A GPU in a UALink pod.
pub struct PodMember {
    pub domain: String,
    pub gpu: u32,
    pub accelerator_id: Option<u32>,
    /// A hash of all that the members of one pod must agree on.
    pub view_of_pod: u64,
}

impl Traits {
    pub fn of(node: &Node) -> Self {
        let named = node.devices.iter().filter(|gpu| !gpu.model.is_empty());
        let Some(first) = named.clone().next() else {
            return Self::default();
        };
        let model = if named.clone().all(|gpu| gpu.model == first.model) {
            Model::One(first.model.clone())
        } else {
            Model::Mixed
        };
        // MIG takes links away, so the count says nothing of the hardware.
        let links_per_gpu = if node.devices.iter().any(has_mig_on) {
            None
        } else {
            named.map(links_fitted).max()
        };
        let ports = node.nics.iter().flat_map(|nic| &nic.ports);
        let active_ports =
            ports.filter(|port| port.was_active || port.state() == PortState::Active);
        Self {
            model,
            fastest_port_bytes_per_second: active_ports
                .clone()
                .filter_map(|port| port.bytes_per_second)
                .max(),
            gpu_count: node.devices.len(),
            links_per_gpu,
            memory_gib: first.memory_total_bytes.map(|bytes| bytes / BYTES_PER_GIB),
            driver: Some(first.driver_version.clone()).filter(|driver| !driver.is_empty()),
            active_ports: active_ports.count(),
            pod_members: node.devices.iter().filter_map(PodMember::of).collect(),
        }
    }
}

impl PodMember {
    fn of(gpu: &Device) -> Option<Self> {
        let pod = gpu.fabric.as_ref()?.ualink.as_ref()?;
        let mut hasher = DefaultHasher::new();
        pod.ppod_size.hash(&mut hasher);
        pod.vpod_size.hash(&mut hasher);
        pod.address_mode.hash(&mut hasher);
        pod.vpod_active_accelerators.hash(&mut hasher);
        Some(Self {
            domain: domain_of(gpu)?.into(),
            gpu: gpu.index,
            accelerator_id: pod.accelerator_id,
            view_of_pod: hasher.finish(),
        })
    }
}
