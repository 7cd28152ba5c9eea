//! `topoctl status`: the cluster on one screen, with a line for each kind of node.

use anyhow::Result;
use gputopo_proto::v1::Severity;
use gputopo_shared::text::{counted, word};
use serde::Serialize;

use crate::analysis::assessment::Assessment;
use crate::analysis::summary::{NodeKind, NodeSummary, Summary, Tally};
use crate::cli::context::{Context, status_of_view};
use crate::cli::findings::{self, Wording};
use crate::cli::json::{self, NodeJson};
use crate::cli::options::Format;
use crate::cli::table::{Cell, Column};
use crate::discovery::hosts::compress;

const MAX_FINDINGS_SHOWN: usize = 10;
const MAX_LIST_CHARACTERS: usize = 40;

pub async fn run(context: &mut Context) -> Result<u8> {
    let cluster = context.load().await?;
    let assessment = Assessment::new(&cluster);
    let summary = Summary::of_gpus(&assessment, |entry| context.selection.gpus_of(entry));
    match context.format {
        Format::Json => print_json(context, &summary)?,
        Format::Csv => print_csv(context, &summary)?,
        _ => print_screen(context, &summary)?,
    }
    // Only `check` gives a verdict as its exit status.
    Ok(status_of_view(&cluster))
}

fn verdict(own: &NodeSummary) -> String {
    own.worst.map_or_else(|| "ok".into(), word)
}

/// `None` for a node that has never answered.
fn gpu_count(own: &NodeSummary) -> Option<u32> {
    let has_answered = own.node.entry().agent().is_some();
    has_answered.then(|| own.node.gpus().len())
}

#[derive(Serialize)]
struct StatusJson<'a> {
    summary: Tally,
    gpus: u32,
    domains: usize,
    nodes: Vec<NodeJson<'a, StandingJson<'a>>>,
}

#[derive(Serialize)]
struct StandingJson<'a> {
    origin: Option<String>,
    model: Option<&'a str>,
    gpus: Option<u32>,
    verdict: String,
}

fn print_json(context: &mut Context, summary: &Summary) -> Result<()> {
    let mut nodes = Vec::with_capacity(summary.nodes().len());
    for own in summary.nodes() {
        let entry = own.node.entry();
        let standing = StandingJson {
            origin: entry.agent().map(|agent| word(agent.origin())),
            model: entry.model(),
            gpus: gpu_count(own),
            verdict: verdict(own),
        };
        nodes.push(NodeJson::new(entry, context.advice, standing));
    }
    let status = StatusJson {
        summary: summary.tally(),
        gpus: summary.gpu_count(),
        domains: summary.domain_count(),
        nodes,
    };
    json::print(context, &status)
}

struct NodeRow<'a> {
    own: &'a NodeSummary<'a>,
    error: Option<String>,
}

type NodeColumn = Column<fn(&NodeRow) -> Cell>;

const NODE_COLUMNS: &[NodeColumn] = &[
    NodeColumn::csv_only("node", |row| row.own.node.name().into()),
    NodeColumn::csv_only("state", |row| word(row.own.node.entry().state()).into()),
    NodeColumn::csv_only("model", |row| row.own.node.entry().model().into()),
    NodeColumn::csv_only("gpus", |row| gpu_count(row.own).into()),
    NodeColumn::csv_only("verdict", |row| verdict(row.own).into()),
    NodeColumn::csv_only("error", |row| row.error.as_ref().into()),
];

fn print_csv(context: &mut Context, summary: &Summary) -> Result<()> {
    let mut table = context.table(NODE_COLUMNS);
    for own in summary.nodes() {
        let error = context.advice.trouble(own.node.entry());
        table.add(&NodeRow { own, error });
    }
    context.print(&mut table)
}

type KindColumn = Column<fn(&NodeKind) -> Cell>;

const KIND_COLUMNS: &[KindColumn] = &[
    KindColumn::table_only("MODEL", |kind| kind.model.unwrap_or("(no answer)").into()),
    KindColumn::table_only("NODES", |kind| kind.names.len().into()).right(),
    KindColumn::table_only("GPUS", |kind| kind.gpu_count.into()).right(),
    KindColumn::table_only("OK", |kind| nodes(kind.tally.ok, None)).right(),
    KindColumn::table_only("WARN", |kind| nodes(kind.tally.warn, Some(Severity::Warn))).right(),
    KindColumn::table_only("FAIL", |kind| nodes(kind.tally.fail, Some(Severity::Fail))).right(),
    KindColumn::table_only("UNKNOWN", |kind| {
        nodes(kind.tally.unknown, Some(Severity::Unknown))
    })
    .right(),
    KindColumn::table_only("NAMES", |kind| short_list(&kind.names).into()),
];

/// A count of the nodes with one verdict. A zero is left blank, so that the others stand out.
fn nodes(count: usize, worst: Option<Severity>) -> Cell {
    match count {
        0 => Cell::default(),
        _ => Cell::from(count).good().flagged(worst),
    }
}

fn short_list(names: &[&str]) -> String {
    let list = compress(names.iter().copied());
    if list.chars().count() <= MAX_LIST_CHARACTERS {
        return list;
    }
    let start: String = list.chars().take(MAX_LIST_CHARACTERS - 1).collect();
    format!("{start}…")
}

fn print_screen(context: &mut Context, summary: &Summary) -> Result<()> {
    let mut table = context.table(KIND_COLUMNS);
    for kind in summary.kinds() {
        table.add(&kind);
    }
    context.print(&mut table)?;
    context.say("")?;

    let cluster = summary.assessment().cluster();
    let worst = summary.findings().iter().copied().take(MAX_FINDINGS_SHOWN);
    findings::print(context, cluster, worst, Wording::Message)?;
    let rest = summary.findings().len().saturating_sub(MAX_FINDINGS_SHOWN);
    if rest > 0 {
        context.say(&format!("and {rest} more; `topoctl check` lists them all"))?;
    }
    context.say(&totals(summary))
}

fn totals(summary: &Summary) -> String {
    let gpus = counted(summary.gpu_count(), "GPU");
    let domains = counted(summary.domain_count(), "fabric domain");
    let mut line = format!("{}; {gpus}, {domains}", summary.tally());
    let simulated = summary.simulated_count();
    if simulated > 0 {
        line += &format!("; {simulated} simulated");
    }
    line
}
