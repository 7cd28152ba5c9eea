//! What a rule across nodes is given, and where it leaves what it finds.

use gputopo_proto::v1::Finding;
use gputopo_shared::health::Observation;

use crate::analysis::report::Options;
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
    pub findings: Vec<Located>,
}

impl Comparison<'_> {
    pub fn report(&mut self, position: usize, observation: Observation) {
        self.findings
            .push(Located::new(self.cluster, position, observation));
    }
}
