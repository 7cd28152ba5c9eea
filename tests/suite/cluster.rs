//! Many nodes as one cluster, and nodes that misbehave.

use std::collections::HashSet;
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};

use gputopo_proto::v1::{Node, Snapshot};
use gputopo_tests::{
    Fleet, Output, Process, binary, reserved_address, run, topoctl, topoctl_command,
    with_descriptor_limit,
};
use serde_json::{Value, json};

use crate::Edited;

const EVERY_PRESET: &str =
    "hgx-h100=2,hgx-b200=1,gb200-nvl72=20,dgx1-v100=1,pcie-l40s=1,mi300x=1,ualoe-pod=2";

/// The path from a node's GPU 0 to a peer, and its rate in GB/s, from `matrix -o json`.
fn path_to(matrices: &Value, name: &str, peer: usize) -> String {
    let nodes = matrices["nodes"].as_array().unwrap();
    let node = nodes.iter().find(|node| node["name"] == name).unwrap();
    let path = node["matrix"][0][peer].as_str().unwrap();
    let bytes_per_second = node["bytesPerSecond"][0][peer].as_u64().unwrap();
    format!("{path} {}", bytes_per_second / 1_000_000_000)
}

#[test]
fn presets_have_their_shapes_and_distinct_uuids() {
    let fleet = Fleet::start(EVERY_PRESET);
    let snapshot: Snapshot = serde_json::from_str(&fleet.ctl("snapshot").stdout).unwrap();
    let entries = snapshot.nodes.into_iter();
    let nodes: Vec<Node> = entries.map(|entry| entry.node.unwrap()).collect();
    let gpus = nodes.iter().flat_map(|node| &node.devices);
    let uuids: HashSet<&String> = gpus.map(|gpu| &gpu.uuid).collect();
    assert_eq!(uuids.len(), 136);
    for node in &nodes {
        assert!(prost::Message::encoded_len(node) < 12_000);
    }

    let matrices = fleet.ctl("matrix -o json").json();
    for (name, peer, expected) in [
        ("hgx-h100-2", 7, "NV18 450"),
        ("hgx-b200-1", 1, "NV18 900"),
        ("dgx1-v100-1", 3, "NV2 50"),
        ("dgx1-v100-1", 7, "SYS 15"),
        ("pcie-l40s-1", 1, "PIX 31"),
        ("mi300x-1", 5, "XGMI1 64"),
        ("ualoe-pod-1", 1, "UALINK 100"),
    ] {
        assert_eq!(path_to(&matrices, name, peer), expected, "{name}");
    }
    // Both racks have the same clique id.
    let domains = fleet.ctl("domains -o json").json()["domains"].take();
    let mut sizes: Vec<usize> = domains
        .as_array()
        .unwrap()
        .iter()
        .map(|domain| domain["nodes"].as_array().unwrap().len())
        .collect();
    sizes.sort();
    assert_eq!(sizes, [2, 2, 18]);
    assert_eq!(fleet.ctl("check -o json").expect(0, "").findings(), [""; 0]);
}

#[test]
fn every_view_comes_in_every_format_live_and_from_a_snapshot() {
    let fleet = Fleet::start(EVERY_PRESET);
    let saved = Edited::from_text(fleet.ctl("snapshot").stdout);
    for command in [
        "status",
        "devices",
        "devices --nics",
        "devices --cuda",
        "links",
        "matrix",
        "gpc",
        "fabric",
        "domains",
        "interconnects",
        "place --gpus 3",
        "explain",
        "bind",
    ] {
        let selection = if command.starts_with("place") {
            ""
        } else {
            "--gpu 1,2"
        };
        for format in ["table", "csv"] {
            let arguments = format!("{command} -o {format} {selection}");
            let live = fleet.ctl(&arguments);
            let stored = saved.ctl(&arguments);
            assert!(
                live.code == 0
                    && live.stdout.lines().count() > 1
                    && !live.stdout.contains('\x1b')
                    && live.stderr.is_empty(),
                "{command}: {live:?}"
            );
            assert_eq!(live.stdout, stored.stdout, "{command}");
        }
        assert!(fleet.ctl(&format!("{command} -o json")).json().is_object());
    }
    fleet
        .ctl("devices --gpu 9")
        .expect(2, "no GPU matches --gpu 9");
}

// These are from HTTP/2.
const PREFACE_BYTES: usize = 24;
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const SETTINGS: u8 = 4;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;
const STATUS_200: u8 = 0x88;

/// A loopback server that answers every request with the same bytes. It gives its port.
fn babbler(reply: Vec<u8>) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            // The client may hang up at any point.
            let _ = answer(stream, &reply);
        }
    });
    port
}

fn answer(mut stream: TcpStream, reply: &[u8]) -> io::Result<u64> {
    // A reply that came before its request would fail for that reason, whatever it held.
    read_request(&mut stream)?;
    stream.write_all(reply)?;
    io::copy(&mut stream, &mut io::sink())
}

fn read_request(stream: &mut TcpStream) -> io::Result<()> {
    stream.read_exact(&mut [0; PREFACE_BYTES])?;
    loop {
        let mut header = [0; 9];
        stream.read_exact(&mut header)?;
        let [high, middle, low, kind, flags, ..] = header;
        let length = u32::from_be_bytes([0, high, middle, low]);
        stream.read_exact(&mut vec![0; length as usize])?;
        if kind == DATA && flags & END_STREAM != 0 {
            return Ok(());
        }
    }
}

fn frame(kind: u8, flags: u8, stream: u8, payload: &[u8]) -> Vec<u8> {
    let header = [0, 0, payload.len() as u8, kind, flags, 0, 0, 0, stream];
    [&header, payload].concat()
}

/// HTTP/2 that carries one gRPC message with this length and body.
fn grpc_reply(length: u32, body: &[u8]) -> Vec<u8> {
    let message = [&[0], &length.to_be_bytes()[..], body].concat();
    let trailers = b"\0\x0bgrpc-status\x010";
    [
        frame(SETTINGS, 0, 0, &[]),
        frame(HEADERS, END_HEADERS, 1, &[STATUS_200]),
        frame(DATA, 0, 1, &message),
        frame(HEADERS, END_HEADERS | END_STREAM, 1, trailers),
    ]
    .concat()
}

#[test]
fn a_bad_node_is_named_with_its_cause_and_costs_only_itself() {
    let fleet = Fleet::start("hgx-h100=2 --fault hgx-h100-2:silent");
    let closed_port = reserved_address().port();
    let cases = [
        ("dead", closed_port, "Connection refused"),
        ("mute", babbler(Vec::new()), "no answer in 3s"),
        (
            "web",
            babbler(b"HTTP/1.1 400 Bad Request\r\n\r\n".into()),
            "does not speak gRPC",
        ),
        ("huge", babbler(grpc_reply(1 << 30, &[])), "too large"),
        ("junk", babbler(grpc_reply(3, &[0xff; 3])), "garbled reply"),
        (
            "odd",
            babbler(grpc_reply(8, &[0x12, 6, 0x0a, 0, 0x12, 2, 0x08, 5])),
            "GPU 0 has index 5",
        ),
    ];
    let list = cases
        .map(|(name, port, _)| format!("{name}=127.0.0.1:{port}"))
        .join(",");
    let output = fleet
        .ctl(&format!("devices -o json --timeout 3s --nodes {list}"))
        .expect(3, "hgx-h100-2: no answer in 3s");
    let nodes = output.json()["nodes"].take();
    for (node, (name, _, cause)) in nodes.as_array().unwrap().iter().zip(cases) {
        assert!(
            node["name"] == name
                && node["devices"] == json!([])
                && node["error"].as_str().unwrap().contains(cause),
            "{node}"
        );
    }
    assert_eq!(nodes[6]["devices"].as_array().unwrap().len(), 8);
}

#[test]
fn more_nodes_than_descriptors_all_answer() {
    let fleet = Fleet::start("ualoe-pod=400");
    let status = topoctl_command(&format!("status --timeout 30s {}", fleet.nodes_flag()));
    run(&mut with_descriptor_limit(&status, 100)).expect(0, "400 nodes: 400 ok");
}

#[test]
fn an_agent_under_two_names_is_counted_once() {
    let fleet = Fleet::start("gb200-nvl72=1");
    let again = format!("--nodes again={}", fleet.targets()[0].address);
    fleet
        .ctl(&format!("status {again}"))
        .expect(0, "duplicate-node")
        .expect(0, "; 4 GPUs");
    fleet
        .ctl(&format!("place --gpus 5 {again}"))
        .expect(1, "no placement");
    fleet
        .ctl(&format!("place --gpus 4 --busy gb200-nvl72-1:0 {again}"))
        .expect(1, "no placement");
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    let fleet = Fleet::start("hgx-h100=50");
    for command in [
        "links --each",
        "devices -o json",
        "telemetry -o csv",
        "snapshot",
        "completions bash",
    ] {
        let mut process = Process::spawn(
            topoctl_command(&format!("{command} {}", fleet.nodes_flag()))
                .stdout(Stdio::piped())
                .stderr(Stdio::piped()),
        );
        drop(process.0.stdout.take());
        let errors = io::read_to_string(process.0.stderr.take().unwrap()).unwrap();
        assert_eq!(errors, "", "{command}");
        assert_eq!(process.exit_code(), Some(0), "{command}");
    }
}

fn simulate(arguments: &str) -> Output {
    run(Command::new(binary("topod-under-test"))
        .args(["simulate", "--nodes-file", "/nonexistent/n"])
        .args(arguments.split(' ')))
}

#[test]
fn bad_usage_names_its_cause() {
    topoctl("status --nodes n[1-999999999]").expect(2, "limit of 100000 nodes");
    topoctl("status --nodes @/nonexistent").expect(2, "/nonexistent");
    run(topoctl_command("status").env("TOPOCTL_TIMEOUT", "soon")).expect(2, "--timeout");
    simulate("--fleet h100=1").expect(2, "choose from hgx-h100");
    simulate("--fleet mi300x=1 --fault mi300x-2:silent").expect(2, "not in the fleet");
    simulate("--fleet pcie-l40s=1 --fault pcie-l40s-1:nvlink-down").expect(2, "no link to break");
}

fn status_when_unread(fleet: &Fleet, arguments: &str) -> Option<i32> {
    let (reader, writer) = io::pipe().unwrap();
    drop(reader);
    let mut command = topoctl_command(&format!("{arguments} {}", fleet.nodes_flag()));
    Process::spawn(command.stdout(writer)).exit_code()
}

#[test]
fn a_reader_that_goes_away_changes_no_verdict_and_ends_a_stream() {
    let fleet = Fleet::start("hgx-h100=2 --fault hgx-h100-2:nvlink-down");
    for arguments in [
        "check",
        "check -o json",
        "check -o hostlist",
        "place --gpus 99 -o json",
    ] {
        assert_eq!(
            status_when_unread(&fleet, arguments),
            Some(1),
            "{arguments}"
        );
    }
    assert_eq!(
        status_when_unread(&fleet, "devices --nodes unix:/nonexistent"),
        Some(3)
    );
    assert_eq!(status_when_unread(&fleet, "telemetry"), Some(0));
}
