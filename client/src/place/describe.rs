//! A selection as the caller is told of it.

use gputopo_proto::v1::{Finding, PlacedGpu, PlacedNode, Placement, Severity};
use gputopo_shared::health::covered_gpus;

use super::bottleneck;
use super::ids::DomainId;
use super::offer::OfferedGpu;
use super::partition_set::PartitionSet;
use super::placer::Placer;
use super::selection::{NodeShare, Selection};

pub fn describe(placer: &Placer, selection: &Selection) -> Placement {
    let shares = &selection.shares;
    let domain_id = common_domain(placer, shares).map(|domain| placer.domain_id(domain).into());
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
        warnings: shares
            .iter()
            .flat_map(|share| warnings_on(placer, *share))
            .cloned()
            .collect(),
        unknown_names: Vec::new(),
    }
}

/// The findings about some GPUs, and the failures elsewhere on their node, for which it may be drained.
pub fn warnings_on(placer: &Placer, share: NodeShare) -> impl Iterator<Item = &Finding> {
    placer
        .assessed(share.node)
        .findings()
        .filter(move |finding| {
            finding.severity() == Severity::Fail || covered_gpus(finding).overlaps(share.gpus)
        })
}

fn describe_node(placer: &Placer, share: NodeShare, partitions: &[PartitionSet]) -> PlacedNode {
    let offer = placer.offer(share.node);
    let gpus = share.gpus.iter().enumerate().map(|(position, index)| {
        let given = partitions.get(position).copied().unwrap_or_default();
        describe_gpu(offer.gpu(index), given)
    });
    let domain = placer
        .domain_of(share)
        .map(|domain| placer.domain_id(domain));
    let leaf = placer
        .facts(share.node)
        .leaf
        .map(|leaf| &placer.group(leaf).name);
    PlacedNode {
        name: placer.name(share.node).into(),
        domain_id: domain.unwrap_or_default().into(),
        leaf: leaf.cloned().unwrap_or_default(),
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
