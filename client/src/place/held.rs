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

    /// The caller's record and the view are never quite in step, so a name that matches nothing must
    /// not stop every placement. Nor may it free a GPU.
    pub fn add_to(self, listed: &mut ListedGpus, placer: &Placer, unknown: &mut UnknownNames) {
        let allocations = self.allocations.iter();
        let in_use = allocations.filter(|gpus| !gpus.indexes.is_empty() || !gpus.names.is_empty());
        for gpus in self.busy.iter().chain(in_use) {
            let Some(node) = placer.node_named(&gpus.node) else {
                unknown.add_node(&gpus.node);
                continue;
            };
            if let Err(error) = listed.add_on(placer, node, gpus) {
                let facts = placer.facts(node);
                listed.set(node, facts.all_gpus());
                unknown.add_gpu(&gpus.node, facts, &error);
            }
        }
    }
}
