//! The picture of a cluster.

use std::collections::HashMap;

use gputopo_proto::v1::Finding;
use gputopo_shared::text::counted;

use super::dot::{DASHED_EDGE, Drawing, PLAIN_EDGE, Part};
use crate::analysis::check::Report;
use crate::discovery::hosts::compress;
use crate::view::cluster::{Cluster, DomainMember};
use crate::view::entry::Entry;

const NETWORK_ID: &str = "network";
const OUTSIDE_ID: &str = "no fabric domain";

type FindingsByNode<'a> = HashMap<&'a str, Vec<&'a Finding>>;

/// Draws a cluster's fabric domains. The healthy nodes of a domain share a box, and each node with
/// a finding has its own. `report` must be that of the same view.
pub fn cluster(cluster: &Cluster, report: &Report) -> String {
    let mut findings = FindingsByNode::new();
    for finding in &report.findings {
        findings.entry(&finding.node).or_default().push(finding);
    }

    let mut drawing = Drawing::default();
    drawing.lay_out_left_to_right();
    let domains = cluster.domain_members();
    for (id, members) in &domains {
        drawing.part(id, &[id, &describe_size(members)], Part::Fabric);
    }
    for (id, members) in &domains {
        let names: Vec<&str> = members
            .iter()
            .map(|member| cluster.entries()[member.position].name())
            .collect();
        draw_members(&mut drawing, id, &names, &findings);
    }
    let entries = cluster.distinct().map(|(_, entry)| entry);
    let outside: Vec<&str> = entries
        .filter(|entry| is_in_no_domain(entry))
        .map(Entry::name)
        .collect();
    if !outside.is_empty() {
        draw_members(&mut drawing, OUTSIDE_ID, &outside, &findings);
    }
    drawing.finish(&[&counted(cluster.distinct().count(), "node")], &[])
}

fn describe_size(members: &[DomainMember]) -> String {
    let gpu_count: u32 = members.iter().map(|member| member.gpus.len()).sum();
    let nodes = counted(members.len(), "node");
    format!("{nodes}, {}", counted(gpu_count, "GPU"))
}

fn is_in_no_domain(entry: &Entry) -> bool {
    let data = entry.data.as_ref();
    data.is_none_or(|data| data.domains.is_empty())
}

fn draw_members(drawing: &mut Drawing, domain: &str, names: &[&str], findings: &FindingsByNode) {
    drawing.edge(NETWORK_ID, domain, "", DASHED_EDGE);

    let all = names.iter().copied();
    let healthy = compress(all.filter(|name| !findings.contains_key(name)));
    if !healthy.is_empty() {
        let id = format!("{domain} healthy");
        // A long host list is broken after each bracketed range.
        let lines: Vec<&str> = healthy.split_inclusive("],").collect();
        drawing.part(&id, &lines, Part::Node);
        drawing.edge(domain, &id, "", PLAIN_EDGE);
    }
    for name in names {
        if let Some(own) = findings.get(name) {
            let id = format!("node {name}");
            drawing.part_with_findings(&id, &[name], Part::Node, own);
            drawing.edge(domain, &id, "", PLAIN_EDGE);
        }
    }
}
