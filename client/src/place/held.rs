//! What a request says that other jobs hold.

use std::slice;

use gputopo_proto::v1::{NodeGpus, PlaceRequest};

use super::ids::NodeId;
use super::listed::ListedGpus;
use super::names::{UnknownNames, find_nodes};
use super::placer::Placer;
use crate::input::InputError;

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

    pub fn add_to(
        self,
        listed: &mut ListedGpus,
        placer: &Placer,
        unknown: &mut UnknownNames,
    ) -> Result<(), InputError> {
        for gpus in self.busy {
            add_busy(listed, placer, gpus, unknown)?;
        }
        for gpus in self.allocations {
            add_allocation(listed, placer, gpus, unknown)?;
        }
        Ok(())
    }
}

/// The caller's record and the view are never quite in step, so a name that matches nothing must not
/// stop every placement. Nor may it free a GPU.
pub fn add_busy(
    listed: &mut ListedGpus,
    placer: &Placer,
    gpus: &NodeGpus,
    unknown: &mut UnknownNames,
) -> Result<(), InputError> {
    match placer.node_named(&gpus.node) {
        Some(node) => add_on_node(listed, placer, node, gpus, unknown),
        None => {
            for node in find_nodes(placer, slice::from_ref(&gpus.node), unknown)? {
                add_on_node(listed, placer, node, gpus, unknown);
            }
        }
    }
    Ok(())
}

fn add_on_node(
    listed: &mut ListedGpus,
    placer: &Placer,
    node: NodeId,
    gpus: &NodeGpus,
    unknown: &mut UnknownNames,
) {
    if let Err(error) = listed.add_on(placer, node, gpus) {
        let facts = placer.facts(node);
        listed.set(node, facts.all_gpus());
        unknown.add_gpu(placer.name(node), facts, &error);
    }
}

pub fn add_allocation(
    listed: &mut ListedGpus,
    placer: &Placer,
    gpus: &NodeGpus,
    unknown: &mut UnknownNames,
) -> Result<(), InputError> {
    if gpus.indexes.is_empty() && gpus.names.is_empty() {
        return Ok(());
    }
    add_busy(listed, placer, gpus, unknown)
}
