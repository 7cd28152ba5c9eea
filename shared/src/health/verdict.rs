//! All that the rules find on one node.

use std::cmp::Reverse;

use gputopo_proto::v1::{Finding, Node, NotChecked, Severity};

use super::inspection::{Circumstances, Inspection};
use super::rules::RULES;

/// What can be told of a node without looking at others.
#[derive(Clone, Debug, Default)]
pub struct Verdict {
    /// Worst first.
    pub findings: Vec<Finding>,
    pub not_checked: Vec<NotChecked>,
    /// True when the same node would give other findings later.
    pub changes_with_time: bool,
}

impl Verdict {
    /// Runs every rule. Any findings that the node already holds are ignored.
    pub fn judge(node: &Node, circumstances: Circumstances) -> Self {
        let mut inspection = Inspection::new(node, circumstances);
        for rule in RULES {
            rule(&mut inspection);
        }
        let observations = inspection.observations.into_iter();
        let mut findings: Vec<Finding> = observations
            .map(|observation| observation.into_finding(&node.devices))
            .collect();
        findings.sort_by_key(|finding| Reverse(finding.severity));
        Self {
            findings,
            not_checked: inspection.not_checked,
            changes_with_time: inspection.changes_with_time,
        }
    }

    /// The verdict of a node that its agent has just sent. If that agent makes none, it is made here.
    pub fn of_live(node: &Node, circumstances: Circumstances) -> Self {
        if node.judged {
            Self::carried_by(node)
        } else {
            Self::judge(node, circumstances)
        }
    }

    /// The verdict of a node from a file or a program. Its hardware may have been edited since an agent
    /// saw it, so a node without findings is judged again.
    pub fn of_stored(node: &Node, circumstances: Circumstances) -> Self {
        if node.findings.is_empty() {
            Self::judge(node, circumstances)
        } else {
            Self::carried_by(node)
        }
    }

    fn carried_by(node: &Node) -> Self {
        let mut findings = node.findings.clone();
        for finding in &mut findings {
            // A newer agent may have a severity that this release does not know.
            if finding.severity() == Severity::Unspecified {
                finding.set_severity(Severity::Unknown);
            }
        }
        Self {
            findings,
            not_checked: node.not_checked.clone(),
            changes_with_time: false,
        }
    }
}
