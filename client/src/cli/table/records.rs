//! Rows as CSV.

use std::io::{self, Write};

use gputopo_shared::text::printable;

use super::cell::Cell;

/// The rows that have not been written yet.
#[derive(Default)]
pub struct Records(Vec<Box<[Box<str>]>>);

impl Records {
    pub fn add(&mut self, cells: impl Iterator<Item = Cell>) {
        self.0.push(cells.map(|cell| defused(cell.raw())).collect());
    }

    pub fn drain_into(&mut self, out: &mut impl Write) -> io::Result<()> {
        // The writer would flush `out`, and would hide a closed pipe inside its own kind of error.
        let mut csv = csv::Writer::from_writer(Vec::new());
        for record in self.0.drain(..) {
            csv.write_record(record.iter().map(|field| field.as_bytes()))?;
        }
        out.write_all(&csv.into_inner().map_err(|error| error.into_error())?)
    }
}

/// A spreadsheet runs a cell that starts like a formula, unless a `'` comes first.
fn defused(text: &str) -> Box<str> {
    let is_formula = text.starts_with(['=', '+', '-', '@']) && text.parse::<f64>().is_err();
    if is_formula {
        format!("'{}", printable(text)).into()
    } else {
        printable(text).into()
    }
}
