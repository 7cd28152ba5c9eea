//! A cluster in a few figures.

mod message;

use std::collections::BTreeMap;
use std::fmt;

use gputopo_proto::v1::{Finding, Origin, Severity};
use gputopo_shared::health::covered_gpus;
use gputopo_shared::ids::gpu_set::GpuSet;
use gputopo_shared::text::counted;
use serde::Serialize;

use super::assessment::{AssessedNode, Assessment};
use crate::view::entry::Entry;

/// Nodes, counted by their worst finding. Collect one from the worst severity of each.
///
/// ```
/// use gputopo_client::Tally;
/// use gputopo_client::proto::Severity;
///
/// let tally = Tally::from_iter([None, Some(Severity::Fail), None]);
/// assert_eq!(tally.to_string(), "3 nodes: 2 ok, 0 warn, 1 fail, 0 unknown");
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Tally {
    /// The nodes with no finding.
    pub ok: usize,
    /// The nodes with nothing worse than a warning.
    pub warn: usize,
    /// The nodes with a `fail` finding.
    pub fail: usize,
    /// The nodes that could not be judged, and are not known to fail.
    pub unknown: usize,
}

impl Tally {
    /// How many nodes it counts in all.
    pub fn nodes(&self) -> usize {
        self.ok + self.warn + self.fail + self.unknown
    }

    /// Counts one more node. `None` stands for a node with no finding.
    pub fn add(&mut self, worst: Option<Severity>) {
        match worst {
            None => self.ok += 1,
            Some(Severity::Warn) => self.warn += 1,
            Some(Severity::Fail) => self.fail += 1,
            Some(Severity::Unknown | Severity::Unspecified) => self.unknown += 1,
        }
    }
}

impl FromIterator<Option<Severity>> for Tally {
    fn from_iter<Nodes: IntoIterator<Item = Option<Severity>>>(nodes: Nodes) -> Self {
        let mut tally = Self::default();
        for worst in nodes {
            tally.add(worst);
        }
        tally
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let nodes = counted(self.nodes(), "node");
        write!(
            out,
            "{nodes}: {} ok, {} warn, {} fail, {} unknown",
            self.ok, self.warn, self.fail, self.unknown
        )
    }
}

/// What an [`Assessment`] says of all its GPUs, or of some: the findings, and each node's verdict.
///
/// ```
/// use gputopo_client::{Assessment, Cluster, GpuSet, Summary, import};
///
/// // GPUs 0 and 1 share a bridge that lacks a link.
/// let matrix = "\tGPU0\tGPU1\tGPU2\tCPU Affinity\n\
///     GPU0\t X \tNV3\tSYS\t0-7\n\
///     GPU1\tNV3\t X \tSYS\t0-7\n\
///     GPU2\tSYS\tSYS\t X \t0-7\n";
/// let assessment = Assessment::new(&Cluster::new(import::parse("node-1", matrix)?));
///
/// let summary = Summary::new(&assessment);
/// assert_eq!(summary.gpu_count(), 3);
/// assert_eq!(summary.tally().warn, 1);
///
/// let summary = Summary::of_gpus(&assessment, |_| GpuSet::only(2));
/// assert_eq!(summary.tally().ok, 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Summary<'a> {
    assessment: &'a Assessment,
    nodes: Vec<NodeSummary<'a>>,
    findings: Vec<&'a Finding>,
    /// By position in the cluster.
    selected: Vec<GpuSet>,
}

/// One node of a [`Summary`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct NodeSummary<'a> {
    /// The node, with all its GPUs and findings.
    pub node: AssessedNode<'a>,
    /// The severity of the worst finding that covers a selected GPU. `None` when there is none.
    pub worst: Option<Severity>,
}

/// The nodes of a [`Summary`] that have the same model and number of GPUs.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct NodeKind<'a> {
    /// As [`Entry::model`] gives it, so `None` for the nodes that have never answered.
    pub model: Option<&'a str>,
    /// Their names, in the view's order.
    pub names: Vec<&'a str>,
    /// The GPUs of all of them together.
    pub gpu_count: u32,
    /// Their verdicts.
    pub tally: Tally,
}

/// What tells kinds of nodes apart, in the order by which they are sorted.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct KindKey<'a> {
    has_never_answered: bool,
    model: Option<&'a str>,
    gpus_per_node: Option<usize>,
}

/// Whether a finding applies to any of these GPUs of its node.
pub(crate) fn concerns(finding: &Finding, gpus: GpuSet) -> bool {
    // An agent may list an index that no set can hold, and its finding must not vanish.
    gpus == GpuSet::ALL || covered_gpus(finding).overlaps(gpus)
}

impl<'a> Summary<'a> {
    /// Sums up every node.
    pub fn new(assessment: &'a Assessment) -> Self {
        Self::of_gpus(assessment, |_| GpuSet::ALL)
    }

    /// Sums up only the GPUs that `select` gives for each node, and leaves out the nodes for which
    /// it gives none. A node that has never answered is always kept, because it may hold any GPU.
    pub fn of_gpus(assessment: &'a Assessment, select: impl Fn(&Entry) -> GpuSet) -> Self {
        let entries = assessment.cluster().entries().iter();
        let selected = entries.map(|entry| match entry.agent() {
            Some(_) => select(entry),
            None => GpuSet::ALL,
        });
        let mut summary = Self {
            assessment,
            nodes: Vec::new(),
            findings: Vec::new(),
            selected: selected.collect(),
        };
        for finding in &assessment.report().findings {
            if concerns(finding, summary.selected_on(&finding.node)) {
                summary.findings.push(finding);
            }
        }
        for node in assessment.nodes() {
            let gpus = summary.selected_on(node.name());
            if !gpus.is_empty() {
                let findings = node.findings().filter(|finding| concerns(finding, gpus));
                let worst = findings.map(Finding::severity).max();
                summary.nodes.push(NodeSummary { node, worst });
            }
        }
        summary
    }

    fn selected_on(&self, name: &str) -> GpuSet {
        let position = self.assessment.cluster().position(name);
        position.map_or(GpuSet::NONE, |position| self.selected[position])
    }

    /// The assessment that it sums up.
    pub fn assessment(&self) -> &'a Assessment {
        self.assessment
    }

    /// Its nodes in the view's order. An agent that is listed under two names comes once.
    pub fn nodes(&self) -> &[NodeSummary<'a>] {
        &self.nodes
    }

    /// The findings that cover a selected GPU, worst first.
    pub fn findings(&self) -> &[&'a Finding] {
        &self.findings
    }

    /// The severity of the worst of those findings. `None` when there is none.
    pub fn worst(&self) -> Option<Severity> {
        self.findings.first().map(|finding| finding.severity())
    }

    /// Its nodes, counted by their worst finding.
    pub fn tally(&self) -> Tally {
        self.nodes.iter().map(|node| node.worst).collect()
    }

    /// How many GPUs its nodes have, whether or not they are selected or usable.
    pub fn gpu_count(&self) -> u32 {
        self.nodes.iter().map(|own| own.node.gpus().len()).sum()
    }

    /// How many fabric domains hold one of its nodes.
    pub fn domain_count(&self) -> usize {
        let domains = self.assessment.cluster().domain_members().into_values();
        let with_a_selected_node = domains.filter(|members| {
            let mut members = members.iter();
            members.any(|member| !self.selected[member.position].is_empty())
        });
        with_a_selected_node.count()
    }

    /// How many of its nodes are simulated.
    pub fn simulated_count(&self) -> usize {
        let agents = self.nodes.iter().filter_map(|own| own.node.entry().agent());
        agents
            .filter(|agent| agent.origin() == Origin::Simulated)
            .count()
    }

    /// Its nodes by model and size. Those that have never answered come last.
    pub fn kinds(&self) -> Vec<NodeKind<'a>> {
        let mut kinds = BTreeMap::<KindKey, NodeKind>::new();
        for NodeSummary { node, worst } in &self.nodes {
            let entry = node.entry();
            let key = KindKey {
                has_never_answered: entry.agent().is_none(),
                model: entry.model(),
                gpus_per_node: entry.gpu_count(),
            };
            let kind = kinds.entry(key).or_default();
            kind.model = entry.model();
            kind.names.push(entry.name());
            kind.gpu_count += node.gpus().len();
            kind.tally.add(*worst);
        }
        kinds.into_values().collect()
    }
}
