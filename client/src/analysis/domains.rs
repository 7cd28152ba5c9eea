//! The fabric domains of a cluster.

use std::collections::BTreeMap;

use gputopo_proto::v1::Domain;

use super::assessment::Assessment;
use crate::discovery::hosts::compress;
use crate::view::cluster::{Cluster, DomainMember};

/// The fabric domains, by id. A GPU whose fabric is not up is in none.
pub fn list(cluster: &Cluster) -> Vec<Domain> {
    Assessment::new(cluster).domains()
}

impl Assessment {
    /// The view's fabric domains, by id. A GPU whose fabric is not up is in none.
    pub fn domains(&self) -> Vec<Domain> {
        let domains = self.cluster().domain_members().into_iter();
        domains
            .map(|(id, members)| describe(self, id, &members))
            .collect()
    }
}

fn describe(assessment: &Assessment, id: &str, members: &[DomainMember]) -> Domain {
    let mut domain = Domain {
        id: id.into(),
        ..Domain::default()
    };
    let mut nodes_by_code = BTreeMap::<&str, Vec<&str>>::new();
    for member in members {
        let node = assessment.at(member.position);
        let usable = match members {
            [_] => node.fitness().usable(),
            _ => node.fitness().usable_across_nodes(),
        };
        domain.nodes.push(node.name().into());
        domain.gpus += member.gpus.len();
        domain.usable_gpus += (member.gpus & usable).len();
        for finding in node.findings() {
            nodes_by_code
                .entry(&finding.code)
                .or_default()
                .push(node.name());
        }
    }
    for (code, nodes) in nodes_by_code {
        domain.notes.push(format!("{code} on {}", compress(nodes)));
    }
    domain
}
