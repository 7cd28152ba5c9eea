//! A request that has been checked, with its names looked up.

mod admission;
mod size;

use std::cell::OnceCell;
use std::collections::BTreeMap;

use gputopo_proto::v1::{Guarantees, PlaceRequest, Vendor};
use gputopo_shared::ids::gpu_set::GpuSet;

pub use size::Size;

use super::candidate::Candidate;
use super::classes::Classes;
use super::grades::Grades;
use super::ids::NodeId;
use super::listed::ListedGpus;
use super::names::{UnknownNames, find_node};
use super::placer::{KindOnNode, Placer};
use super::room::Rooms;
use crate::input::{InputError, excerpt, invalid};
use admission::{Admission, admissions};

/// All that the search for one request's GPUs goes by.
#[derive(Clone)]
pub struct Job<'a> {
    pub placer: &'a Placer,
    pub request: &'a PlaceRequest,
    pub busy: &'a ListedGpus,
    pub size: Size,
    /// They start as the request's. A refusal tries the job again with fewer.
    pub guarantees: Guarantees,
    /// The GPUs that the job must get.
    pub included: BTreeMap<NodeId, GpuSet>,
    pub classes: Classes,
    /// Whether faults are overlooked, as a refusal does to see if a repair would help.
    pub assumes_repairs: bool,
    admissions: Vec<Admission>,
    rooms: OnceCell<Rooms>,
}

/// GPUs of one node that suit a job, and the class that they are in.
pub struct Suitable {
    pub class: usize,
    pub gpus: GpuSet,
}

impl<'a> Job<'a> {
    pub fn new(
        placer: &'a Placer,
        request: &'a PlaceRequest,
        busy: &'a ListedGpus,
        unknown: &mut UnknownNames,
    ) -> Result<Self, InputError> {
        let size = Size::of(request)?;
        if Vendor::try_from(request.vendor).is_err() {
            return invalid!("vendor {} is unknown to this release", request.vendor);
        }
        if !request.model.is_empty() && !request.model.contains(char::is_alphanumeric) {
            return invalid!(
                "the model {} has no letter or digit",
                excerpt(&request.model)
            );
        }
        let mut job = Self {
            placer,
            request,
            busy,
            size,
            guarantees: request.guarantees.unwrap_or_default(),
            admissions: admissions(placer, request, unknown)?,
            included: included_gpus(placer, request)?,
            classes: Classes::new(&placer.index.kinds, request),
            assumes_repairs: false,
            rooms: OnceCell::new(),
        };
        if job.segment_nodes() > 1 {
            let node_gpus = job.gpus_of_largest_node_in_a_domain();
            job.size = size.in_segments(job.segment_nodes(), node_gpus)?;
        }
        Ok(job)
    }

    fn gpus_of_largest_node_in_a_domain(&self) -> Option<u32> {
        // Only a job that gives no number of nodes needs it, and finding it reads every node.
        let Size::Total(_) = self.size else {
            return None;
        };
        let all = self.placer.index.whole_gpus.iter();
        let suitable = all.filter(|present| self.suitable(present).is_some());
        let nodes = suitable.map(|present| self.placer.facts(present.node));
        let in_domains = nodes.filter(|facts| facts.domain.is_some());
        in_domains.map(|facts| facts.all_gpus().len()).max()
    }

    pub fn with_guarantees(&self, guarantees: Guarantees) -> Self {
        Self {
            guarantees,
            ..self.clone()
        }
    }

    /// The same job while other GPUs are busy.
    pub fn with_busy(&self, busy: &'a ListedGpus) -> Self {
        Self {
            busy,
            rooms: OnceCell::new(),
            ..self.clone()
        }
    }

    #[inline]
    pub fn rooms(&self) -> &Rooms {
        self.rooms
            .get_or_init(|| Rooms::new(self.placer, self.busy))
    }

    #[inline]
    pub fn grades_of(&self, candidate: &Candidate) -> &'a Grades {
        &self.placer.index.grades[candidate.grades.position()]
    }

    pub fn excludes(&self, node: NodeId) -> bool {
        self.admission(node) != Admission::Allowed
    }

    /// Whether the request asks about a node, even if it also excludes it.
    pub fn is_candidate(&self, node: NodeId) -> bool {
        self.admission(node) != Admission::NoCandidate
    }

    #[inline]
    fn admission(&self, node: NodeId) -> Admission {
        let known = self.admissions.get(node.position());
        known.copied().unwrap_or(Admission::Allowed)
    }

    /// Whether the job must get any GPU of a node.
    #[inline]
    pub fn includes(&self, node: NodeId) -> bool {
        !self.included.is_empty() && self.included.contains_key(&node)
    }

    /// The GPUs of a node that the job must get.
    pub fn included_on(&self, node: NodeId) -> GpuSet {
        self.included.get(&node).copied().unwrap_or_default()
    }

    /// Which of a node's GPUs of one kind suit the job, whether or not they are busy. It is `None`
    /// when the kind or the node does not suit it.
    #[inline]
    pub fn suitable(&self, present: &KindOnNode) -> Option<Suitable> {
        let class = self.classes.of(present.kind)?;
        if self.excludes(present.node) {
            return None;
        }
        let mut gpus = if self.assumes_repairs {
            present.gpus
        } else if self.request.allow_degraded {
            present.usable_or_degraded
        } else {
            present.usable
        };
        if self.guarantees.nic_near_each_gpu {
            gpus &= self.placer.offer(present.node).near_a_nic;
        }
        if self.needs_a_sure_rate() {
            gpus -= self.placer.offer(present.node).with_lowered_bandwidth;
        }
        Some(Suitable { class, gpus })
    }

    /// One GPU has no bottleneck, so it meets any guarantee of a rate.
    fn needs_a_sure_rate(&self) -> bool {
        self.guarantees.min_bytes_per_second > 0
            && self.size.on_one_node() != Some(1)
            && !self.assumes_repairs
    }
}

/// How much a job that spans nodes needs, and how much nodes can give it. Both count nodes if the job
/// gives a number of nodes, and otherwise GPUs.
impl Job<'_> {
    pub fn demand(&self) -> u32 {
        match self.size {
            Size::PerNode { nodes, .. } => nodes,
            Size::Total(count) | Size::Partitions(count) => count,
        }
    }

    /// It is 1 for a job without segments.
    pub fn segment_nodes(&self) -> u32 {
        self.guarantees.segment_nodes.max(1)
    }

    #[inline]
    pub fn supply(&self, candidate: &Candidate) -> u32 {
        match self.size {
            Size::PerNode { gpus, .. } => u32::from(candidate.free.len() >= gpus),
            Size::Total(_) | Size::Partitions(_) => candidate.free.len(),
        }
    }

    /// Whether a node has any supply.
    #[inline]
    pub fn can_use(&self, candidate: &Candidate) -> bool {
        match self.size {
            Size::PerNode { gpus, .. } => candidate.free.len() >= gpus,
            Size::Total(_) | Size::Partitions(_) => !candidate.free.is_empty(),
        }
    }

    pub fn total_supply(&self, candidates: &[Candidate]) -> u32 {
        candidates
            .iter()
            .map(|candidate| self.supply(candidate))
            .sum()
    }

    pub fn has_enough_in(&self, candidates: &[Candidate]) -> bool {
        let mut supply = 0;
        candidates.iter().any(|candidate| {
            supply += self.supply(candidate);
            supply >= self.demand()
        })
    }
}

fn included_gpus(
    placer: &Placer,
    request: &PlaceRequest,
) -> Result<BTreeMap<NodeId, GpuSet>, InputError> {
    let mut included = BTreeMap::new();
    if request.included.is_empty() {
        return Ok(included);
    }
    let listed = ListedGpus::from_list(placer, &request.included)?;
    for named in &request.included {
        let node = find_node(placer, &named.node)?;
        let mut gpus = listed.on(node);
        // No GPU is known on a node that has never answered. Asking for its first has the job
        // refused.
        if gpus.is_empty() {
            gpus.insert(0);
        }
        included.insert(node, gpus);
    }
    Ok(included)
}
