//! `topoctl diff`.

use std::path::PathBuf;

use anyhow::Result;
use gputopo_proto::v1::Severity;
use gputopo_shared::runtime::cli::exit;
use serde_json::json;

use crate::analysis::diff::{self, Change};
use crate::cli::context::Context;
use crate::cli::json;
use crate::cli::load::read_files;
use crate::cli::options::Format;
use crate::cli::selection::Selection;
use crate::cli::table::{self, Cell};
use crate::discovery::hosts::compress;
use crate::view::cluster::Cluster;
use crate::view::entry::Entry;

#[derive(clap::Args)]
pub struct Args {
    /// The earlier snapshot, or any file that --from reads
    before: PathBuf,
    /// The later one [default: the nodes of --nodes or --from]
    after: Option<PathBuf>,
}

struct Comparison {
    changes: Vec<Change>,
    /// The nodes of the earlier view that the later one did not ask for, as a host list.
    not_asked: String,
    /// The nodes that did not answer in one of the views, as a host list.
    not_compared: String,
}

pub async fn run(context: &mut Context, args: Args) -> Result<u8> {
    let before = read_files(&[args.before])?;
    context.common.from.extend(args.after);
    let after = context.load().await?;
    let comparison = compare(context, &before, &after);
    match context.format {
        Format::Json => print_json(context, &comparison)?,
        _ => print_rows(context, &comparison)?,
    }
    let status_of_view = context.finish(&after)?;
    if comparison.not_compared.is_empty() {
        Ok(status_of_view)
    } else {
        Ok(exit::COULD_NOT_TELL)
    }
}

fn compare(context: &Context, before: &Cluster, after: &Cluster) -> Comparison {
    // Only a whole snapshot can show that a node is gone.
    let is_whole_snapshot = !context.common.from.is_empty() && !context.common.nodes_were_typed;
    let mut changes = Vec::new();
    let mut not_asked = Vec::new();
    for change in diff::between(before, after) {
        if !is_whole_snapshot && after.get(&change.node).is_none() {
            not_asked.push(change.node);
        } else if is_selected(&context.selection, after, &change) {
            changes.push(change);
        }
    }
    let entries = before.entries().iter().chain(after.entries());
    let unanswered = entries.filter(|entry| entry.agent().is_none());
    let names = unanswered.map(Entry::name);
    Comparison {
        changes,
        not_asked: compress(not_asked.iter().map(String::as_str)),
        not_compared: compress(names.filter(|name| after.get(name).is_some())),
    }
}

/// `--gpu` does not hide a change to a NIC or to the whole node.
fn is_selected(selection: &Selection, after: &Cluster, change: &Change) -> bool {
    match (change.gpu, after.get(&change.node)) {
        (Some(gpu), Some(entry)) => selection.gpus_of(entry).contains(gpu),
        _ => true,
    }
}

fn print_json(context: &mut Context, comparison: &Comparison) -> Result<()> {
    let all = json!({
        "changes": comparison.changes,
        "notCompared": comparison.not_compared,
        "notAsked": comparison.not_asked,
    });
    json::print(context, &all)
}

type Column = table::Column<fn(&Change) -> Cell>;

const COLUMNS: &[Column] = &[
    Column::new("NODE", "node", |change| Cell::from(&change.node)),
    Column::new("SUBJECT", "subject", |change| Cell::from(&change.subject)),
    Column::new("CHANGE", "change", description),
    Column::csv_only("worse", |change| change.is_worse.into()),
];

fn description(change: &Change) -> Cell {
    Cell::from(&change.change).flagged(change.is_worse.then_some(Severity::Fail))
}

fn print_rows(context: &mut Context, comparison: &Comparison) -> Result<()> {
    let Comparison {
        changes,
        not_asked,
        not_compared,
    } = comparison;
    let mut table = context.table(COLUMNS).without_titles();
    for change in changes {
        table.add(change);
    }
    context.print(&mut table)?;
    if changes.is_empty() {
        context.say("no hardware changes")?;
    }
    if !not_asked.is_empty() {
        context.say(&format!("not asked: {not_asked}"))?;
    }
    if !not_compared.is_empty() {
        context.say(&format!(
            "not compared, for lack of an answer: {not_compared}"
        ))?;
    }
    Ok(())
}
