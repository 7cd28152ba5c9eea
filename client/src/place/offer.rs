//! What placement needs to know of one node's hardware.

mod rails;

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use gputopo_proto::Encoded;
use gputopo_proto::v1::{Device, Node, Origin, Partition, PathClass, PlacedGpu, Vendor};
use gputopo_shared::ids::gpu_set::GpuSet;
use gputopo_shared::topology::graph::links_are_known;
use gputopo_shared::topology::network::{Network, Port};
use gputopo_shared::topology::pcie::home_numa_node;
use gputopo_shared::topology::status::is_described;
use gputopo_shared::topology::wiring::has_mig_on;

pub use rails::{Leg, Limit, Rail};

use super::grades::Rate;
use super::ladder::Ladder;
use super::shape::Shape;
use rails::Rails;

/// All that a request can ask of a GPU's type. GPUs of one kind are interchangeable.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Kind {
    pub vendor: Vendor,
    pub model: String,
    pub memory_bytes: Option<u64>,
}

/// It starts the name of a model that is known only by its PCI id.
const UNNAMED_MODEL: &str = "device ";

impl Kind {
    pub fn is_model_unknown(&self) -> bool {
        self.model.is_empty() || self.model.starts_with(UNNAMED_MODEL)
    }

    fn of(gpu: &Device) -> Self {
        let model = match gpu.pci_device_id {
            Some(id) if gpu.model.is_empty() => format!("{UNNAMED_MODEL}{id:04x}"),
            _ => gpu.model.clone(),
        };
        Self {
            vendor: gpu.vendor(),
            model,
            memory_bytes: gpu.memory_total_bytes,
        }
    }
}

/// The GPUs of a node that are of one kind.
pub struct KindShare {
    pub kind: Kind,
    pub gpus: GpuSet,
}

/// What one node has to offer, whatever its health and whatever is busy.
///
/// It is worked out once for each state of the node, and shared by all the views that hold that
/// state.
#[derive(Default)]
pub struct Offer {
    pub shape: Arc<Shape>,
    pub shape_hash: u64,
    pub kinds: Vec<KindShare>,
    gpus: Vec<OfferedGpu>,
    pub rails: Rails,
    pub rail_rates: Ladder<Rate>,
    pub link_rates: Ladder<Rate>,
    /// It is `None` where it is unknown.
    pub link_layer: Option<LinkLayer>,
    pub near_a_nic: GpuSet,
    /// The GPUs that can be used whole, because they are not under MIG.
    pub whole: GpuSet,
    pub partitioned: GpuSet,
    pub with_unknown_links: GpuSet,
    /// The GPUs whose fabric says that it has less bandwidth than their links do.
    pub with_lowered_bandwidth: GpuSet,
    pub is_imported: bool,
    /// Whether it may have links or ports that do not show.
    pub may_have_more_wiring: bool,
    /// Whether it has never answered, lists no GPU, or has one that no driver has described.
    pub may_have_any_model: bool,
}

pub struct OfferedGpu {
    pub uuid: String,
    pub pci_address: String,
    /// What a job is told when it gets the whole GPU. In this form it is one piece of memory.
    pub description: Encoded<PlacedGpu>,
    pub partitions: Vec<Partition>,
}

/// The network that a node's GPUs are on. NCCL cannot connect nodes that are on different ones.
#[derive(PartialEq, Eq, Hash)]
pub enum LinkLayer {
    /// Such as InfiniBand.
    Rdma(String),
    /// The node has no RDMA port that works.
    Sockets,
}

impl LinkLayer {
    /// A file may leave out a node's NICs, or their link layer.
    fn of(network: &Network, is_imported: bool) -> Option<Self> {
        match network.link_layer() {
            "" if is_imported || !network.is_empty() => None,
            "" => Some(Self::Sockets),
            name => Some(Self::Rdma(name.into())),
        }
    }
}

impl Offer {
    pub fn of_silent_node() -> Self {
        Self {
            may_have_any_model: true,
            ..Self::default()
        }
    }

    pub fn of(node: &Node) -> Self {
        let shape = Shape::of(&node.devices);
        let shape_hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(&shape);
        let network = Network::working(node);
        let origin = node.agent.as_ref().map(|agent| agent.origin());
        let is_imported = origin == Some(Origin::Imported);
        let all_gpus = GpuSet::first(node.devices.len());
        let mut offer = Self {
            link_rates: Ladder::new(all_gpus, |gpu| shape.link_bytes_per_second(gpu)),
            shape_hash,
            shape: shape.pooled(shape_hash),
            kinds: kind_shares(node),
            gpus: Vec::with_capacity(node.devices.len()),
            rails: Rails::default(),
            rail_rates: Ladder::default(),
            link_layer: LinkLayer::of(&network, is_imported),
            near_a_nic: GpuSet::NONE,
            whole: gpus_where(node, |gpu| !has_mig_on(gpu)),
            partitioned: gpus_where(node, |gpu| !gpu.partitions.is_empty()),
            with_unknown_links: gpus_where(node, |gpu| !links_are_known(gpu)),
            with_lowered_bandwidth: gpus_where(node, has_lowered_bandwidth),
            is_imported,
            may_have_more_wiring: is_imported
                || !node.devices.iter().all(links_are_known)
                || (network.is_empty() && !node.nics.is_empty()),
            may_have_any_model: node.devices.is_empty()
                || node
                    .devices
                    .iter()
                    .any(|gpu| !is_described(gpu) && gpu.model.is_empty()),
        };
        offer.add_gpus(node, &network);
        offer.rail_rates = Ladder::new(all_gpus, |gpu| offer.rails.comparable_rate(gpu));
        offer
    }

    /// Each GPU gets one main port, and GPUs that share ports get different ones. The choice
    /// depends on the node alone, so two jobs never disagree about it.
    fn add_gpus(&mut self, node: &Node, network: &Network) {
        let mut times_chosen = vec![0; Port::all_of(node).len()];
        for gpu in &node.devices {
            let ports = network.best_for(gpu);
            let main_port = ports.iter().min_by_key(|port| times_chosen[port.id]);
            if let Some(port) = main_port {
                times_chosen[port.id] += 1;
                if is_near(port, gpu) {
                    self.near_a_nic.insert(gpu.index);
                }
            }
            self.gpus.push(OfferedGpu {
                uuid: gpu.uuid.clone(),
                pci_address: gpu.pci_address.clone(),
                description: Encoded::new(&describe(gpu, &ports, main_port)),
                partitions: gpu.partitions.clone(),
            });
            self.rails.push(Rail::new(gpu, &ports));
        }
    }

    /// Its GPUs, in the order of their indexes.
    pub fn gpus(&self) -> &[OfferedGpu] {
        &self.gpus
    }

    /// The GPU with this index, which the node must have.
    pub fn gpu(&self, index: u32) -> &OfferedGpu {
        &self.gpus[index as usize]
    }
}

fn gpus_where(node: &Node, holds: impl Fn(&Device) -> bool) -> GpuSet {
    let matching = node.devices.iter().filter(|gpu| holds(gpu));
    matching.map(|gpu| gpu.index).collect()
}

fn has_lowered_bandwidth(gpu: &Device) -> bool {
    let nvlink = gpu
        .fabric
        .as_ref()
        .and_then(|fabric| fabric.nvlink.as_ref());
    let health = nvlink.and_then(|nvlink| nvlink.health.as_ref());
    health.is_some_and(|health| health.bandwidth_degraded())
}

fn kind_shares(node: &Node) -> Vec<KindShare> {
    let mut shares: Vec<KindShare> = Vec::new();
    for gpu in &node.devices {
        let kind = Kind::of(gpu);
        match shares.iter_mut().find(|share| share.kind == kind) {
            Some(share) => share.gpus.insert(gpu.index),
            None => shares.push(KindShare {
                kind,
                gpus: GpuSet::only(gpu.index),
            }),
        }
    }
    shares
}

fn describe(gpu: &Device, ports: &[Port], main_port: Option<&Port>) -> PlacedGpu {
    let nic_distance = main_port.map(|port| port.distance_to(gpu));
    PlacedGpu {
        index: gpu.index,
        uuid: gpu.uuid.clone(),
        pci_address: gpu.pci_address.clone(),
        cpus: gpu.cpu_affinity.clone(),
        numa_node: home_numa_node(gpu),
        nic: main_port.and_then(Port::name).unwrap_or_default(),
        nics: ports.iter().filter_map(Port::name).collect(),
        nic_distance: nic_distance.unwrap_or_default().into(),
        partitions: Vec::new(),
    }
}

/// A port is near a GPU when it is under the GPU's host bridge or, on Grace, on the GPU's CPU.
fn is_near(port: &Port, gpu: &Device) -> bool {
    let shares_a_host_bridge = matches!(
        port.distance_to(gpu),
        PathClass::Pix | PathClass::Pxb | PathClass::Phb
    );
    let shares_a_cpu = port.nic.numa_node.is_some() && port.nic.numa_node == home_numa_node(gpu);
    let is_on_grace = gpu.c2c.is_some();
    shares_a_host_bridge || (is_on_grace && shares_a_cpu)
}
