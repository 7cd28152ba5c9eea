//! The cut between a section of a job and the network.

use std::cmp::min_by_key;
use std::collections::BTreeMap;

use gputopo_shared::ids::gpu_set::GpuSet;

use super::location::{Owner, Part, Spot};
use super::weak_point::{Section, Strength, WeakPoint, Worst};
use crate::place::grades::Rate;
use crate::place::offer::{Leg, Limit, Rail};
use crate::place::placer::Placer;
use crate::place::selection::NodeShare;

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
pub fn to_network(placer: &Placer, section: Section, shares: &[NodeShare]) -> WeakPoint {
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
