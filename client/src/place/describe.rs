//! A selection as the caller is told of it.

use std::borrow::Cow;

use gputopo_proto::Encoded;
use gputopo_proto::v1::{Finding, PlacedGpu, PlacedNode, Placement, Severity};
use gputopo_shared::health::covered_gpus;
use gputopo_shared::ids::gpu_set::GpuSet;

use super::bottleneck;
use super::ids::DomainId;
use super::offer::OfferedGpu;
use super::partition_set::PartitionSet;
use super::placer::Placer;
use super::selection::{NodeShare, Selection};

pub fn describe(placer: &Placer, selection: &Selection) -> Placement {
    let nodes = selection.shares.iter().map(|share| PlacedNode {
        gpus: gpus_of(placer, *share, &selection.partitions)
            .map(|gpu| gpu.to_message().expect("we encoded it"))
            .collect(),
        ..without_gpus(placer, *share)
    });
    Placement {
        nodes: nodes.collect(),
        ..without_nodes(placer, selection)
    }
}

pub fn without_nodes(placer: &Placer, selection: &Selection) -> Placement {
    let shares = &selection.shares;
    let domain_id = common_domain(placer, shares).map(|domain| placer.domain_id(domain).into());
    Placement {
        nodes: Vec::new(),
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

pub fn gpus_of<'a>(
    placer: &'a Placer,
    share: NodeShare,
    partitions: &[PartitionSet],
) -> impl Iterator<Item = Cow<'a, Encoded<PlacedGpu>>> {
    let offer = placer.offer(share.node);
    let gpus = share.gpus.iter().enumerate();
    gpus.map(move |(position, index)| match partitions.get(position) {
        Some(given) => Cow::Owned(with_partitions(offer.gpu(index), *given)),
        None => Cow::Borrowed(&offer.gpu(index).description),
    })
}

pub fn placed_gpus(node: &PlacedNode) -> GpuSet {
    node.gpus.iter().map(|gpu| gpu.index).collect()
}

pub fn without_gpus(placer: &Placer, share: NodeShare) -> PlacedNode {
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
        gpus: Vec::new(),
    }
}

fn with_partitions(gpu: &OfferedGpu, given: PartitionSet) -> Encoded<PlacedGpu> {
    let partitions = gpu.partitions.iter();
    let given_partitions = partitions.filter(|partition| given.contains(partition.index));
    gpu.description.with(&PlacedGpu {
        partitions: given_partitions.cloned().collect(),
        ..PlacedGpu::default()
    })
}

fn common_domain(placer: &Placer, shares: &[NodeShare]) -> Option<DomainId> {
    let mut domains = shares.iter().map(|share| placer.domain_of(*share));
    let first = domains.next()??;
    domains.all(|domain| domain == Some(first)).then_some(first)
}
