//! Finding the nodes, GPUs and partitions that a request names.

use std::collections::HashSet;

use gputopo_proto::v1::{UnknownName, UnknownNameKind};
use gputopo_shared::ids::selector::{GpuSelector, InvalidSelector};

use super::ids::NodeId;
use super::offer::Offer;
use super::placer::{NodeFacts, Placer};
use crate::discovery::hosts::{MAX_NODES, expand};
use crate::input::{InputError, InputErrorKind, excerpt, invalid};

/// A wrong host list must not make the reply too large to read.
const MAX_UNKNOWN_NODES_LISTED: usize = 1000;

/// What a name stands for on its node.
#[derive(Clone, Copy)]
pub enum Named {
    Gpu(u32),
    Partition { gpu: u32, partition: u32 },
}

fn unknown_name(message: String) -> InputError {
    InputError::new(InputErrorKind::UnknownName, message)
}

pub fn find_node(placer: &Placer, name: &str) -> Result<NodeId, InputError> {
    let node = placer.node_named(name);
    node.ok_or_else(|| unknown_name(format!("no node is named {}", excerpt(name))))
}

/// The nodes of some names and host lists. Those that the view lacks are only noted.
pub fn find_nodes(
    placer: &Placer,
    lists: &[String],
    unknown: &mut UnknownNames,
) -> Result<Vec<NodeId>, InputError> {
    let mut nodes = Vec::with_capacity(lists.len());
    for list in lists {
        if let Some(node) = placer.node_named(list) {
            nodes.push(node);
            continue;
        }
        let names = expand(list)?;
        unknown.expanded_count += names.len();
        if unknown.expanded_count > MAX_NODES {
            return invalid!("the host lists name more than {MAX_NODES} nodes");
        }
        for name in names {
            match placer.node_named(&name) {
                Some(node) => nodes.push(node),
                None => unknown.add_node(&name),
            }
        }
    }
    Ok(nodes)
}

/// What a request names and the view lacks, where that is no error.
#[derive(Clone, Default)]
pub struct UnknownNames {
    list: Vec<UnknownName>,
    nodes: HashSet<String>,
    /// How many names the request's host lists have come to so far.
    expanded_count: usize,
}

impl UnknownNames {
    pub fn add_node(&mut self, name: &str) {
        if self.nodes.len() < MAX_UNKNOWN_NODES_LISTED && self.nodes.insert(name.into()) {
            self.list.push(UnknownName {
                node: name.into(),
                kind: UnknownNameKind::Node.into(),
                message: "it is not in the view, so it was ignored".into(),
            });
        }
    }

    /// `error` tells why a busy GPU was not found on the node.
    pub fn add_gpu(&mut self, name: &str, facts: &NodeFacts, error: &InputError) {
        let kind = if facts.has_doubtful_indexes {
            UnknownNameKind::ShiftedIndex
        } else {
            UnknownNameKind::Gpu
        };
        self.list.push(UnknownName {
            node: name.into(),
            kind: kind.into(),
            message: error.to_string(),
        });
    }

    pub fn has_nodes(&self) -> bool {
        !self.nodes.is_empty()
    }

    pub fn into_list(self) -> Vec<UnknownName> {
        self.list
    }
}

/// Checks that an index names a GPU of the node beyond doubt.
pub fn check_index(placer: &Placer, node: NodeId, index: u32) -> Result<(), InputError> {
    let facts = placer.facts(node);
    if facts.has_doubtful_indexes {
        return invalid!(
            "a GPU is missing that we never saw, so indexes may have shifted; \
             name its GPUs by UUID or PCI address"
        );
    }
    if !facts.all_gpus().contains(index) {
        return Err(unknown_name(format!("it has no GPU {index}")));
    }
    Ok(())
}

/// The name may be any that selects a GPU, or a partition's UUID, or `GPU.PARTITION` by indexes.
pub fn find_on_node(placer: &Placer, node: NodeId, name: &str) -> Result<Named, InputError> {
    let offer = placer.offer(node);
    // A scheduler sends back the UUIDs that it was given, and there may be tens of thousands.
    if let Some(index) = offer.gpus().iter().position(|gpu| gpu.uuid == name)
        && !name.is_empty()
    {
        return Ok(Named::Gpu(index as u32));
    }
    if let Some((gpu, partition)) = name.split_once('.')
        && let Ok(gpu) = gpu.parse()
        && let Ok(partition) = partition.parse::<usize>()
    {
        check_index(placer, node, gpu)?;
        let Some(partition) = offer.gpu(gpu).partitions.get(partition) else {
            return Err(unknown_name(format!("it has no partition {name}")));
        };
        let partition = partition.index;
        return Ok(Named::Partition { gpu, partition });
    }
    let selector = name
        .parse()
        .map_err(|error: InvalidSelector| InputError::invalid(error.to_string()))?;
    if let GpuSelector::Index(index) = selector {
        check_index(placer, node, index)?;
        return Ok(Named::Gpu(index));
    }
    // On some kernels an AMD GPU shares its UUID with its first partition. It is safer to take
    // such a name for the whole GPU.
    find_gpu(offer, &selector)
        .or_else(|| find_partition(offer, &selector))
        .ok_or_else(|| unknown_name(format!("it has no GPU {selector}")))
}

fn find_gpu(offer: &Offer, selector: &GpuSelector) -> Option<Named> {
    let mut gpus = offer.gpus().iter().zip(0..);
    let (_, index) =
        gpus.find(|(gpu, index)| selector.matches_ids(*index, &gpu.uuid, &gpu.pci_address))?;
    Some(Named::Gpu(index))
}

/// The selector is not an index, and a partition has no PCI address, so only a UUID can match.
fn find_partition(offer: &Offer, selector: &GpuSelector) -> Option<Named> {
    for (gpu, index) in offer.gpus().iter().zip(0..) {
        for partition in &gpu.partitions {
            if selector.matches_ids(partition.index, &partition.uuid, "") {
                return Some(Named::Partition {
                    gpu: index,
                    partition: partition.index,
                });
            }
        }
    }
    None
}
