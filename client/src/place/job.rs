//! A request that has been checked, with its names looked up.

use std::collections::BTreeMap;

use gputopo_proto::v1::{Guarantees, PlaceRequest, Vendor};
use gputopo_shared::MAX_GPUS_PER_NODE;
use gputopo_shared::ids::gpu_set::GpuSet;

use super::classes::Classes;
use super::ids::NodeId;
use super::listed::ListedGpus;
use super::names::find_node;
use super::placer::{KindOnNode, Placer};
use crate::input::{InputError, invalid};

/// How much a job asks for.
#[derive(Clone, Copy)]
pub enum Size {
    /// So many GPUs, on as few nodes as will do.
    Total(u32),
    /// So many nodes, with so many GPUs on each.
    PerNode { nodes: u32, gpus: u32 },
    /// So many partitions, all on one node.
    Partitions(u32),
}

impl Size {
    fn of(request: &PlaceRequest) -> Result<Self, InputError> {
        match (
            request.gpus,
            request.nodes,
            request.gpus_per_node,
            request.partitions,
        ) {
            (gpus @ 1.., 0, 0, 0) => Ok(Self::Total(gpus)),
            (0, nodes @ 1.., gpus @ 1.., 0) => Ok(Self::PerNode { nodes, gpus }),
            (0, 0, 0, 1..) if !request.included.is_empty() => {
                invalid!("a request for partitions cannot include given GPUs")
            }
            (0, 0, 0, partitions @ 1..) => Ok(Self::Partitions(partitions)),
            _ => invalid!("give a number of GPUs, or of nodes and GPUs per node, or of partitions"),
        }
    }

    /// The number of whole GPUs that the job wants, if they may all be on one node.
    pub fn on_one_node(self) -> Option<u32> {
        match self {
            Self::Total(gpus) | Self::PerNode { nodes: 1, gpus } => {
                (gpus as usize <= MAX_GPUS_PER_NODE).then_some(gpus)
            }
            Self::PerNode { .. } | Self::Partitions(_) => None,
        }
    }

    pub fn may_span_nodes(self) -> bool {
        match self {
            Self::Total(gpus) => gpus > 1,
            Self::PerNode { nodes, .. } => nodes > 1,
            Self::Partitions(_) => false,
        }
    }
}

/// All that the search for one request's GPUs goes by.
#[derive(Clone)]
pub struct Job<'a> {
    pub placer: &'a Placer,
    pub request: &'a PlaceRequest,
    pub busy: &'a ListedGpus,
    pub size: Size,
    /// They start as the request's. A refusal tries the job again with fewer.
    pub guarantees: Guarantees,
    /// The GPUs that the job must get.
    pub included: BTreeMap<NodeId, GpuSet>,
    pub classes: Classes,
    /// For each node, whether the job must avoid it. It is empty when no node is excluded.
    is_excluded: Vec<bool>,
}

/// GPUs of one node that suit a job, and the class that they are in.
pub struct Suitable {
    pub class: usize,
    pub gpus: GpuSet,
}

impl<'a> Job<'a> {
    pub fn new(
        placer: &'a Placer,
        request: &'a PlaceRequest,
        busy: &'a ListedGpus,
    ) -> Result<Self, InputError> {
        let size = Size::of(request)?;
        if Vendor::try_from(request.vendor).is_err() {
            return invalid!("vendor {} is unknown to this release", request.vendor);
        }
        Ok(Self {
            placer,
            request,
            busy,
            size,
            guarantees: request.guarantees.unwrap_or_default(),
            is_excluded: excluded_nodes(placer, request)?,
            included: included_gpus(placer, request)?,
            classes: Classes::new(&placer.kinds, request),
        })
    }

    pub fn with_guarantees(&self, guarantees: Guarantees) -> Self {
        Self {
            guarantees,
            ..self.clone()
        }
    }

    pub fn excludes(&self, node: NodeId) -> bool {
        self.is_excluded.get(node.position()) == Some(&true)
    }

    /// The GPUs of a node that the job must get.
    pub fn included_on(&self, node: NodeId) -> GpuSet {
        self.included.get(&node).copied().unwrap_or_default()
    }

    /// Which of a node's GPUs of one kind suit the job, whether or not they are busy. It is `None`
    /// when the kind or the node does not suit it.
    #[inline]
    pub fn suitable(&self, present: &KindOnNode) -> Option<Suitable> {
        let class = self.classes.of(present.kind)?;
        if self.excludes(present.node) {
            return None;
        }
        let mut gpus = if self.request.allow_degraded {
            present.usable_or_degraded
        } else {
            present.usable
        };
        if self.guarantees.nic_near_each_gpu {
            gpus &= present.near_a_nic;
        }
        Some(Suitable { class, gpus })
    }
}

fn excluded_nodes(placer: &Placer, request: &PlaceRequest) -> Result<Vec<bool>, InputError> {
    if request.excluded_nodes.is_empty() {
        return Ok(Vec::new());
    }
    let mut is_excluded = vec![false; placer.node_count()];
    for name in &request.excluded_nodes {
        is_excluded[find_node(placer, name)?.position()] = true;
    }
    Ok(is_excluded)
}

fn included_gpus(
    placer: &Placer,
    request: &PlaceRequest,
) -> Result<BTreeMap<NodeId, GpuSet>, InputError> {
    let mut included = BTreeMap::new();
    if request.included.is_empty() {
        return Ok(included);
    }
    let listed = ListedGpus::from_list(placer, &request.included)?;
    for named in &request.included {
        let node = find_node(placer, &named.node)?;
        let mut gpus = listed.on(node);
        // No GPU is known on a node that has never answered. Asking for its first has the job
        // refused.
        if gpus.is_empty() {
            gpus.insert(0);
        }
        included.insert(node, gpus);
    }
    Ok(included)
}
