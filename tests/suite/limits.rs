//! Past a limit the answer is a refusal, and other clients are still served.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::Command;

use gputopo_client::Connection;
use gputopo_proto::v1::gpu_topology_client::GpuTopologyClient;
use gputopo_proto::v1::{
    GetTopologyRequest, ListDevicesRequest, WatchTopologyRequest, WatchTopologyResponse,
};
use gputopo_tests::{
    Agent, Machine, PATIENCE, Process, binary, connect, eventually, eventually_async,
    patient_client, reserved_address, tls_flags, topoctl, with_descriptor_limit,
};
use serde_json::json;
use tonic::{Code, Response, Status, Streaming};

/// The limit on connections of an agent from [`spawn_with_few_descriptors`].
const MAX_CONNECTIONS: usize = 100;

/// The descriptors that an agent keeps for other things than connections.
const RESERVED_DESCRIPTORS: usize = 64;

/// The agent's default limit on streams is this many connections, each with all that it may have.
const FULL_CONNECTIONS: usize = 16;
const STREAMS_PER_CONNECTION: usize = 256;

const MIB: usize = 1 << 20;

fn spawn_with_few_descriptors(topod: &Command) -> Process {
    let limit = MAX_CONNECTIONS + RESERVED_DESCRIPTORS;
    Process::spawn(&mut with_descriptor_limit(topod, limit))
}

fn resident_mib(process: &Process) -> usize {
    let sizes = std::fs::read_to_string(format!("/proc/{}/statm", process.0.id())).unwrap();
    let pages: usize = sizes.split(' ').nth(1).unwrap().parse().unwrap();
    pages * rustix::param::page_size() / MIB
}

async fn watch(connection: Connection) -> Result<Streaming<WatchTopologyResponse>, Status> {
    let mut agent = GpuTopologyClient::new(connection);
    let reply = agent.watch_topology(WatchTopologyRequest::default()).await;
    reply.map(Response::into_inner)
}

fn connect_and_send(address: SocketAddr, opening: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect(address).unwrap();
    // The agent may have hung up already.
    let _ = stream.write_all(opening);
    stream
}

#[test]
fn idle_connections_half_handshakes_and_garbage_lock_nobody_out() {
    let machine = Machine::default();
    let certificates = machine.path("");
    topoctl(&format!("certs {}", certificates.display())).expect(0, "wrote");
    let address = reserved_address();
    let mut topod = Command::new(binary("topod-under-test"));
    topod
        .args(["--log-level", "error", "--listen", &address.to_string()])
        .args(tls_flags(&certificates, "agent").split(' '))
        .arg("--state-dir")
        .arg(machine.path("state"))
        .arg("--sysfs-root")
        .arg(machine.path("sys"));
    let agent = spawn_with_few_descriptors(&topod);
    let client_flags = tls_flags(&certificates, "client");
    let ping = format!("ping --timeout 8s --nodes {address} {client_flags}");
    eventually("it serves", || topoctl(&ping).code == 0);

    let mut idle = Vec::new();
    let mut half_handshakes = Vec::new();
    let mut garbage = Vec::new();
    for _ in 0..2 * MAX_CONNECTIONS {
        idle.push(connect_and_send(address, b""));
        half_handshakes.push(connect_and_send(address, b"\x16\x03\x01\x02\x00\x01"));
        garbage.push(connect_and_send(address, &[0xa5; 4096]));
    }
    topoctl(&ping).expect(0, "serving");
    assert!(agent.open_files() < 130, "{} files", agent.open_files());
    assert!(resident_mib(&agent) < 100, "{} MiB", resident_mib(&agent));

    // Nothing newer has pushed the last ones out, so it is the deadline that closes them.
    for mut stream in [idle.last().unwrap(), half_handshakes.last().unwrap()] {
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        assert_eq!(stream.read(&mut [0; 64]).unwrap(), 0);
    }
}

#[tokio::test]
async fn a_flood_of_streams_or_a_huge_request_is_refused() {
    let agent = Agent::start(Machine::default(), "");
    let address = agent.address().parse().unwrap();
    let mut streams = Vec::new();
    for _ in 0..FULL_CONNECTIONS {
        let connection = connect(&address).await;
        for _ in 0..STREAMS_PER_CONNECTION {
            streams.push(watch(connection.clone()).await.unwrap());
        }
    }
    let connection = connect(&address).await;
    let refusal = watch(connection.clone()).await.unwrap_err();
    assert_eq!(refusal.code(), Code::ResourceExhausted);

    let mut other = GpuTopologyClient::new(connection.clone());
    let devices = vec!["0".repeat(70_000)];
    let refusal = other.list_devices(ListDevicesRequest { devices }).await;
    assert_eq!(refusal.unwrap_err().code(), Code::OutOfRange);
    other.get_topology(GetTopologyRequest {}).await.unwrap();
    let mib = resident_mib(&agent.process);
    assert!(mib < 150, "{mib} MiB");

    drop(streams);
    eventually_async("a stream is admitted again", async || {
        watch(connection.clone()).await.is_ok()
    })
    .await;
}

#[tokio::test]
async fn a_caller_who_holds_every_connection_locks_nobody_out() {
    let machine = Machine::nvidia(&json!({ "gpus": [{ "lost": true }] }));
    let address = reserved_address();
    let mut topod = machine.topod();
    topod.args(["--listen", &address.to_string()]);
    let agent = Agent {
        process: spawn_with_few_descriptors(&topod),
        machine,
    };
    eventually("it serves", || agent.ctl("check").code == 1);

    let client = patient_client();
    let mut streams = Vec::new();
    for _ in 0..MAX_CONNECTIONS + 20 {
        if let Ok(stream) = client.call(&address.into(), watch).await {
            streams.push(stream);
        }
    }
    assert_eq!(streams.len(), MAX_CONNECTIONS);
    agent.ctl("check").expect(1, "gpu-lost");
}
