//! What a request says that other jobs hold.

use gputopo_proto::v1::{NodeGpus, PlaceRequest};

use super::listed::ListedGpus;
use super::names::UnknownNames;
use super::placer::Placer;

/// A request's lists of busy GPUs, which differ only in what an entry without GPUs means.
#[derive(Clone, Copy)]
pub struct Held<'a> {
    pub busy: &'a [NodeGpus],
    pub allocations: &'a [NodeGpus],
}

impl<'a> Held<'a> {
    pub fn of(request: &'a PlaceRequest) -> Self {
        Self {
            busy: &request.busy,
            allocations: &request.allocations,
        }
    }

    pub fn is_empty(self) -> bool {
        self.busy.is_empty() && self.allocations.is_empty()
    }

    pub fn add_to(self, listed: &mut ListedGpus, placer: &Placer, unknown: &mut UnknownNames) {
        for gpus in self.busy {
            add_busy(listed, placer, gpus, unknown);
        }
        for gpus in self.allocations {
            add_allocation(listed, placer, gpus, unknown);
        }
    }
}

/// The caller's record and the view are never quite in step, so a name that matches nothing must not
/// stop every placement. Nor may it free a GPU.
pub fn add_busy(
    listed: &mut ListedGpus,
    placer: &Placer,
    gpus: &NodeGpus,
    unknown: &mut UnknownNames,
) {
    let Some(node) = placer.node_named(&gpus.node) else {
        unknown.add_node(&gpus.node);
        return;
    };
    if let Err(error) = listed.add_on(placer, node, gpus) {
        let facts = placer.facts(node);
        listed.set(node, facts.all_gpus());
        unknown.add_gpu(&gpus.node, facts, &error);
    }
}

pub fn add_allocation(
    listed: &mut ListedGpus,
    placer: &Placer,
    gpus: &NodeGpus,
    unknown: &mut UnknownNames,
) {
    if !gpus.indexes.is_empty() || !gpus.names.is_empty() {
        add_busy(listed, placer, gpus, unknown);
    }
}
