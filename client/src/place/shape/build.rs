//! Working out a node's shape from its GPUs.

use gputopo_proto::v1::{Device, PathClass};
use gputopo_shared::ids::gpu_set::GpuSet;
use gputopo_shared::topology::domain::domain_of;
use gputopo_shared::topology::graph::{Bundle, LinkGraph};
use gputopo_shared::topology::pcie;
use gputopo_shared::topology::wiring::has_mig_on;

use super::{Closeness, Edge, MAX_GPU_WEIGHT, Shape, UnlinkedPath};
use crate::place::ladder::Ladder;

/// Links that are slower than the unit still weigh 1. This leaves room for all of a GPU's to be so.
const WEIGHT_KEPT_FOR_ROUNDING: i16 = 200;

impl Shape {
    pub fn of(devices: &[Device]) -> Self {
        let graph = LinkGraph::new(devices);
        let bundles = Bundles::new(&graph, devices);
        let unit = bundles.unit_bytes_per_second();
        let unlinked_paths = unlinked_paths(&graph, devices);
        let unlinked_rates = unlinked_paths.iter().flat_map(|path| path.bytes_per_second);
        let to_switch = bundles.to_switch.iter();
        Self {
            gpu_count: devices.len(),
            direct: direct_edges(devices, &bundles, unit),
            to_switch: to_switch.map(|bundle| edge_of(bundle, unit)).collect(),
            switched_sets: switched_sets(devices, &bundles.to_switch),
            unit_bytes_per_second: unit,
            fastest_unlinked_bytes_per_second: unlinked_rates.max().unwrap_or(0),
            host_rates: Ladder::new(GpuSet::first(devices.len()), |gpu| {
                pcie::host_bytes_per_second(&devices[gpu as usize])
            }),
            has_direct_links: bundles.direct.iter().any(|bundle| bundle.links > 0),
            links_are_counted: bundles.with_links().all(|bundle| !bundle.uncounted),
            unlinked_paths,
        }
    }
}

/// A node's working links, at their real rates.
struct Bundles {
    /// It has a row for each GPU, with the links to each GPU.
    direct: Vec<Bundle>,
    to_switch: Vec<Bundle>,
}

impl Bundles {
    /// MIG slices cannot use NVLink, even where the driver leaves the links up.
    fn new(graph: &LinkGraph, devices: &[Device]) -> Self {
        let gpu_count = devices.len();
        let sliced: Vec<bool> = devices.iter().map(has_mig_on).collect();
        let mut direct = Vec::with_capacity(gpu_count * gpu_count);
        for one in 0..gpu_count {
            for other in 0..gpu_count {
                direct.push(if one == other || sliced[one] || sliced[other] {
                    Bundle::default()
                } else {
                    graph.direct(one, other)
                });
            }
        }
        let to_switch = (0..gpu_count)
            .map(|gpu| {
                if sliced[gpu] {
                    Bundle::default()
                } else {
                    graph.to_switch(gpu)
                }
            })
            .collect();
        Self { direct, to_switch }
    }

    fn rows(&self) -> impl Iterator<Item = &[Bundle]> {
        let gpu_count = self.to_switch.len();
        (0..gpu_count).map(move |gpu| &self.direct[gpu * gpu_count..][..gpu_count])
    }

    fn with_links(&self) -> impl Iterator<Item = &Bundle> {
        let all = self.direct.iter().chain(&self.to_switch);
        all.filter(|bundle| bundle.links > 0)
    }

    /// The unit divides every rate, so that weights are exact, unless they would then be too large.
    /// It is `None` if any rate is unknown.
    fn unit_bytes_per_second(&self) -> Option<u64> {
        let mut exact_unit = 0;
        for bundle in self.with_links() {
            exact_unit = greatest_common_divisor(exact_unit, known_rate(bundle)?);
        }
        let most_units = (MAX_GPU_WEIGHT - WEIGHT_KEPT_FOR_ROUNDING) as u64;
        let least_unit = self.fastest_gpu_bytes_per_second().div_ceil(most_units);
        Some(exact_unit.max(least_unit).max(1))
    }

    /// The highest rate that all the links of one GPU have together.
    fn fastest_gpu_bytes_per_second(&self) -> u64 {
        let totals = self.rows().zip(&self.to_switch).map(|(row, to_switch)| {
            let rates = row.iter().chain([to_switch]).filter_map(known_rate);
            rates.fold(0, u64::saturating_add)
        });
        totals.max().unwrap_or(0)
    }
}

fn known_rate(bundle: &Bundle) -> Option<u64> {
    bundle.bytes_per_second().filter(|rate| *rate > 0)
}

fn greatest_common_divisor(a: u64, b: u64) -> u64 {
    if b == 0 {
        a
    } else {
        greatest_common_divisor(b, a % b)
    }
}

fn direct_edges(
    devices: &[Device],
    bundles: &Bundles,
    unit_bytes_per_second: Option<u64>,
) -> Box<[Edge]> {
    let mut edges = Vec::with_capacity(bundles.direct.len());
    for (one, row) in devices.iter().zip(bundles.rows()) {
        for (other, bundle) in devices.iter().zip(row) {
            edges.push(Edge {
                closeness: mutual_closeness(one, other),
                ..edge_of(bundle, unit_bytes_per_second)
            });
        }
    }
    edges.into()
}

fn edge_of(bundle: &Bundle, unit_bytes_per_second: Option<u64>) -> Edge {
    if bundle.links == 0 {
        return Edge::default();
    }
    let weight = match (known_rate(bundle), unit_bytes_per_second) {
        (Some(rate), Some(unit)) => (rate / unit).max(1),
        _ => bundle.links.into(),
    };
    Edge {
        weight: weight.min(MAX_GPU_WEIGHT as u64) as i16,
        links: bundle.links as u8,
        closeness: Closeness::default(),
    }
}

/// Where two GPUs disagree about their distance, the greater distance counts.
fn mutual_closeness(one: &Device, other: &Device) -> Closeness {
    if one.index == other.index {
        return Closeness::default();
    }
    closeness(one, other).min(closeness(other, one))
}

fn closeness(from: &Device, to: &Device) -> Closeness {
    let numa_node = pcie::home_numa_node(from);
    let share_a_numa_node = numa_node.is_some() && numa_node == pcie::home_numa_node(to);
    match pcie::distance_at(&from.pcie_distances, to.index as usize) {
        PathClass::Pix => Closeness::SameSwitch,
        PathClass::Pxb => Closeness::SameSwitchTree,
        PathClass::Phb => Closeness::SameHostBridge,
        PathClass::Node if share_a_numa_node || from.numa_affinity.is_empty() => {
            Closeness::SameNumaNode
        }
        PathClass::Node => Closeness::SameCpu,
        // Some boards call every pair SYS, and links hide the class in pasted matrices.
        _ if share_a_numa_node => Closeness::SameCpu,
        _ => Closeness::Distant,
    }
}

fn unlinked_paths(graph: &LinkGraph, devices: &[Device]) -> Box<[UnlinkedPath]> {
    let mut paths = Vec::with_capacity(devices.len() * devices.len());
    for from in devices {
        paths.extend(devices.iter().map(|to| unlinked_path(graph, from, to)));
    }
    paths.into()
}

fn unlinked_path(graph: &LinkGraph, from: &Device, to: &Device) -> UnlinkedPath {
    let from_index = from.index as usize;
    let to_index = to.index as usize;
    if graph.are_joined_indirectly(from_index, to_index) {
        return UnlinkedPath {
            class: PathClass::Xgmi,
            bytes_per_second: graph.pair(from_index, to_index).bytes_per_second,
        };
    }
    UnlinkedPath {
        class: pcie::distance_at(&from.pcie_distances, to_index),
        bytes_per_second: pcie::peer_bytes_per_second(from, to),
    }
}

struct SwitchedSet<'a> {
    domain: Option<&'a str>,
    gpus: GpuSet,
}

impl SwitchedSet<'_> {
    /// GPUs that are on switches reach each other, unless they are known to be in different
    /// domains.
    fn admits(&self, domain: Option<&str>) -> bool {
        self.domain.is_none() || domain.is_none() || self.domain == domain
    }
}

fn switched_sets(devices: &[Device], to_switch: &[Bundle]) -> Box<[GpuSet]> {
    let mut sets: Vec<SwitchedSet> = Vec::new();
    for (gpu, bundle) in devices.iter().zip(to_switch) {
        if bundle.links == 0 {
            continue;
        }
        let domain = domain_of(gpu);
        match sets.iter_mut().find(|set| set.admits(domain)) {
            Some(set) => {
                set.domain = set.domain.or(domain);
                set.gpus.insert(gpu.index);
            }
            None => sets.push(SwitchedSet {
                domain,
                gpus: GpuSet::only(gpu.index),
            }),
        }
    }
    sets.iter().map(|set| set.gpus).collect()
}
