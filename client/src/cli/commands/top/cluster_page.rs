//! The page with a row for each node, the worst first.

use std::cmp::Reverse;

use gputopo_proto::v1::DeviceTelemetry;

use super::data::{Data, current};
use super::page::Width::{Fixed, Shared};
use super::page::{self, Page};
use crate::analysis::assessment::AssessedNode;
use crate::analysis::summary::Tally;
use crate::cli::table::Cell;
use crate::cli::{readings, units};

struct Row<'a> {
    node: AssessedNode<'a>,
    readings: &'a [DeviceTelemetry],
}

type Column = page::Column<fn(&Row) -> Cell>;

const COLUMNS: &[Column] = &[
    Column::new("NODE", Shared, |row| row.node.name().into()),
    Column::new("STATE", Fixed(15), state),
    Column::new("GPUS", Fixed(4), |row| row.node.entry().gpu_count().into()),
    Column::new("BUSY", Fixed(4), mean_busy),
    Column::new("POWER", Fixed(7), total_power),
    Column::new("TEMP", Fixed(5), hottest),
    Column::new("MODEL", Shared, short_model),
];

pub fn page(data: &Data) -> Page {
    let mut nodes: Vec<AssessedNode> = data.assessment.nodes().collect();
    nodes.sort_by_key(|node| Reverse(node.worst()));
    let tally: Tally = nodes.iter().map(|node| node.worst()).collect();
    let rows = nodes.iter().map(|&node| {
        let readings = data.readings.get(node.entry().address());
        let readings = readings.map_or(&[][..], Vec::as_slice);
        Row { node, readings }
    });
    Page {
        node_names: nodes.iter().map(|node| node.name().into()).collect(),
        ..Page::new(tally.to_string(), COLUMNS, rows)
    }
}

fn state(row: &Row) -> Cell {
    match row.node.findings().next() {
        Some(worst) => Cell::from(&worst.code).flagged(worst.severity()),
        None => Cell::from("ok").good(),
    }
}

fn mean_busy(row: &Row) -> Cell {
    let percents = current(row.readings).filter_map(readings::busy_percent);
    let count = percents.clone().count();
    let sum: f64 = percents.map(f64::from).sum();
    units::percent((count > 0).then(|| sum / count as f64))
}

fn total_power(row: &Row) -> Cell {
    let draws = current(row.readings).filter_map(readings::watts);
    units::watts(draws.reduce(|sum, watts| sum + watts))
}

fn hottest(row: &Row) -> Cell {
    let temperatures = current(row.readings).filter_map(readings::celsius);
    units::celsius(temperatures.reduce(f32::max))
}

fn short_model(row: &Row) -> Cell {
    let model = row.node.entry().model().unwrap_or_default();
    model
        .trim_start_matches("NVIDIA ")
        .trim_start_matches("AMD Instinct ")
        .into()
}
