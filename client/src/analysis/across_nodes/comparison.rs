//! What a rule across nodes is given, and where it leaves what it finds.

use gputopo_proto::v1::{Finding, Gap};
use gputopo_shared::health::Observation;

use crate::analysis::declared::Declared;
use crate::analysis::report::Options;
use crate::discovery::groups::Groups;
use crate::view::cluster::Cluster;

/// A finding, and the position of its node in the cluster.
pub struct Located {
    pub position: usize,
    pub finding: Finding,
}

impl Located {
    pub fn new(cluster: &Cluster, position: usize, observation: Observation) -> Self {
        let mut devices = Vec::new();
        // Decoding is slow, and only the GPUs' identities need it.
        if observation.names_gpus() {
            devices = cluster.entries()[position]
                .node()
                .unwrap_or_default()
                .devices;
        }
        Self {
            position,
            finding: observation.into_finding(&devices),
        }
    }
}

pub struct Comparison<'a> {
    pub cluster: &'a Cluster,
    pub options: &'a Options<'a>,
    pub groups: &'a Groups,
    /// By position.
    pub declared: &'a [Declared<'a>],
    pub findings: Vec<Located>,
}

impl Comparison<'_> {
    /// How many nodes the site says that this node's fabric domain has.
    pub fn domain_nodes(&self, position: usize) -> Option<usize> {
        self.options
            .domain_nodes
            .or(self.declared[position].expected.domain_nodes())
    }

    /// The nodes that are silent or outside their fabric. They may belong to a domain that looks too small.
    pub fn unaccounted_nodes(&self) -> usize {
        let unaccounted = self.cluster.distinct().filter(|(_, entry)| {
            entry
                .data
                .as_ref()
                .is_none_or(|data| data.fitness.has_gap(Gap::FabricDomain))
        });
        unaccounted.count()
    }

    pub fn report(&mut self, position: usize, observation: Observation) {
        self.findings
            .push(Located::new(self.cluster, position, observation));
    }
}
