//! `topoctl interconnects`.

use anyhow::Result;
use gputopo_shared::runtime::cli::exit;
use gputopo_shared::topology::interconnect::{self, Interconnect};
use serde_json::json;

use crate::cli::context::Context;
use crate::cli::options::Format;
use crate::cli::table::{self, Cell};
use crate::cli::{json, units};

#[derive(clap::Args)]
pub struct Args {
    /// The PCIe width to total
    #[arg(long, default_value_t = 16, value_parser = clap::value_parser!(u32).range(1..=32))]
    lanes: u32,
}

type Column = table::Column<fn(&Interconnect) -> Cell>;

const COLUMNS: &[Column] = &[
    Column::csv_only("family", |row| row.family.into()),
    Column::new("NAME", "name", |row| Cell::from(&row.name)),
    Column::new("UNIT", "unit", |row| row.unit.into()),
    Column::new("EACH", "unit_bytes_per_second", |row| {
        units::rate(Some(row.unit_bytes_per_second))
    })
    .right(),
    Column::new("SIGNALLING", "unit_signalling_bytes_per_second", |row| {
        units::rate(row.signalling_bytes_per_second)
    })
    .right(),
    Column::new("UNITS", "units", |row| row.units.into()).right(),
    Column::new("TOTAL", "bytes_per_second", |row| {
        units::rate(Some(total_bytes_per_second(row)))
    })
    .right(),
    Column::new("NOTE", "note", |row| row.note.into()),
];

fn total_bytes_per_second(row: &Interconnect) -> u64 {
    row.unit_bytes_per_second * u64::from(row.units)
}

pub fn run(context: &mut Context, args: Args) -> Result<u8> {
    let rows = interconnect::table(args.lanes);
    match context.format {
        Format::Json => print_json(context, &rows)?,
        _ => print_rows(context, &rows)?,
    }
    Ok(exit::FINE)
}

fn print_json(context: &mut Context, rows: &[Interconnect]) -> Result<()> {
    let mut interconnects = Vec::new();
    for row in rows {
        interconnects.push(json!({
            "family": row.family,
            "name": row.name,
            "unit": row.unit,
            "units": row.units,
            "note": row.note,
            "unitBytesPerSecond": row.unit_bytes_per_second,
            "unitSignallingBytesPerSecond": row.signalling_bytes_per_second,
            "bytesPerSecond": total_bytes_per_second(row),
        }));
    }
    json::print(context, &json!({ "interconnects": interconnects }))
}

fn print_rows(context: &mut Context, rows: &[Interconnect]) -> Result<()> {
    let mut table = context.table(COLUMNS);
    for row in rows {
        table.add(row);
    }
    context.print(&mut table)?;
    context.say("Rates are one way. Vendors' totals often add both directions.")
}
