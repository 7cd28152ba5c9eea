//! The agent's CPU for each unary call, with 128 in flight, on eight stand-in H100s.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::Command;
use std::time::Duration;

use gputopo_client::{Client, Connection};
use gputopo_proto::v1::*;
use gputopo_proto::wire::gpu_topology_client::GpuTopologyClient as Raw;
use gputopo_tests::{Agent, Machine, Process, eventually, h100s};
use prost::Message;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use crate::measure::*;

const METHODS: [&str; 5] = [
    "ListDevices",
    "GetNvlinks",
    "GetGpcMasks",
    "GetFabric",
    "GetTopology",
];

pub async fn connect(address: SocketAddr) -> Connection {
    Client::default()
        .call(&address.into(), |connection| async { Ok(connection) })
        .await
        .unwrap()
}

/// The reply is not decoded, so that the client keeps the server busy.
async fn call(connection: Connection, method: &str, devices: Vec<String>) -> Vec<u8> {
    let mut agent = Raw::new(connection.clone());
    match method {
        "ListDevices" => agent
            .list_devices(ListDevicesRequest { devices })
            .await
            .unwrap()
            .get_ref()
            .encode_to_vec(),
        "GetNvlinks" => agent
            .get_nvlinks(GetNvlinksRequest { devices })
            .await
            .unwrap()
            .get_ref()
            .encode_to_vec(),
        "GetGpcMasks" => agent
            .get_gpc_masks(GetGpcMasksRequest { devices })
            .await
            .unwrap()
            .get_ref()
            .encode_to_vec(),
        "GetFabric" => agent
            .get_fabric(GetFabricRequest { devices })
            .await
            .unwrap()
            .get_ref()
            .encode_to_vec(),
        "GetTopology" => agent
            .get_topology(GetTopologyRequest {})
            .await
            .unwrap()
            .get_ref()
            .encode_to_vec(),
        _ => HealthClient::new(connection)
            .check(HealthCheckRequest::default())
            .await
            .unwrap()
            .get_ref()
            .encode_to_vec(),
    }
}

/// Eight connections of sixteen calls each.
async fn microseconds_per_call(
    server: (u32, SocketAddr),
    method: &'static str,
    devices: &[&str],
    rounds: usize,
) -> f64 {
    let (mut callers, before) = (tokio::task::JoinSet::new(), cpu_time(server.0));
    for _ in 0..8 {
        let connection = connect(server.1).await;
        for _ in 0..16 {
            let (connection, devices): (_, Vec<String>) = (
                connection.clone(),
                devices.iter().map(|name| name.to_string()).collect(),
            );
            callers.spawn(async move {
                for _ in 0..rounds {
                    call(connection.clone(), method, devices.clone()).await;
                }
            });
        }
    }
    callers.join_all().await;
    (cpu_time(server.0) - before).as_secs_f64() * 1e6 / (128 * rounds) as f64
}

fn serve(command: &mut Command) -> (Process, SocketAddr) {
    let address = gputopo_tests::reserved_address();
    let process = Process::spawn(command.arg(address.to_string()));
    eventually("the server listens", || TcpStream::connect(address).is_ok());
    (process, address)
}

pub async fn run() {
    let (address, metrics) = (
        gputopo_tests::reserved_address(),
        gputopo_tests::reserved_address(),
    );
    let agent = Agent::start(
        Machine::nvidia(&h100s(8)),
        &format!("--listen {address} --metrics-listen {metrics}"),
    );
    let (ours, before) = (
        (agent.process.0.id(), address),
        family(&agent.process)
            .into_iter()
            .map(cpu_time)
            .sum::<Duration>(),
    );
    tokio::time::sleep(Duration::from_secs(5)).await;
    let idle_share = (family(&agent.process)
        .into_iter()
        .map(cpu_time)
        .sum::<Duration>()
        - before)
        .as_secs_f64()
        / 5.0;
    let (idle_mib, all_mib) = (
        resident_mib(ours.0),
        family(&agent.process)
            .into_iter()
            .map(resident_mib)
            .sum::<f64>(),
    );
    println!(
        "idle: {idle_mib:.1} MiB (under 12: {}); with collectors {all_mib:.1} MiB and {:.2}% of a core",
        verdict(idle_mib < 12.0),
        100.0 * idle_share
    );

    let bare = serve(Command::new(std::env::current_exe().unwrap()).arg("bare-server"));
    for method in METHODS {
        std::fs::write(
            agent.machine.path(method),
            call(connect(address).await, method, Vec::new()).await,
        )
        .unwrap();
    }
    // GPUTOPO_BENCH_PYTHON names an interpreter that has grpcio.
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/python_server.py");
    let python = std::env::var_os("GPUTOPO_BENCH_PYTHON")
        .map(|python| serve(Command::new(python).arg(script).arg(agent.machine.path(""))));
    for method in METHODS {
        let (mut floors, mut costs) = (Vec::new(), Vec::new());
        for _ in 0..5 {
            floors.push(microseconds_per_call((bare.0.0.id(), bare.1), "empty", &[], 100).await);
            costs.push(microseconds_per_call(ours, method, &[], 100).await);
        }
        let (floor, cost, bytes) = (
            median(floors),
            median(costs),
            agent.machine.path(method).metadata().unwrap().len(),
        );
        print!(
            "{method:12} {bytes:>6} B {cost:>5.1} us, {:.2}x bare tonic's empty reply of {floor:.1} us (2x: {})",
            cost / floor,
            verdict(cost <= 2.0 * floor)
        );
        if let Some((process, address)) = &python {
            let theirs = microseconds_per_call((process.0.id(), *address), method, &[], 40).await;
            print!(
                "; Python {theirs:.0} us, {:.1}x ours (8x: {})",
                theirs / cost,
                verdict(theirs >= 8.0 * cost)
            );
        }
        println!(
            "; one GPU {:.0} us",
            microseconds_per_call(ours, method, &["3"], 20).await
        );
    }
    let (before, mut page) = (cpu_time(ours.0), Vec::new());
    for _ in 0..200 {
        let mut scrape = TcpStream::connect(metrics).unwrap();
        scrape.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
        page.clear();
        scrape.read_to_end(&mut page).unwrap();
    }
    println!(
        "/metrics     {} B, {:.0?} of CPU for a scrape on a new connection",
        page.len(),
        (cpu_time(ours.0) - before) / 200
    );
}
