//! Where a bottleneck is, in words. Spots that tie are named together, so that none gets the blame
//! for coming first.

use std::collections::BTreeMap;

use gputopo_proto::v1::{BottleneckKind, PathClass};
use gputopo_shared::ids::gpu_set::GpuSet;
use gputopo_shared::text::counted;
use gputopo_shared::topology::graph::class_label;

use crate::discovery::hosts::compress;
use crate::place::ids::{DomainId, NodeId};
use crate::place::offer::Limit;
use crate::place::placer::Placer;

/// More nodes than this are only counted.
const MAX_NODES_NAMED: usize = 18;
/// Of the different parts that tie, this many are named.
const MAX_PARTS_NAMED: usize = 3;

pub struct Spot {
    pub owner: Owner,
    pub part: Part,
}

impl Spot {
    pub fn on(node: NodeId, part: Part) -> Self {
        let owner = Owner::Node(node);
        Self { owner, part }
    }
}

#[derive(Clone, Copy)]
pub enum Owner {
    Node(NodeId),
    Domain(DomainId),
}

/// What a cut goes through.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Rail {
        gpus: GpuSet,
        limit: Limit,
    },
    LoweredFabric(GpuSet),
    Nics,
    LinksBetween {
        one_side: GpuSet,
        other_side: GpuSet,
    },
    LinksOfEach(GpuSet),
    /// Without a set it is those of every GPU.
    LinksToFabric(Option<GpuSet>),
    /// The way between two GPUs that no link joins.
    Hop {
        from: u32,
        to: u32,
        class: PathClass,
    },
}

impl Part {
    pub fn kind(&self) -> BottleneckKind {
        match self {
            Self::Rail { .. } | Self::Nics => BottleneckKind::Network,
            Self::Hop { class, .. } if *class != PathClass::Xgmi => BottleneckKind::Pcie,
            _ => BottleneckKind::Links,
        }
    }

    fn text(&self, owner_count: usize) -> String {
        match self {
            Self::Rail { gpus, limit } => rail_text(*gpus, limit),
            Self::LoweredFabric(gpus) => {
                format!("the fabric of gpu{gpus}, which reports lowered bandwidth")
            }
            Self::Nics if owner_count == 1 => "its NICs".into(),
            Self::Nics => "the NICs of each".into(),
            Self::LinksBetween {
                one_side,
                other_side,
            } => format!("the links between gpu{one_side} and gpu{other_side}"),
            Self::LinksOfEach(gpus) => format!("the links between each of gpu{gpus} and the rest"),
            Self::LinksToFabric(Some(gpus)) => {
                format!("the links between gpu{gpus} and the fabric")
            }
            Self::LinksToFabric(None) => "the links between each GPU and the fabric".into(),
            Self::Hop { from, to, class } if *class == PathClass::Xgmi => {
                format!("XGMI through other GPUs, between gpu{from} and gpu{to}")
            }
            Self::Hop { from, to, class } => {
                let class = class_label(*class).unwrap_or("path unknown");
                format!("PCIe ({class}) between gpu{from} and gpu{to}")
            }
        }
    }
}

fn rail_text(gpus: GpuSet, limit: &Limit) -> String {
    match limit {
        Limit::NoPort => format!("gpu{gpus}, with no RDMA port"),
        Limit::Port(Some(port)) => format!("the port {port} of gpu{gpus}"),
        Limit::Port(None) => format!("the NIC of gpu{gpus}"),
        Limit::PcieOfNic(nic) => format!("the PCIe link of {nic}, the NIC of gpu{gpus}"),
        Limit::PcieOfGpu => format!("the PCIe link of gpu{gpus}"),
    }
}

/// Such as `n[1-8]: the NICs of each`.
pub fn text(placer: &Placer, spots: &[&Spot]) -> String {
    let mut owners_by_part = BTreeMap::<&Part, Vec<Owner>>::new();
    for spot in spots {
        let owners = owners_by_part.entry(&spot.part).or_default();
        owners.push(spot.owner);
    }
    let mut texts = Vec::new();
    for (part, owners) in owners_by_part.iter().take(MAX_PARTS_NAMED) {
        let part = part.text(owners.len());
        texts.push(format!("{}: {part}", owners_text(placer, owners)));
    }
    let unnamed = owners_by_part.values().skip(MAX_PARTS_NAMED);
    if let count @ 1.. = unnamed.map(Vec::len).sum::<usize>() {
        texts.push(format!("and {count} more as weak"));
    }
    texts.join("; ")
}

fn owners_text(placer: &Placer, owners: &[Owner]) -> String {
    let mut nodes = Vec::new();
    let mut domains = Vec::new();
    for owner in owners {
        match *owner {
            Owner::Node(node) => nodes.push(placer.name(node)),
            Owner::Domain(domain) => domains.push(placer.domain_id(domain)),
        }
    }
    let of_nodes = match nodes.len() {
        0 => None,
        1..=MAX_NODES_NAMED => Some(compress(nodes)),
        count => Some(counted(count, "node")),
    };
    let of_domains = match domains[..] {
        [] => None,
        [id] => Some(format!("domain {id}")),
        _ => Some(counted(domains.len(), "domain")),
    };
    let texts: Vec<String> = of_domains.into_iter().chain(of_nodes).collect();
    texts.join(" and ")
}
