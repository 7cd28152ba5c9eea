//! The weakest cut through a set of GPUs, and where it is.

use std::collections::BTreeMap;

use gputopo_proto::v1::{Bottleneck, BottleneckKind, PathClass};
use gputopo_shared::ids::gpu_set::GpuSet;
use gputopo_shared::topology::graph::class_label;

use super::Placer;
use crate::view::cluster::bits;

fn named(gpus: u64) -> String {
    format!("gpu{}", GpuSet::from_bits(gpus))
}

/// A cut's rate and links, and how to describe it. Words are made only for the weakest.
type Cut<'a> = (
    (Option<u64>, Option<u32>),
    Box<dyn FnOnce() -> (BottleneckKind, String) + 'a>,
);

pub(super) fn of(placer: &Placer, nodes: &[(usize, u64)]) -> Option<Bottleneck> {
    // Each fabric domain is an island, and so is each node outside one.
    let mut islands = BTreeMap::<Result<usize, usize>, Vec<(usize, u64)>>::new();
    for node in nodes {
        islands
            .entry(placer.domain_holding(*node).ok_or(node.0))
            .or_default()
            .push(*node);
    }
    let inner = islands.values().filter_map(|island| match island[..] {
        [(position, gpus)] => within_node(placer, position, gpus),
        _ => within_domain(placer, island),
    });
    let outer = islands
        .iter()
        .filter(|_| islands.len() > 1)
        .map(|(key, island)| to_network(placer, key.ok(), island));
    // An unknown rate sorts first: it might be the weakest. The network comes first among equals.
    let ((bytes_per_second, links), describe) =
        outer.chain(inner).min_by_key(|(figures, _)| *figures)?;
    let (kind, location) = describe();
    Some(Bottleneck {
        kind: kind.into(),
        bytes_per_second,
        links,
        upper_bound: islands.len() > 1,
        location,
    })
}

fn within_node(placer: &Placer, position: usize, gpus: u64) -> Option<Cut<'_>> {
    let (shape, name) = (placer.shape(position), placer.name(position));
    let (weight, side) = shape.min_cut(gpus);
    if weight == 0 {
        let (rate, class, a, b) = shape.weakest_pcie_hop(gpus)?;
        // Links that nobody could list may well join them.
        let rate = rate.filter(|_| gpus & placer.offer(position).links_unknown == 0);
        let describe = move || {
            let pair = format!("between gpu{a} and gpu{b}");
            if class == PathClass::Xgmi {
                return (
                    BottleneckKind::Links,
                    format!("{name}: XGMI through other GPUs, {pair}"),
                );
            }
            let class = class_label(class).unwrap_or("path unknown");
            (
                BottleneckKind::Pcie,
                format!("{name}: PCIe ({class}) {pair}"),
            )
        };
        return Some(((rate, None), Box::new(describe)));
    }
    let links = shape
        .links_are_counted
        .then(|| shape.crossing(side, gpus & !side, |edge| edge.links.into()) as u32);
    let describe = move || {
        (
            BottleneckKind::Links,
            format!(
                "{name}: the links between {} and {}",
                named(side),
                named(gpus & !side)
            ),
        )
    };
    Some(((shape.bytes_per_second(weight), links), Box::new(describe)))
}

fn within_domain<'a>(placer: &'a Placer, island: &[(usize, u64)]) -> Option<Cut<'a>> {
    let own_links = |(position, gpu): (usize, usize)| {
        let shape = placer.shape(position);
        (
            (
                shape.bytes_per_second(shape.to_switch[gpu].weight.into()),
                shape
                    .links_are_counted
                    .then_some(shape.to_switch[gpu].links.into()),
            ),
            position,
            gpu,
        )
    };
    let (figures, position, gpu) = island
        .iter()
        .flat_map(|(position, gpus)| bits(*gpus).map(|gpu| (*position, gpu)))
        .map(own_links)
        .min()?;
    Some((
        figures,
        Box::new(move || {
            (
                BottleneckKind::Links,
                format!(
                    "{}: the links between gpu{gpu} and the fabric",
                    placer.name(position)
                ),
            )
        }),
    ))
}

/// The NICs that an island's GPUs are bound to, each counted once.
fn to_network<'a>(placer: &'a Placer, domain: Option<usize>, island: &[(usize, u64)]) -> Cut<'a> {
    let of_node = |&(position, gpus): &(usize, u64)| {
        let offer = placer.offer(position);
        // A file need not say that its switches reach other nodes.
        if offer.is_imported && domain.is_none() && gpus & placer.shape(position).on_switches() != 0
        {
            return None;
        }
        offer.network_bytes_per_second(gpus)
    };
    let rate = island
        .iter()
        .try_fold(0u64, |sum, node| sum.checked_add(of_node(node)?));
    let name = placer.name(island[0].0);
    let domain = domain
        .filter(|_| island.len() > 1)
        .map(|domain| &placer.domains[domain].id);
    let location = move || {
        domain.map_or(format!("{name}: its NICs"), |id| {
            format!("domain {id}: its NICs")
        })
    };
    (
        (rate, None),
        Box::new(move || (BottleneckKind::Network, location())),
    )
}
