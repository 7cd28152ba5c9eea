//! The search within a node, against brute force.

use gputopo_proto::v1::*;

use super::search::{self, Query};
use super::shape::Shape;
use crate::view::cluster::bits;

struct Graph {
    direct: Vec<Vec<u32>>,
    to_switch: Vec<u32>,
    numa: Vec<u32>,
}

impl Graph {
    fn random(random: &mut fastrand::Rng, gpus: usize) -> Self {
        let (density, switched, clusters) = (random.f32(), random.u8(..4) == 0, random.usize(1..4));
        let mut direct = vec![vec![0; gpus]; gpus];
        for (a, b) in (0..gpus).flat_map(|a| (0..a).map(move |b| (a, b))) {
            let likelihood = if a % clusters == b % clusters {
                density
            } else {
                density / 6.0
            };
            direct[a][b] = if random.f32() < likelihood {
                random.u32(1..4)
            } else {
                0
            };
            direct[b][a] = direct[a][b];
        }
        let to_switch = (0..gpus)
            .map(|_| if switched { random.u32(..5) } else { 0 })
            .collect();
        Self {
            direct,
            to_switch,
            numa: (0..gpus).map(|_| random.u32(..2)).collect(),
        }
    }

    fn shape(&self) -> Shape {
        let gpu = |index: usize| {
            let link = |far_gpu: Option<u32>| Link {
                state: LinkState::Up.into(),
                nominal_bytes_per_second: Some(25),
                far_end: far_gpu.map_or(FarEnd::Switch, |_| FarEnd::Gpu).into(),
                far_gpu,
                ..Link::default()
            };
            let direct = self.direct[index]
                .iter()
                .zip(0..)
                .flat_map(|(count, peer)| vec![link(Some(peer)); *count as usize]);
            let links = direct
                .chain(vec![link(None); self.to_switch[index] as usize])
                .collect();
            Device {
                index: index as u32,
                links,
                numa_affinity: self.numa[index].to_string(),
                ..Device::default()
            }
        };
        Shape::of(&(0..self.numa.len()).map(gpu).collect::<Vec<_>>())
    }

    fn min_cut(&self, set: u64) -> u32 {
        let brought = |side| bits(side).map(|gpu| self.to_switch[gpu]).sum::<u32>();
        let cut = |side: u64| {
            bits(side)
                .flat_map(|a| bits(set & !side).map(move |b| self.direct[a][b]))
                .sum::<u32>()
                + brought(side).min(brought(set & !side))
        };
        std::iter::successors(Some(set), |side| {
            Some((side - 1) & set).filter(|side| *side != 0)
        })
        .skip(1)
        .map(cut)
        .min()
        .unwrap_or(0)
    }

    /// (links, pairs that share a NUMA node).
    fn cohesion(&self, set: u64) -> (u32, usize) {
        let pairs =
            || bits(set).flat_map(|a| bits(set).filter(move |b| *b < a).map(move |b| (a, b)));
        let links = pairs().map(|(a, b)| self.direct[a][b]).sum::<u32>()
            + bits(set).map(|gpu| self.to_switch[gpu]).sum::<u32>();
        (
            links,
            pairs()
                .filter(|(a, b)| self.numa[*a] == self.numa[*b])
                .count(),
        )
    }

    fn brute_force(&self, free: u64, required: u64, count: u32) -> Option<u64> {
        let sets = (1..=free).filter(|set| {
            set & !free == 0 && set & required == required && set.count_ones() == count
        });
        let own = |set| {
            if count > 1 {
                self.cohesion(set)
            } else {
                (0, 0)
            }
        };
        sets.max_by_key(|set| {
            (
                self.min_cut(*set),
                own(*set),
                self.cohesion(free & !set),
                set.reverse_bits(),
            )
        })
    }
}

fn search(shape: &Shape, free: u64, required: u64, count: u32) -> Option<search::Found> {
    search::best(
        shape,
        Query {
            free,
            required,
            count,
            min_cut: 0,
            accepts: &|_, _| true,
        },
    )
}

#[test]
fn the_search_agrees_with_brute_force_on_random_graphs() {
    let mut random = fastrand::Rng::with_seed(11);
    for case in 0..1500 {
        let gpus = if case % 50 == 0 {
            11
        } else {
            random.usize(1..9)
        };
        let graph = Graph::random(&mut random, gpus);
        let free = (random.u64(..) | random.u64(..) | random.u64(..)) & ((1 << gpus) - 1);
        let (required, count) = (
            free & random.u64(..) & random.u64(..) & random.u64(..),
            random.u32(1..=gpus as u32),
        );
        let (shape, expected) = (graph.shape(), graph.brute_force(free, required, count));
        let found = search(&shape, free, required, count);
        assert_eq!(found.map(|found| found.set), expected, "case {case}");
        let rate = found.and_then(|found| shape.bytes_per_second(found.cut));
        assert_eq!(
            rate,
            expected.map(|set| 25 * u64::from(graph.min_cut(set))),
            "case {case}"
        );
    }
}

#[test]
fn the_minimum_cut_of_sixteen_gpus_is_exact() {
    let mut random = fastrand::Rng::with_seed(12);
    for _ in 0..6 {
        let graph = Graph::random(&mut random, 16);
        let shape = graph.shape();
        assert_eq!(
            shape.bytes_per_second(shape.min_cut(0xffff).0),
            Some(25 * u64::from(graph.min_cut(0xffff)))
        );
    }
}

#[test]
fn past_sixteen_gpus_the_answer_is_still_a_whole_island() {
    let island = |a: usize| {
        (0..24)
            .map(|b| u32::from(a != b && a % 6 == b % 6))
            .collect()
    };
    let graph = Graph {
        direct: (0..24).map(island).collect(),
        to_switch: vec![0; 24],
        numa: vec![0; 24],
    };
    assert_eq!(
        search(&graph.shape(), 0xff_fffe, 0, 4).unwrap().set,
        1 << 1 | 1 << 7 | 1 << 13 | 1 << 19
    );
}
