//! Placement. Nothing is remembered between requests, and each has a random busy set of its own.

mod graphs;
mod over_grpc;

use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use gputopo_client::place::{Busy, Placer};
use gputopo_client::{Client, Cluster, Entry, GpuSet, Groups};
use gputopo_proto::v1::{ClusterNode, Guarantees, Node, NodeGpus, Partition, PlaceRequest};
use gputopo_tests::Fleet;

use crate::measure::{median, time, verdict};

const MILLISECOND: Duration = Duration::from_millis(1);
const CLUSTER_NODES: usize = 10_000;

/// How much of a cluster is busy.
#[derive(Clone, Copy)]
enum Load {
    Idle,
    QuarterOfGpus,
    HalfOfGpus,
    HalfOfNodes,
}

impl Load {
    fn draw(self, random: &mut Rng) -> GpuSet {
        GpuSet::from_bits(match self {
            Self::Idle => 0,
            Self::QuarterOfGpus => random.u64(..) & random.u64(..),
            Self::HalfOfGpus => random.u64(..),
            Self::HalfOfNodes => u64::MAX * u64::from(random.bool()),
        })
    }

    fn busy_list(self, cluster: &Cluster, random: &mut Rng) -> Vec<NodeGpus> {
        let each_node = cluster.entries().iter().map(|entry| {
            let gpus = self.draw(random) & GpuSet::first(entry.gpu_count().unwrap_or(0));
            NodeGpus {
                node: entry.name().into(),
                indexes: gpus.iter().collect(),
                names: Vec::new(),
            }
        });
        each_node.filter(|gpus| !gpus.indexes.is_empty()).collect()
    }
}

fn placer(nodes: impl IntoIterator<Item = Node>, groups: Groups) -> Placer {
    let entries = nodes.into_iter().enumerate().map(|(number, node)| {
        let message = ClusterNode {
            name: format!("n{number}"),
            node: Some(node),
            ..ClusterNode::default()
        };
        Entry::from_message(message).unwrap()
    });
    Placer::new(Arc::new(Cluster::new(entries)), groups)
}

/// Some requests to time on one cluster.
struct Trial<'a> {
    placer: &'a Placer,
    requests: &'a [PlaceRequest],
    runs: usize,
    target: Duration,
}

impl Trial<'_> {
    /// Prints the median time of each request, and of those the median and the worst.
    fn report(&self, name: &str, load: Load) {
        let mut random = Rng::with_seed(2);
        let mut times = vec![Vec::new(); self.requests.len()];
        let mut approximate_count = 0;
        for (request, times) in self.requests.iter().zip(&mut times) {
            for _ in 0..self.runs {
                let mut busy = Busy::default();
                busy.follow(self.placer);
                for gpus in load.busy_list(self.placer.cluster(), &mut random) {
                    busy.set(self.placer, gpus).unwrap();
                }
                times.push(time(|| self.placer.choose(request, &busy)));
                let choice = self.placer.choose(request, &busy);
                approximate_count += u32::from(choice.is_ok_and(|own| own.describe().approximate));
            }
        }
        print_times(name, self.requests, times, self.target);
        if approximate_count > 0 {
            let count = self.runs * self.requests.len();
            println!(
                "{:42} {approximate_count} of {count} searches were cut short",
                ""
            );
        }
    }
}

/// `times` has some for each request.
fn print_times(name: &str, requests: &[PlaceRequest], times: Vec<Vec<Duration>>, target: Duration) {
    let medians: Vec<Duration> = times.into_iter().map(median).collect();
    let each = medians.iter().zip(requests);
    let (worst, request) = each.max_by_key(|(time, _)| **time).unwrap();
    let size = request.gpus + request.partitions + request.nodes * request.gpus_per_node;
    println!(
        "{name:42} median {:>8.1?}, worst {worst:>8.1?} at size {size} ({target:?}: {})",
        median(medians.clone()),
        verdict(*worst <= target)
    );
}

fn sizes(counts: impl IntoIterator<Item = u32>) -> Vec<PlaceRequest> {
    let requests = counts.into_iter().map(|gpus| PlaceRequest {
        gpus,
        allow_degraded: true,
        ..PlaceRequest::default()
    });
    requests.collect()
}

fn cluster_requests() -> Vec<PlaceRequest> {
    let mut requests = sizes([1, 2, 3, 4, 6, 8, 16, 32, 64, 512, 4096]);
    for segment_nodes in [0, 8] {
        requests.push(PlaceRequest {
            nodes: 64,
            gpus_per_node: 4,
            guarantees: Some(Guarantees {
                segment_nodes,
                ..Guarantees::default()
            }),
            ..PlaceRequest::default()
        });
    }
    // No domain holds the larger of these, so it times a refusal.
    requests.extend([32, 100].map(|gpus| PlaceRequest {
        gpus,
        guarantees: Some(Guarantees {
            one_domain: true,
            ..Guarantees::default()
        }),
        ..PlaceRequest::default()
    }));
    requests
}

fn on_one_node(gpu_count: usize, target: Duration, random: &mut Rng) {
    for graph in graphs::all(gpu_count, random) {
        let requests = sizes(1..=gpu_count as u32);
        let mut trial = Trial {
            placer: &placer([graph.node], Groups::default()),
            requests: &requests,
            runs: 51,
            target,
        };
        let name = format!("{gpu_count} GPUs, {}", graph.name);
        trial.report(&format!("{name}, free"), Load::Idle);
        trial.requests = &requests[..gpu_count / 2];
        trial.report(&format!("{name}, 1/4 busy"), Load::QuarterOfGpus);
    }
}

fn of_partitions() {
    let mut node = graphs::directly_linked(8, |_, _| 1);
    for gpu in &mut node.devices {
        gpu.partitions.extend((0..8).map(|index| Partition {
            index,
            ..Partition::default()
        }));
    }
    let requests = (1..=64).map(|partitions| PlaceRequest {
        partitions,
        ..PlaceRequest::default()
    });
    let trial = Trial {
        placer: &placer([node], Groups::default()),
        requests: &Vec::from_iter(requests),
        runs: 21,
        target: MILLISECOND,
    };
    trial.report("64 AMD partitions", Load::Idle);
}

/// Twenty nodes to a leaf, and twenty leaves to a spine.
fn tree() -> Groups {
    let mut text = String::from("SwitchName=top Switches=s[0-24]\n");
    for leaf in 0..500 {
        let first = 20 * leaf;
        writeln!(text, "SwitchName=l{leaf} Nodes=n[{first}-{}]", first + 19).unwrap();
    }
    for spine in 0..25 {
        let first = 20 * spine;
        writeln!(
            text,
            "SwitchName=s{spine} Switches=l[{first}-{}]",
            first + 19
        )
        .unwrap();
    }
    Groups::parse(&text).unwrap()
}

fn on_a_cluster(name: &str, placer: &Placer, loads: &[Load], target: Duration) {
    let trial = Trial {
        placer,
        requests: &cluster_requests(),
        runs: if target > MILLISECOND { 3 } else { 11 },
        target,
    };
    for &load in loads {
        let state = match load {
            Load::Idle => "idle",
            Load::QuarterOfGpus => "1/4 busy",
            Load::HalfOfGpus => "half busy",
            Load::HalfOfNodes => "half taken",
        };
        trial.report(&format!("{CLUSTER_NODES} {name}, {state}"), load);
    }
}

pub async fn run() {
    let random = &mut Rng::with_seed(1);
    on_one_node(8, Duration::from_micros(10), random);
    on_one_node(16, MILLISECOND, random);
    of_partitions();

    let fleet = Fleet::start(&crate::mixed_fleet(CLUSTER_NODES));
    let cluster = Client::default().fetch(fleet.targets()).await;
    over_grpc::run(&fleet, &cluster).await;
    // The agents would compete for the processor.
    drop(fleet);

    let nodes = cluster.entries().iter().map(|entry| entry.node().unwrap());
    let loads = [Load::HalfOfGpus, Load::HalfOfNodes, Load::Idle];
    let ungrouped = placer(nodes.clone(), Groups::default());
    on_a_cluster("mixed nodes", &ungrouped, &loads, MILLISECOND);
    on_a_cluster(
        "mixed nodes in groups",
        &placer(nodes, tree()),
        &loads,
        MILLISECOND,
    );

    let shapes: Vec<Node> = (0..20).map(|_| graphs::irregular(8, random)).collect();
    let alike = placer(
        shapes.into_iter().cycle().take(CLUSTER_NODES),
        Groups::default(),
    );
    on_a_cluster(
        "nodes of 20 odd shapes",
        &alike,
        &[Load::HalfOfGpus],
        MILLISECOND,
    );
    let nodes = (0..CLUSTER_NODES).map(|_| graphs::irregular(8, random));
    let unlike = placer(nodes, Groups::default());
    let loads = [Load::HalfOfGpus, Load::Idle];
    on_a_cluster("nodes, no two alike", &unlike, &loads, 150 * MILLISECOND);
}
