//! Time, CPU and memory.

use std::fmt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use gputopo_tests::Process;

/// Of all its living threads.
pub fn cpu_time(process: u32) -> Duration {
    let of_thread = |thread: std::fs::DirEntry| {
        std::fs::read_to_string(thread.path().join("schedstat"))
            .ok()?
            .split(' ')
            .next()?
            .parse::<u64>()
            .ok()
    };
    Duration::from_nanos(
        std::fs::read_dir(format!("/proc/{process}/task"))
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(of_thread)
            .sum(),
    )
}

pub fn resident_mib(process: u32) -> f64 {
    memory_mib(process, "VmRSS:")
}

/// The most that has ever been resident.
pub fn peak_mib(process: u32) -> f64 {
    memory_mib(process, "VmHWM:")
}

fn memory_mib(process: u32, key: &str) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap_or_default();
    status
        .lines()
        .find_map(|line| {
            line.strip_prefix(key)?
                .trim_end_matches("kB")
                .trim()
                .parse::<f64>()
                .ok()
        })
        .unwrap_or(0.0)
        / 1024.0
}

/// A process and its children.
pub fn family(process: &Process) -> Vec<u32> {
    [vec![process.0.id()], process.children()].concat()
}

pub fn median<T: PartialOrd + Copy>(mut values: Vec<T>) -> T {
    values.sort_by(|a, b| a.partial_cmp(b).unwrap());
    values[values.len() / 2]
}

pub fn time<T>(work: impl FnOnce() -> T) -> Duration {
    let started = Instant::now();
    std::hint::black_box(work());
    started.elapsed()
}

pub fn verdict(is_met: bool) -> &'static str {
    if is_met { "met" } else { "MISSED" }
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub struct Cost {
    pub wall: Duration,
    pub cpu: Duration,
    pub peak_mib: f64,
}

impl fmt::Display for Cost {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(
            out,
            "{:>8.1} ms {:>8.1} ms CPU {:>5.0} MiB",
            self.wall.as_secs_f64() * 1e3,
            self.cpu.as_secs_f64() * 1e3,
            self.peak_mib
        )
    }
}

/// Runs a command from a fresh, small process: Linux counts a parent's memory in its child's peak.
pub fn cost(command: &mut Command) -> Cost {
    let mut measurer = Command::new(std::env::current_exe().unwrap());
    printed_cost(
        measurer
            .arg("measure")
            .arg(command.get_program())
            .args(command.get_args()),
    )
}

/// Runs a command that ends in `print_cost`, and reads what that prints.
pub fn printed_cost(measurer: &mut Command) -> Cost {
    let output = gputopo_tests::run(measurer);
    let (wall, cpu, peak_mib) = serde_json::from_value(output.expect(0, "").json()).unwrap();
    Cost {
        wall,
        cpu,
        peak_mib,
    }
}

/// Runs a command with its output thrown away, and prints what it cost.
#[allow(unsafe_code, clippy::zombie_processes)]
pub fn print_cost(command: &mut Command) {
    let started = Instant::now();
    let child = command
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    // SAFETY: `rusage` is plain data, and both pointers lead to locals.
    let (status, usage) = unsafe {
        let (mut status, mut usage) = (0, std::mem::zeroed::<libc::rusage>());
        libc::wait4(child.id() as i32, &mut status, 0, &mut usage);
        (status, usage)
    };
    assert!(
        libc::WIFEXITED(status) && matches!(libc::WEXITSTATUS(status), 0 | 1 | 3),
        "{command:?} failed"
    );
    let cpu: Duration = [usage.ru_utime, usage.ru_stime]
        .map(|time| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000))
        .into_iter()
        .sum();
    println!(
        "{}",
        serde_json::json!([started.elapsed(), cpu, usage.ru_maxrss as f64 / 1024.0])
    );
}
