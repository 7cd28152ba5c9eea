//! The rating of GPUs that someone else chose.

use std::collections::{HashMap, HashSet};

use gputopo_proto::v1::{Finding, NodeGpus, PlaceRequest, Placement, Severity};
use gputopo_shared::ids::gpu_set::GpuSet;

use super::Placer;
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

fn findings_about(assessment: &Assessment, placement: &Placement) -> Vec<Finding> {
    let mut gpus_by_node = HashMap::<&str, GpuSet>::new();
    for node in &placement.nodes {
        gpus_by_node.insert(&node.name, node.gpus.iter().map(|gpu| gpu.index).collect());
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
    let used: HashSet<&str> = nodes.iter().map(|node| node.name.as_str()).collect();
    let names = placer.assessment().nodes().map(|node| node.name());
    let others = names.filter(|name| !used.contains(name));
    let request = PlaceRequest {
        gpus: nodes.iter().map(|node| node.gpus.len() as u32).sum(),
        excluded_nodes: others.map(String::from).collect(),
        ..PlaceRequest::default()
    };
    placer.place(&request).ok()
}
