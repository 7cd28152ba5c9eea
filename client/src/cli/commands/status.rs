//! `topoctl status`: the cluster on one screen, with a line for each kind of node.

use std::collections::HashMap;

use anyhow::Result;
use gputopo_proto::v1::{ClusterSummary, NodeFamily, NodeVerdict, Origin, Severity};
use gputopo_shared::text::{counted, word};
use serde::Serialize;

use crate::analysis::assessment::Assessment;
use crate::analysis::summary::Tally;
use crate::cli::context::{Context, status_with};
use crate::cli::findings::{self, Wording};
use crate::cli::json::{self, NodeJson};
use crate::cli::options::Format;
use crate::cli::summary::{tally_of, worst_of};
use crate::cli::table::{Cell, Column};

const MAX_FINDINGS_SHOWN: usize = 10;
const MAX_LIST_CHARACTERS: usize = 40;

pub async fn run(context: &mut Context) -> Result<u8> {
    let summary = match context.ready_made_summary().await? {
        Some(summary) => summary,
        None => context.summary_of(&Assessment::new(&context.load().await?)),
    };
    match context.format {
        Format::Json => print_json(context, &summary)?,
        Format::Csv => print_csv(context, &summary)?,
        _ => print_screen(context, &summary)?,
    }
    // Only `check` gives a verdict as its exit status.
    Ok(status_with(&summary.troubles))
}

fn verdict(node: &NodeVerdict) -> String {
    worst_of(node).map_or_else(|| "ok".into(), word)
}

fn gpu_count(summary: &ClusterSummary) -> u64 {
    summary.nodes.iter().map(|own| u64::from(own.gpus())).sum()
}

struct NodeRow<'a> {
    node: &'a NodeVerdict,
    error: Option<&'a str>,
}

fn node_rows(summary: &ClusterSummary) -> impl Iterator<Item = NodeRow<'_>> {
    let troubles = summary.troubles.iter();
    let causes: HashMap<&str, &str> = troubles.map(|own| (&*own.node, &*own.cause)).collect();
    summary.nodes.iter().map(move |node| NodeRow {
        node,
        error: causes.get(node.name.as_str()).copied(),
    })
}

#[derive(Serialize)]
struct StatusJson<'a> {
    summary: Tally,
    gpus: u64,
    domains: u32,
    nodes: Vec<NodeJson<'a, StandingJson<'a>>>,
}

#[derive(Serialize)]
struct StandingJson<'a> {
    origin: Option<String>,
    model: Option<&'a str>,
    gpus: Option<u32>,
    verdict: String,
}

fn print_json(context: &mut Context, summary: &ClusterSummary) -> Result<()> {
    let mut nodes = Vec::with_capacity(summary.nodes.len());
    for NodeRow { node, error } in node_rows(summary) {
        let standing = StandingJson {
            origin: node.origin.map(|_| word(node.origin())),
            model: node.model.as_deref(),
            gpus: node.gpus,
            verdict: verdict(node),
        };
        let error = error.map(String::from);
        nodes.push(NodeJson::new(&node.name, node.state(), error, standing));
    }
    let status = StatusJson {
        summary: tally_of(summary),
        gpus: gpu_count(summary),
        domains: summary.domain_count,
        nodes,
    };
    json::print(context, &status)
}

type NodeColumn = Column<fn(&NodeRow) -> Cell>;

const NODE_COLUMNS: &[NodeColumn] = &[
    NodeColumn::csv_only("node", |row| Cell::from(&row.node.name)),
    NodeColumn::csv_only("state", |row| word(row.node.state()).into()),
    NodeColumn::csv_only("model", |row| row.node.model.as_deref().into()),
    NodeColumn::csv_only("gpus", |row| row.node.gpus.into()),
    NodeColumn::csv_only("verdict", |row| verdict(row.node).into()),
    NodeColumn::csv_only("error", |row| row.error.into()),
];

fn print_csv(context: &mut Context, summary: &ClusterSummary) -> Result<()> {
    let mut table = context.table(NODE_COLUMNS);
    for row in node_rows(summary) {
        table.add(&row);
    }
    context.print(&mut table)
}

type FamilyColumn = Column<fn(&NodeFamily) -> Cell>;

const FAMILY_COLUMNS: &[FamilyColumn] = &[
    FamilyColumn::table_only("MODEL", |family| {
        family.model.as_deref().unwrap_or("(no answer)").into()
    }),
    FamilyColumn::table_only("NODES", |family| node_count(family).into()).right(),
    FamilyColumn::table_only("GPUS", |family| family.gpus.into()).right(),
    FamilyColumn::table_only("OK", |family| nodes(family.ok, None)).right(),
    FamilyColumn::table_only("WARN", |family| nodes(family.warn, Some(Severity::Warn))).right(),
    FamilyColumn::table_only("FAIL", |family| nodes(family.fail, Some(Severity::Fail))).right(),
    FamilyColumn::table_only("UNKNOWN", |family| {
        nodes(family.unknown, Some(Severity::Unknown))
    })
    .right(),
    FamilyColumn::table_only("NAMES", |family| shortened(&family.nodes).into()),
];

fn node_count(family: &NodeFamily) -> u64 {
    let counts = [family.ok, family.warn, family.fail, family.unknown];
    counts.into_iter().map(u64::from).sum()
}

/// A count of the nodes with one verdict. A zero is left blank, so that the others stand out.
fn nodes(count: u32, worst: Option<Severity>) -> Cell {
    match count {
        0 => Cell::default(),
        _ => Cell::from(count).good().flagged(worst),
    }
}

fn shortened(list: &str) -> String {
    if list.chars().count() <= MAX_LIST_CHARACTERS {
        return list.into();
    }
    let start: String = list.chars().take(MAX_LIST_CHARACTERS - 1).collect();
    format!("{start}…")
}

fn print_screen(context: &mut Context, summary: &ClusterSummary) -> Result<()> {
    let mut table = context.table(FAMILY_COLUMNS);
    for family in &summary.families {
        table.add(family);
    }
    context.print(&mut table)?;
    context.say("")?;

    let shown = summary.findings.len().min(MAX_FINDINGS_SHOWN);
    findings::print_advised(context, &summary.findings[..shown], Wording::Message)?;
    let rest = summary.findings.len() - shown;
    if rest > 0 {
        context.say(&format!("and {rest} more; `topoctl check` lists them all"))?;
    }
    context.say(&totals(summary))
}

fn totals(summary: &ClusterSummary) -> String {
    let gpus = counted(gpu_count(summary), "GPU");
    let domains = counted(summary.domain_count, "fabric domain");
    let mut line = format!("{}; {gpus}, {domains}", tally_of(summary));
    let origins = summary.nodes.iter().map(NodeVerdict::origin);
    let simulated = origins.filter(|own| *own == Origin::Simulated).count();
    if simulated > 0 {
        line += &format!("; {simulated} simulated");
    }
    line
}
