//! How good placements are: a year of jobs on 20 racks that break and are repaired.

mod policy;
mod slurm;
mod trace;

use std::sync::Arc;

use gputopo_client::place::Placer;
use gputopo_client::{Cluster, Entry, GpuSet, Groups};

use crate::measure::verdict;
use policy::{Policy, Share, State};
use slurm::Sample;
use trace::{Event, Job, Trace};

const RACKS: usize = 20;
const NODES_PER_RACK: usize = 18;
const NODES: usize = RACKS * NODES_PER_RACK;
const GPUS_PER_NODE: u32 = 4;
const GPUS_PER_RACK: u32 = NODES_PER_RACK as u32 * GPUS_PER_NODE;

/// Slurm is asked about one in so many of the jobs that span nodes.
const JOBS_PER_SAMPLE: usize = 25;

/// What went wrong under one policy.
#[derive(Default)]
struct Tally {
    placed: u32,
    on_a_faulty_part: u32,
    spanning_needlessly: u32,
    rack_sized_refused: u32,
    others_refused: u32,
}

impl Tally {
    fn is_at_least_as_good_as(&self, other: &Self) -> bool {
        self.on_a_faulty_part <= other.on_a_faulty_part
            && self.spanning_needlessly <= other.spanning_needlessly
            && self.rack_sized_refused <= other.rack_sized_refused
    }
}

/// One policy's cluster, as the trace goes by. A job that is refused does not come back.
struct Replay {
    policy: Policy,
    busy: Vec<GpuSet>,
    /// By job.
    running: Vec<Vec<Share>>,
    tally: Tally,
}

impl Replay {
    fn new(policy: Policy, job_count: usize) -> Self {
        Self {
            policy,
            busy: vec![GpuSet::NONE; NODES],
            running: vec![Vec::new(); job_count],
            tally: Tally::default(),
        }
    }

    fn start(&mut self, placer: &Placer, number: usize, job: &Job) {
        let state = State::new(placer, &self.busy);
        let Some(shares) = self.policy.place(&state, job) else {
            self.tally.rack_sized_refused += u32::from(job.needs_a_rack());
            self.tally.others_refused += u32::from(!job.needs_a_rack());
            return;
        };
        self.tally.placed += 1;
        self.tally.on_a_faulty_part += u32::from(shares.iter().any(|share| state.is_faulty(share)));
        let is_needless = policy::rack_count(&shares) > state.fewest_racks_for(job);
        self.tally.spanning_needlessly += u32::from(is_needless);
        for share in &shares {
            assert!(!self.busy[share.node].overlaps(share.gpus));
            self.busy[share.node] |= share.gpus;
        }
        self.running[number] = shares;
    }

    fn end(&mut self, number: usize) {
        for share in std::mem::take(&mut self.running[number]) {
            self.busy[share.node] -= share.gpus;
        }
    }
}

fn placer_of(entries: &[Entry]) -> Placer {
    Placer::new(Arc::new(Cluster::new(entries.to_vec())), Groups::default())
}

async fn replay(times_the_real_rate: f64) -> Vec<Sample> {
    let trace = Trace::new(times_the_real_rate);
    let sound = trace::sound_nodes().await;
    let broken = trace.broken_nodes().await;
    let mut entries = sound.clone();
    let mut placer = placer_of(&entries);
    let mut replays = Policy::ALL.map(|policy| Replay::new(policy, trace.jobs.len()));
    let mut samples = Vec::new();
    for event in &trace.events {
        match *event {
            Event::Start(number) => {
                let job = &trace.jobs[number];
                if job.gpus > GPUS_PER_NODE && number % JOBS_PER_SAMPLE == 0 {
                    samples.push(Sample::new(&State::new(&placer, &replays[0].busy), job));
                }
                for replay in &mut replays {
                    replay.start(&placer, number, job);
                }
            }
            Event::End(number) => replays.iter_mut().for_each(|replay| replay.end(number)),
            Event::Break(number) => {
                entries[trace.faults[number].node] = broken[number].clone();
                placer = placer_of(&entries);
            }
            Event::Repair(number) => {
                let node = trace.faults[number].node;
                entries[node] = sound[node].clone();
                placer = placer_of(&entries);
            }
        }
    }
    print_tallies(&trace, times_the_real_rate, &replays);
    samples
}

fn print_tallies(trace: &Trace, times_the_real_rate: f64, replays: &[Replay]) {
    println!(
        "{} jobs, {} of them rack-sized, and {} faults ({times_the_real_rate} times the real rate)",
        trace.jobs.len(),
        trace.jobs.iter().filter(|job| job.needs_a_rack()).count(),
        trace.faults.len()
    );
    println!(
        "             placed  on a faulty part  spanning needlessly  rack-sized refused  others refused"
    );
    for Replay { policy, tally, .. } in replays {
        println!(
            "{:12} {:6} {:17} {:20} {:19} {:15}",
            policy.name(),
            tally.placed,
            tally.on_a_faulty_part,
            tally.spanning_needlessly,
            tally.rack_sized_refused,
            tally.others_refused
        );
    }
    let ours = &replays[0].tally;
    let is_met = replays
        .iter()
        .all(|other| ours.is_at_least_as_good_as(&other.tally));
    println!(
        "at least as good as both, on each of the three: {}",
        verdict(is_met)
    );
}

pub async fn run() {
    let mut samples = replay(1.0).await;
    samples.extend(replay(30.0).await);
    slurm::compare(&samples);
}
