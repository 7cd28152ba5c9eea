//! Subscribers, on eight stand-in H100s. Each has a connection of its own, and takes every reading.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use gputopo_client::{Client, Update};
use gputopo_proto::{v1::StreamTelemetryRequest, wire::gpu_topology_client::GpuTopologyClient};
use gputopo_tests::{Agent, Machine, h100s};
use tokio::{task::JoinSet, time::sleep};

use crate::{measure::*, rpc::connect};

fn start() -> (Agent, SocketAddr) {
    let address = gputopo_tests::reserved_address();
    (
        Agent::start(Machine::nvidia(&h100s(8)), &format!("--listen {address}")),
        address,
    )
}

async fn subscribe(address: SocketAddr, count: usize, received: &Arc<AtomicU64>) -> JoinSet<()> {
    let mut subscribers = JoinSet::new();
    for _ in 0..count {
        let request = StreamTelemetryRequest {
            interval_ms: 100,
            ..Default::default()
        };
        let (mut stream, received) = (
            GpuTopologyClient::new(connect(address).await)
                .stream_telemetry(request)
                .await
                .unwrap()
                .into_inner(),
            received.clone(),
        );
        subscribers.spawn(async move {
            while let Ok(Some(_)) = stream.message().await {
                received.fetch_add(1, Relaxed);
            }
        });
    }
    subscribers
}

pub async fn run() {
    let ((agent, address), received) = (start(), Arc::new(AtomicU64::new(0)));
    let cpu = || {
        family(&agent.process)
            .into_iter()
            .map(cpu_time)
            .sum::<Duration>()
    };
    for count in [1, 1000] {
        let _subscribers = subscribe(address, count, &received).await;
        sleep(Duration::from_secs(1)).await;
        let before = (cpu(), agent.machine.driver_calls(), received.load(Relaxed));
        sleep(Duration::from_secs(10)).await;
        let (share, mib) = (
            (cpu() - before.0).as_secs_f64() * 10.0,
            family(&agent.process)
                .into_iter()
                .map(resident_mib)
                .sum::<f64>(),
        );
        let (calls, messages) = (
            (agent.machine.driver_calls() - before.1) / 10,
            (received.load(Relaxed) - before.2) / 10,
        );
        println!(
            "{count:>4} at 10 Hz: {messages} messages/s, {calls} driver calls/s; with collectors {share:.1}% of a core (30: {}), {mib:.1} MiB (64: {}); serving process {:.1} MiB",
            verdict(share <= 30.0),
            verdict(mib <= 64.0),
            resident_mib(agent.process.0.id()),
        );
    }

    let (mut watch, mut delays) = (
        Client::default()
            .watch(address.to_string().parse().unwrap())
            .unwrap(),
        Vec::new(),
    );
    while !matches!(watch.next().await.unwrap().1, Update::Message { .. }) {}
    for link in 0..12 {
        sleep(Duration::from_millis(fastrand::u64(..500))).await;
        let mut scenario = h100s(8);
        scenario["gpus"][5]["down_links"] = (0..=link).collect();
        agent.machine.set(&scenario);
        let cut_at = Instant::now();
        while !matches!(watch.next().await.unwrap().1, Update::Message { message, .. } if !message.events.as_ref().unwrap().events.is_empty())
        {
        }
        delays.push(cut_at.elapsed());
    }
    let worst = *delays.iter().max().unwrap();
    println!(
        "link down to watcher: median {:.0?}, worst {worst:.0?} (1 s: {})",
        median(delays),
        verdict(worst < Duration::from_secs(1))
    );
}

/// Ten minutes of subscribers coming and going. Fails if memory grows after the first two.
pub async fn soak() {
    let ((agent, address), received, mut peaks) =
        (start(), Arc::new(AtomicU64::new(0)), Vec::new());
    for minute in 1..=10 {
        let (started, mut peak) = (Instant::now(), 0.0f64);
        while started.elapsed() < Duration::from_secs(60) {
            let _watch = Client::default()
                .watch(address.to_string().parse().unwrap())
                .unwrap();
            let _subscribers = subscribe(address, 100, &received).await;
            sleep(Duration::from_millis(700)).await;
            peak = peak.max(family(&agent.process).into_iter().map(resident_mib).sum());
        }
        println!(
            "minute {minute:>2}: at most {peak:.1} MiB with collectors; {} messages so far",
            received.load(Relaxed)
        );
        peaks.push(peak);
    }
    assert!(peaks[9] < 1.1 * peaks[1], "memory grew");
}
