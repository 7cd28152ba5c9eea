//! Many nodes as one cluster, and nodes that misbehave.

use std::collections::HashSet;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::process::{Command, Stdio};

use gputopo_proto::v1::Snapshot;
use gputopo_tests::{Fleet, Process, binary, run, topoctl, topoctl_command};
use serde_json::json;

use crate::Edited;

const EVERY_PRESET: &str =
    "hgx-h100=2,hgx-b200=1,gb200-nvl72=20,dgx1-v100=1,pcie-l40s=1,mi300x=1,ualoe-pod=2";

#[test]
fn presets_have_their_shapes_and_distinct_uuids() {
    let fleet = Fleet::start(EVERY_PRESET);
    let snapshot: Snapshot = serde_json::from_str(&fleet.ctl("snapshot").stdout).unwrap();
    let nodes = || {
        snapshot
            .nodes
            .iter()
            .map(|entry| entry.node.as_ref().unwrap())
    };
    assert_eq!(
        nodes()
            .flat_map(|node| &node.devices)
            .map(|gpu| &gpu.uuid)
            .collect::<HashSet<_>>()
            .len(),
        136
    );
    assert!(nodes().all(|node| prost::Message::encoded_len(node) < 12_000));

    let matrices = fleet.ctl("matrix -o json").json();
    let pair = |name: &str, peer: usize| {
        let node = matrices["nodes"]
            .as_array()
            .unwrap()
            .iter()
            .find(|node| node["name"] == name)
            .unwrap();
        format!(
            "{} {}",
            node["matrix"][0][peer].as_str().unwrap(),
            node["bytesPerSecond"][0][peer].as_u64().unwrap() / 1_000_000_000
        )
    };
    let pairs = [
        ("hgx-h100-2", 7),
        ("hgx-b200-1", 1),
        ("dgx1-v100-1", 3),
        ("dgx1-v100-1", 7),
        ("pcie-l40s-1", 1),
        ("mi300x-1", 5),
        ("ualoe-pod-1", 1),
    ];
    assert_eq!(
        pairs.map(|(name, peer)| pair(name, peer)),
        [
            "NV18 450",
            "NV18 900",
            "NV2 50",
            "SYS 15",
            "PIX 31",
            "XGMI1 64",
            "UALINK 100"
        ]
    );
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
        for format in ["table", "csv"] {
            let arguments = format!(
                "{command} -o {format} {}",
                if command.starts_with("place") {
                    ""
                } else {
                    "--gpu 1,2"
                }
            );
            let (live, stored) = (fleet.ctl(&arguments), saved.ctl(&arguments));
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

/// A loopback server that answers every connection with the same bytes.
fn babbler(reply: Vec<u8>) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            std::thread::sleep(std::time::Duration::from_millis(100));
            let _ = (
                stream.write_all(&reply),
                stream.read_to_end(&mut Vec::new()),
            );
        }
    });
    port
}

/// HTTP/2 that carries one gRPC message with this length and body.
fn grpc_reply(length: u32, body: &[u8]) -> Vec<u8> {
    let frame = |kind: u8, flags: u8, stream: u8, payload: &[u8]| {
        [
            &[0, 0, payload.len() as u8, kind, flags, 0, 0, 0, stream],
            payload,
        ]
        .concat()
    };
    let data = [&[0], &length.to_be_bytes()[..], body].concat();
    [
        frame(4, 0, 0, &[]),
        frame(1, 4, 1, &[0x88]),
        frame(0, 0, 1, &data),
        frame(1, 5, 1, b"\0\x0bgrpc-status\x010"),
    ]
    .concat()
}

#[test]
fn a_bad_node_is_named_with_its_cause_and_costs_only_itself() {
    let fleet = Fleet::start("hgx-h100=2 --fault hgx-h100-2:silent");
    let closed_port = gputopo_tests::reserved_address().port();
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
    let script = format!(
        "ulimit -n 100; exec {} status --timeout 30s {}",
        binary("topoctl-under-test").display(),
        fleet.nodes_flag()
    );
    run(Command::new("sh").args(["-c", &script])).expect(0, "400 nodes: 400 ok");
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
        let errors = std::io::read_to_string(process.0.stderr.take().unwrap()).unwrap();
        assert_eq!(
            (process.exit_code(), errors.as_str()),
            (Some(0), ""),
            "{command}"
        );
    }
}

#[test]
fn bad_usage_names_its_cause() {
    topoctl("status --nodes n[1-999999999]").expect(2, "limit of 100000 nodes");
    topoctl("status --nodes @/nonexistent").expect(2, "/nonexistent");
    run(topoctl_command("status").env("TOPOCTL_TIMEOUT", "soon")).expect(2, "--timeout");
    let simulate = |arguments: &str| {
        run(Command::new(binary("topod-under-test"))
            .args(["simulate", "--nodes-file", "/nonexistent/n"])
            .args(arguments.split(' ')))
    };
    simulate("--fleet h100=1").expect(2, "choose from hgx-h100");
    simulate("--fleet mi300x=1 --fault mi300x-2:silent").expect(2, "not in the fleet");
    simulate("--fleet pcie-l40s=1 --fault pcie-l40s-1:nvlink-down").expect(2, "no link to break");
}

#[test]
fn a_reader_that_goes_away_changes_no_verdict_and_ends_a_stream() {
    let fleet = Fleet::start("hgx-h100=2 --fault hgx-h100-2:nvlink-down");
    let status_when_unread = |arguments: &str| {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command =
            gputopo_tests::topoctl_command(&format!("{arguments} {}", fleet.nodes_flag()));
        gputopo_tests::Process::spawn(command.stdout(writer)).exit_code()
    };
    for arguments in [
        "check",
        "check -o json",
        "check -o hostlist",
        "place --gpus 99 -o json",
    ] {
        assert_eq!(status_when_unread(arguments), Some(1), "{arguments}");
    }
    assert_eq!(
        status_when_unread("devices --nodes unix:/nonexistent"),
        Some(3)
    );
    assert_eq!(status_when_unread("telemetry"), Some(0));
}
