//! `topoctl domains`.

use std::collections::HashSet;

use anyhow::Result;
use gputopo_proto::v1::{Domain, Gap};
use gputopo_shared::topology::domain::domain_of;
use serde_json::json;

use crate::analysis::assessment::Assessment;
use crate::cli::context::Context;
use crate::cli::options::Format;
use crate::cli::selection::Selection;
use crate::cli::table::{self, Cell};
use crate::cli::{json, units};
use crate::discovery::hosts::compress;
use crate::view::cluster::Cluster;

type Column = table::Column<fn(&Domain) -> Cell>;

const COLUMNS: &[Column] = &[
    Column::new("DOMAIN", "domain", |domain| units::domain(&domain.id)),
    Column::new("NODES", "nodes", |domain| domain.nodes.len().into()).right(),
    Column::new("GPUS", "gpus", |domain| domain.gpus.into()).right(),
    Column::new("USABLE", "usable_gpus", |domain| domain.usable_gpus.into()).right(),
    Column::new("MEMBERS", "members", members),
    Column::new("NOTE", "note", |domain| domain.notes.join("; ").into()),
];

fn members(domain: &Domain) -> Cell {
    compress(domain.nodes.iter().map(String::as_str)).into()
}

pub async fn run(context: &mut Context) -> Result<u8> {
    let cluster = context.load().await?;
    let assessment = Assessment::new(&cluster);
    let domains = selected_domains(&assessment, &context.selection);
    if context.format == Format::Json {
        print_json(context, &cluster, &domains)?;
    } else {
        print_rows(context, &domains)?;
        print_outsiders(context, &assessment)?;
    }
    context.finish(&cluster)
}

/// The domains that hold a selected GPU.
fn selected_domains(assessment: &Assessment, selection: &Selection) -> Vec<Domain> {
    let mut domains = assessment.domains();
    if !selection.is_everything() {
        let mut wanted = HashSet::new();
        for selected in selection.nodes(assessment.cluster()) {
            wanted.extend(selected.devices().filter_map(domain_of).map(String::from));
        }
        domains.retain(|domain| wanted.contains(&domain.id));
    }
    domains
}

fn print_json(context: &mut Context, cluster: &Cluster, domains: &[Domain]) -> Result<()> {
    let missing: Vec<_> = cluster
        .troubled()
        .map(|entry| json!({ "name": entry.name(), "error": context.advice.trouble(entry) }))
        .collect();
    json::print(context, &json!({ "domains": domains, "missing": missing }))
}

fn print_rows(context: &mut Context, domains: &[Domain]) -> Result<()> {
    let mut table = context.table(COLUMNS);
    for domain in domains {
        table.add(domain);
    }
    context.print_unless_empty(&mut table)?;
    if domains.is_empty() {
        context.say("No GPU is in a fabric domain.")?;
    }
    Ok(())
}

/// A node that should be in a domain, and is not, would otherwise go unseen.
fn print_outsiders(context: &mut Context, assessment: &Assessment) -> Result<()> {
    for finding in &assessment.report().findings {
        if finding.gap() == Gap::FabricDomain {
            context.say(&format!(
                "in no domain: {}, {} ({})",
                finding.node, finding.code, finding.message
            ))?;
        }
    }
    Ok(())
}
