//! The nodes that the command line asks for.

use std::collections::HashMap;
use std::str::FromStr;

use anyhow::{Result, bail, ensure};

use super::choice::{choice_name, parse_choice};
use super::faults::Fault;
use super::presets::Preset;
use super::scenario::Scenario;

pub const MAX_NODES: u32 = 100_000;

/// So many nodes of one preset.
#[derive(Clone)]
pub struct FleetEntry {
    preset: Preset,
    count: u32,
}

impl FromStr for FleetEntry {
    type Err = String;

    fn from_str(entry: &str) -> Result<Self, String> {
        let (preset, count) = entry.split_once('=').unwrap_or((entry, "1"));
        let preset = parse_choice(preset, "preset")?;
        match count.trim().parse() {
            Ok(count @ 1..=MAX_NODES) => Ok(Self { preset, count }),
            _ => Err(format!("the count must be from 1 to {MAX_NODES}")),
        }
    }
}

pub fn plan(fleet: &[FleetEntry], faults: &[Fault]) -> Result<Vec<Scenario>> {
    let total: u64 = fleet.iter().map(|entry| u64::from(entry.count)).sum();
    ensure!(
        total <= MAX_NODES.into(),
        "a fleet of {total} nodes; the limit is {MAX_NODES}"
    );
    let mut faults_by_node = HashMap::<&str, Vec<Fault>>::new();
    for fault in faults {
        faults_by_node
            .entry(&fault.node)
            .or_default()
            .push(fault.clone());
    }
    let mut scenarios = Vec::new();
    let mut next_ranks = HashMap::<Preset, u32>::new();
    for &FleetEntry { preset, count } in fleet {
        let next_rank = next_ranks.entry(preset).or_default();
        for rank in *next_rank..*next_rank + count {
            let name = format!("{}-{}", choice_name(&preset), rank + 1);
            let faults = faults_by_node.remove(name.as_str()).unwrap_or_default();
            scenarios.push(Scenario::new(name, preset, rank, faults)?);
        }
        *next_rank += count;
    }
    if let Some(name) = faults_by_node.keys().min() {
        let example = &scenarios[0].name;
        bail!(
            "--fault names `{name}`, which is not in the fleet; nodes are named like `{example}`"
        );
    }
    Ok(scenarios)
}
