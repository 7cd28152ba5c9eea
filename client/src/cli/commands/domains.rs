//! `topoctl domains`.

use std::collections::HashSet;

use super::prelude::*;
use crate::analysis::{check, domains};
use crate::discovery::hosts::compress;

pub async fn run(context: &mut Context) -> Result<u8> {
    let cluster = context.load().await?;
    let report = check::run(&cluster, &check::Options::default());
    let mut domains = domains::list(&cluster);
    if !context.selectors.is_empty() {
        let of_node = |selected: Selected| {
            selected
                .gpus()
                .filter_map(gputopo_shared::topology::domain::domain_of)
                .map(String::from)
                .collect::<Vec<_>>()
        };
        let wanted: HashSet<String> = context.selected(&cluster).flat_map(of_node).collect();
        domains.retain(|domain| wanted.contains(&domain.id));
    }
    if context.format == Format::Json {
        let missing: Vec<_> = cluster
            .troubled()
            .map(|entry| json!({ "name": entry.name(), "error": entry.trouble() }))
            .collect();
        json::print(context, &json!({ "domains": domains, "missing": missing }))?;
        return context.finish(&cluster);
    }
    let mut table = context.table(&[
        "DOMAIN|domain",
        ">NODES|nodes",
        ">GPUS|gpus",
        ">USABLE|usable_gpus",
        "MEMBERS|members",
        "NOTE|note",
    ])?;
    for domain in &domains {
        let members = compress(domain.nodes.iter().map(String::as_str));
        table.add(cells![
            units::domain(&domain.id),
            domain.nodes.len(),
            domain.gpus,
            domain.usable_gpus,
            members,
            domain.notes.join("; ")
        ]);
    }
    if table.has_rows() || !context.is_table() {
        context.print(table)?;
    } else {
        context.say("No GPU is in a fabric domain.")?;
    }
    // A node that should be in a domain and is not would otherwise go unseen.
    let is_outside = |finding: &&Finding| {
        ["fabric-starting", "fabric-stuck", "fabric-failed"].contains(&finding.code.as_str())
    };
    for finding in report.findings.iter().filter(is_outside) {
        context.say(&format!(
            "in no domain: {}, {} ({})",
            finding.node, finding.code, finding.message
        ))?;
    }
    context.finish(&cluster)
}
