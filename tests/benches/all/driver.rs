//! What the agent costs NVIDIA's driver: the real NVML, over the stand-in driver, on eight H100s.

use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

use gputopo_tests::{Agent, Lines, Machine, Process, binary, h100s, mesh_of_four, topoctl_command};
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
    std::thread::scope(|scope| {
        for interval in [None, Some("100ms")] {
            scope.spawn(move || time_dead_links("switched", &h100s(8), interval));
            scope.spawn(move || time_dead_links("direct", &mesh_of_four(), interval));
        }
    });
    time_matrix();
}

fn on_real_nvml(machine: &Machine) -> Command {
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/standins/real-nvml"));
    command.env(
        "GPUTOPO_STANDIN_DRIVER",
        binary("deps/libgputopo_standin_driver.so"),
    );
    command
        .arg(machine.path("scenario.json"))
        .arg(machine.path("controls.log"));
    command
}

fn start(scenario: &Value) -> Agent {
    let machine = Machine::default();
    machine.set(scenario);
    let mut command = on_real_nvml(&machine);
    command
        .arg(binary("topod-under-test"))
        .args(["--log-level", "error", "--listen"]);
    command.arg(format!("unix:{}", machine.path("socket").display()));
    command
        .arg("--metrics-listen")
        .arg(format!("unix:{}", machine.path("metrics").display()));
    let agent = Agent {
        process: Process::spawn(&mut command),
        machine,
    };
    agent.wait_until_read();
    agent
}

fn subscribe(agent: &Agent, interval: &str) -> Lines {
    Lines::of(&format!(
        "telemetry --interval {interval} --nodes {}",
        agent.address()
    ))
}

fn now_us() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_micros() as u64
}

/// When each control that locks all GPUs was made, in order.
fn lock_times_us(machine: &Machine) -> Vec<u64> {
    let log = std::fs::read_to_string(machine.path("controls.log")).unwrap();
    let locking = log.lines().filter(|line| line.ends_with("lock=all"));
    let time = |line: &str| {
        line.split_once("unix_us=")?
            .1
            .split(' ')
            .next()?
            .parse()
            .ok()
    };
    let mut times: Vec<u64> = locking.filter_map(time).collect();
    times.sort();
    times
}

/// The agent's and its collectors', by a field of `smaps`. The stand-in's own pages are not ours.
fn memory_mib(agent: &Agent, field: &str) -> f64 {
    let mut total_kib = 0.0;
    for process in family(&agent.process) {
        let mappings =
            std::fs::read_to_string(format!("/proc/{process}/smaps")).unwrap_or_default();
        let mut is_stand_in = false;
        for line in mappings.lines() {
            let mut words = line.split_whitespace();
            match words.next() {
                Some(name) if name == field && !is_stand_in => {
                    total_kib += words.next().unwrap().parse::<f64>().unwrap()
                }
                Some(name) if !name.ends_with(':') => {
                    is_stand_in = line.contains("gputopo_standin")
                }
                _ => {}
            }
        }
    }
    total_kib / 1024.0
}

fn count_locks(name: &str, interval: Option<&str>, target: f64) {
    let agent = start(&h100s(8));
    let _subscriber = interval.map(|interval| subscribe(&agent, interval));
    let started_us = now_us();
    sleep(WINDOW);
    // A collector that looks for another vendor's driver comes and goes within a moment.
    let mut totals_mib = Vec::new();
    for _ in 0..5 {
        totals_mib.push(memory_mib(&agent, "Rss:"));
        sleep(Duration::from_millis(130));
    }
    let mib = median(totals_mib);
    let all = lock_times_us(&agent.machine);
    let (at_start, later) = all.split_at(all.partition_point(|time| *time < started_us));
    let rate = later.len() as f64 * SECOND_US as f64 / (now_us() - started_us) as f64;
    let in_the_second_from =
        |first: usize| later[first..].partition_point(|time| *time < later[first] + SECOND_US);
    let burst = (0..later.len()).map(in_the_second_from).max().unwrap_or(0);
    println!(
        "{name}: {rate:.1} locks of all GPUs a second ({target}: {}), at most {burst} in one (200: {}), {} at the start; with collectors {mib:.1} MiB resident (40: {}), of which {:.1} MiB are theirs alone",
        verdict(rate <= target),
        verdict(burst <= 200),
        at_start.len(),
        verdict(mib < 40.0),
        memory_mib(&agent, "Anonymous:"),
    );
}

fn watch_for_staleness() {
    let mut scenario = h100s(8);
    scenario["lock_microseconds"] = 2000.into();
    let agent = start(&scenario);
    let mut samples = subscribe(&agent, "100ms");
    let started = Instant::now();
    samples.until(|_| true);
    while started.elapsed() < WINDOW {
        samples.until(|_| true);
    }
    let freshness = samples.seen.iter().map(|sample| &sample["freshness"]);
    let stale = freshness
        .clone()
        .filter(|freshness| freshness["stale"] == true)
        .count();
    let ages = freshness.filter_map(|freshness| freshness["ageMs"].as_str()?.parse::<u64>().ok());
    println!(
        "each lock held for 2 ms, at 10 Hz: {stale} of {} samples stale (0: {}); the oldest reading was {} ms old",
        samples.seen.len(),
        verdict(stale == 0),
        ages.max().unwrap_or(0),
    );
}

fn time_dead_links(name: &str, healthy: &Value, interval: Option<&str>) {
    let agent = start(healthy);
    let _subscriber = interval.map(|interval| subscribe(&agent, interval));
    let mut watch = agent.watch();
    let mut random = fastrand::Rng::with_seed(1);
    let mut delays = Vec::new();
    for _ in 0..25 {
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
        "from a {name} link's death to a watcher, sampled each {}: median {:.0?}, worst {worst:.0?} (1 s: {})",
        interval.unwrap_or("1s"),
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
        smi.arg(std::env::current_exe().unwrap())
            .args(["measure", "nvidia-smi", "topo", "-m"]);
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
