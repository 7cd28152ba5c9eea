//! The search within a node, against brute force.

use fastrand::Rng;
use gputopo_proto::v1::{Device, FarEnd, Link, LinkState};
use gputopo_shared::ids::gpu_set::GpuSet;

use super::{Found, Query, Requirement, best_where};
use crate::place::shape::Shape;

fn best(shape: &Shape, query: Query) -> Option<Found> {
    let any_set = Requirement {
        least_cut: 0,
        accepts: &|_, _| true,
    };
    best_where(shape, query, any_set)
}

const LINK_BYTES_PER_SECOND: u64 = 25;

/// A node, as numbers of links.
struct Graph {
    direct: Vec<Vec<u32>>,
    to_switch: Vec<u32>,
    numa_nodes: Vec<u32>,
}

#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
struct Cohesion {
    links: u32,
    pairs_on_one_numa_node: u32,
}

/// The order of preference, written out plainly. The greater is the better.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Merit {
    min_cut: u32,
    own: Cohesion,
    left_over: Cohesion,
    /// The set's bits in reverse, so that a lower index is worth more.
    low_indexes: u64,
}

impl Graph {
    /// Links are likelier within each of a few clusters, so that some cuts are not around one GPU.
    fn random(random: &mut Rng, gpu_count: usize) -> Self {
        let density = random.f32();
        let has_switches = random.u8(..4) == 0;
        let clusters = random.usize(1..4);
        let mut graph = Self::unlinked(gpu_count);
        for one in 0..gpu_count {
            for other in 0..one {
                let likelihood = if one % clusters == other % clusters {
                    density
                } else {
                    density / 6.0
                };
                if random.f32() < likelihood {
                    graph.join(one, other, random.u32(1..4));
                }
            }
        }
        if has_switches {
            graph.to_switch.fill_with(|| random.u32(..5));
        }
        graph.numa_nodes.fill_with(|| random.u32(..2));
        graph
    }

    fn unlinked(gpu_count: usize) -> Self {
        Self {
            direct: vec![vec![0; gpu_count]; gpu_count],
            to_switch: vec![0; gpu_count],
            numa_nodes: vec![0; gpu_count],
        }
    }

    fn join(&mut self, one: usize, other: usize, links: u32) {
        self.direct[one][other] = links;
        self.direct[other][one] = links;
    }

    fn shape(&self) -> Shape {
        let indexes = 0..self.direct.len();
        let devices: Vec<Device> = indexes.map(|index| self.device(index)).collect();
        Shape::of(&devices)
    }

    fn device(&self, index: usize) -> Device {
        let mut links = Vec::new();
        for (count, peer) in self.direct[index].iter().zip(0..) {
            links.extend(vec![link(FarEnd::Gpu, Some(peer)); *count as usize]);
        }
        let to_switch = self.to_switch[index] as usize;
        links.extend(vec![link(FarEnd::Switch, None); to_switch]);
        Device {
            index: index as u32,
            links,
            numa_affinity: self.numa_nodes[index].to_string(),
            ..Device::default()
        }
    }

    fn links_to_switch(&self, gpus: GpuSet) -> u32 {
        positions(gpus).map(|gpu| self.to_switch[gpu]).sum()
    }

    fn links_between(&self, one: GpuSet, other: GpuSet) -> u32 {
        let mut links = self.links_to_switch(one).min(self.links_to_switch(other));
        for from in positions(one) {
            for to in positions(other) {
                links += self.direct[from][to];
            }
        }
        links
    }

    fn min_cut(&self, gpus: GpuSet) -> u32 {
        let sides = subsets(gpus).filter(|side| *side != gpus);
        let cuts = sides.map(|side| self.links_between(side, gpus - side));
        cuts.min().unwrap_or(0)
    }

    fn cohesion(&self, gpus: GpuSet) -> Cohesion {
        let mut cohesion = Cohesion {
            links: self.links_to_switch(gpus),
            pairs_on_one_numa_node: 0,
        };
        for one in positions(gpus) {
            for other in positions(gpus).filter(|other| *other < one) {
                cohesion.links += self.direct[one][other];
                if self.numa_nodes[one] == self.numa_nodes[other] {
                    cohesion.pairs_on_one_numa_node += 1;
                }
            }
        }
        cohesion
    }

    fn merit(&self, gpus: GpuSet, free: GpuSet) -> Merit {
        Merit {
            min_cut: self.min_cut(gpus),
            own: match gpus.len() {
                1 => Cohesion::default(),
                _ => self.cohesion(gpus),
            },
            left_over: self.cohesion(free - gpus),
            low_indexes: gpus.bits().reverse_bits(),
        }
    }

    fn brute_force(&self, query: Query) -> Option<GpuSet> {
        subsets(query.free)
            .filter(|gpus| gpus.contains_all(query.required) && gpus.len() == query.count)
            .max_by_key(|gpus| self.merit(*gpus, query.free))
    }
}

fn link(far_end: FarEnd, far_gpu: Option<u32>) -> Link {
    Link {
        state: LinkState::Up.into(),
        nominal_bytes_per_second: Some(LINK_BYTES_PER_SECOND),
        far_end: far_end.into(),
        far_gpu,
        ..Link::default()
    }
}

fn rate_of(links: u32) -> u64 {
    LINK_BYTES_PER_SECOND * u64::from(links)
}

fn positions(gpus: GpuSet) -> impl Iterator<Item = usize> {
    gpus.iter().map(|index| index as usize)
}

/// Every subset but the empty one.
fn subsets(gpus: GpuSet) -> impl Iterator<Item = GpuSet> {
    let all_up_to_it = (1..=gpus.bits()).map(GpuSet::from_bits);
    all_up_to_it.filter(move |set| gpus.contains_all(*set))
}

/// Each GPU is in it with a chance of one in eight.
fn few_gpus(random: &mut Rng) -> GpuSet {
    GpuSet::from_bits(random.u64(..) & random.u64(..) & random.u64(..))
}

#[test]
fn the_search_agrees_with_brute_force_on_random_graphs() {
    let mut random = Rng::with_seed(11);
    for case in 0..1500 {
        // Brute force is slow on a large node, so few cases have one.
        let gpu_count = if case % 50 == 0 {
            11
        } else {
            random.usize(1..9)
        };
        let graph = Graph::random(&mut random, gpu_count);
        let free = GpuSet::first(gpu_count) - few_gpus(&mut random);
        let query = Query {
            free,
            required: free & few_gpus(&mut random),
            count: random.u32(1..=gpu_count as u32),
        };
        let shape = graph.shape();
        let expected = graph.brute_force(query);
        let found = best(&shape, query);
        assert_eq!(found.map(|found| found.gpus), expected, "case {case}");
        assert_eq!(
            found.and_then(|found| shape.bytes_per_second(found.cut)),
            expected.map(|gpus| rate_of(graph.min_cut(gpus))),
            "case {case}"
        );
    }
}

#[test]
fn the_minimum_cut_of_sixteen_gpus_is_exact() {
    let mut random = Rng::with_seed(12);
    let all = GpuSet::first(16);
    for _ in 0..6 {
        let graph = Graph::random(&mut random, 16);
        let shape = graph.shape();
        assert_eq!(
            shape.bytes_per_second(shape.min_cut(all).weight),
            Some(rate_of(graph.min_cut(all)))
        );
    }
}

#[test]
fn past_sixteen_gpus_the_answer_is_still_a_whole_island() {
    let gpu_count = 24;
    let islands = 6;
    let mut graph = Graph::unlinked(gpu_count);
    for one in 0..gpu_count {
        for other in (one + islands..gpu_count).step_by(islands) {
            graph.join(one, other, 1);
        }
    }
    let query = Query {
        free: GpuSet::first(gpu_count) - GpuSet::only(0),
        required: GpuSet::NONE,
        count: 4,
    };
    let found = best(&graph.shape(), query).unwrap();
    assert_eq!(found.gpus, GpuSet::from_iter([1, 7, 13, 19]));
}
