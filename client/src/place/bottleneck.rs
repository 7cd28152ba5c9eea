//! The weakest cut through a job's GPUs, and where it is.

mod location;
mod network;
mod weak_point;

use std::collections::BTreeMap;

use gputopo_proto::v1::Bottleneck;
use gputopo_shared::ids::gpu_set::GpuSet;
use gputopo_shared::text::{counted, rate};

use super::placer::Placer;
use super::selection::NodeShare;
use super::shape::{Shape, Weight};
use location::{Part, Spot};
use network::to_network;
use weak_point::{Section, Strength, WeakPoint, Worst};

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

/// The bottleneck of some GPUs. One GPU has none.
pub(super) fn of(placer: &Placer, shares: &[NodeShare]) -> Option<Bottleneck> {
    let sections = sections(placer, shares);
    let mut points = Vec::new();
    if sections.len() > 1 {
        for (section, shares) in &sections {
            points.push(to_network(placer, *section, shares));
        }
    }
    for shares in sections.values() {
        let point = match shares[..] {
            [share] => within_node(placer, share),
            _ => within_domain(placer, shares),
        };
        if let Some(point) = point {
            points.extend(in_lowered_fabric(placer, shares, point.strength));
            points.push(point);
        }
    }
    let strength = points.iter().map(|point| point.strength).min()?;
    let weakest = points.iter().filter(|point| point.strength == strength);
    let spots: Vec<&Spot> = weakest.flat_map(|point| &point.spots).collect();
    Some(Bottleneck {
        kind: spots.first()?.part.kind().into(),
        bytes_per_second: strength.bytes_per_second,
        links: strength.links,
        upper_bound: points.iter().any(|point| !point.strength.is_sure),
        location: location::text(placer, &spots),
    })
}

fn sections(placer: &Placer, shares: &[NodeShare]) -> BTreeMap<Section, Vec<NodeShare>> {
    let mut sections = BTreeMap::<Section, Vec<NodeShare>>::new();
    for &share in shares {
        let section = match placer.domain_of(share) {
            Some(domain) => Section::Domain(domain),
            None => Section::LoneNode(share.node),
        };
        sections.entry(section).or_default().push(share);
    }
    sections
}

fn within_node(placer: &Placer, share: NodeShare) -> Option<WeakPoint> {
    let shape = placer.shape(share.node);
    let cut = shape.min_cut(share.gpus);
    if cut.weight == 0 {
        return between_unlinked_gpus(placer, share);
    }
    let one_side = cut.side;
    let other_side = share.gpus - one_side;
    let alike = cut_off_as_easily(shape, share.gpus, cut.weight);
    let part = if alike.len() > 1 && share.gpus.len() > 2 {
        Part::LinksOfEach(alike)
    } else {
        Part::LinksBetween {
            one_side,
            other_side,
        }
    };
    let links = shape.links_between(one_side, other_side);
    Some(WeakPoint {
        strength: Strength {
            bytes_per_second: shape.bytes_per_second(cut.weight),
            is_sure: true,
            links: shape.links_are_counted().then_some(links),
        },
        spots: vec![Spot::on(share.node, part)],
    })
}

/// The GPUs whose links to the rest of a set weigh just `weight`.
fn cut_off_as_easily(shape: &Shape, gpus: GpuSet, weight: Weight) -> GpuSet {
    let alike = gpus.iter().filter(|gpu| {
        let one = GpuSet::only(*gpu);
        shape.weight_between(one, gpus - one) == weight
    });
    alike.collect()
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
    let part = Part::Hop {
        from: hop.from,
        to: hop.to,
        class: hop.class,
    };
    Some(WeakPoint {
        strength: Strength {
            bytes_per_second,
            is_sure: true,
            links: None,
        },
        spots: vec![Spot::on(node, part)],
    })
}

/// Switches join all the GPUs of a domain, so its weakest cut is around one of them.
fn within_domain(placer: &Placer, shares: &[NodeShare]) -> Option<WeakPoint> {
    let worst = Worst::of(shares, |node, gpu| to_fabric(placer.shape(node), gpu))?;
    let spots = worst.shares.iter().map(|share| {
        let gpus = (!worst.is_everywhere).then_some(share.gpus);
        Spot::on(share.node, Part::LinksToFabric(gpus))
    });
    Some(WeakPoint {
        strength: worst.value,
        spots: spots.collect(),
    })
}

fn to_fabric(shape: &Shape, gpu: u32) -> Strength {
    let links = shape.to_switch(gpu).links.into();
    Strength {
        bytes_per_second: shape.bytes_per_second_to_switch(gpu),
        is_sure: true,
        links: shape.links_are_counted().then_some(links),
    }
}

/// A fabric that reports lowered bandwidth does not say by how much, so the rate of the links is
/// only an upper bound.
fn in_lowered_fabric(placer: &Placer, shares: &[NodeShare], links: Strength) -> Option<WeakPoint> {
    let mut spots = Vec::new();
    for share in shares {
        let gpus = share.gpus & placer.offer(share.node).with_lowered_bandwidth;
        if !gpus.is_empty() {
            spots.push(Spot::on(share.node, Part::LoweredFabric(gpus)));
        }
    }
    let strength = Strength {
        is_sure: false,
        ..links
    };
    (!spots.is_empty()).then_some(WeakPoint { strength, spots })
}
