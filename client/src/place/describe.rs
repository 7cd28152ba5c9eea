//! A selection as the caller is told of it.

use gputopo_proto::v1::{PlacedGpu, PlacedNode, Placement};

use super::bottleneck;
use super::ids::DomainId;
use super::offer::OfferedGpu;
use super::partition_set::PartitionSet;
use super::placer::Placer;
use super::selection::{NodeShare, Selection};

pub fn describe(placer: &Placer, selection: &Selection) -> Placement {
    let shares = &selection.shares;
    let domain_id = common_domain(placer, shares).map(|domain| placer.domain(domain).id.clone());
    Placement {
        nodes: shares
            .iter()
            .map(|share| describe_node(placer, *share, &selection.partitions))
            .collect(),
        bottleneck: bottleneck::of(placer, shares),
        domain_id: domain_id.unwrap_or_default(),
        health_assumed: shares
            .iter()
            .any(|share| placer.offer(share.node).is_imported),
        approximate: selection.is_approximate,
    }
}

fn describe_node(placer: &Placer, share: NodeShare, partitions: &[PartitionSet]) -> PlacedNode {
    let offer = placer.offer(share.node);
    let gpus = share.gpus.iter().enumerate().map(|(position, index)| {
        let given = partitions.get(position).copied().unwrap_or_default();
        describe_gpu(offer.gpu(index), given)
    });
    PlacedNode {
        name: placer.name(share.node).into(),
        gpus: gpus.collect(),
    }
}

fn describe_gpu(gpu: &OfferedGpu, given: PartitionSet) -> PlacedGpu {
    let partitions = gpu.partitions.iter();
    let given_partitions = partitions.filter(|partition| given.contains(partition.index));
    PlacedGpu {
        partitions: given_partitions.cloned().collect(),
        ..gpu.description.clone()
    }
}

fn common_domain(placer: &Placer, shares: &[NodeShare]) -> Option<DomainId> {
    let mut domains = shares.iter().map(|share| placer.domain_of(*share));
    let first = domains.next()??;
    domains.all(|domain| domain == Some(first)).then_some(first)
}
