//! Finds what slows or kills jobs. A false alarm is as bad as a miss, so `fail` needs evidence that
//! the hardware is not meant to be this way.

mod across_nodes;
mod catalogue;
mod devices;
mod fabric;
mod links;
mod pcie;

use std::collections::BTreeMap;

pub use catalogue::Code;
use gputopo_proto::v1::*;

use crate::analysis::diff::Profile;
use crate::discovery::hosts::compress;
use crate::view::cluster::{Cluster, bit_set};

#[derive(Clone, Copy, Default)]
pub struct Options<'a> {
    /// An earlier view. Whatever has got worse since then fails, even if all of a node shares it.
    pub baseline: Option<&'a Cluster>,
    /// The nodes in each fabric domain, where a rack is split on purpose.
    pub domain_nodes: Option<usize>,
}

#[derive(Clone, Debug, Default)]
pub struct Report {
    /// Worst first, then in the cluster's order.
    pub findings: Vec<Finding>,
    pub not_checked: Vec<NotChecked>,
}

impl Report {
    pub fn worst(&self) -> Option<Severity> {
        self.findings.iter().map(Finding::severity).max()
    }

    /// The findings of each entry of the cluster that was checked.
    pub(crate) fn by_position(&self, cluster: &Cluster) -> Vec<Vec<&Finding>> {
        let mut findings = vec![Vec::new(); cluster.entries().len()];
        for finding in &self.findings {
            if let Some(position) = cluster.position(&finding.node) {
                findings[position].push(finding);
            }
        }
        findings
    }
}

/// As bits, the GPUs that findings rule out for jobs: those that failed, or of which we cannot tell.
pub(crate) fn unusable_gpus(findings: &[&Finding], counts: impl Fn(&Finding) -> bool) -> u64 {
    let ruling_out = findings
        .iter()
        .filter(|finding| finding.severity() >= Severity::Unknown && counts(finding));
    ruling_out.fold(0, |set, finding| {
        set | if finding.gpus.is_empty() {
            u64::MAX
        } else {
            bit_set(finding.gpus.iter().copied())
        }
    })
}

/// The value that more than half of `values` have.
fn majority<T: Ord + Copy>(values: impl Iterator<Item = T>) -> Option<(T, usize)> {
    let mut values: Vec<T> = values.collect();
    values.sort_unstable();
    let median = *values.get(values.len() / 2)?;
    let count = values.iter().filter(|value| **value == median).count();
    (2 * count > values.len()).then_some((median, count))
}

/// What can be told of a node without looking at others. It is worked out once, as the node arrives.
#[derive(Default)]
pub(crate) struct NodeVerdict {
    /// They do not name their node yet.
    findings: Vec<Finding>,
    /// (check, reason).
    not_checked: Vec<(&'static str, &'static str)>,
    /// True when the same node will give other findings later.
    pub depends_on_time: bool,
    pub stale_reason: String,
    pub lost_gpus: u64,
    traits: across_nodes::Traits,
    pub profile: Profile,
}

/// A node under inspection.
struct Inspection<'a> {
    node: &'a Node,
    graph: gputopo_shared::topology::graph::LinkGraph<'a>,
    uptime_ms: Option<u64>,
    verdict: NodeVerdict,
}

impl<'a> Inspection<'a> {
    fn is_imported(&self) -> bool {
        self.node
            .agent
            .as_ref()
            .is_some_and(|agent| agent.origin() == Origin::Imported)
    }

    /// The GPUs whose fields describe them, if perhaps some time ago.
    fn described_gpus(&self) -> impl Iterator<Item = &'a Device> + Clone + use<'a> {
        self.node
            .devices
            .iter()
            .filter(|gpu| !matches!(gpu.status(), DeviceStatus::Lost | DeviceStatus::Unreadable))
    }

    /// With no GPU the finding is about the whole node. Equal findings about several GPUs merge.
    fn find(&mut self, severity: Severity, code: Code, gpu: Option<&Device>, message: String) {
        let finding = code.finding(severity, message);
        let findings = &mut self.verdict.findings;
        let same = findings.iter_mut().find(|other| {
            (other.severity, &other.code, &other.message)
                == (finding.severity, &finding.code, &finding.message)
        });
        match (same, gpu) {
            (Some(same), Some(gpu)) if !same.gpus.contains(&gpu.index) => {
                same.gpus.push(gpu.index);
                same.pci_address.clear();
            }
            (Some(_), _) => {}
            (None, Some(gpu)) => findings.push(Finding {
                gpus: vec![gpu.index],
                pci_address: gpu.pci_address.clone(),
                ..finding
            }),
            (None, None) => findings.push(finding),
        }
    }

    fn skip(&mut self, check: &'static str, reason: &'static str) {
        let reason = if self.is_imported() {
            "not in this input"
        } else {
            reason
        };
        if !self.verdict.not_checked.contains(&(check, reason)) {
            self.verdict.not_checked.push((check, reason));
        }
    }
}

impl NodeVerdict {
    pub fn of(node: &Node, uptime_ms: Option<u64>) -> Self {
        let verdict = Self {
            traits: across_nodes::Traits::of(node),
            profile: Profile::of(node),
            ..Self::default()
        };
        let mut inspection = Inspection {
            node,
            graph: gputopo_shared::topology::graph::LinkGraph::new(&node.devices),
            uptime_ms,
            verdict,
        };
        devices::inspect(&mut inspection);
        links::inspect(&mut inspection);
        pcie::inspect(&mut inspection);
        fabric::inspect(&mut inspection);
        inspection.verdict
    }

    /// The model of the node's GPUs, or `mixed`. Empty when unknown.
    pub fn model(&self) -> &str {
        &self.traits.model
    }
}

pub fn run(cluster: &Cluster, options: &Options) -> Report {
    let mut findings = Vec::new();
    let mut skipped = BTreeMap::<(&str, &str), Vec<&str>>::new();
    for (position, entry) in cluster.distinct() {
        if let Some(trouble) = entry.trouble() {
            let code = if entry.state() == NodeState::Failed {
                Code::Unreachable
            } else {
                Code::Stale
            };
            findings.push((position, code.finding(Severity::Unknown, trouble)));
        }
        let Some(data) = &entry.data else { continue };
        findings.extend(
            data.verdict
                .findings
                .iter()
                .map(|finding| (position, finding.clone())),
        );
        for check in &data.verdict.not_checked {
            skipped.entry(*check).or_default().push(entry.name());
        }
    }
    across_nodes::inspect(cluster, options, &mut findings);
    for (_, entry) in cluster.distinct().filter(|_| options.baseline.is_some()) {
        if options
            .baseline
            .and_then(|baseline| baseline.get(entry.name()))
            .is_none_or(|before| before.data.is_none())
        {
            skipped
                .entry(("baseline", "the baseline lacks the node"))
                .or_default()
                .push(entry.name());
        }
    }
    findings.sort_by_key(|(position, finding)| (std::cmp::Reverse(finding.severity), *position));
    Report {
        findings: findings
            .into_iter()
            .map(|(position, finding)| Finding {
                node: cluster.entries()[position].name().into(),
                ..finding
            })
            .collect(),
        not_checked: skipped
            .into_iter()
            .map(|((check, reason), nodes)| NotChecked {
                check: check.into(),
                reason: reason.into(),
                nodes: compress(nodes),
            })
            .collect(),
    }
}
