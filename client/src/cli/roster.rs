//! The names of a cluster's nodes, against which those that a person types are checked.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};

use anyhow::{Result, bail};
use gputopo_proto::v1::{ClusterSummary, NodeTrouble, UnknownName, UnknownNameKind};

use super::context::Context;
use super::output::remark;
use crate::discovery::hosts::compress;
use crate::input::excerpt;
use crate::view::cluster::Cluster;

#[derive(Default)]
pub struct Roster {
    /// For each name, whether its agent has ever answered.
    has_answered: HashMap<String, bool>,
    /// The members that are known only by an address, because they have never said their names.
    nameless_count: usize,
    /// Whether members keep their addresses as names even once they have answered. A host name is then
    /// no member's.
    goes_by_addresses: bool,
    pub troubles: Vec<NodeTrouble>,
}

impl Roster {
    pub fn of(context: &Context, cluster: &Cluster) -> Self {
        let mut roster = Self {
            troubles: context.troubles(cluster),
            ..Self::default()
        };
        for entry in cluster.entries() {
            roster.add(entry.name().into(), entry.agent().is_some());
        }
        roster
    }

    pub fn of_summary(summary: ClusterSummary) -> Self {
        let mut roster = Self {
            troubles: summary.troubles,
            ..Self::default()
        };
        for node in summary.nodes {
            roster.add(node.name, node.origin.is_some());
        }
        roster
    }

    fn add(&mut self, name: String, has_answered: bool) {
        if is_an_address(&name) {
            self.nameless_count += usize::from(!has_answered);
            self.goes_by_addresses |= has_answered;
        }
        self.has_answered.insert(name, has_answered);
    }

    pub fn len(&self) -> usize {
        self.has_answered.len()
    }

    pub fn contains(&self, name: &str) -> bool {
        self.has_answered.contains_key(name)
    }

    /// Whether it is a member that has never answered.
    pub fn is_silent(&self, name: &str) -> bool {
        self.has_answered.get(name) == Some(&false)
    }

    pub fn silent_count(&self) -> usize {
        self.has_answered
            .values()
            .filter(|has_answered| !**has_answered)
            .count()
    }

    /// Whether a name that is not on the roster may be a member's all the same.
    pub fn has_nameless_members(&self) -> bool {
        self.nameless_count > 0 && !self.goes_by_addresses
    }

    /// The placer passes over names that it does not know, but a typing mistake must not free a busy
    /// GPU. So they are errors here, unless the cluster's own trouble explains them.
    pub fn check(&self, unknown: &[UnknownName]) -> Result<()> {
        let mut strangers = Vec::new();
        for name in unknown {
            let UnknownName { node, message, .. } = name;
            match name.kind() {
                UnknownNameKind::Node => strangers.push(node.as_str()),
                UnknownNameKind::ShiftedIndex => remark(&format!("{node} was left out: {message}")),
                UnknownNameKind::Gpu | UnknownNameKind::Unspecified => bail!("{node}: {message}"),
            }
        }
        strangers.sort_unstable();
        strangers.dedup();
        if strangers.is_empty() {
            return Ok(());
        }
        let list = compress(strangers.iter().copied());
        let may_be_members = self.has_nameless_members()
            && strangers.len() <= self.nameless_count
            && !strangers.iter().any(|name| is_an_address(name));
        if !may_be_members {
            bail!("no node is named {}", excerpt(&list));
        }
        remark(&format!(
            "{list}: ignored, as a node that has not answered may have this name"
        ));
        Ok(())
    }
}

fn is_an_address(name: &str) -> bool {
    name.parse::<SocketAddr>().is_ok() || name.parse::<IpAddr>().is_ok()
}
