//! Which nodes can be written now without being wrong once they are repaired.

use std::collections::BTreeMap;

use gputopo_proto::v1::{Gap, NodeState};

use super::node::WholeNode;
use crate::analysis::assessment::{AssessedNode, Assessment};
use crate::discovery::hosts::{compress, natural_order};

/// What a format says about nodes, and so must know of them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Needs {
    NoNodes,
    Gpus,
    GpusAndDomains,
}

impl Needs {
    /// The gaps that the format cannot work round, the one that explains most first.
    fn blocking_gaps(self) -> &'static [Gap] {
        match self {
            Self::NoNodes => &[],
            Self::Gpus => &[Gap::UnlistedGpu, Gap::UndescribedGpu],
            Self::GpusAndDomains => &[Gap::UnlistedGpu, Gap::UndescribedGpu, Gap::FabricDomain],
        }
    }
}

/// The nodes of a view, less those that have no GPU and lack none.
#[derive(Default)]
pub(super) struct Split<'a> {
    /// These are in name order.
    pub whole: Vec<WholeNode<'a>>,
    /// This names the others with the reasons, and is empty when there are none.
    pub left_out: String,
}

pub(super) fn split_by_completeness(assessment: &Assessment, needs: Needs) -> Split<'_> {
    if needs == Needs::NoNodes {
        return Split::default();
    }
    let mut whole = Vec::new();
    let mut names_by_reason = BTreeMap::<&str, Vec<&str>>::new();
    for node in assessment.nodes() {
        if let Some(reason) = reason_to_leave_out(node, needs) {
            names_by_reason.entry(reason).or_default().push(node.name());
        } else if !node.gpus().is_empty() {
            whole.push(WholeNode(node));
        }
    }
    whole.sort_by_key(|node| natural_order(node.name()));

    let left_out: Vec<String> = names_by_reason
        .into_iter()
        .map(|(reason, names)| format!("{} ({reason})", compress(names)))
        .collect();
    Split {
        whole,
        left_out: left_out.join("; "),
    }
}

fn reason_to_leave_out(node: AssessedNode, needs: Needs) -> Option<&'static str> {
    if node.entry().state() != NodeState::Fresh {
        return Some("no current answer");
    }
    let mut gaps = needs.blocking_gaps().iter().copied();
    gaps.find(|gap| node.fitness().has_gap(*gap)).map(describe)
}

fn describe(gap: Gap) -> &'static str {
    match gap {
        Gap::UnlistedGpu => "a GPU is missing",
        Gap::UndescribedGpu | Gap::Unspecified => "a GPU is lost, unreadable or claimed twice",
        Gap::FabricDomain => "the fabric is not up",
    }
}
