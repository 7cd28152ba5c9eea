//! Placement through the aggregator. Each time includes the client's own encoding and decoding.

use std::time::{Duration, Instant};

use fastrand::Rng;
use gputopo_client::Cluster;
use gputopo_proto::v1::{ExplainRequest, NodeGpus, PlaceJobsRequest, PlaceRequest, ScoreRequest};
use gputopo_tests::Fleet;

use super::{Load, cluster_requests, print_times, sizes};
use crate::measure::median;

const RUNS: usize = 31;

async fn time_of<Reply>(call: impl Future<Output = Result<Reply, tonic::Status>>) -> Duration {
    let started = Instant::now();
    let reply = call.await;
    let time = started.elapsed();
    reply.unwrap();
    time
}

fn by_uuid(cluster: &Cluster, mut busy: Vec<NodeGpus>) -> Vec<NodeGpus> {
    for gpus in &mut busy {
        let node = cluster.get(&gpus.node).unwrap().node().unwrap();
        let indexes = gpus.indexes.drain(..);
        gpus.names = indexes
            .map(|index| node.devices[index as usize].uuid.clone())
            .collect();
    }
    busy
}

pub async fn run(fleet: &Fleet, cluster: &Cluster) {
    let (_server, mut service) = fleet.serve().await;
    // The aggregator is still freeing what its start left behind when it first answers.
    tokio::time::sleep(Duration::from_secs(3)).await;
    let random = &mut Rng::with_seed(3);
    let requests = cluster_requests();
    let mut times = vec![Vec::new(); requests.len()];
    for (request, times) in requests.iter().zip(&mut times) {
        for _ in 0..RUNS {
            let request = PlaceRequest {
                busy: Load::HalfOfGpus.busy_list(cluster, random),
                ..request.clone()
            };
            times.push(time_of(service.place(request)).await);
        }
    }
    print_times(
        "Place over gRPC, with the busy list",
        &requests,
        times,
        Duration::from_millis(5),
    );

    let by_uuid = by_uuid(cluster, Load::HalfOfGpus.busy_list(cluster, random));
    let mut times = Vec::new();
    for _ in 0..RUNS {
        let request = PlaceRequest {
            gpus: 8,
            busy: by_uuid.clone(),
            ..PlaceRequest::default()
        };
        times.push(time_of(service.place(request)).await);
    }
    println!(
        "Place, with every busy GPU named by UUID: {:.1?}",
        median(times)
    );

    let first_nodes = cluster.entries().iter().take(500);
    let names: Vec<String> = first_nodes.map(|entry| entry.name().into()).collect();
    let mut of_jobs = Vec::new();
    let mut of_scores = Vec::new();
    let mut of_explanations = Vec::new();
    for _ in 0..RUNS {
        let busy = Load::HalfOfGpus.busy_list(cluster, random);
        let request = PlaceJobsRequest {
            jobs: sizes((0..100).map(|number| 1 << (number % 7))),
            busy: busy.clone(),
            allocations: Vec::new(),
        };
        of_jobs.push(time_of(service.place_jobs(request)).await);

        let job = Some(PlaceRequest {
            gpus: 2,
            busy,
            candidate_nodes: names.clone(),
            ..PlaceRequest::default()
        });
        of_scores.push(time_of(service.score(ScoreRequest { job })).await);

        let whole_nodes = names[..64].iter().map(|name| NodeGpus {
            node: name.clone(),
            ..NodeGpus::default()
        });
        let gpus = whole_nodes.collect();
        of_explanations.push(time_of(service.explain(ExplainRequest { gpus })).await);
    }
    println!(
        "PlaceJobs, 100 jobs of 1 to 64 GPUs: {:.1?}",
        median(of_jobs)
    );
    println!("Score, 500 candidates: {:.1?}", median(of_scores));
    println!("Explain, 512 GPUs: {:.1?}", median(of_explanations));
}
