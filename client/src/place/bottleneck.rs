//! The weakest cut through a job's GPUs, and where it is.

use std::collections::BTreeMap;

use gputopo_proto::v1::{Bottleneck, BottleneckKind, PathClass};
use gputopo_shared::ids::gpu_set::GpuSet;
use gputopo_shared::text::{counted, rate};
use gputopo_shared::topology::graph::class_label;

use super::ids::{DomainId, NodeId};
use super::placer::Placer;
use super::selection::NodeShare;
use super::shape::Hop;

/// Puts a bottleneck into words, such as `at most 50 GB/s each way, at node-1: its NICs`.
pub fn bottleneck_text(bottleneck: &Bottleneck) -> String {
    let amount = match (bottleneck.bytes_per_second, bottleneck.links) {
        (Some(bytes), _) if bottleneck.upper_bound => format!("at most {} each way", rate(bytes)),
        (Some(bytes), _) => format!("{} each way", rate(bytes)),
        (None, Some(links)) => format!("{} of unknown rate", counted(links, "link")),
        (None, None) => "unknown rate".into(),
    };
    format!("{amount}, at {}", bottleneck.location)
}

/// A part of a job that reaches the other parts only through its NICs.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Island {
    Domain(DomainId),
    LoneNode(NodeId),
}

/// What can pass through a cut. An unknown figure sorts first, because it might be the weakest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Strength {
    bytes_per_second: Option<u64>,
    links: Option<u32>,
}

/// Where a cut is. A job may have thousands of cuts, and only the weakest is put into words.
enum Location {
    LinksWithinNode {
        node: NodeId,
        one_side: GpuSet,
        other_side: GpuSet,
    },
    LinksToFabric {
        node: NodeId,
        gpu: u32,
    },
    /// The way between two GPUs that no link joins.
    Hop {
        node: NodeId,
        hop: Hop,
    },
    NicsOfNode(NodeId),
    NicsOfDomain(DomainId),
}

struct WeakPoint {
    strength: Strength,
    location: Location,
}

/// The bottleneck of some GPUs, which are given in the view's order. One GPU has none.
pub(super) fn of(placer: &Placer, shares: &[NodeShare]) -> Option<Bottleneck> {
    let islands = islands(placer, shares);
    let needs_network = islands.len() > 1;
    let mut weak_points = Vec::new();
    // The network comes first, so that it is the one named among equals.
    if needs_network {
        for (island, shares) in &islands {
            weak_points.push(to_network(placer, *island, shares));
        }
    }
    for shares in islands.values() {
        weak_points.extend(match shares[..] {
            [share] => within_node(placer, share),
            _ => within_domain(placer, shares),
        });
    }
    let weakest = weak_points.iter().min_by_key(|point| point.strength)?;
    Some(Bottleneck {
        kind: weakest.location.kind().into(),
        bytes_per_second: weakest.strength.bytes_per_second,
        links: weakest.strength.links,
        upper_bound: needs_network,
        location: weakest.location.text(placer),
    })
}

fn islands(placer: &Placer, shares: &[NodeShare]) -> BTreeMap<Island, Vec<NodeShare>> {
    let mut islands = BTreeMap::<Island, Vec<NodeShare>>::new();
    for &share in shares {
        let island = match placer.domain_of(share) {
            Some(domain) => Island::Domain(domain),
            None => Island::LoneNode(share.node),
        };
        islands.entry(island).or_default().push(share);
    }
    islands
}

fn within_node(placer: &Placer, share: NodeShare) -> Option<WeakPoint> {
    let shape = placer.shape(share.node);
    let cut = shape.min_cut(share.gpus);
    if cut.weight == 0 {
        return between_unlinked_gpus(placer, share);
    }
    let other_side = share.gpus - cut.side;
    let links = shape.links_between(cut.side, other_side);
    Some(WeakPoint {
        strength: Strength {
            bytes_per_second: shape.bytes_per_second(cut.weight),
            links: shape.links_are_counted().then_some(links),
        },
        location: Location::LinksWithinNode {
            node: share.node,
            one_side: cut.side,
            other_side,
        },
    })
}

fn between_unlinked_gpus(placer: &Placer, share: NodeShare) -> Option<WeakPoint> {
    let NodeShare { node, gpus } = share;
    let hop = placer.shape(node).weakest_hop(gpus)?;
    // Links that nobody could list may well join them, and then the hop's rate says nothing.
    let bytes_per_second = if gpus.overlaps(placer.offer(node).with_unknown_links) {
        None
    } else {
        hop.bytes_per_second
    };
    Some(WeakPoint {
        strength: Strength {
            bytes_per_second,
            links: None,
        },
        location: Location::Hop { node, hop },
    })
}

/// Switches join all the GPUs of a domain, so its weakest cut is around one of them.
fn within_domain(placer: &Placer, shares: &[NodeShare]) -> Option<WeakPoint> {
    let around_each_gpu = shares.iter().flat_map(|share| {
        let gpus = share.gpus.iter();
        gpus.map(|gpu| to_fabric(placer, share.node, gpu))
    });
    around_each_gpu.min_by_key(|point| point.strength)
}

fn to_fabric(placer: &Placer, node: NodeId, gpu: u32) -> WeakPoint {
    let shape = placer.shape(node);
    let links = shape.to_switch(gpu).links.into();
    WeakPoint {
        strength: Strength {
            bytes_per_second: shape.bytes_per_second_to_switch(gpu),
            links: shape.links_are_counted().then_some(links),
        },
        location: Location::LinksToFabric { node, gpu },
    }
}

/// The cut through the NICs that an island's GPUs are bound to.
fn to_network(placer: &Placer, island: Island, shares: &[NodeShare]) -> WeakPoint {
    let bytes_per_second = shares.iter().try_fold(0u64, |sum, share| {
        sum.checked_add(network_bytes_per_second(placer, island, *share)?)
    });
    let location = match island {
        Island::Domain(domain) if shares.len() > 1 => Location::NicsOfDomain(domain),
        _ => Location::NicsOfNode(shares[0].node),
    };
    WeakPoint {
        strength: Strength {
            bytes_per_second,
            links: None,
        },
        location,
    }
}

fn network_bytes_per_second(placer: &Placer, island: Island, share: NodeShare) -> Option<u64> {
    let offer = placer.offer(share.node);
    // A file need not say that a node's switches reach other nodes, so its NICs may not be the
    // limit.
    if offer.is_imported
        && matches!(island, Island::LoneNode(_))
        && share.gpus.overlaps(placer.shape(share.node).on_switches())
    {
        return None;
    }
    offer.network_bytes_per_second(share.gpus)
}

impl Location {
    fn kind(&self) -> BottleneckKind {
        match self {
            Self::LinksWithinNode { .. } | Self::LinksToFabric { .. } => BottleneckKind::Links,
            Self::Hop { hop, .. } if hop.class == PathClass::Xgmi => BottleneckKind::Links,
            Self::Hop { .. } => BottleneckKind::Pcie,
            Self::NicsOfNode(_) | Self::NicsOfDomain(_) => BottleneckKind::Network,
        }
    }

    fn text(&self, placer: &Placer) -> String {
        match *self {
            Self::LinksWithinNode {
                node,
                one_side,
                other_side,
            } => {
                let name = placer.name(node);
                format!("{name}: the links between gpu{one_side} and gpu{other_side}")
            }
            Self::LinksToFabric { node, gpu } => {
                let name = placer.name(node);
                format!("{name}: the links between gpu{gpu} and the fabric")
            }
            Self::Hop { node, hop } => format!("{}: {}", placer.name(node), hop_text(hop)),
            Self::NicsOfNode(node) => format!("{}: its NICs", placer.name(node)),
            Self::NicsOfDomain(domain) => format!("domain {}: its NICs", placer.domain(domain).id),
        }
    }
}

fn hop_text(hop: Hop) -> String {
    let ends = format!("between gpu{} and gpu{}", hop.from, hop.to);
    if hop.class == PathClass::Xgmi {
        return format!("XGMI through other GPUs, {ends}");
    }
    let class = class_label(hop.class).unwrap_or("path unknown");
    format!("PCIe ({class}) {ends}")
}
