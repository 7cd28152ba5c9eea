//! What a check is asked for, and what it gives.

use gputopo_proto::v1::{Finding, NotChecked, Severity};

use crate::view::cluster::Cluster;

/// What a site knows of its cluster that the agents do not. By default, nothing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options<'a> {
    /// An earlier view. Whatever has got worse since then fails, even if all of a node shares it.
    pub baseline: Option<&'a Cluster>,
    /// The nodes in each fabric domain, where a rack is split on purpose.
    pub domain_nodes: Option<usize>,
}

/// The findings of a whole cluster.
#[derive(Clone, Debug, Default)]
pub struct Report {
    /// Worst first, then in the cluster's order.
    pub findings: Vec<Finding>,
    /// The checks that privilege or a file's format rules out.
    pub not_checked: Vec<NotChecked>,
}

impl Report {
    /// The severity of the worst finding. `None` when there is no finding.
    pub fn worst(&self) -> Option<Severity> {
        self.findings.iter().map(Finding::severity).max()
    }
}
