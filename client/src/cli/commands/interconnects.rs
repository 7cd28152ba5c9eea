//! `topoctl interconnects`.

use gputopo_shared::topology::interconnect::{self, Interconnect};

use super::prelude::*;

#[derive(clap::Args)]
pub struct Args {
    /// The PCIe width to total
    #[arg(long, default_value_t = 16, value_parser = clap::value_parser!(u32).range(1..=32))]
    lanes: u32,
}

pub fn run(context: &mut Context, args: Args) -> Result<u8> {
    let rows = interconnect::table(args.lanes);
    let total = |row: &Interconnect| row.unit_bytes_per_second * u64::from(row.units);
    if context.format == Format::Json {
        let entry = |row: &Interconnect| {
            json!({
                "family": row.family, "name": row.name, "unit": row.unit, "units": row.units, "note": row.note,
                "unitBytesPerSecond": row.unit_bytes_per_second, "unitSignallingBytesPerSecond": row.signalling_bytes_per_second, "bytesPerSecond": total(row),
            })
        };
        json::print(
            context,
            &json!({ "interconnects": rows.iter().map(entry).collect::<Vec<_>>() }),
        )?;
        return Ok(exit::FINE);
    }
    let columns = [
        "family",
        "NAME|name",
        "UNIT|unit",
        ">EACH|unit_bytes_per_second",
        ">SIGNALLING|unit_signalling_bytes_per_second",
        ">UNITS|units",
        ">TOTAL|bytes_per_second",
        "NOTE|note",
    ];
    let mut table = context.table(&columns)?;
    for row in &rows {
        table.add(cells![
            row.family,
            &row.name,
            row.unit,
            units::rate(Some(row.unit_bytes_per_second)),
            units::rate(row.signalling_bytes_per_second),
            row.units,
            units::rate(Some(total(row))),
            row.note
        ]);
    }
    context.print(table)?;
    context.say("Rates are one way. Vendors' totals often add both directions.")?;
    Ok(exit::FINE)
}
