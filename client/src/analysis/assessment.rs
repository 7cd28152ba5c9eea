//! The one answer to which GPUs of a view are usable.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use gputopo_proto::v1::{ClusterNode, Finding, NodeState, NotChecked, Severity, UsableGpus};
use gputopo_shared::health::{Code, Expectations, Fitness, Observation};
use gputopo_shared::ids::gpu_set::GpuSet;

use super::across_nodes::{self, Located};
use super::declared::Declared;
use super::report::{Options, Report};
use crate::discovery::groups::Groups;
use crate::discovery::hosts::compress;
use crate::view::cluster::Cluster;
use crate::view::entry::Entry;

/// A view, its findings, and the GPUs that they leave usable.
///
/// Placement, domains, exports and summaries are all made from one, so they agree. Make it once for
/// each view. That takes time in proportion to the number of nodes, and decodes hardly any of them.
///
/// ```
/// use gputopo_client::{Assessment, Cluster, import};
///
/// let matrix = "\tGPU0\tGPU1\tCPU Affinity\nGPU0\t X \tNV4\t0-7\nGPU1\tNV4\t X \t0-7\n";
/// let cluster = Cluster::new(import::parse("node-1", matrix)?);
///
/// let assessment = Assessment::new(&cluster);
/// let node = assessment.node("node-1").unwrap();
/// assert_eq!(node.worst(), None);
/// assert_eq!(node.fitness().usable().to_string(), "0-1");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Assessment {
    cluster: Cluster,
    report: Report,
    /// By position in the cluster.
    standings: Vec<Standing>,
}

#[derive(Clone, Debug, Default)]
struct Standing {
    /// The places of the node's findings in the report.
    findings: Vec<usize>,
    fitness: Fitness,
}

impl Assessment {
    /// Assesses a view with no baseline.
    pub fn new(cluster: &Cluster) -> Self {
        Self::with_options(cluster, &Options::default())
    }

    /// Assesses a view with what the site knows of it.
    pub fn with_options(cluster: &Cluster, options: &Options) -> Self {
        Self::expecting(cluster, options, &Expectations::default())
    }

    /// Assesses a view against an expectations file too. That decodes every node.
    pub fn expecting(cluster: &Cluster, options: &Options, expectations: &Expectations) -> Self {
        Self::of_site(cluster, options, expectations, &Groups::default())
    }

    /// Assesses a view, and the cabling of its nodes if the groups were read from `ibnetdiscover`.
    pub fn with_groups(cluster: &Cluster, groups: &Groups) -> Self {
        Self::of_site(
            cluster,
            &Options::default(),
            &Expectations::default(),
            groups,
        )
    }

    /// Assesses a view with all that [`Self::expecting`] and [`Self::with_groups`] take.
    pub fn of_site(
        cluster: &Cluster,
        options: &Options,
        expectations: &Expectations,
        groups: &Groups,
    ) -> Self {
        let entries = cluster.entries().iter();
        let mut declared: Vec<Declared> = entries
            .map(|entry| Declared::of(entry, expectations))
            .collect();
        let mut standings = vec![Standing::default(); declared.len()];
        let mut located = Vec::new();
        let mut made_here = Vec::new();
        for (position, entry) in cluster.distinct() {
            made_here
                .extend(silence_of(entry).map(|silence| Located::new(cluster, position, silence)));
            standings[position].fitness = declared[position].fitness;
            let own = declared[position].verdict.findings.iter().cloned();
            located.extend(own.map(|finding| Located { position, finding }));
        }
        made_here.extend(across_nodes::inspect(cluster, options, groups, &declared));
        for Located { position, finding } in made_here {
            let weighed = declared[position].weigh(finding);
            located.extend(weighed.map(|finding| Located { position, finding }));
        }
        located.sort_by_key(|item| (Reverse(item.finding.severity()), item.position));

        let mut findings = Vec::with_capacity(located.len());
        for Located {
            position,
            mut finding,
        } in located
        {
            finding.node = cluster.entries()[position].name().into();
            standings[position].fitness.add(&finding);
            standings[position].findings.push(findings.len());
            findings.push(finding);
        }
        let report = Report {
            findings,
            not_checked: not_checked(cluster, options, groups, &declared),
        };
        Self {
            cluster: cluster.clone(),
            report,
            standings,
        }
    }

    /// The view that was assessed.
    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// The findings of all nodes.
    pub fn report(&self) -> &Report {
        &self.report
    }

    /// The same, without a copy.
    pub fn into_report(self) -> Report {
        self.report
    }

    /// Every node in the view's order. An agent that is listed under two names comes once.
    pub fn nodes(&self) -> impl Iterator<Item = AssessedNode<'_>> {
        self.cluster
            .distinct()
            .map(|(position, _)| self.at(position))
    }

    /// The node with this name. An agent's second name has no GPUs, because they count under its first.
    pub fn node(&self, name: &str) -> Option<AssessedNode<'_>> {
        self.cluster
            .position(name)
            .map(|position| self.at(position))
    }

    pub(crate) fn at(&self, position: usize) -> AssessedNode<'_> {
        AssessedNode {
            assessment: self,
            position,
        }
    }
}

/// One node of an [`Assessment`].
#[derive(Clone, Copy)]
pub struct AssessedNode<'a> {
    assessment: &'a Assessment,
    position: usize,
}

impl<'a> AssessedNode<'a> {
    /// Its entry in the view.
    pub fn entry(self) -> &'a Entry {
        &self.assessment.cluster.entries()[self.position]
    }

    /// The name of its entry.
    pub fn name(self) -> &'a str {
        self.entry().name()
    }

    /// Its findings, worst first.
    pub fn findings(self) -> impl Iterator<Item = &'a Finding> + Clone {
        let all = &self.assessment.report.findings;
        let places = &self.assessment.standings[self.position].findings;
        places.iter().map(|place| &all[*place])
    }

    /// The severity of its worst finding. `None` when it has none.
    pub fn worst(self) -> Option<Severity> {
        self.fitness().worst()
    }

    /// Its GPUs, usable or not, less any that are counted for another node that claims them too.
    pub fn gpus(self) -> GpuSet {
        self.assessment.cluster.counted_gpus(self.position)
    }

    /// Which of its GPUs may take which jobs. None may while the node is stale or silent.
    pub fn fitness(self) -> &'a Fitness {
        &self.assessment.standings[self.position].fitness
    }

    /// The node as `ListNodes` gives it, with its findings and usable GPUs.
    pub fn to_message(self) -> ClusterNode {
        ClusterNode {
            node: self.entry().node(),
            ..self.to_message_without_node()
        }
    }

    pub(crate) fn to_message_without_node(self) -> ClusterNode {
        ClusterNode {
            findings: self.findings().cloned().collect(),
            usable: Some(self.usable_gpus()),
            ..self.entry().to_message_without_node()
        }
    }

    fn usable_gpus(self) -> UsableGpus {
        let fitness = self.fitness();
        let degraded = fitness.usable_or_degraded() - fitness.usable();
        UsableGpus {
            on_node: fitness.usable().iter().collect(),
            across_nodes: fitness.usable_across_nodes().iter().collect(),
            degraded: degraded.iter().collect(),
        }
    }
}

impl fmt::Debug for AssessedNode<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_struct("AssessedNode")
            .field("name", &self.name())
            .field("fitness", self.fitness())
            .finish_non_exhaustive()
    }
}

/// The finding about a node that is not fresh, unless its agent has made one.
fn silence_of(entry: &Entry) -> Option<Observation> {
    match (entry.state(), entry.failure()) {
        (NodeState::Fresh, _) => None,
        (NodeState::Failed, Some(failure)) => {
            Some(Observation::unknown(Code::Unreachable, failure.to_string()))
        }
        (_, Some(failure)) => {
            let message = format!("its agent has stopped answering: {failure}");
            Some(Observation::unknown(Code::Stale, message))
        }
        (_, None) if entry.agents_reason_for_staleness().is_some() => None,
        (_, None) => Some(Observation::unknown(
            Code::Stale,
            "the agent says that its data is old",
        )),
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Skipped<'a> {
    check: &'a str,
    reason: &'a str,
}

const NOT_IN_BASELINE: Skipped = Skipped {
    check: "baseline",
    reason: "the baseline lacks the node",
};

const NO_RAILS: Skipped = Skipped {
    check: "rails",
    reason: "ibnetdiscover shows no sisters that are cabled in rails",
};

fn not_checked(
    cluster: &Cluster,
    options: &Options,
    groups: &Groups,
    declared: &[Declared],
) -> Vec<NotChecked> {
    let mut nodes_by_skip = BTreeMap::<Skipped, Vec<&str>>::new();
    for (position, entry) in cluster.distinct() {
        for own in &declared[position].verdict.not_checked {
            let skipped = Skipped {
                check: &own.check,
                reason: &own.reason,
            };
            nodes_by_skip.entry(skipped).or_default().push(entry.name());
        }
        if let Some(baseline) = options.baseline
            && baseline.get(entry.name()).and_then(Entry::agent).is_none()
        {
            nodes_by_skip
                .entry(NOT_IN_BASELINE)
                .or_default()
                .push(entry.name());
        }
        if let Some(rails) = groups.rails()
            && rails.miscabled_on(entry.name()).is_none()
        {
            nodes_by_skip
                .entry(NO_RAILS)
                .or_default()
                .push(entry.name());
        }
    }
    nodes_by_skip
        .into_iter()
        .map(|(skipped, nodes)| NotChecked {
            check: skipped.check.into(),
            reason: skipped.reason.into(),
            nodes: compress(nodes),
        })
        .collect()
}
