//! What the agent costs NVIDIA's driver: the real NVML, over the stand-in driver, on eight H100s.

use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

use gputopo_tests::{Agent, Lines, Machine, Process, binary, h100s, topoctl_command};
use serde_json::{Value, json};

use crate::measure::*;

/// It covers each GPU's refreshes, the last of which comes 21 s after the first GPU's.
const WINDOW: Duration = Duration::from_secs(90);
const SECOND_US: u64 = 1_000_000;

pub fn run() {
    if std::env::var_os("GPUTOPO_REAL_NVML").is_none() {
        return println!("NOT RUN: GPUTOPO_REAL_NVML must name a folder with libnvidia-ml.so.1");
    }
    // They mostly wait, so they share the time.
    std::thread::scope(|scope| {
        scope.spawn(|| count_locks("unwatched", None, 32.0));
        scope.spawn(|| count_locks("at 10 Hz", Some("100ms"), 100.0));
        scope.spawn(watch_for_staleness);
    });
    time_dead_links("switched", &h100s(8));
    let gpu = |slot| json!({ "peers": (0..4).filter(|peer| *peer != slot).collect::<Vec<_>>() });
    time_dead_links("direct", &json!({ "gpus": (0..4).map(gpu).collect::<Vec<_>>() }));
    time_matrix();
}

fn on_real_nvml(machine: &Machine) -> Command {
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/standins/real-nvml"));
    command.env("GPUTOPO_STANDIN_DRIVER", binary("deps/libgputopo_standin_driver.so"));
    command.arg(machine.path("scenario.json")).arg(machine.path("controls.log"));
    command
}

fn start(scenario: &Value) -> Agent {
    let machine = Machine::default();
    machine.set(scenario);
    let mut command = on_real_nvml(&machine);
    command.arg(binary("topod-under-test")).args(["--log-level", "error", "--listen"]);
    command.arg(format!("unix:{}", machine.path("socket").display()));
    command.arg("--metrics-listen").arg(format!("unix:{}", machine.path("metrics").display()));
    let agent = Agent { process: Process::spawn(&mut command), machine };
    agent.wait_until_read();
    agent
}

fn now_us() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_micros() as u64
}

/// When each control that locks all GPUs was made, in order.
fn lock_times_us(machine: &Machine) -> Vec<u64> {
    let log = std::fs::read_to_string(machine.path("controls.log")).unwrap();
    let locking = log.lines().filter(|line| line.ends_with("lock=all"));
    let time = |line: &str| line.split_once("unix_us=")?.1.split(' ').next()?.parse().ok();
    let mut times: Vec<u64> = locking.filter_map(time).collect();
    times.sort();
    times
}

fn count_locks(name: &str, interval: Option<&str>, target: f64) {
    let agent = start(&h100s(8));
    let _subscriber = interval.map(|interval| {
        Lines::of(&format!("telemetry --interval {interval} --nodes {}", agent.address()))
    });
    let started_us = now_us();
    sleep(WINDOW);
    let mib: f64 = family(&agent.process).into_iter().map(resident_mib).sum();
    let all = lock_times_us(&agent.machine);
    let (at_start, later) = all.split_at(all.partition_point(|time| *time < started_us));
    let rate = later.len() as f64 / WINDOW.as_secs_f64();
    let in_the_second_from =
        |first: usize| later[first..].partition_point(|time| *time < later[first] + SECOND_US);
    let burst = (0..later.len()).map(in_the_second_from).max().unwrap_or(0);
    println!(
        "{name}: {rate:.1} locks of all GPUs a second ({target}: {}), at most {burst} in one (200: {}), {} at the start; with collectors {mib:.1} MiB (40: {})",
        verdict(rate <= target),
        verdict(burst <= 200),
        at_start.len(),
        verdict(mib < 40.0),
    );
}

fn watch_for_staleness() {
    let mut scenario = h100s(8);
    scenario["lock_microseconds"] = 2000.into();
    let agent = start(&scenario);
    let mut samples = Lines::of(&format!("telemetry --interval 100ms --nodes {}", agent.address()));
    let started = Instant::now();
    samples.until(|_| true);
    while started.elapsed() < WINDOW {
        samples.until(|_| true);
    }
    let freshness = samples.seen.iter().map(|sample| &sample["freshness"]);
    let stale = freshness.clone().filter(|freshness| freshness["stale"] == true).count();
    let ages = freshness.filter_map(|freshness| freshness["ageMs"].as_str()?.parse::<u64>().ok());
    println!(
        "each lock held for 2 ms, at 10 Hz: {stale} of {} samples stale (0: {}); the oldest reading was {} ms old",
        samples.seen.len(),
        verdict(stale == 0),
        ages.max().unwrap_or(0),
    );
}

fn time_dead_links(name: &str, healthy: &Value) {
    let agent = start(healthy);
    let mut watch = agent.watch();
    let mut random = fastrand::Rng::with_seed(1);
    let mut delays = Vec::new();
    for _ in 0..12 {
        sleep(Duration::from_millis(random.u64(..1000)));
        let mut broken = healthy.clone();
        broken["gpus"][random.usize(..4)]["down_links"] = json!([random.u32(..18)]);
        delays.push(time(|| {
            agent.machine.set(&broken);
            watch.until(|line| line["kind"] == "link-down")
        }));
        agent.machine.set(healthy);
        watch.until(|line| line["kind"] == "link-up");
    }
    let worst = *delays.iter().max().unwrap();
    println!(
        "from a {name} link's death to a watcher: median {:.0?}, worst {worst:.0?} (1 s: {})",
        median(delays),
        verdict(worst <= Duration::from_secs(1)),
    );
}

fn time_matrix() {
    let agent = start(&h100s(8));
    let mut matrix = topoctl_command(&format!("matrix --nodes {}", agent.address()));
    let ours = median((0..9).map(|_| cost(&mut matrix)).collect());
    for lock_microseconds in [0, 1000] {
        let machine = Machine::default();
        machine.set(&json!({ "gpus": h100s(8)["gpus"], "lock_microseconds": lock_microseconds }));
        // The clock starts inside the script, once it has set the stand-in up.
        let mut smi = on_real_nvml(&machine);
        smi.arg(std::env::current_exe().unwrap()).args(["measure", "nvidia-smi", "topo", "-m"]);
        let theirs = median((0..5).map(|_| printed_cost(&mut smi)).collect());
        let ratio = theirs.wall.as_secs_f64() / ours.wall.as_secs_f64();
        println!(
            "with each lock held for {lock_microseconds} µs: matrix {:.1?}, nvidia-smi topo -m {:.1?} and {} locks; {ratio:.0}x (10: {})",
            ours.wall,
            theirs.wall,
            lock_times_us(&machine).len() / 5,
            verdict(ratio >= 10.0),
        );
    }
}
