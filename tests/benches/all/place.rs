//! Placement. Nothing is remembered between requests, and each has a random busy set of its own.

use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use gputopo_client::place::{Busy, Placer};
use gputopo_client::{Client, Cluster, Entry, GpuSet, Groups};
use gputopo_proto::v1::*;
use gputopo_tests::Fleet;

use crate::measure::*;

fn placer(nodes: impl IntoIterator<Item = Node>, groups: Groups) -> Placer {
    let entry = |(node, number): (Node, u32)| {
        Entry::from_message(ClusterNode {
            name: format!("n{number}"),
            node: Some(node),
            ..Default::default()
        })
        .unwrap()
    };
    Placer::new(
        Arc::new(Cluster::new(nodes.into_iter().zip(0..).map(entry))),
        groups,
    )
}

/// A node whose GPUs have `links(a, b)` direct links, or with `None` six each to a switch.
fn node(gpus: usize, mut links: impl FnMut(usize, usize) -> Option<usize>) -> Node {
    let link = |far_gpu: Option<usize>| Link {
        state: LinkState::Up.into(),
        far_end: far_gpu.map_or(FarEnd::Switch, |_| FarEnd::Gpu).into(),
        far_gpu: far_gpu.map(|gpu| gpu as u32),
        nominal_bytes_per_second: Some(25_000_000_000),
        ..Link::default()
    };
    let gpu = |index: usize| Device {
        index: index as u32,
        status: DeviceStatus::Ok.into(),
        numa_affinity: (2 * index / gpus).to_string(),
        ..Device::default()
    };
    let mut devices: Vec<Device> = (0..gpus).map(gpu).collect();
    for (a, b) in (0..gpus).flat_map(|a| (0..a).map(move |b| (a, b))) {
        for (from, to, count) in links(a, b).map_or([(a, None, 6), (b, None, 6)], |count| {
            [(a, Some(b), count), (b, Some(a), count)]
        }) {
            devices[from].links.retain(|_| to.is_some());
            devices[from].links.extend(vec![link(to); count]);
        }
    }
    Node {
        agent: Some(Agent::default()),
        devices,
        ..Node::default()
    }
}

/// The median time of each request, and of those the worst.
fn report(
    name: &str,
    target: Duration,
    placer: &Placer,
    requests: &[PlaceRequest],
    runs: usize,
    mut busy_gpus: impl FnMut() -> u64,
) {
    let entries = placer.cluster().entries();
    let gpu_counts: Vec<u32> = entries
        .iter()
        .map(|entry| entry.node().map_or(0, |node| node.devices.len() as u32))
        .collect();
    let of_request = |request| {
        let times = (0..runs).map(|_| {
            let mut busy = Busy::default();
            busy.follow(placer);
            for (entry, count) in entries.iter().zip(&gpu_counts) {
                let drawn = GpuSet::from_bits(busy_gpus());
                let indexes: Vec<u32> = (0..*count).filter(|gpu| drawn.contains(*gpu)).collect();
                if !indexes.is_empty() {
                    let gpus = NodeGpus {
                        node: entry.name().into(),
                        indexes,
                        names: Vec::new(),
                    };
                    busy.set(placer, gpus).unwrap();
                }
            }
            time(|| placer.choose(request, &busy))
        });
        median(times.collect())
    };
    let times: Vec<Duration> = requests.iter().map(of_request).collect();
    let (worst, request) = times
        .iter()
        .zip(requests)
        .max_by_key(|(time, _)| **time)
        .unwrap();
    let size = request
        .gpus
        .max(request.partitions)
        .max(request.nodes * request.gpus_per_node);
    println!(
        "{name:42} median {:>8.1?}, worst {worst:>8.1?} at size {size} ({target:?}: {})",
        median(times.clone()),
        verdict(*worst <= target)
    );
}

fn sizes(counts: impl IntoIterator<Item = u32>) -> Vec<PlaceRequest> {
    counts
        .into_iter()
        .map(|gpus| PlaceRequest {
            gpus,
            allow_degraded: true,
            ..Default::default()
        })
        .collect()
}

fn cluster_requests() -> Vec<PlaceRequest> {
    let same_domain = Some(Guarantees {
        one_domain: true,
        ..Default::default()
    });
    let mut requests = sizes([1, 2, 3, 4, 6, 8, 16, 32, 64, 512, 4096]);
    requests.push(PlaceRequest {
        nodes: 64,
        gpus_per_node: 4,
        ..Default::default()
    });
    requests.extend([32, 100].map(|gpus| PlaceRequest {
        gpus,
        guarantees: same_domain,
        ..Default::default()
    }));
    requests
}

pub async fn run() {
    let (mut random, mut busy) = (Rng::with_seed(1), Rng::with_seed(2));
    let (microseconds, millisecond) = (Duration::from_micros, Duration::from_millis(1));
    for (gpus, target) in [(8, microseconds(10)), (16, millisecond)] {
        let graphs = [
            ("switched", node(gpus, |_, _| None)),
            ("irregular", node(gpus, |_, _| Some(random.usize(..3)))),
            (
                "sparse",
                node(gpus, |_, _| Some(usize::from(random.u8(..4) == 0))),
            ),
            (
                "two weakly joined halves",
                node(gpus, |a, b| {
                    Some(if a % 2 == b % 2 {
                        2
                    } else {
                        usize::from(a == b + 1 && a % 4 == 1)
                    })
                }),
            ),
        ];
        for (name, graph) in graphs {
            let (placer, requests) = (placer([graph], Groups::default()), sizes(1..=gpus as u32));
            report(
                &format!("{gpus} GPUs, {name}, free"),
                target,
                &placer,
                &requests,
                51,
                || 0,
            );
            report(
                &format!("{gpus} GPUs, {name}, 1/4 busy"),
                target,
                &placer,
                &requests[..gpus / 2],
                51,
                || busy.u64(..) & busy.u64(..),
            );
        }
    }
    let mut partitioned = node(8, |_, _| Some(1));
    partitioned.devices.iter_mut().for_each(|gpu| {
        gpu.partitions = (0..8)
            .map(|index| Partition {
                index,
                ..Default::default()
            })
            .collect()
    });
    let requests: Vec<_> = (1..=64)
        .map(|partitions| PlaceRequest {
            partitions,
            ..Default::default()
        })
        .collect();
    report(
        "64 AMD partitions",
        millisecond,
        &placer([partitioned], Groups::default()),
        &requests,
        21,
        || 0,
    );

    let fleet = Fleet::start(&crate::mixed_fleet(10_000));
    let cluster = Client::default().fetch(fleet.targets()).await;
    let nodes = || cluster.entries().iter().map(|entry| entry.node().unwrap());
    let leaves = (0..500).map(|leaf| {
        format!(
            "SwitchName=l{leaf} Nodes=n[{}-{}]\n",
            20 * leaf,
            20 * leaf + 19
        )
    });
    let spines = (0..25).map(|spine| {
        format!(
            "SwitchName=s{spine} Switches=l[{}-{}]\n",
            20 * spine,
            20 * spine + 19
        )
    });
    let groups = Groups::parse(&leaves.chain(spines).collect::<String>()).unwrap();
    report(
        "10000 mixed nodes, half busy",
        millisecond,
        &placer(nodes(), Groups::default()),
        &cluster_requests(),
        11,
        || busy.u64(..),
    );
    report(
        "10000 mixed nodes in groups, half busy",
        millisecond,
        &placer(nodes(), groups),
        &cluster_requests(),
        11,
        || busy.u64(..),
    );
    let shapes: Vec<Node> = (0..20)
        .map(|_| node(8, |_, _| Some(random.usize(..3))))
        .collect();
    report(
        "10000 nodes of 20 irregular shapes",
        millisecond,
        &placer(shapes.into_iter().cycle().take(10_000), Groups::default()),
        &cluster_requests(),
        11,
        || busy.u64(..),
    );
    let unlike = placer(
        (0..10_000).map(|_| node(8, |_, _| Some(random.usize(..3)))),
        Groups::default(),
    );
    report(
        "10000 nodes, no two alike, half busy",
        150 * millisecond,
        &unlike,
        &cluster_requests(),
        5,
        || busy.u64(..),
    );
    report(
        "10000 nodes, no two alike, free",
        150 * millisecond,
        &unlike,
        &cluster_requests(),
        3,
        || 0,
    );
    over_grpc(&fleet, &cluster, &mut busy).await;
}

async fn over_grpc(fleet: &Fleet, cluster: &Cluster, random: &mut Rng) {
    let (_server, mut service) = fleet.serve().await;
    let counts: Vec<u32> = cluster
        .entries()
        .iter()
        .map(|entry| entry.node().unwrap().devices.len() as u32)
        .collect();
    let mut medians = Vec::new();
    for request in cluster_requests() {
        let mut times = Vec::new();
        for _ in 0..11 {
            let half = |(entry, count): (&Entry, &u32)| NodeGpus {
                node: entry.name().into(),
                indexes: (0..*count).filter(|_| random.bool()).collect(),
                names: Vec::new(),
            };
            let busy = cluster
                .entries()
                .iter()
                .zip(&counts)
                .map(half)
                .filter(|gpus| !gpus.indexes.is_empty())
                .collect();
            let (request, started) = (
                PlaceRequest {
                    busy,
                    ..request.clone()
                },
                Instant::now(),
            );
            service.place(request).await.unwrap();
            times.push(started.elapsed());
        }
        medians.push(median(times));
    }
    let worst = *medians.iter().max().unwrap();
    println!(
        "{:42} median {:>8.1?}, worst {worst:>8.1?} (10ms: {})",
        "over gRPC, with the busy list",
        median(medians),
        verdict(worst.as_millis() < 10)
    );
    let started = Instant::now();
    let page = service
        .list_nodes(ListNodesRequest::default())
        .await
        .unwrap()
        .into_inner()
        .nodes
        .len();
    let (listed, _) = (
        started.elapsed(),
        service
            .list_findings(ListFindingsRequest::default())
            .await
            .unwrap(),
    );
    let (found, _) = (
        started.elapsed(),
        service.list_domains(ListDomainsRequest {}).await.unwrap(),
    );
    println!(
        "ListNodes, a page of {page}: {listed:.1?}; ListFindings {:.1?}; ListDomains {:.1?}",
        found - listed,
        started.elapsed() - found
    );
}
