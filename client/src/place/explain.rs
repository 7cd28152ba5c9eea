//! The rating of GPUs that someone else chose.

use std::collections::{HashMap, HashSet};

use gputopo_proto::v1::{
    ExplainResponse, Finding, NodeGpus, PlaceRequest, Placement, Severity, Vendor,
};
use gputopo_shared::ids::gpu_set::GpuSet;

use super::spread::Divide;
use super::{Placer, placed_gpus};
use crate::analysis::assessment::Assessment;
use crate::analysis::summary::concerns;
use crate::input::InputError;

/// How good a set of GPUs is: its bottleneck, its faults, and whether its nodes hold a better one.
///
/// ```
/// use gputopo_client::place::{Explanation, Placer};
/// use gputopo_client::proto::NodeGpus;
/// use gputopo_client::{Assessment, Cluster, Groups, import};
///
/// let matrix = "\tGPU0\tGPU1\tGPU2\tCPU Affinity\n\
///     GPU0\t X \tNV4\tSYS\t0-7\n\
///     GPU1\tNV4\t X \tSYS\t0-7\n\
///     GPU2\tSYS\tSYS\t X \t0-7\n";
/// let cluster = Cluster::new(import::parse("node-1", matrix)?);
/// let placer = Placer::from_assessment(Assessment::new(&cluster), Groups::default());
///
/// let job = NodeGpus { node: "node-1".into(), indexes: vec![0, 2], ..NodeGpus::default() };
/// let explanation = Explanation::new(&placer, &[job])?;
/// assert_eq!(explanation.worst(), None);
///
/// let better = explanation.better_on_same_nodes.unwrap();
/// let indexes: Vec<u32> = better.nodes[0].gpus.iter().map(|gpu| gpu.index).collect();
/// assert_eq!(indexes, [0, 1]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Explanation {
    /// The GPUs with their bottleneck, CPUs and NICs. It has no node if no GPU was named.
    pub placement: Placement,
    /// The findings that cover any of the GPUs, worst first.
    pub findings: Vec<Finding>,
    /// As many GPUs from the same nodes with a wider bottleneck, were all of them free. `None`
    /// when those nodes hold no such set.
    pub better_on_same_nodes: Option<Placement>,
    /// What keeps its nodes from reaching each other, for a person to read. `None` when nothing is
    /// known to.
    pub divide: Option<String>,
}

impl From<ExplainResponse> for Explanation {
    fn from(reply: ExplainResponse) -> Self {
        Self {
            placement: reply.placement.unwrap_or_default(),
            findings: reply.findings,
            better_on_same_nodes: reply.better_on_same_nodes,
            divide: Some(reply.divide).filter(|divide| !divide.is_empty()),
        }
    }
}

impl Explanation {
    /// Rates `gpus`, whatever their health.
    ///
    /// # Errors
    ///
    /// They name a node or a GPU that the view lacks, or a node that has never answered.
    pub fn new(placer: &Placer, gpus: &[NodeGpus]) -> Result<Self, InputError> {
        let placement = placer.explain(gpus)?;
        let best = best_on_same_nodes(placer, &placement);
        Ok(Self {
            divide: divide_in(placer, &placement).map(|divide| divide.nodes_text().into()),
            findings: findings_about(placer.assessment(), &placement),
            better_on_same_nodes: best.filter(|best| strength(best) > strength(&placement)),
            placement,
        })
    }

    /// The severity of the worst finding. `None` when there is none.
    pub fn worst(&self) -> Option<Severity> {
        self.findings.iter().map(Finding::severity).max()
    }
}

fn vendor_count(placer: &Placer, placement: &Placement) -> usize {
    let mut vendors = HashSet::new();
    for placed in &placement.nodes {
        let gpus = placed_gpus(placed);
        let node = placer.node_named(&placed.name);
        let kinds = node.iter().flat_map(|node| &placer.offer(*node).kinds);
        vendors.extend(
            kinds
                .filter(|share| share.gpus.overlaps(gpus))
                .map(|share| share.kind.vendor),
        );
    }
    vendors.remove(&Vendor::Unspecified);
    vendors.len()
}

fn divide_in(placer: &Placer, placement: &Placement) -> Option<Divide> {
    if vendor_count(placer, placement) > 1 {
        return Some(Divide::Vendors);
    }
    // The nodes of one domain need no network between them.
    if !placement.domain_id.is_empty() {
        return None;
    }
    let nodes = placement
        .nodes
        .iter()
        .filter_map(|node| placer.node_named(&node.name));
    let islands: HashSet<_> = nodes
        .clone()
        .map(|node| placer.facts(node).place.island)
        .collect();
    let layers: HashSet<_> = nodes.filter_map(|node| placer.grades(node).layer).collect();
    if islands.len() > 1 {
        Some(Divide::Islands)
    } else if layers.len() > 1 {
        Some(Divide::LinkLayers)
    } else {
        None
    }
}

fn findings_about(assessment: &Assessment, placement: &Placement) -> Vec<Finding> {
    let mut gpus_by_node = HashMap::<&str, GpuSet>::new();
    for node in &placement.nodes {
        gpus_by_node.insert(&node.name, placed_gpus(node));
    }
    let findings = assessment.report().findings.iter().filter(|finding| {
        let gpus = gpus_by_node.get(finding.node.as_str());
        gpus.is_some_and(|gpus| concerns(finding, *gpus))
    });
    findings.cloned().collect()
}

/// A bottleneck's width. The links decide where the rates are equal, or both unknown.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Strength {
    bytes_per_second: Option<u64>,
    links: Option<u32>,
}

fn strength(placement: &Placement) -> Option<Strength> {
    let bottleneck = placement.bottleneck.as_ref()?;
    Some(Strength {
        bytes_per_second: bottleneck.bytes_per_second,
        links: bottleneck.links,
    })
}

fn best_on_same_nodes(placer: &Placer, placement: &Placement) -> Option<Placement> {
    let nodes = &placement.nodes;
    let request = PlaceRequest {
        gpus: nodes.iter().map(|node| node.gpus.len() as u32).sum(),
        candidate_nodes: nodes.iter().map(|node| node.name.clone()).collect(),
        ..PlaceRequest::default()
    };
    placer.place(&request).ok()
}
