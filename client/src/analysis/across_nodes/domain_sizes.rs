//! Fabric domains that are whole but smaller than the site has declared, and nodes that are in none.

use std::collections::BTreeMap;

use gputopo_proto::v1::{Effect, Gap, Severity};
use gputopo_shared::health::{Code, Observation};
use gputopo_shared::text::counted;

use super::comparison::Comparison;
use crate::view::cluster::DomainMember;

pub(super) fn inspect(comparison: &mut Comparison) {
    let cluster = comparison.cluster;
    let mut positions = cluster.distinct().map(|(position, _)| position);
    if !positions.any(|position| comparison.domain_nodes(position).is_some()) {
        return;
    }
    let domains = cluster.domain_members();
    let mut parts_by_rack = BTreeMap::<&str, usize>::new();
    for id in domains.keys() {
        *parts_by_rack.entry(rack_of(id)).or_default() += 1;
    }
    let sizes = Sizes {
        largest: domains.values().map(Vec::len).max().unwrap_or(0),
        unaccounted: comparison.unaccounted_nodes(),
    };
    // A rack of several parts has a rule of its own.
    for (id, members) in &domains {
        if parts_by_rack[rack_of(id)] == 1 {
            inspect_domain(comparison, members, &sizes);
        }
    }
    inspect_outsiders(comparison);
}

fn rack_of(domain: &str) -> &str {
    domain.rsplit_once('.').map_or(domain, |(rack, _)| rack)
}

struct Sizes {
    largest: usize,
    unaccounted: usize,
}

fn inspect_domain(comparison: &mut Comparison, members: &[DomainMember], sizes: &Sizes) {
    let size = members.len();
    for member in members {
        // Whoever checks one node, or a few, has not asked for whole racks.
        let declared = comparison.domain_nodes(member.position);
        let Some(declared) =
            declared.filter(|declared| size < *declared && 2 * sizes.largest > *declared)
        else {
            continue;
        };
        let severity = if size + sizes.unaccounted < declared {
            Severity::Fail
        } else {
            Severity::Warn
        };
        let message = format!(
            "its domain has {}; expected {declared}",
            counted(size, "node")
        );
        // The nodes that are there reach each other.
        let observation =
            Observation::new(severity, Code::FabricSplit, message).with_effect(Effect::Advisory);
        comparison.report(member.position, observation);
    }
}

/// `--domain-nodes` is for all models, so a node counts only if others of its model are in domains.
fn inspect_outsiders(comparison: &mut Comparison) {
    let cluster = comparison.cluster;
    let nodes = cluster
        .distinct()
        .filter_map(|(position, entry)| Some((position, entry.data.as_ref()?)));
    let mut models_in_domains = Vec::new();
    let mut outsiders = Vec::new();
    for (position, data) in nodes {
        if data.domains.is_empty() {
            outsiders.push((position, data));
        } else if !models_in_domains.contains(&&data.traits.model) {
            models_in_domains.push(&data.traits.model);
        }
    }
    for (position, data) in outsiders {
        let has_other_finding =
            data.fitness.has_gap(Gap::FabricDomain) || data.fitness.usable().is_empty();
        let is_declared = comparison.declared[position]
            .expected
            .domain_nodes()
            .is_some();
        if let Some(declared) = comparison
            .domain_nodes(position)
            .filter(|declared| *declared > 1)
            && (is_declared || models_in_domains.contains(&&data.traits.model))
            && !has_other_finding
        {
            let message = format!("it is in no fabric domain; expected one of {declared} nodes");
            comparison.report(position, Observation::fail(Code::FabricSplit, message));
        }
    }
}
