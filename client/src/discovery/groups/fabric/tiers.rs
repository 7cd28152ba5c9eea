//! Which switches are connected when only the cables up to some height count.
//!
//! A leaf is in tier 0, and any other switch is as many tiers up as it is hops from a leaf. The
//! height of a cable is the sum of the tiers of its ends, so one from a leaf to a spine has 1.

use std::collections::VecDeque;

use super::cabling::Switch;
use crate::discovery::groups::partition::Partition;

/// A switch with fewer hosts than this share of the median is not taken for a leaf. Sites plug the
/// odd server into a spine, which would otherwise hide the tiers round it.
const LEAF_SHARE_DIVISOR: usize = 4;

pub(super) struct Tiers<'a> {
    switches: &'a [Switch],
    /// It is `None` for a switch that leads to no host.
    tiers: Vec<Option<usize>>,
}

impl<'a> Tiers<'a> {
    pub fn new(switches: &'a [Switch]) -> Self {
        let counts = switches.iter().map(|switch| switch.host_ports.len());
        let mut counts: Vec<usize> = counts.filter(|count| *count > 0).collect();
        counts.sort_unstable();
        let median = counts.get(counts.len() / 2).copied().unwrap_or(1);
        let mut tiers = Self {
            switches,
            tiers: vec![None; switches.len()],
        };
        tiers.climb_from_leaves(median.div_ceil(LEAF_SHARE_DIVISOR));
        // An island may have no switch that is so full.
        tiers.climb_from_leaves(1);
        tiers
    }

    fn climb_from_leaves(&mut self, least_hosts: usize) {
        let mut queue = VecDeque::new();
        for (position, switch) in self.switches.iter().enumerate() {
            if self.tiers[position].is_none() && switch.host_ports.len() >= least_hosts {
                self.tiers[position] = Some(0);
                queue.push_back(position);
            }
        }
        while let Some(position) = queue.pop_front() {
            for &neighbour in &self.switches[position].neighbours {
                if self.tiers[neighbour].is_none() {
                    self.tiers[neighbour] = Some(self.tier(position) + 1);
                    queue.push_back(neighbour);
                }
            }
        }
    }

    fn tier(&self, switch: usize) -> usize {
        self.tiers[switch].unwrap_or_default()
    }

    /// How well a switch stands for those below it. One with hosts may be a leaf, whatever its tier.
    fn rank(&self, switch: usize) -> usize {
        if self.switches[switch].host_ports.is_empty() {
            self.tier(switch)
        } else {
            0
        }
    }

    /// For each switch, the top one of those that it is connected to by cables up to this height.
    pub fn tops_up_to(&self, height: usize) -> Vec<usize> {
        let count = self.switches.len();
        let mut connected = Partition::new(count);
        for (position, switch) in self.switches.iter().enumerate() {
            for &neighbour in &switch.neighbours {
                if self.tier(position) + self.tier(neighbour) <= height {
                    connected.join(position, neighbour);
                }
            }
        }
        let mut top_of_set: Vec<usize> = (0..count).collect();
        for position in 0..count {
            let top = &mut top_of_set[connected.first_with(position)];
            if self.rank(position) > self.rank(*top) {
                *top = position;
            }
        }
        let mut tops: Vec<usize> = (0..count)
            .map(|position| top_of_set[connected.first_with(position)])
            .collect();
        self.adopt_sparse_leaves(&mut tops);
        tops
    }

    /// A leaf with few hosts looks like a switch above its spines. Unlike one, it joins nothing that
    /// is not joined already.
    fn adopt_sparse_leaves(&self, tops: &mut [usize]) {
        for (position, switch) in self.switches.iter().enumerate() {
            if let [first, rest @ ..] = &switch.neighbours[..]
                && self.tier(position) > self.tier(*first)
                && rest.iter().all(|other| tops[*other] == tops[*first])
            {
                tops[position] = tops[*first];
            }
        }
    }
}
