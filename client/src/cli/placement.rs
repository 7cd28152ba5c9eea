//! A placement as `place` and `explain` print it.

use anyhow::Result;
use gputopo_proto::v1::{Partition, PlacedGpu, Placement};
use gputopo_shared::text::counted;
use gputopo_shared::topology::graph::class_label;

use super::context::Context;
use super::json;
use super::options::Format;
use super::table::{self, Cell};
use crate::discovery::hosts::compress;
use crate::place::bottleneck_text;

/// A whole GPU, or one partition of it.
struct Row<'a> {
    node: &'a str,
    gpu: &'a PlacedGpu,
    partition: Option<&'a Partition>,
}

type Column = table::Column<fn(&Row) -> Cell>;

const COLUMNS: &[Column] = &[
    Column::new("NODE", "node", |row| row.node.into()),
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
        Format::Json => json::print(context, placement),
        Format::Hostlist => context.print_hostlist(&hostlist(placement)),
        Format::Csv => print_rows(context, placement),
        Format::Table => {
            print_rows(context, placement)?;
            context.say(&headline(placement))?;
            context.say_all(&notes(placement))
        }
    }
}

fn hostlist(placement: &Placement) -> String {
    compress(placement.nodes.iter().map(|node| node.name.as_str()))
}

fn print_rows(context: &mut Context, placement: &Placement) -> Result<()> {
    let mut table = context.table(COLUMNS);
    for node in &placement.nodes {
        for gpu in &node.gpus {
            let whole = Row {
                node: &node.name,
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

fn headline(placement: &Placement) -> String {
    let gpu_count: usize = placement.nodes.iter().map(|node| node.gpus.len()).sum();
    let mut line = format!("{} on {}", counted(gpu_count, "GPU"), hostlist(placement));
    if !placement.domain_id.is_empty() {
        line += &format!(" in domain {}", placement.domain_id);
    }
    line
}

fn notes(placement: &Placement) -> Vec<String> {
    let mut notes = Vec::new();
    if let Some(bottleneck) = &placement.bottleneck {
        notes.push(format!("bottleneck: {}", bottleneck_text(bottleneck)));
        if bottleneck.upper_bound {
            notes.push("no known links join all of these nodes, so expect the network".into());
        }
    }
    if placement.health_assumed {
        let reason = "an imported file shows little of it, and may not name the model";
        notes.push(format!("health was assumed: {reason}"));
    }
    if placement.approximate {
        notes.push("a node had more than 16 free GPUs, so a better set may exist".into());
    }
    notes
}
