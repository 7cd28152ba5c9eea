//! The same questions, put to a real Slurm with its block plugin.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::fs;
use std::process::Command;

use gputopo_client::hosts::{compress, expand};
use gputopo_proto::v1::PlaceRequest;

use super::policy::{State, rack_count};
use super::trace::Job;
use super::{GPUS_PER_NODE, NODES, NODES_PER_RACK, RACKS};
use crate::measure::verdict;

/// A job of whole nodes, on the cluster as it was at one moment.
pub struct Sample {
    nodes: u32,
    /// The nodes that are not wholly free and usable, as a host list.
    taken: String,
    our_racks: Option<usize>,
}

impl Sample {
    pub fn new(state: &State, job: &Job) -> Self {
        let nodes = job.gpus.div_ceil(GPUS_PER_NODE);
        let free = state.free_for(job);
        let taken = (0..NODES).filter(|node| free[*node].len() < GPUS_PER_NODE);
        let names: Vec<String> = taken.map(|node| format!("n{node}")).collect();
        let ours = state.ask(PlaceRequest {
            nodes,
            gpus_per_node: GPUS_PER_NODE,
            ..PlaceRequest::default()
        });
        Self {
            nodes,
            taken: compress(names.iter().map(String::as_str)),
            our_racks: ours.as_deref().map(rack_count),
        }
    }
}

pub fn compare(samples: &[Sample]) {
    let roots = std::env::var("GPUTOPO_REAL_SLURM").unwrap_or_default();
    let Some(newest) = roots.rsplit(':').find(|root| !root.is_empty()) else {
        println!("NOT RUN: the comparison with Slurm; .ci/full sets GPUTOPO_REAL_SLURM");
        return;
    };
    let output = ask(newest, samples);
    let mut lines = output.lines();
    let version = lines.next().unwrap();
    let answers: Vec<Option<usize>> = lines.map(racks_in).collect();
    assert_eq!(answers.len(), samples.len());

    // A refusal is worse than any number of racks.
    let mut better = 0;
    let mut only_ours = 0;
    let mut worse = 0;
    for (sample, theirs) in samples.iter().zip(&answers) {
        match (sample.our_racks, *theirs) {
            (Some(_), None) => only_ours += 1,
            (None, Some(_)) => worse += 1,
            (ours, theirs) => {
                better += usize::from(ours < theirs);
                worse += usize::from(ours > theirs);
            }
        }
    }
    println!(
        "{version}, on {} states: it placed {}; we span fewer blocks in {better}, and place {only_ours} \
         that it refuses; we span more, or refuse, in {worse} (none: {})",
        samples.len(),
        answers.iter().flatten().count(),
        verdict(worse == 0)
    );
}

/// Gives Slurm's version, and then a line for each sample.
fn ask(root: &str, samples: &[Sample]) -> String {
    let directory = tempfile::tempdir().unwrap();
    let site = format!(
        "TopologyPlugin=topology/block\nNodeName=n[0-{}] CPUs=4 State=IDLE\n\
         PartitionName=all Nodes=ALL Default=YES\n",
        NODES - 1
    );
    let mut topology = format!("BlockSizes={NODES_PER_RACK}\n");
    for rack in 0..RACKS {
        let first = rack * NODES_PER_RACK;
        let last = first + NODES_PER_RACK - 1;
        writeln!(topology, "BlockName=r{rack} Nodes=n[{first}-{last}]").unwrap();
    }
    let mut script = String::from("sbatch --version\n");
    for Sample { nodes, taken, .. } in samples {
        let exclusion = if taken.is_empty() {
            String::new()
        } else {
            format!("--exclude='{taken}'")
        };
        let question = format!("sbatch --test-only -N {nodes} --exclusive {exclusion} --wrap true");
        writeln!(script, "{question} 2>&1 | tail -n 1").unwrap();
    }
    fs::write(directory.path().join("site.conf"), site).unwrap();
    fs::write(directory.path().join("topology.conf"), topology).unwrap();
    fs::write(directory.path().join("questions"), script).unwrap();

    let output = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/standins/real-slurm"))
        .arg(root)
        .arg(directory.path())
        .arg("bash")
        .arg(directory.path().join("questions"))
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn racks_in(answer: &str) -> Option<usize> {
    let Some((_, rest)) = answer.split_once(" on nodes ") else {
        assert!(answer.contains("allocation failure"), "{answer}");
        return None;
    };
    let names = expand(rest.split(' ').next().unwrap()).unwrap();
    let numbers = names.iter().map(|name| name[1..].parse::<usize>().unwrap());
    Some(BTreeSet::from_iter(numbers.map(|node| node / NODES_PER_RACK)).len())
}
