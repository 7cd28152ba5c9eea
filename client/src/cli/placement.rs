//! A placement as `place` and `explain` print it.

use anyhow::Result;
use gputopo_proto::v1::{Finding, Partition, PlacedGpu, PlacedNode, Placement};
use gputopo_shared::text::counted;
use gputopo_shared::topology::graph::class_label;

use super::context::Context;
use super::options::Format;
use super::output::remark;
use super::table::{self, Cell};
use super::{findings, json};
use crate::discovery::hosts::{compress, natural_order};
use crate::place::bottleneck_text;

/// Past this many, warnings are only counted.
const MAX_WARNINGS_LISTED: usize = 20;

/// A whole GPU, or one partition of it.
struct Row<'a> {
    node: &'a PlacedNode,
    gpu: &'a PlacedGpu,
    partition: Option<&'a Partition>,
}

type Column = table::Column<fn(&Row) -> Cell>;

const COLUMNS: &[Column] = &[
    Column::new("NODE", "node", |row| Cell::from(&row.node.name)),
    Column::new("GPU", "gpu", index),
    Column::new("UUID", "uuid", uuid),
    Column::csv_only("pci_address", |row| Cell::from(&row.gpu.pci_address)),
    Column::new("CPUS", "cpus", |row| Cell::from(&row.gpu.cpus)),
    Column::new("NUMA", "numa_node", |row| row.gpu.numa_node.into()),
    Column::table_only("NIC", |row| row.gpu.nics.join(",").into()),
    Column::csv_only("nic", |row| Cell::from(&row.gpu.nic)),
    Column::new("NIC PATH", "nic_distance", |row| {
        class_label(row.gpu.nic_distance()).into()
    }),
    Column::csv_only("nics", |row| row.gpu.nics.join(",").into()),
    Column::csv_only("domain", |row| Cell::from(&row.node.domain_id)),
    Column::csv_only("leaf", |row| Cell::from(&row.node.leaf)),
];

fn index(row: &Row) -> Cell {
    match row.partition {
        Some(partition) => format!("{}.{}", row.gpu.index, partition.index).into(),
        None => row.gpu.index.into(),
    }
}

fn uuid(row: &Row) -> Cell {
    match row.partition {
        Some(partition) => Cell::from(&partition.uuid),
        None => Cell::from(&row.gpu.uuid),
    }
}

pub fn print(context: &mut Context, placement: &Placement) -> Result<()> {
    match context.format {
        Format::Json => return json::print(context, &to_json(placement)?),
        Format::Hostlist => context.print_hostlist(&hostlist(&placement.nodes))?,
        Format::Csv => print_rows(context, placement)?,
        Format::Table => {
            print_rows(context, placement)?;
            context.say(&headline(placement))?;
            context.say_all(&notes(placement))?;
            return context.say_all(&warning_lines(&placement.warnings));
        }
    }
    remark_on(&placement.warnings);
    Ok(())
}

/// The API's JSON, with the warnings as `check` writes findings.
pub fn to_json(placement: &Placement) -> Result<serde_json::Value> {
    let mut without_warnings = placement.clone();
    let warnings = std::mem::take(&mut without_warnings.warnings);
    let mut json = serde_json::to_value(without_warnings)?;
    json["warnings"] = warnings
        .iter()
        .map(findings::to_json)
        .collect::<Result<_>>()?;
    Ok(json)
}

/// Writes warnings on standard error, for output that has no room for them.
pub fn remark_on(warnings: &[Finding]) {
    warning_lines(warnings).iter().for_each(|line| remark(line));
}

fn warning_lines(warnings: &[Finding]) -> Vec<String> {
    let listed = warnings.iter().take(MAX_WARNINGS_LISTED);
    let mut lines: Vec<String> = listed.map(warning_line).collect();
    if let more @ 1.. = warnings.len().saturating_sub(MAX_WARNINGS_LISTED) {
        lines.push(format!(
            "and {}; -o json lists them all",
            counted(more, "more warning")
        ));
    }
    lines
}

fn warning_line(finding: &Finding) -> String {
    let place = format!("{} {}", finding.node, findings::subject(finding));
    format!(
        "warning: {} has {}: {}",
        place.trim_end(),
        finding.code,
        finding.message
    )
}

/// It keeps the order of the ranks, so it may name one range in several parts.
fn hostlist(nodes: &[PlacedNode]) -> String {
    let rising_runs =
        nodes.chunk_by(|one, next| natural_order(&one.name) < natural_order(&next.name));
    let lists = rising_runs.map(|run| compress(run.iter().map(|node| node.name.as_str())));
    lists.collect::<Vec<_>>().join(",")
}

pub fn print_rows(context: &mut Context, placement: &Placement) -> Result<()> {
    let mut table = context.table(COLUMNS);
    for node in &placement.nodes {
        for gpu in &node.gpus {
            let whole = Row {
                node,
                gpu,
                partition: None,
            };
            if gpu.partitions.is_empty() {
                table.add(&whole);
            }
            for partition in &gpu.partitions {
                let partition = Some(partition);
                table.add(&Row { partition, ..whole });
            }
        }
    }
    context.print(&mut table)
}

pub fn headline(placement: &Placement) -> String {
    let gpu_count: usize = placement.nodes.iter().map(|node| node.gpus.len()).sum();
    let gpus = placement.nodes.iter().flat_map(|node| &node.gpus);
    let mut line = match gpus.map(|gpu| gpu.partitions.len()).sum() {
        0_usize => String::new(),
        count => format!("{} of ", counted(count, "partition")),
    };
    line += &format!(
        "{} on {}",
        counted(gpu_count, "GPU"),
        hostlist(&placement.nodes)
    );
    if !placement.domain_id.is_empty() {
        line += &format!(" in domain {}", placement.domain_id);
    }
    line
}

/// A line for each run of ranks in one domain and under one leaf, where the headline does not say it all.
fn whereabouts(placement: &Placement) -> Vec<String> {
    let nodes = &placement.nodes;
    let runs = nodes.chunk_by(|one, next| one.domain_id == next.domain_id && one.leaf == next.leaf);
    let mut lines = Vec::new();
    for run in runs {
        let PlacedNode {
            domain_id, leaf, ..
        } = &run[0];
        let mut place = String::new();
        if !domain_id.is_empty() && placement.domain_id.is_empty() {
            place += &format!(" in domain {domain_id}");
        }
        if !leaf.is_empty() {
            place += &format!(" under {leaf}");
        }
        if !place.is_empty() {
            lines.push(format!("  {}{place}", hostlist(run)));
        }
    }
    lines
}

pub fn notes(placement: &Placement) -> Vec<String> {
    let mut notes = whereabouts(placement);
    if let Some(bottleneck) = &placement.bottleneck {
        notes.push(format!("bottleneck: {}", bottleneck_text(bottleneck)));
        if bottleneck.upper_bound && placement.nodes.len() > 1 && placement.domain_id.is_empty() {
            notes.push("no known links join all of these nodes, so expect the network".into());
        }
    }
    if placement.health_assumed {
        let reason = "an imported file shows little of it, and may not name the model";
        notes.push(format!("health was assumed: {reason}"));
    }
    if placement.approximate {
        notes.push("the search was cut short, so a better set may exist".into());
    }
    notes
}
