//! Placement: a pure, deterministic function of a view and of what the caller says is busy.
//!
//! The best set on one node, if any fits; else one fabric domain; else the fewest domains, groups
//! and nodes.

mod bottleneck;
mod busy;
mod held;
mod index;
mod job;
mod offer;
mod one_node;
mod partitions;
mod refusal;
mod search;
mod shape;
mod spread;
#[cfg(test)]
mod tests;

use gputopo_proto::v1::{NodeGpus, PlaceRequest, PlacedGpu, PlacedNode, Placement, Refusal};

pub use busy::Busy;
use held::Held;
pub use index::Placer;
use job::{Job, Size};

pub use refusal::bottleneck_text;

use crate::input::InputError;
use crate::view::cluster::bits;
use gputopo_shared::ids::gpu_set::GpuSet;

#[derive(Debug, thiserror::Error)]
pub enum PlaceError {
    /// The request makes no sense, or names what is not there.
    #[error(transparent)]
    Invalid(#[from] InputError),
    #[error("no placement: {}", .0.message)]
    Refused(Box<Refusal>),
}

/// The GPUs chosen for a job, not yet described. It belongs to the [`Placer`] that made it.
#[derive(Clone)]
pub struct Choice<'a> {
    placer: &'a Placer,
    selection: Selection,
}

impl<'a> Choice<'a> {
    /// Each node's name and its GPUs, in the view's order.
    pub fn nodes(&self) -> impl Iterator<Item = (&'a str, GpuSet)> {
        let nodes = self.selection.nodes.iter();
        nodes.map(|(position, gpus)| (self.placer.name(*position), GpuSet::from_bits(*gpus)))
    }

    /// The whole answer, with UUIDs, CPUs, NICs and the bottleneck.
    pub fn describe(&self) -> Placement {
        self.placer.describe(&self.selection)
    }
}

impl std::fmt::Debug for Choice<'_> {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.debug_map().entries(self.nodes()).finish()
    }
}

#[derive(Clone, Default)]
struct Selection {
    /// Each node's position in the cluster, and its GPUs as bits by index. Ascending.
    nodes: Vec<(usize, u64)>,
    /// For a request of partitions: those of each chosen GPU, as bits.
    partitions: Vec<u64>,
    is_approximate: bool,
}

impl Placer {
    /// The best GPUs for a job, among those that `request.busy` does not list.
    pub fn place(&self, request: &PlaceRequest) -> Result<Placement, PlaceError> {
        Ok(self
            .choose_around(request, &self.held(&request.busy)?)?
            .describe())
    }

    /// The same in less time, for a scheduler that keeps a [`Busy`] between calls. It avoids the GPUs
    /// of both `busy` and `request.busy`.
    pub fn choose(&self, request: &PlaceRequest, busy: &Busy) -> Result<Choice<'_>, PlaceError> {
        let mut held = busy.held_in(self);
        for gpus in &request.busy {
            held.to_mut().add(self, gpus)?;
        }
        self.choose_around(request, &held)
    }

    fn choose_around(&self, request: &PlaceRequest, busy: &Held) -> Result<Choice<'_>, PlaceError> {
        let job = Job::new(self, request, busy)?;
        let selection =
            attempt(&job).ok_or_else(|| PlaceError::Refused(refusal::explain(job).into()))?;
        Ok(Choice {
            placer: self,
            selection,
        })
    }

    /// Rates a set that someone else chose, whatever its health.
    pub fn explain(&self, gpus: &[NodeGpus]) -> Result<Placement, InputError> {
        let named = self.held(gpus)?;
        if let Some(unknown) = gpus.iter().find(|gpus| {
            self.cluster
                .get(&gpus.node)
                .is_some_and(|entry| entry.agent().is_none())
        }) {
            return Err(InputError::invalid(format!(
                "{} has not answered",
                unknown.node
            )));
        }
        let nodes = (0..self.nodes.len())
            .map(|node| (node, named.touched(node)))
            .filter(|(_, gpus)| *gpus != 0)
            .collect();
        Ok(self.describe(&Selection {
            nodes,
            ..Selection::default()
        }))
    }

    fn describe(&self, choice: &Selection) -> Placement {
        let node = |&(position, gpus): &(usize, u64)| {
            let offer = self.offer(position);
            let gpu = |(rank, index): (usize, usize)| {
                let given = bits(choice.partitions.get(rank).copied().unwrap_or(0));
                PlacedGpu {
                    partitions: given
                        .map(|partition| offer.partitions[index][partition].clone())
                        .collect(),
                    ..offer.gpus[index].clone()
                }
            };
            PlacedNode {
                name: self.name(position).into(),
                gpus: bits(gpus).enumerate().map(gpu).collect(),
            }
        };
        Placement {
            nodes: choice.nodes.iter().map(node).collect(),
            bottleneck: bottleneck::of(self, &choice.nodes),
            domain_id: self
                .common_domain(&choice.nodes)
                .map(|domain| self.domains[domain].id.clone())
                .unwrap_or_default(),
            health_assumed: choice
                .nodes
                .iter()
                .any(|(position, _)| self.offer(*position).is_imported),
            approximate: choice.is_approximate,
        }
    }
}

fn attempt(job: &Job) -> Option<Selection> {
    let guarantees = &job.guarantees;
    if let Size::Partitions(count) = job.size {
        return partitions::best(job, count);
    }
    let classes = job.candidates();
    let on_one_node = job
        .size
        .on_one_node()
        .and_then(|count| one_node::best(job, &classes, count));
    if on_one_node.is_some()
        || guarantees.one_node
        || matches!(job.size, Size::PerNode { nodes: 1, .. } | Size::Total(1))
    {
        return on_one_node;
    }
    let classes = job.narrowed_for_spanning(classes);
    let may_use_network =
        !guarantees.one_domain && !guarantees.linked && guarantees.min_bytes_per_second == 0;
    spread::in_one_domain(job, &classes)
        .or_else(|| may_use_network.then(|| spread::across_domains(job, &classes))?)
}
