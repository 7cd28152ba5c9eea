//! What `status` and `check` print: made here from whole nodes, or taken from the aggregator.

use anyhow::Result;
use gputopo_proto::v1::{ClusterSummary, NodeVerdict, Severity, SummarizeRequest};

use super::context::Context;
use crate::analysis::assessment::Assessment;
use crate::analysis::summary::{Summary, Tally};
use crate::transport::aggregator::Aggregator;

impl Context {
    /// The aggregator's own summary, which spares fetching any node. `None` without `--cluster`, and
    /// when only some nodes or GPUs are asked for.
    pub async fn ready_made_summary(&self) -> Result<Option<ClusterSummary>> {
        let wants_all = self.selection.is_everything() && !self.common.nodes_were_typed;
        let Some(aggregator) = self.aggregator().filter(|_| wants_all) else {
            return Ok(None);
        };
        Ok(Some(fetch(&aggregator).await?))
    }

    /// The summary of the selected GPUs, with the flags that would cure each failure.
    pub fn summary_of(&self, assessment: &Assessment) -> ClusterSummary {
        let cluster = assessment.cluster();
        let selected = Summary::of_gpus(assessment, |entry| self.selection.gpus_of(entry));
        let mut summary = selected.to_message();
        for finding in &mut summary.findings {
            *finding = self.advice.finding(cluster, finding).into_owned();
        }
        summary.troubles = self.troubles(cluster);
        summary
    }
}

/// The aggregator's summary of all its nodes.
pub async fn fetch(aggregator: &Aggregator) -> Result<ClusterSummary> {
    let opening =
        aggregator.open(|mut service| async move { service.summarize(SummarizeRequest {}).await });
    let mut replies = opening.await?;
    let mut summary = ClusterSummary::default();
    while let Some(reply) = replies.next().await? {
        append(&mut summary, reply.part.unwrap_or_default());
    }
    // The counts come last. A summary that is cut short would pass for a healthy one.
    if summary.member_count == 0 {
        return Err(aggregator.ended_early().into());
    }
    Ok(summary)
}

fn append(summary: &mut ClusterSummary, part: ClusterSummary) {
    summary.nodes.extend(part.nodes);
    summary.families.extend(part.families);
    summary.findings.extend(part.findings);
    summary.not_checked.extend(part.not_checked);
    summary.troubles.extend(part.troubles);
    summary.domain_count = summary.domain_count.max(part.domain_count);
    summary.member_count = summary.member_count.max(part.member_count);
}

/// `None` for a node with no finding.
pub fn worst_of(node: &NodeVerdict) -> Option<Severity> {
    node.worst.map(|_| node.worst())
}

pub fn tally_of(summary: &ClusterSummary) -> Tally {
    summary.nodes.iter().map(worst_of).collect()
}
