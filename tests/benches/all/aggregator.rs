//! `topoctl serve` over large fleets: its memory, its callers, and what could slow them down.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use gputopo_client::Connection;
use gputopo_client::hosts::Address;
use gputopo_proto::v1::cluster_topology_client::ClusterTopologyClient;
use gputopo_proto::v1::{
    ListNodesRequest, ListNodesResponse, NodeState, PlaceRequest, WatchClusterRequest,
};
use gputopo_proto::wire::cluster_topology_client::ClusterTopologyClient as UndecodedClient;
use gputopo_tests::{Aggregator, Fleet, connect, tls_flags, topoctl, topoctl_command};
use prost::Message;
use tokio::time::{sleep, timeout};

use crate::measure::{cost, cpu_time, median, peak_mib, resident_mib, time, verdict};

const NODES: usize = 10_000;
const RUNS: usize = 9;

const CHANGES_PER_SECOND: u32 = 50;
/// The fleet and the aggregator have started by then.
const FIRST_CHANGE: Duration = Duration::from_secs(25);
const CHURN_TIME: Duration = Duration::from_secs(10);

const WATCHED_NODES: usize = 2000;
const WATCHERS: usize = 128;
/// A node that the aggregator neglects goes stale well within this.
const WATCH_TIME: Duration = Duration::from_secs(15);

const PAUSE_BETWEEN_CALLS: Duration = Duration::from_millis(5);

type Service = ClusterTopologyClient<Connection>;

pub async fn run() {
    let fleet = Fleet::start(&crate::mixed_fleet(NODES));
    let aggregator = fleet.aggregator();
    commands(&aggregator);
    pages(&aggregator).await;
    drop((aggregator, fleet));

    memory(Transport::Plaintext).await;
    memory(Transport::MutualTls).await;
    churn().await;
    watchers(Reading::Everything).await;
    watchers(Reading::Nothing).await;
}

fn commands(aggregator: &Aggregator) {
    let target = Duration::from_millis(100);
    for command in ["status", "check", "status -o json"] {
        let arguments = format!("{command} {}", aggregator.flag());
        let costs = (0..RUNS).map(|_| cost(&mut topoctl_command(&arguments)));
        let cost = median(costs.collect());
        let verdict = verdict(cost.wall <= target);
        println!("{command:34} {cost} ({target:?}: {verdict})");
    }
    for command in [
        "devices --nodes hgx-h100-1",
        "devices",
        "snapshot",
        "events",
        "telemetry --count 1",
    ] {
        let arguments = format!("{command} {}", aggregator.flag());
        println!("{command:34} {}", cost(&mut topoctl_command(&arguments)));
    }
    let peak = peak_mib(aggregator.process.0.id());
    println!("the aggregator's peak through all of that: {peak:.0} MiB");
}

/// Decoding is timed apart, because it is the caller's cost, and depends on the caller's language.
async fn pages(aggregator: &Aggregator) {
    let target = Duration::from_millis(10);
    let mut service = UndecodedClient::new(connect(&aggregator.address).await);
    for (page_size, states_only) in [(0, false), (100, false), (0, true)] {
        let request = ListNodesRequest {
            page_size,
            states_only,
            ..ListNodesRequest::default()
        };
        let mut arrivals = Vec::new();
        let mut decodings = Vec::new();
        let mut size = String::new();
        for _ in 0..RUNS {
            let started = Instant::now();
            let page = service.list_nodes(request.clone()).await.unwrap();
            arrivals.push(started.elapsed());
            let page = page.into_inner();
            let mut decoded = ListNodesResponse::default();
            decodings.push(time(|| decoded = page.to_message().unwrap()));
            let kilobytes = page.encoded_len() / 1000;
            size = format!("{} nodes, {kilobytes} kB", decoded.nodes.len());
        }
        let arrival = median(arrivals);
        println!(
            "ListNodes, {size}: arrives in {arrival:.1?} ({target:?}: {}), decodes in {:.1?}",
            verdict(arrival <= target),
            median(decodings)
        );
    }
}

#[derive(Clone, Copy, Debug)]
enum Transport {
    Plaintext,
    MutualTls,
}

async fn memory(transport: Transport) {
    let certificates = tempfile::tempdir().unwrap();
    topoctl(&format!("certs {}", certificates.path().display()));
    let [agent_flags, client_flags] = ["agent", "client"].map(|name| match transport {
        Transport::Plaintext => String::new(),
        Transport::MutualTls => tls_flags(certificates.path(), name),
    });
    let fleet = Fleet::start(&format!("hgx-h100={NODES} {agent_flags}"));
    let members = format!("{} {client_flags}", fleet.nodes_flag());
    let aggregator = Aggregator::start(&fleet.path("serve.sock"), &members);
    aggregator.ctl("status").expect(0, &format!("{NODES} ok"));

    let process = aggregator.process.0.id();
    let load = Load::start(process);
    sleep(Duration::from_secs(10)).await;
    let mib = resident_mib(process);
    println!(
        "live view of {NODES} H100 nodes, {transport:?}: {mib:.0} MiB (400: {}), {:.0}% of a core",
        verdict(mib <= 400.0),
        load.percent_of_a_core()
    );
}

/// A process's use of the CPU from one moment on.
struct Load {
    process: u32,
    started: Instant,
    cpu_before: Duration,
}

impl Load {
    fn start(process: u32) -> Self {
        Self {
            process,
            started: Instant::now(),
            cpu_before: cpu_time(process),
        }
    }

    fn percent_of_a_core(&self) -> f64 {
        let cpu = cpu_time(self.process).saturating_sub(self.cpu_before);
        100.0 * cpu.div_duration_f64(self.started.elapsed())
    }
}

/// The times of small placements, one after another.
struct Placements {
    /// Fastest first.
    times: Vec<Duration>,
    views: usize,
}

impl Placements {
    async fn during(period: Duration, service: &mut Service) -> Self {
        let request = PlaceRequest {
            gpus: 8,
            ..PlaceRequest::default()
        };
        let end = Instant::now() + period;
        let mut times = Vec::new();
        let mut revisions = Vec::new();
        while Instant::now() < end {
            let started = Instant::now();
            let reply = service.place(request.clone()).await.unwrap();
            times.push(started.elapsed());
            revisions.push(reply.get_ref().revision);
            sleep(PAUSE_BETWEEN_CALLS).await;
        }
        times.sort();
        revisions.dedup();
        Self {
            times,
            views: revisions.len(),
        }
    }

    fn slowest(&self) -> Duration {
        self.times[self.times.len() - 1]
    }

    fn describe(&self) -> String {
        let count = self.times.len();
        format!(
            "{count} of Place: median {:.1?}, 99th percentile {:.1?}, slowest {:.1?}",
            self.times[count / 2],
            self.times[count * 99 / 100],
            self.slowest()
        )
    }
}

async fn churn() {
    let changes = CHANGES_PER_SECOND * CHURN_TIME.as_secs() as u32;
    let mut faults = Vec::new();
    for number in 1..=changes {
        let delay = FIRST_CHANGE + Duration::from_secs(number.into()) / CHANGES_PER_SECOND;
        faults.push(format!(
            "hgx-h100-{number}:nvlink-down@{}ms",
            delay.as_millis()
        ));
    }
    let fleet = Fleet::start(&format!("hgx-h100={NODES} --fault {}", faults.join(",")));
    let aggregator = fleet.aggregator();
    let mut service = aggregator.connect().await;

    let quiet = Placements::during(Duration::from_secs(3), &mut service).await;
    println!("a quiet view, {}", quiet.describe());
    while Placements::during(Duration::from_millis(200), &mut service)
        .await
        .views
        == 1
    {}
    let load = Load::start(aggregator.process.0.id());
    let busy = Placements::during(CHURN_TIME, &mut service).await;
    println!(
        "{CHANGES_PER_SECOND} changes a second, {}; {} views, {:.0}% of a core, peak {:.0} MiB",
        busy.describe(),
        busy.views,
        load.percent_of_a_core(),
        peak_mib(aggregator.process.0.id())
    );
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Reading {
    Everything,
    Nothing,
}

async fn watchers(reading: Reading) {
    let fleet = Fleet::start(&format!("hgx-h100={WATCHED_NODES}"));
    let aggregator = fleet.aggregator();
    let mut service = aggregator.connect().await;
    let staleness = tokio::spawn(count_stale_nodes(service.clone()));

    // The crowd has a thread of its own, so that it does not hold up the calls that are timed.
    let address = aggregator.address.clone();
    let crowd = std::thread::spawn(move || {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = builder.enable_all().build().unwrap();
        runtime.block_on(join_all((0..WATCHERS).map(|_| watch(&address, reading))))
    });
    let placements = Placements::during(WATCH_TIME, &mut service).await;
    let stale = staleness.await.unwrap();
    let bytes: usize = crowd.join().unwrap().into_iter().sum();
    let peak = peak_mib(aggregator.process.0.id());
    println!(
        "{WATCHERS} watchers of {WATCHED_NODES} nodes, reading {reading:?} ({} MB):\n  \
         {} (50ms: {})\n  peak {peak:.0} MiB (256: {}), {stale} stale (0: {})",
        bytes / 1_000_000,
        placements.describe(),
        verdict(placements.slowest() < Duration::from_millis(50)),
        verdict(peak < 256.0),
        verdict(stale == 0)
    );
}

/// Watches whole nodes on a connection of its own, and gives the number of bytes that it has read.
async fn watch(address: &Address, reading: Reading) -> usize {
    let mut service = UndecodedClient::new(connect(address).await);
    let replies = service.watch_cluster(WatchClusterRequest::default()).await;
    let mut replies = replies.unwrap().into_inner();
    let mut bytes = 0;
    let watching = async {
        if reading == Reading::Nothing {
            std::future::pending::<()>().await;
        }
        while let Some(reply) = replies.message().await.unwrap() {
            bytes += reply.encoded_len();
        }
    };
    timeout(WATCH_TIME, watching).await.unwrap_err();
    bytes
}

async fn count_stale_nodes(mut service: Service) -> usize {
    let request = WatchClusterRequest {
        states_only: true,
        ..WatchClusterRequest::default()
    };
    let mut replies = service.watch_cluster(request).await.unwrap().into_inner();
    let mut stale = 0;
    let counting = async {
        while let Some(reply) = replies.message().await.unwrap() {
            let nodes = reply.nodes.iter();
            stale += nodes
                .filter(|node| node.state() != NodeState::Fresh)
                .count();
        }
    };
    timeout(WATCH_TIME, counting).await.unwrap_err();
    stale
}
