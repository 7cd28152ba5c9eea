//! Our placement, and two that schedulers commonly use.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use gputopo_client::place::{Busy, Placer};
use gputopo_client::{AssessedNode, GpuSet};
use gputopo_proto::v1::{Guarantees, NodeGpus, PlaceRequest};

use super::trace::Job;
use super::{GPUS_PER_NODE, GPUS_PER_RACK, NODES_PER_RACK};

#[derive(Clone, Copy)]
pub struct Share {
    pub node: usize,
    pub gpus: GpuSet,
}

pub fn rack_count(shares: &[Share]) -> usize {
    BTreeSet::from_iter(shares.iter().map(|share| share.node / NODES_PER_RACK)).len()
}

/// The cluster at one moment, under one policy.
pub struct State<'a> {
    placer: &'a Placer,
    nodes: Vec<AssessedNode<'a>>,
    busy: &'a [GpuSet],
}

impl<'a> State<'a> {
    pub fn new(placer: &'a Placer, busy: &'a [GpuSet]) -> Self {
        Self {
            placer,
            nodes: placer.assessment().nodes().collect(),
            busy,
        }
    }

    /// For each node, the GPUs that a job could get. The other policies are given this much of our
    /// verdict, so that they too keep off what has failed.
    pub fn free_for(&self, job: &Job) -> Vec<GpuSet> {
        let free = self.nodes.iter().zip(self.busy).map(|(node, busy)| {
            let fitness = node.fitness();
            if job.gpus > GPUS_PER_NODE {
                fitness.usable_across_nodes() - *busy
            } else {
                fitness.usable() - *busy
            }
        });
        free.collect()
    }

    pub fn is_faulty(&self, share: &Share) -> bool {
        let fitness = self.nodes[share.node].fitness();
        fitness.with_findings().overlaps(share.gpus)
    }

    pub fn fewest_racks_for(&self, job: &Job) -> usize {
        let free = self.free_for(job);
        let mut supplies: Vec<u32> = free.chunks(NODES_PER_RACK).map(total).collect();
        supplies.sort_by_key(|supply| Reverse(*supply));
        let counts = 1..=supplies.len();
        let mut enough = counts.filter(|count| supplies[..*count].iter().sum::<u32>() >= job.gpus);
        enough.next().expect("the job was placed")
    }

    /// What the placer gives for a request, beside what is busy.
    pub fn ask(&self, mut request: PlaceRequest) -> Option<Vec<Share>> {
        let allocations = self
            .nodes
            .iter()
            .zip(self.busy)
            .map(|(node, busy)| NodeGpus {
                node: node.name().into(),
                indexes: busy.iter().collect(),
                names: Vec::new(),
            });
        request.allocations = allocations.collect();
        let choice = self.placer.choose(&request, &Busy::default()).ok()?;
        let shares = choice.nodes().map(|(name, gpus)| Share {
            node: self.placer.cluster().position(name).unwrap(),
            gpus,
        });
        Some(shares.collect())
    }
}

fn total(free: &[GpuSet]) -> u32 {
    free.iter().map(|gpus| gpus.len()).sum()
}

#[derive(Clone, Copy)]
pub enum Policy {
    Ours,
    /// It takes nodes in the order of their names, which is rack by rack.
    FirstFit,
    /// It takes the emptiest nodes, as Kubernetes does by default.
    Spread,
}

impl Policy {
    pub const ALL: [Self; 3] = [Self::Ours, Self::FirstFit, Self::Spread];

    pub fn name(self) -> &'static str {
        match self {
            Self::Ours => "gputopo",
            Self::FirstFit => "first fit",
            Self::Spread => "spread",
        }
    }

    pub fn place(self, state: &State, job: &Job) -> Option<Vec<Share>> {
        let free = state.free_for(job);
        let mut order: Vec<usize> = (0..free.len()).collect();
        match self {
            Self::Ours => return state.ask(request_for(job)),
            _ if job.needs_a_rack() => {
                let mut racks = free.chunks(NODES_PER_RACK);
                let rack = racks.position(|rack| total(rack) == GPUS_PER_RACK)?;
                order.retain(|node| node / NODES_PER_RACK == rack);
            }
            Self::FirstFit => {}
            Self::Spread => {
                fastrand::Rng::with_seed(total(&free).into()).shuffle(&mut order);
                order.sort_by_key(|node| Reverse(free[*node].len()));
            }
        }
        if job.gpus <= GPUS_PER_NODE {
            order.retain(|node| free[*node].len() >= job.gpus);
        }
        take_in_order(&order, &free, job.gpus)
    }
}

fn request_for(job: &Job) -> PlaceRequest {
    PlaceRequest {
        gpus: job.gpus,
        guarantees: Some(Guarantees {
            one_node: job.gpus <= GPUS_PER_NODE,
            one_domain: job.needs_a_rack(),
            ..Guarantees::default()
        }),
        ..PlaceRequest::default()
    }
}

fn take_in_order(order: &[usize], free: &[GpuSet], count: u32) -> Option<Vec<Share>> {
    let mut missing = count;
    let mut shares = Vec::new();
    for &node in order {
        let gpus: GpuSet = free[node].iter().take(missing as usize).collect();
        if !gpus.is_empty() {
            missing -= gpus.len();
            shares.push(Share { node, gpus });
        }
    }
    (missing == 0).then_some(shares)
}
