//! Finding the nodes, GPUs and partitions that a request names.

use gputopo_shared::ids::selector::{GpuSelector, InvalidSelector};

use super::ids::NodeId;
use super::offer::Offer;
use super::placer::Placer;
use crate::input::{InputError, InputErrorKind, excerpt, invalid};

/// What a name stands for on its node.
#[derive(Clone, Copy)]
pub enum Named {
    Gpu(u32),
    Partition { gpu: u32, partition: u32 },
}

fn unknown_name(message: String) -> InputError {
    InputError::new(InputErrorKind::UnknownName, message)
}

/// An agent that is in the view under two names is found under its first, where its GPUs count.
pub fn find_node(placer: &Placer, name: &str) -> Result<NodeId, InputError> {
    let cluster = placer.cluster();
    match cluster.position(name) {
        Some(position) => Ok(NodeId::at(cluster.counted_position(position))),
        None => Err(unknown_name(format!("no node is named {}", excerpt(name)))),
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
    let mut gpus = offer.gpus().iter().map(|gpu| &gpu.description);
    let gpu = gpus.find(|gpu| selector.matches_ids(gpu.index, &gpu.uuid, &gpu.pci_address))?;
    Some(Named::Gpu(gpu.index))
}

/// The selector is not an index, and a partition has no PCI address, so only a UUID can match.
fn find_partition(offer: &Offer, selector: &GpuSelector) -> Option<Named> {
    for gpu in offer.gpus() {
        for partition in &gpu.partitions {
            if selector.matches_ids(partition.index, &partition.uuid, "") {
                return Some(Named::Partition {
                    gpu: gpu.description.index,
                    partition: partition.index,
                });
            }
        }
    }
    None
}
