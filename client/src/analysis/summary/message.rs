//! A summary as the API gives it.

use gputopo_proto::v1::{ClusterSummary, NodeFamily, NodeTrouble, NodeVerdict};

use super::{NodeKind, NodeSummary, Summary};
use crate::discovery::hosts::compress;
use crate::view::entry::Entry;

impl Summary<'_> {
    /// The summary as `Summarize` gives it, which is all that `topoctl status` and `check` print.
    pub fn to_message(&self) -> ClusterSummary {
        let cluster = self.assessment.cluster();
        ClusterSummary {
            nodes: self.nodes.iter().map(verdict).collect(),
            families: self.kinds().iter().map(family).collect(),
            findings: self.findings.iter().copied().cloned().collect(),
            not_checked: self.assessment.report().not_checked.clone(),
            troubles: cluster.troubled().map(trouble).collect(),
            domain_count: self.domain_count() as u32,
            member_count: cluster.entries().len() as u32,
        }
    }
}

fn verdict(own: &NodeSummary) -> NodeVerdict {
    let entry = own.node.entry();
    NodeVerdict {
        name: entry.name().into(),
        state: entry.state().into(),
        origin: entry.agent().map(|agent| agent.origin),
        model: entry.model().map(String::from),
        gpus: entry.agent().map(|_| own.node.gpus().len()),
        worst: own.worst.map(i32::from),
    }
}

fn family(kind: &NodeKind) -> NodeFamily {
    NodeFamily {
        model: kind.model.map(String::from),
        nodes: compress(kind.names.iter().copied()),
        gpus: kind.gpu_count,
        ok: kind.tally.ok as u32,
        warn: kind.tally.warn as u32,
        fail: kind.tally.fail as u32,
        unknown: kind.tally.unknown as u32,
    }
}

fn trouble(entry: &Entry) -> NodeTrouble {
    NodeTrouble {
        node: entry.name().into(),
        cause: entry.trouble().unwrap_or_default(),
    }
}
