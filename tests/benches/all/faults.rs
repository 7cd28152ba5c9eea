//! How soon a fault reaches a watching client, and what a storm in the kernel's log costs.

use std::thread::sleep;
use std::time::{Duration, Instant};

use gputopo_tests::board::{port_file, xid_line};
use gputopo_tests::{Agent, Lines, Machine, h100s};
use serde_json::json;

use crate::measure::{cpu_time, family, median, resident_mib, verdict};

const TRIES: u32 = 16;
const STORM_LINES: u32 = 100_000;
const IDLE_TIME: Duration = Duration::from_secs(30);

pub fn run() {
    let agent = Agent::start(Machine::board(), "");
    measure_idling(&agent);
    let mut watch = agent.watch();
    time_logged_xids(&agent, &mut watch);
    time_dead_ports(&agent, &mut watch);
    time_slowdown(&agent, &mut watch);
    measure_storm();
}

fn total_cpu(agent: &Agent) -> Duration {
    family(&agent.process).into_iter().map(cpu_time).sum()
}

fn measure_idling(agent: &Agent) {
    let before = total_cpu(agent);
    sleep(IDLE_TIME);
    let percent = 100.0 * (total_cpu(agent) - before).as_secs_f64() / IDLE_TIME.as_secs_f64();
    let own_mib = resident_mib(agent.process.0.id());
    let all_mib: f64 = family(&agent.process).into_iter().map(resident_mib).sum();
    println!(
        "idle, with 8 NICs: {own_mib:.1} MiB (12: {}); with collectors {all_mib:.1} MiB and {percent:.2}% of a core (1: {})",
        verdict(own_mib < 12.0),
        verdict(percent < 1.0),
    );
}

/// The time from a fault, at a random moment between two polls, to the line of `watch` that holds `text`.
fn time_until(watch: &mut Lines, text: &str, strike: impl FnOnce()) -> Duration {
    sleep(Duration::from_millis(fastrand::u64(..2000)));
    let started = Instant::now();
    strike();
    watch.until(|line| {
        line["message"]
            .as_str()
            .is_some_and(|message| message.contains(text))
    });
    started.elapsed()
}

fn print_delays(what: &str, delays: Vec<Duration>, target: Duration) {
    let worst = delays.iter().copied().max().unwrap_or_default();
    let count = delays.len();
    println!(
        "{what}: median {:.0?}, worst {worst:.0?} of {count} ({target:?}: {})",
        median(delays),
        verdict(worst <= target)
    );
}

fn time_logged_xids(agent: &Agent, watch: &mut Lines) {
    let mut delays = Vec::new();
    for number in 0..TRIES {
        let code = 119 + number / 8;
        let line = xid_line(number % 8, code, "Timeout");
        delays.push(time_until(
            watch,
            &format!("xid raised: Xid {code}"),
            || agent.machine.log(&line),
        ));
    }
    print_delays(
        "a logged Xid to its finding at a watcher",
        delays,
        Duration::from_secs(1),
    );
}

fn time_dead_ports(agent: &Agent, watch: &mut Lines) {
    let mut delays = Vec::new();
    for number in 0..TRIES {
        let file = port_file(number % 8, "state");
        delays.push(time_until(watch, "nic-down raised", || {
            agent.machine.write(&file, "1: DOWN")
        }));
        agent.machine.write(&file, "4: ACTIVE");
        watch.until(|line| line["message"] == "nic-down cleared");
    }
    print_delays("a dead NIC port", delays, Duration::from_secs(3));
}

fn time_slowdown(agent: &Agent, watch: &mut Lines) {
    let mut scenario = h100s(8);
    let mut delays = Vec::new();
    for gpu in 0..3 {
        scenario["gpus"][gpu]["clock_event_reasons"] = json!(0x48);
        delays.push(time_until(watch, "gpu-throttled raised", || {
            agent.machine.set(&scenario)
        }));
    }
    print_delays("a GPU that overheats", delays, Duration::from_secs(15));
}

fn peak_mib(process: u32) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    let line = status
        .lines()
        .find(|line| line.starts_with("VmHWM"))
        .unwrap();
    line.split_whitespace()
        .nth(1)
        .unwrap()
        .parse::<f64>()
        .unwrap()
        / 1024.0
}

/// One line for each GPU is fatal, and the others are spread over 2,000 different warnings.
fn measure_storm() {
    let agent = Agent::start(Machine::board(), "");
    let mut watch = agent.watch();
    let spacing = STORM_LINES / 8;
    let lines = (1..=STORM_LINES).map(|number| match number % spacing {
        0 => xid_line(number / spacing - 1, 79, "GPU has fallen off the bus."),
        _ => xid_line(
            fastrand::u32(..8),
            1000 + fastrand::u32(..250),
            "pid=7, name=train, something new",
        ),
    });
    let lines: Vec<String> = lines.collect();
    let before_mib = peak_mib(agent.process.0.id());
    let started = Instant::now();
    agent.machine.log_all(lines);
    watch.until(|line| line["gpu"] == 7 && line["event"]["finding"]["xid"] == 79);
    let time = started.elapsed();
    let failed = agent.findings().remove(0);
    println!(
        "a storm of {STORM_LINES} lines: read in {time:.0?}; peak memory {before_mib:.1} to {:.1} MiB; no fatal line lost: {}",
        peak_mib(agent.process.0.id()),
        verdict(failed == "n fail xid [0,1,2,3,4,5,6,7]"),
    );
}
