//! A year of jobs and faults.

use std::collections::BTreeSet;

use fastrand::Rng;
use gputopo_client::{Assessment, Client, Entry};
use gputopo_tests::Fleet;

use super::{GPUS_PER_NODE, GPUS_PER_RACK, NODES};

const HOURS: f64 = 348.0 * 24.0;
/// The counts of [`FAULT_KINDS`] are those of so many GPUs, over [`HOURS`].
const GPUS_BEHIND_THE_COUNTS: f64 = 3200.0;
/// The share of the GPUs that would be busy if no job were refused.
const LOAD: f64 = 0.85;
const MEAN_JOB_HOURS: f64 = 12.0;

/// A kind of fault in the InfiniteHBD trace (stepfun-ai, Apache-2.0), and how we simulate it.
struct FaultKind {
    simulated_as: &'static str,
    count: f64,
    median_hours: f64,
}

const fn kind(simulated_as: &'static str, count: f64, median_hours: f64) -> FaultKind {
    FaultKind {
        simulated_as,
        count,
        median_hours,
    }
}

/// The trace's four faults that show only under a test load are left out, for no policy can see them.
const FAULT_KINDS: [FaultKind; 13] = [
    kind("ecc-errors", 60.0, 3.2),
    kind("nic-down", 40.0, 47.0),
    kind("gpu-unreadable", 40.0, 0.3),
    // A tray's GPUs do not depend on PCIe. A slow link is the nearest warning that they can get.
    kind("link-slow", 25.0, 72.0),
    kind("xid", 11.0, 14.0),
    // A tray's NICs have no GIDs to lose, and a dead port has the same effect.
    kind("nic-down", 11.0, 0.8),
    kind("nic-slow", 10.0, 233.0),
    kind("stale", 9.0, 26.0),
    kind("nic-down", 8.0, 3.0),
    kind("gpu-lost", 6.0, 49.0),
    kind("gpu-throttled", 2.0, 2075.0),
    kind("nic-slow", 1.0, 18.0),
    kind("link-errors", 1.0, 72.0),
];

/// Each size is as likely as it is frequent here.
const JOB_GPUS: [u32; 20] = [
    1, 1, 1, 1, 2, 2, 3, 4, 4, 4, 8, 8, 12, 16, 16, 32, 64, 72, 72, 128,
];

pub struct Job {
    pub gpus: u32,
}

impl Job {
    /// Such a job runs in one rack or not at all, under every policy.
    pub fn needs_a_rack(&self) -> bool {
        self.gpus == GPUS_PER_RACK
    }
}

pub struct Fault {
    pub node: usize,
    simulated_as: &'static str,
}

/// Each holds the position of its job or its fault.
#[derive(Clone, Copy)]
pub enum Event {
    Start(usize),
    End(usize),
    Break(usize),
    Repair(usize),
}

struct Timed {
    hour: f64,
    event: Event,
}

pub struct Trace {
    pub jobs: Vec<Job>,
    pub faults: Vec<Fault>,
    /// In the order in which they happen.
    pub events: Vec<Event>,
}

fn exponential(random: &mut Rng, mean: f64) -> f64 {
    -mean * (1.0 - random.f64()).ln()
}

/// The hours of events that come at random, so far apart on average.
fn arrivals(random: &mut Rng, mean_hours_apart: f64) -> Vec<f64> {
    let mut hour = 0.0;
    let hours = std::iter::repeat_with(|| {
        hour += exponential(random, mean_hours_apart);
        hour
    });
    hours.take_while(|hour| *hour < HOURS).collect()
}

impl Trace {
    pub fn new(times_the_real_rate: f64) -> Self {
        let mut timed = Vec::new();
        let jobs = draw_jobs(&mut Rng::with_seed(1), &mut timed);
        let faults = draw_faults(&mut Rng::with_seed(2), times_the_real_rate, &mut timed);
        timed.sort_by(|one, other| one.hour.total_cmp(&other.hour));
        Self {
            jobs,
            faults,
            events: timed.iter().map(|timed| timed.event).collect(),
        }
    }

    /// For each fault, its node as a simulated agent with that fault describes it.
    pub async fn broken_nodes(&self) -> Vec<Entry> {
        let mut entries = vec![None; self.faults.len()];
        let kinds = BTreeSet::from_iter(self.faults.iter().map(|fault| fault.simulated_as));
        for kind in kinds {
            let of_kind = self
                .faults
                .iter()
                .filter(|fault| fault.simulated_as == kind);
            let nodes = broken_by(kind, &of_kind.map(|fault| fault.node).collect()).await;
            for (fault, entry) in self.faults.iter().zip(&mut entries) {
                if fault.simulated_as == kind {
                    *entry = Some(nodes[fault.node].clone());
                }
            }
        }
        entries.into_iter().flatten().collect()
    }
}

fn gpu_count() -> f64 {
    NODES as f64 * f64::from(GPUS_PER_NODE)
}

fn draw_jobs(random: &mut Rng, timed: &mut Vec<Timed>) -> Vec<Job> {
    let mean_gpus = f64::from(JOB_GPUS.iter().sum::<u32>()) / JOB_GPUS.len() as f64;
    let hours_apart = mean_gpus * MEAN_JOB_HOURS / (LOAD * gpu_count());
    let mut jobs = Vec::new();
    for hour in arrivals(random, hours_apart) {
        let event = Event::Start(jobs.len());
        timed.push(Timed { hour, event });
        timed.push(Timed {
            hour: hour + exponential(random, MEAN_JOB_HOURS),
            event: Event::End(jobs.len()),
        });
        let gpus = JOB_GPUS[random.usize(..JOB_GPUS.len())];
        jobs.push(Job { gpus });
    }
    jobs
}

/// A node has one fault at a time.
fn draw_faults(random: &mut Rng, times_the_real_rate: f64, timed: &mut Vec<Timed>) -> Vec<Fault> {
    let mut outages: Vec<Vec<std::ops::Range<f64>>> = vec![Vec::new(); NODES];
    let mut faults = Vec::new();
    for kind in &FAULT_KINDS {
        let count = kind.count * times_the_real_rate * gpu_count() / GPUS_BEHIND_THE_COUNTS;
        for hour in arrivals(random, HOURS / count) {
            let end = hour + exponential(random, kind.median_hours / std::f64::consts::LN_2);
            let mut nodes = std::iter::repeat_with(|| random.usize(..NODES)).take(NODES);
            let Some(node) = nodes.find(|node| {
                (outages[*node].iter()).all(|outage| end < outage.start || outage.end < hour)
            }) else {
                continue;
            };
            outages[node].push(hour..end);
            let event = Event::Break(faults.len());
            timed.push(Timed { hour, event });
            let event = Event::Repair(faults.len());
            timed.push(Timed { hour: end, event });
            let simulated_as = kind.simulated_as;
            faults.push(Fault { node, simulated_as });
        }
    }
    faults
}

pub async fn sound_nodes() -> Vec<Entry> {
    let fleet = Fleet::start(&format!("gb200-nvl72={NODES}"));
    Client::default()
        .fetch(fleet.targets())
        .await
        .entries()
        .into()
}

/// All the nodes, once each of `faulty` shows the fault.
async fn broken_by(kind: &str, faulty: &BTreeSet<usize>) -> Vec<Entry> {
    let faults: Vec<String> = faulty
        .iter()
        .map(|node| {
            format!(
                "gb200-nvl72-{}:{kind}:{}",
                node + 1,
                *node as u32 % GPUS_PER_NODE
            )
        })
        .collect();
    let fleet = Fleet::start(&format!("gb200-nvl72={NODES} --fault {}", faults.join(",")));
    for _ in 0..60 {
        let cluster = Client::default().fetch(fleet.targets()).await;
        let assessment = Assessment::new(&cluster);
        let findings = assessment.report().findings.iter();
        let nodes = findings
            .filter(|finding| finding.code == kind)
            .map(|finding| &finding.node);
        if BTreeSet::from_iter(nodes).len() == faulty.len() {
            return cluster.entries().into();
        }
        tokio::time::sleep(std::time::Duration::from_millis(500)).await;
    }
    panic!("the fault {kind} did not show");
}
