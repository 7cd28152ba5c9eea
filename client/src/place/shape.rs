//! A node's geometry as placement sees it, and the minimum cut of a set of its GPUs. Alike nodes
//! share one shape. Sets are bits by GPU index.

use gputopo_proto::v1::{Device, PathClass};
use gputopo_shared::topology::domain::domain_of;
use gputopo_shared::topology::graph::{Bundle, LinkGraph};
use gputopo_shared::topology::pcie;

use crate::view::cluster::bits;

/// All of one GPU's links together weigh at most this, so that the search fits 16-bit lanes.
pub const MAX_DEGREE: u64 = 16_000;

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Edge {
    /// The links' rate in the shape's unit, or their count where a rate is unknown.
    pub weight: i16,
    pub links: u8,
    /// Higher is closer, by PCIe and then NUMA.
    pub closeness: u8,
}

#[derive(Default, PartialEq, Eq, Hash)]
pub struct Shape {
    pub gpus: usize,
    /// Row by row.
    direct: Vec<Edge>,
    pub to_switch: Vec<Edge>,
    /// The GPUs on each set of switches. There are several only where a node is split between cliques.
    switch_sets: Vec<u64>,
    has_direct_links: bool,
    /// What one unit of weight stands for. `None` where a rate is unknown.
    pub unit_bytes_per_second: Option<u64>,
    pub links_are_counted: bool,
    /// Row by row: each pair's way with no link between them.
    pcie: Vec<(PathClass, Option<u64>)>,
    pub fastest_pcie_bytes_per_second: u64,
}

fn greatest_common_divisor(a: u64, b: u64) -> u64 {
    if b == 0 {
        a
    } else {
        greatest_common_divisor(b, a % b)
    }
}

fn closeness(a: &Device, b: &Device) -> u8 {
    let same_numa_node =
        pcie::home_numa_node(a).is_some_and(|numa| pcie::home_numa_node(b) == Some(numa));
    match pcie::distance_at(&a.pcie_distances, b.index as usize) {
        PathClass::Pix => 5,
        PathClass::Pxb => 4,
        PathClass::Phb => 3,
        PathClass::Node if same_numa_node || a.numa_affinity.is_empty() => 2,
        PathClass::Node => 1,
        // Some boards call every pair SYS, and links hide the class in pasted matrices.
        _ => u8::from(same_numa_node),
    }
}

impl Shape {
    pub fn of(devices: &[Device]) -> Self {
        let (gpus, graph) = (devices.len(), LinkGraph::new(devices));
        let pairs = || (0..gpus).flat_map(|a| (0..gpus).map(move |b| (a, b)));
        let direct: Vec<Bundle> = pairs()
            .map(|(a, b)| {
                if a == b {
                    Bundle::default()
                } else {
                    graph.direct(a, b)
                }
            })
            .collect();
        let to_switch: Vec<Bundle> = (0..gpus).map(|gpu| graph.to_switch(gpu)).collect();
        let used = || {
            direct
                .iter()
                .chain(&to_switch)
                .filter(|bundle| bundle.links > 0)
        };

        let rate = |bundle: &Bundle| bundle.bytes_per_second().filter(|rate| *rate > 0);
        let divisor = used().try_fold(0, |divisor, bundle| {
            Some(greatest_common_divisor(divisor, rate(bundle)?))
        });
        let degree = |gpu: usize| {
            direct[gpu * gpus..][..gpus]
                .iter()
                .chain([&to_switch[gpu]])
                .filter_map(rate)
                .fold(0, u64::saturating_add)
        };
        let unit = divisor.map(|divisor| {
            divisor
                .max(
                    (0..gpus)
                        .map(degree)
                        .max()
                        .unwrap_or(0)
                        .div_ceil(MAX_DEGREE - 200),
                )
                .max(1)
        });
        let edge = |bundle: &Bundle, closeness| Edge {
            weight: unit
                .zip(rate(bundle))
                .map_or(bundle.links.into(), |(unit, rate)| (rate / unit).max(1))
                .min(MAX_DEGREE) as i16
                * i16::from(bundle.links > 0),
            links: bundle.links as u8,
            closeness,
        };

        let mut switch_sets: Vec<(Option<&str>, u64)> = Vec::new();
        for gpu in devices
            .iter()
            .filter(|gpu| to_switch[gpu.index as usize].links > 0)
        {
            let domain = domain_of(gpu);
            match switch_sets
                .iter_mut()
                .find(|(other, _)| domain.is_none() || other.is_none() || *other == domain)
            {
                Some((other, set)) => (*other, *set) = (other.or(domain), *set | 1 << gpu.index),
                None => switch_sets.push((domain, 1 << gpu.index)),
            }
        }
        let pcie: Vec<_> = pairs()
            .map(|(a, b)| {
                if graph.are_joined_indirectly(a, b) {
                    return (PathClass::Xgmi, graph.pair(a, b).bytes_per_second);
                }
                (
                    pcie::distance_at(&devices[a].pcie_distances, b),
                    pcie::peer_bytes_per_second(&devices[a], &devices[b]),
                )
            })
            .collect();
        let both_ways = |a: usize, b: usize| {
            if a == b {
                0
            } else {
                closeness(&devices[a], &devices[b]).min(closeness(&devices[b], &devices[a]))
            }
        };
        Self {
            gpus,
            has_direct_links: direct.iter().any(|bundle| bundle.links > 0),
            links_are_counted: used().all(|bundle| !bundle.uncounted),
            direct: direct
                .iter()
                .zip(pairs())
                .map(|(bundle, (a, b))| edge(bundle, both_ways(a, b)))
                .collect(),
            to_switch: to_switch.iter().map(|bundle| edge(bundle, 0)).collect(),
            switch_sets: switch_sets.into_iter().map(|(_, set)| set).collect(),
            unit_bytes_per_second: unit,
            fastest_pcie_bytes_per_second: pcie
                .iter()
                .filter_map(|(_, rate)| *rate)
                .max()
                .unwrap_or(0),
            pcie,
        }
    }

    pub fn edge(&self, a: usize, b: usize) -> Edge {
        self.direct[a * self.gpus + b]
    }

    pub fn on_switches(&self) -> u64 {
        self.switch_sets.iter().fold(0, |all, set| all | set)
    }

    pub fn bytes_per_second(&self, weight: i32) -> Option<u64> {
        self.unit_bytes_per_second?.checked_mul(weight as u64)
    }

    /// What joins two sets. Through a switch, that is what the weaker side brings to it.
    pub fn crossing(&self, one: u64, other: u64, measure: impl Fn(Edge) -> i32) -> i32 {
        let direct: i32 = bits(one)
            .map(|a| bits(other).map(|b| measure(self.edge(a, b))).sum::<i32>())
            .sum();
        let brought = |side: u64| {
            bits(side)
                .map(|gpu| measure(self.to_switch[gpu]))
                .sum::<i32>()
        };
        direct
            + self
                .switch_sets
                .iter()
                .map(|set| brought(one & set).min(brought(other & set)))
                .sum::<i32>()
    }

    /// The weight of the minimum cut of a set, and one side of it. (0, 0) for one GPU.
    pub fn min_cut(&self, set: u64) -> (i32, u64) {
        let weigh = |side: u64| {
            (
                self.crossing(side, set & !side, |edge| edge.weight.into()),
                side,
            )
        };
        let proper = |side: &u64| *side != 0 && *side != set;
        let simple_sides = || {
            bits(set)
                .map(|gpu| 1 << gpu)
                .chain(self.switch_sets.iter().map(|members| members & set))
                .filter(proper)
        };
        match set.count_ones() {
            0 | 1 => (0, 0),
            _ if !self.has_direct_links && self.switch_sets.len() == 1 => bits(set)
                .map(|gpu| (self.to_switch[gpu].weight.into(), 1 << gpu))
                .min()
                .unwrap_or_default(),
            _ if !self.has_direct_links => simple_sides().map(weigh).min().unwrap_or_default(),
            2..=8 if set & self.on_switches() == 0 => self.stoer_wagner::<8>(set),
            9..=16 if set & self.on_switches() == 0 => self.stoer_wagner::<16>(set),
            // Direct and switched links together are rare enough for trying every side.
            2..=16 => {
                let rest = set & (set - 1);
                std::iter::successors(Some(rest), |side| Some((side - 1) & rest).filter(proper))
                    .map(weigh)
                    .min()
                    .unwrap_or_default()
            }
            _ => simple_sides()
                .chain([self.stoer_wagner::<64>(set).1])
                .map(weigh)
                .min()
                .unwrap_or_default(),
        }
    }

    /// The minimum cut over direct links, of a set of 2 to `N` GPUs.
    fn stoer_wagner<const N: usize>(&self, set: u64) -> (i32, u64) {
        let (mut weights, mut merged, mut count) =
            ([[0i32; N]; N], [0u64; N], set.count_ones() as usize);
        for (row, a) in bits(set).enumerate() {
            merged[row] = 1 << a;
            bits(set)
                .enumerate()
                .for_each(|(column, b)| weights[row][column] = self.edge(a, b).weight.into());
        }
        let mut best = (i32::MAX, 0);
        while count > 1 && best.0 > 0 {
            // Add the most tightly attached vertex until none is left. The last one's cut is a candidate.
            let (mut attachment, mut outside) = (weights[0], (u64::MAX >> (64 - count)) & !1);
            let (mut before_last, mut last) = (0, 0);
            while let Some(next) = bits(outside).max_by_key(|vertex| attachment[*vertex]) {
                (before_last, last, outside) = (last, next, outside & !(1 << next));
                attachment
                    .iter_mut()
                    .zip(&weights[next])
                    .for_each(|(sum, weight)| *sum += weight);
            }
            best = best.min((attachment[last], merged[last]));
            // Merge the last two, and move the highest vertex into the gap.
            count -= 1;
            merged[before_last] |= merged[last];
            merged[last] = merged[count];
            let sum: [i32; N] =
                std::array::from_fn(|vertex| weights[before_last][vertex] + weights[last][vertex]);
            weights[before_last] = sum;
            weights[..=count]
                .iter_mut()
                .zip(sum)
                .for_each(|(row, weight)| row[before_last] = weight);
            weights[before_last][before_last] = 0;
            weights[last] = weights[count];
            weights[..=count]
                .iter_mut()
                .for_each(|row| row[last] = row[count]);
        }
        best
    }

    /// For a set that links do not join: the weakest PCIe hop that joining it must take, as
    /// (rate, class, one GPU, the other).
    pub fn weakest_pcie_hop(&self, set: u64) -> Option<(Option<u64>, PathClass, usize, usize)> {
        let hop = |a: usize, b: usize| {
            let is_linked = self.crossing(1 << a, 1 << b, |edge| edge.links.into()) > 0;
            (
                is_linked,
                self.pcie[a * self.gpus + b].1,
                self.edge(a, b).closeness,
                std::cmp::Reverse((a, b)),
            )
        };
        let mut joined = set & set.wrapping_neg();
        let strongest_hops = std::iter::from_fn(|| {
            let strongest = bits(joined)
                .flat_map(|a| bits(set & !joined).map(move |b| (a, b)))
                .map(|(a, b)| hop(a, b))
                .max()?;
            joined |= 1 << strongest.3.0.1;
            Some(strongest)
        });
        let (_, rate, _, std::cmp::Reverse((a, b))) = strongest_hops.min()?;
        Some((rate, self.pcie[a * self.gpus + b].0, a, b))
    }
}
