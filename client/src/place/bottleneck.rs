//! The weakest cut through a job's GPUs, and where it is.

mod location;

use std::cmp::min_by_key;
use std::collections::BTreeMap;

use gputopo_proto::v1::Bottleneck;
use gputopo_shared::ids::gpu_set::GpuSet;
use gputopo_shared::text::{counted, rate};

use super::grades::Rate;
use super::ids::{DomainId, NodeId};
use super::offer::{Leg, Limit, Rail};
use super::placer::Placer;
use super::selection::NodeShare;
use super::shape::{Shape, Weight};
use location::{Owner, Part, Spot};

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

/// A section of a job, which reaches the other sections only through its NICs.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Section {
    Domain(DomainId),
    LoneNode(NodeId),
}

/// What can pass through a cut. What is unknown or unsure sorts first, because it might be the weakest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Strength {
    bytes_per_second: Rate,
    is_sure: bool,
    links: Option<u32>,
}

/// The weakest cut of one sort in one section. Where several tie, it has the spots of them all.
struct WeakPoint {
    strength: Strength,
    spots: Vec<Spot>,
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

/// The GPUs of a section that are worst by some measure.
struct Worst<Value> {
    value: Value,
    shares: Vec<NodeShare>,
    /// Whether all the section's GPUs are among them.
    is_everywhere: bool,
}

impl<Value: Copy + Ord> Worst<Value> {
    fn of(shares: &[NodeShare], measure: impl Fn(NodeId, u32) -> Value) -> Option<Self> {
        let of_each_share = shares.iter().filter_map(|share| {
            let values = share.gpus.iter().map(|gpu| measure(share.node, gpu));
            values.min()
        });
        let value = of_each_share.min()?;
        let mut worst = Vec::new();
        for &NodeShare { node, gpus } in shares {
            let gpus: GpuSet = gpus
                .iter()
                .filter(|gpu| measure(node, *gpu) == value)
                .collect();
            if !gpus.is_empty() {
                worst.push(NodeShare { node, gpus });
            }
        }
        Some(Self {
            value,
            is_everywhere: worst == shares,
            shares: worst,
        })
    }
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

/// Picks one leg of a rail.
type LegOf = fn(&Rail) -> &Leg;

/// What some legs of one sort can carry together.
struct Passage {
    bytes_per_second: Rate,
    slowest: Option<Worst<Rate>>,
    leg_of: LegOf,
}

impl Passage {
    /// A collective gives each of the `count` legs an equal part of its work, so all of them go at the
    /// pace of the slowest.
    fn new(placer: &Placer, shares: &[NodeShare], leg_of: LegOf, count: u64) -> Self {
        let slowest = Worst::of(shares, |node, gpu| {
            leg_of(placer.offer(node).rails.of(gpu)).bytes_per_second
        });
        let slowest_rate = slowest.as_ref().and_then(|slowest| slowest.value);
        Self {
            bytes_per_second: slowest_rate.map(|rate| rate.saturating_mul(count)),
            slowest,
            leg_of,
        }
    }

    /// The slowest legs. It is empty where there is no more to say than that they are the NICs.
    fn spots(&self, placer: &Placer) -> Vec<Spot> {
        let Some(slowest) = &self.slowest else {
            return Vec::new();
        };
        let mut limits = slowest.shares.iter().flat_map(|share| {
            let rails = &placer.offer(share.node).rails;
            share
                .gpus
                .iter()
                .map(|gpu| &(self.leg_of)(rails.of(gpu)).limit)
        });
        if slowest.is_everywhere
            && limits.all(|limit| matches!(limit, Limit::Port(_) | Limit::NoPort))
        {
            return Vec::new();
        }
        let mut spots = Vec::new();
        for share in &slowest.shares {
            let mut by_limit = BTreeMap::<&Limit, GpuSet>::new();
            for gpu in share.gpus.iter() {
                let leg = (self.leg_of)(placer.offer(share.node).rails.of(gpu));
                by_limit.entry(&leg.limit).or_default().insert(gpu);
            }
            for (limit, gpus) in by_limit {
                let limit = limit.clone();
                spots.push(Spot::on(share.node, Part::Rail { gpus, limit }));
            }
        }
        spots
    }
}

/// The cut through a section's ports, or through its GPUs' PCIe links if those carry less.
fn to_network(placer: &Placer, section: Section, shares: &[NodeShare]) -> WeakPoint {
    let mut port_count = 0;
    let mut gpu_count = 0;
    for share in shares {
        port_count += placer.offer(share.node).rails.port_count(share.gpus);
        gpu_count += u64::from(share.gpus.len());
    }
    let ports = Passage::new(placer, shares, |rail| &rail.port, port_count);
    let gpu_links = Passage::new(placer, shares, |rail| &rail.gpu_link, gpu_count);
    let narrower = min_by_key(ports, gpu_links, |passage| passage.bytes_per_second);
    let bytes_per_second = narrower
        .bytes_per_second
        .filter(|_| !may_have_an_unseen_fabric(placer, section, shares));

    let mut spots = narrower.spots(placer);
    if spots.is_empty() {
        let owner = match section {
            Section::Domain(domain) if shares.len() > 1 => Owner::Domain(domain),
            _ => Owner::Node(shares[0].node),
        };
        let part = Part::Nics;
        spots.push(Spot { owner, part });
    }
    let strength = Strength {
        bytes_per_second,
        is_sure: false,
        links: None,
    };
    WeakPoint { strength, spots }
}

/// A file need not say that a node's switches reach other nodes, so its NICs may not be the limit.
fn may_have_an_unseen_fabric(placer: &Placer, section: Section, shares: &[NodeShare]) -> bool {
    matches!(section, Section::LoneNode(node) if placer.offer(node).is_imported
        && shares[0].gpus.overlaps(placer.shape(node).on_switches()))
}
