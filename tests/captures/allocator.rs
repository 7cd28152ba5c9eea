//! Our choices beside those recorded from NVIDIA's go-gpuallocator, on a DGX-1.

use std::collections::HashMap;
use std::sync::Arc;

use gputopo_client::GpuSet;
use gputopo_client::place::{Busy, Placer};
use gputopo_client::{Cluster, import};
use gputopo_proto::v1::{NodeGpus, PlaceRequest};
use gputopo_tests::Fleet;
use serde_json::Value;

use crate::{capture, read_json};

struct Dgx1 {
    placer: Placer,
    links: Vec<Vec<u64>>,
    /// Their choice, by busy GPUs and size.
    recorded: HashMap<(u64, u32), u64>,
}

fn members(set: u64) -> impl Iterator<Item = usize> {
    (0..8).filter(move |gpu| set >> gpu & 1 == 1)
}

impl Dgx1 {
    fn new() -> Self {
        let file = read_json(capture("allocator/gpuallocator-dgx1-v100.json"));
        let set = |list: &Value| {
            list.as_array()
                .unwrap()
                .iter()
                .map(|gpu| 1u64 << gpu.as_u64().unwrap())
                .sum::<u64>()
        };
        let case = |case: &Value| {
            (
                (set(&case["busy"]), case["size"].as_u64().unwrap() as u32),
                set(&case["chosen"]),
            )
        };
        let entries =
            import::parse("", &Fleet::start("dgx1-v100=1").ctl("snapshot").stdout).unwrap();
        Self {
            placer: Placer::new(Arc::new(Cluster::new(entries)), Default::default()),
            links: serde_json::from_value(file["nvlinks"].clone()).unwrap(),
            recorded: file["cases"].as_array().unwrap().iter().map(case).collect(),
        }
    }

    fn ours(&self, busy_gpus: u64, gpus: u32) -> u64 {
        let mut busy = Busy::default();
        if busy_gpus != 0 {
            let node = self.placer.cluster().entries()[0].name().into();
            let indexes = GpuSet::from_bits(busy_gpus).iter().collect();
            busy.set(
                &self.placer,
                NodeGpus {
                    node,
                    indexes,
                    names: Vec::new(),
                },
            )
            .unwrap();
        }
        let request = PlaceRequest {
            gpus,
            ..Default::default()
        };
        self.placer
            .choose(&request, &busy)
            .unwrap()
            .nodes()
            .next()
            .unwrap()
            .1
            .bits()
    }

    /// In links, by trying every side.
    fn min_cut(&self, set: u64) -> u64 {
        let cut = |side: u64| {
            members(side)
                .flat_map(|a| members(set & !side).map(move |b| self.links[a][b]))
                .sum()
        };
        (1..set)
            .filter(|side| side & !set == 0)
            .map(cut)
            .min()
            .unwrap_or(0)
    }

    fn gigabytes_per_second(&self, set: u64) -> f64 {
        let gpus = NodeGpus {
            node: "dgx1-v100-1".into(),
            indexes: members(set).map(|gpu| gpu as u32).collect(),
            names: Vec::new(),
        };
        self.placer
            .explain(&[gpus])
            .unwrap()
            .bottleneck
            .unwrap()
            .bytes_per_second() as f64
            / 1e9
    }
}

#[test]
fn our_cut_is_the_best_there_is_and_beats_theirs_in_51_of_1024_cases() {
    let (dgx1, mut better) = (Dgx1::new(), 0);
    for (&(busy, size), &theirs) in &dgx1.recorded {
        let best = (1..256u64)
            .filter(|set| set & busy == 0 && set.count_ones() == size)
            .map(|set| dgx1.min_cut(set))
            .max()
            .unwrap();
        assert_eq!(dgx1.min_cut(dgx1.ours(busy, size)), best);
        better += usize::from(best > dgx1.min_cut(theirs));
    }
    assert_eq!((dgx1.recorded.len(), better), (1024, 51));
}

/// Run with `--nocapture` for the figures.
#[test]
fn a_trace_of_jobs_gets_more_bandwidth_than_from_first_fit() {
    let dgx1 = Dgx1::new();
    let mean_bandwidth = |choose: &dyn Fn(u64, u32) -> u64| {
        // Admission depends only on counts, so every policy runs the same jobs.
        let (mut random, mut running, mut rates) = (
            fastrand::Rng::with_seed(21),
            Vec::<(u32, u64)>::new(),
            Vec::new(),
        );
        for now in 0..100_000 {
            let (size, lifetime) = (random.u32(1..=5), random.u32(1..=8));
            running.retain(|(end, _)| *end > now);
            let busy: u64 = running.iter().map(|(_, set)| set).sum();
            if busy.count_ones() + size <= 8 {
                let set = choose(busy, size);
                running.push((now + lifetime, set));
                rates.extend((size > 1).then(|| dgx1.gigabytes_per_second(set)));
            }
        }
        rates.iter().sum::<f64>() / rates.len() as f64
    };
    let first_fit =
        mean_bandwidth(&|busy, size| members(!busy).take(size as usize).map(|gpu| 1 << gpu).sum());
    let (recorded, ours) = (
        mean_bandwidth(&|busy, size| dgx1.recorded[&(busy, size)]),
        mean_bandwidth(&|busy, size| dgx1.ours(busy, size)),
    );
    println!(
        "mean bottleneck in GB/s: first fit {first_fit:.1}, go-gpuallocator {recorded:.1}, gputopo {ours:.1}"
    );
    assert!(ours > first_fit);
}
