//! Past a limit the answer is a refusal, and other clients are still served.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::Duration;

use gputopo_client::Client;
use gputopo_proto::v1::{gpu_topology_client::GpuTopologyClient, *};
use gputopo_tests::{
    Agent, Machine, Process, binary, eventually, reserved_address, tls_flags, topoctl,
};

fn resident_mib(process: &Process) -> usize {
    let pages = std::fs::read_to_string(format!("/proc/{}/statm", process.0.id())).unwrap();
    (pages.split(' ').nth(1).unwrap().parse::<usize>().unwrap() * rustix::param::page_size()) >> 20
}

#[test]
fn idle_connections_half_handshakes_and_garbage_lock_nobody_out() {
    let machine = Machine::default();
    topoctl(&format!("certs {}", machine.path("").display()));
    let address = reserved_address();
    // With this few descriptors, the limit on connections is 100.
    let flags = format!(
        "--log-level error --sysfs-root {} --listen {address} {}",
        machine.path("sys").display(),
        tls_flags(&machine.path(""), "agent")
    );
    let agent = Process::spawn(Command::new("sh").args([
        "-c",
        &format!(
            "ulimit -n 164; exec {} {flags}",
            binary("topod-under-test").display()
        ),
    ]));
    let ping = || {
        topoctl(&format!(
            "ping --timeout 8s --nodes {address} {}",
            tls_flags(&machine.path(""), "client")
        ))
    };
    eventually("it serves", || ping().code == 0);

    let openings: [&[u8]; 3] = [b"", b"\x16\x03\x01\x02\x00\x01", &[0xa5; 4096]];
    let connect = |number: usize| {
        let mut stream = TcpStream::connect(address).unwrap();
        let _ = stream.write_all(openings[number % 3]);
        stream
    };
    let mut pests: Vec<TcpStream> = (0..600).map(connect).collect();
    ping().expect(0, "serving");
    assert!(agent.open_files() < 130 && resident_mib(&agent) < 100);
    // The last idle one and the last half handshake are closed by the deadline.
    for pest in &mut pests[597..599] {
        pest.set_read_timeout(Some(Duration::from_secs(40)))
            .unwrap();
        assert_eq!(pest.read(&mut [0; 64]).unwrap(), 0);
    }
}

#[tokio::test]
async fn a_flood_of_streams_or_a_huge_request_is_refused() {
    let agent = Agent::start(Machine::default(), "");
    let (client, address) = (Client::default(), agent.address().parse().unwrap());
    let connect = || async {
        GpuTopologyClient::new(
            client
                .call(&address, |connection| async { Ok(connection) })
                .await
                .unwrap(),
        )
    };
    let mut streams = Vec::new();
    for _ in 0..16 {
        let mut connection = connect().await;
        for _ in 0..256 {
            streams.push(
                connection
                    .watch_topology(WatchTopologyRequest::default())
                    .await
                    .unwrap(),
            );
        }
    }
    let mut other = connect().await;
    assert_eq!(
        other
            .watch_topology(WatchTopologyRequest::default())
            .await
            .unwrap_err()
            .code(),
        tonic::Code::ResourceExhausted
    );
    assert_eq!(
        other
            .list_devices(ListDevicesRequest {
                devices: vec!["0".repeat(70_000)]
            })
            .await
            .unwrap_err()
            .code(),
        tonic::Code::OutOfRange
    );
    assert!(
        other.get_topology(GetTopologyRequest {}).await.is_ok()
            && resident_mib(&agent.process) < 150
    );
    drop(streams);
    let place_is_free = async {
        while other
            .watch_topology(WatchTopologyRequest::default())
            .await
            .is_err()
        {}
    };
    tokio::time::timeout(Duration::from_secs(40), place_is_free)
        .await
        .unwrap();
}

#[tokio::test]
async fn a_caller_who_holds_every_connection_locks_nobody_out() {
    let machine = Machine::nvidia(&serde_json::json!({ "gpus": [{ "lost": true }] }));
    let address = reserved_address();
    let mut topod = machine.topod();
    // With this few descriptors, the limit on connections is 100.
    let mut limited = Command::new("sh");
    limited
        .args(["-c", "ulimit -n 164; exec \"$0\" \"$@\""])
        .arg(topod.get_program());
    limited.args(topod.args(["--listen", &address.to_string()]).get_args());
    limited.envs(
        topod
            .get_envs()
            .filter_map(|(name, value)| Some((name, value?))),
    );
    let agent = Agent {
        process: Process::spawn(&mut limited),
        machine,
    };
    eventually("it serves", || agent.ctl("check").code == 1);

    let client = Client::new(gputopo_client::Options {
        timeout: Duration::from_secs(20),
        ..Default::default()
    });
    let address = address.to_string().parse().unwrap();
    let mut streams = Vec::new();
    for _ in 0..120 {
        let watch = client.call(&address, |connection| async {
            GpuTopologyClient::new(connection)
                .watch_topology(WatchTopologyRequest::default())
                .await
        });
        streams.extend(watch.await);
    }
    assert_eq!(streams.len(), 100);
    agent.ctl("check").expect(1, "gpu-lost");
}
