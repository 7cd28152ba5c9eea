//! Hardware states and kernel logs from public bug reports, played to a real agent.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use gputopo_shared::health::kernel_log::Logged;
use gputopo_tests::{Agent, Machine, PATIENCE, amd_board, eventually};
use serde_json::{Value, json};

use crate::{capture, read_json};

/// A sound state must stay sound for this long. It is more than any source waits between two reads.
const WATCH_TIME: Duration = Duration::from_secs(6);
const STATES_AT_ONCE: usize = 8;

/// The states that only a declaration tells from their look-alikes.
fn expectations_for(name: &str) -> &'static str {
    match name {
        "b200-fabric-mode-1-idle" => {
            "[findings]\nfabric-starting = 'ignore'\nfabric-stuck = 'ignore'"
        }
        "h100nvl-pair-all-links-down-at-boot" => {
            "[model.'NVIDIA H100 NVL']\nlinks = 12\nfindings.below-expectation = 'warn'"
        }
        _ => "[findings]",
    }
}

/// What the states that are written for NVIDIA's mock library come to on our stand-in.
fn standin_for_mock(state: &Value) -> Value {
    let edits = state["replace"].to_string();
    let mut gpu = match state["mock_nvml_profile"].as_str() {
        Some("t4") => {
            json!({ "name": "Tesla T4", "architecture": 6, "links": 0, "fabric": [0, 0, 0, 0, 0, 0] })
        }
        _ => json!({}),
    };
    if edits.contains("hw_power_brake_slowdown: true") {
        gpu["clock_event_reasons"] = 0x88.into();
    }
    if edits.contains("pending_retirement: true") {
        gpu["pending_pages"] = 1.into();
    }
    json!({ "gpus": [gpu] })
}

fn machine_for(state: &Value) -> Machine {
    let machine = if state["machine"].is_string() {
        amd_board::machine()
    } else if state["mock_nvml_profile"].is_string() {
        Machine::nvidia(&standin_for_mock(state))
    } else {
        Machine::nvidia(&state["standin_at_start"])
    };
    for (nic, files) in state["sys_class_infiniband_port_1"]
        .as_object()
        .into_iter()
        .flatten()
    {
        for (name, text) in files.as_object().unwrap() {
            machine.write(
                &format!("sys/class/infiniband/{nic}/ports/1/{name}"),
                text.as_str().unwrap(),
            );
        }
    }
    for (nic, function) in state["same_card"].as_array().into_iter().flatten().zip(0..) {
        let directory = format!("sys/devices/pci0000:f0/0000:f1:00.{function}");
        machine.write(&format!("{directory}/numa_node"), "0");
        machine.link(
            &format!("sys/class/infiniband/{}/device", nic.as_str().unwrap()),
            directory,
        );
    }
    machine
}

fn verdict(agent: &Agent) -> String {
    let worst = agent.findings().into_iter().next();
    worst.map_or("ok".into(), |finding| {
        finding.split(' ').nth(1).unwrap().into()
    })
}

fn play_what_follows(agent: &Agent, state: &Value) {
    if state["standin_then"].is_object() {
        agent.machine.set(&state["standin_then"]);
    }
    for (name, text) in state["then_write_on_gpu0"]
        .as_object()
        .into_iter()
        .flatten()
    {
        let gpu = amd_board::gpu_directory(amd_board::BUSES[0]);
        agent
            .machine
            .write(&format!("{gpu}/{name}"), text.as_str().unwrap());
    }
    if let Some(nic) = state["flap"].as_str() {
        let file = format!("sys/class/infiniband/{nic}/ports/1/state");
        for _ in 0..3 {
            agent.machine.write(&file, "1: DOWN");
            eventually("it is down", || agent.ctl("check").code == 1);
            agent.machine.write(&file, "4: ACTIVE");
            eventually("it is up", || agent.ctl("check").code == 0);
        }
    }
}

/// What is wrong with the agent's verdict, if anything is.
fn misjudgement(agent: &Agent, name: &str, expected: &Value) -> Option<String> {
    let mut right = vec![expected["verdict"].clone()];
    right.extend(
        expected["also_right"]
            .as_array()
            .cloned()
            .unwrap_or_default(),
    );
    std::thread::sleep(WATCH_TIME);
    let started = Instant::now();
    while !right.contains(&verdict(agent).into()) {
        if started.elapsed() > PATIENCE || expected["verdict"] == "ok" {
            return Some(format!(
                "{name}: expected {right:?}, got {:?}",
                agent.findings()
            ));
        }
        std::thread::sleep(Duration::from_millis(200));
    }
    println!("{name}: {}", verdict(agent));
    None
}

fn expected_files(folder: &str) -> Vec<PathBuf> {
    let files = std::fs::read_dir(capture(folder))
        .unwrap()
        .map(|file| file.unwrap().path());
    let mut files: Vec<PathBuf> = files
        .filter(|path| path.to_string_lossy().ends_with(".expected.json"))
        .collect();
    files.sort();
    assert!(!files.is_empty());
    files
}

fn name_of(expected_file: &Path) -> &str {
    expected_file
        .file_name()
        .unwrap()
        .to_str()
        .unwrap()
        .trim_end_matches(".expected.json")
}

fn assert_all_right(folder: &str, play: fn(&Path) -> Option<String>) {
    let mut wrong = Vec::new();
    for batch in expected_files(folder).chunks(STATES_AT_ONCE) {
        std::thread::scope(|scope| {
            let plays: Vec<_> = batch
                .iter()
                .map(|file| scope.spawn(move || play(file)))
                .collect();
            wrong.extend(plays.into_iter().filter_map(|play| play.join().unwrap()));
        });
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn every_state_gets_its_verdict() {
    assert_all_right("reports/scenario", |expected_file| {
        let name = name_of(expected_file);
        let state = read_json(expected_file.with_file_name(format!("{name}.json")));
        let machine = machine_for(&state);
        machine.write("expect.toml", expectations_for(name));
        let flag = format!("--expect {}", machine.path("expect.toml").display());
        let agent = Agent::start(machine, &flag);
        play_what_follows(&agent, &state);
        misjudgement(&agent, name, &read_json(expected_file.into()))
    });
}

/// The lines of a pasted log, without the time or the host that the logger put before each.
fn messages(expected_file: &Path) -> Vec<String> {
    let log = expected_file.with_file_name(format!("{}.log", name_of(expected_file)));
    let text = std::fs::read_to_string(log).unwrap();
    let lines = text.lines().map(|line| match line.strip_prefix('[') {
        Some(timed) => timed.split_once("] ").map_or(line, |(_, message)| message),
        None => line
            .split_once("kernel: ")
            .map_or(line, |(_, message)| message),
    });
    lines.map(String::from).collect()
}

#[test]
fn every_xid_of_a_log_is_read() {
    for expected_file in expected_files("reports/dmesg") {
        let mut found = BTreeMap::<String, u64>::new();
        for message in messages(&expected_file) {
            if let Some(Logged::Xid { gpu, xid }) = Logged::parse(&message) {
                *found.entry(format!("{gpu} {}", xid.code)).or_default() += 1;
            }
        }
        let mut expected = BTreeMap::new();
        for xid in read_json(expected_file.clone())["xids"].as_array().unwrap() {
            let key = format!("{}.0 {}", xid["pci"].as_str().unwrap(), xid["code"]);
            expected.insert(key, xid["lines"].as_u64().unwrap());
        }
        assert_eq!(found, expected, "{expected_file:?}");
    }
}

#[test]
fn every_log_gets_its_verdict() {
    assert_all_right("reports/dmesg", |expected_file| {
        let messages = messages(expected_file);
        let is_amd = messages.iter().any(|message| message.starts_with("amdgpu"));
        let machine = if is_amd {
            amd_board::machine()
        } else {
            Machine::board()
        };
        let own_address = if is_amd { "0000:0c:00" } else { "0000:1a:00" };
        for message in messages {
            // The log's GPUs are at other addresses than the machine's.
            let address = Logged::parse(&message).and_then(|logged| logged.gpu());
            machine.log(&match address {
                Some(address) => {
                    message.replace(address.to_string().trim_end_matches(".0"), own_address)
                }
                None => message,
            });
        }
        let agent = Agent::start(machine, "");
        misjudgement(
            &agent,
            name_of(expected_file),
            &read_json(expected_file.into()),
        )
    });
}
