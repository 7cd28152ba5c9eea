//! Rows that print as an aligned table for people, or as CSV in base units for programs.

use std::io::{self, Write};

use anstyle::{AnsiColor, Style};
use gputopo_proto::v1::Severity;
use gputopo_shared::runtime::cli::use_colour;
use gputopo_shared::text::printable;
use unicode_width::UnicodeWidthStr;

#[derive(Clone, Default)]
pub struct Cell {
    /// Empty when unknown.
    shown: String,
    /// For CSV, where that differs.
    raw: Option<String>,
    pub colour: Option<AnsiColor>,
}

impl Cell {
    pub fn with_raw(shown: String, raw: impl ToString) -> Self {
        Self {
            shown,
            raw: Some(raw.to_string()),
            colour: None,
        }
    }

    pub fn text(&self) -> &str {
        if self.shown.is_empty() {
            "-"
        } else {
            &self.shown
        }
    }

    /// Coloured by how bad it is; `None` is good.
    pub fn graded(self, severity: Option<Severity>) -> Self {
        let colour = match severity {
            None => AnsiColor::Green,
            Some(Severity::Fail) => AnsiColor::Red,
            Some(Severity::Warn) => AnsiColor::Yellow,
            Some(_) => AnsiColor::Magenta,
        };
        Self {
            colour: Some(colour),
            ..self
        }
    }
}

macro_rules! cell_from {
    ($($type:ty),*) => {
        $(impl From<$type> for Cell {
            fn from(value: $type) -> Self {
                Self { shown: value.to_string(), ..Self::default() }
            }
        })*
    };
}
cell_from!(&str, String, &String, u32, u64, usize, bool);

impl<T: Into<Cell>> From<Option<T>> for Cell {
    fn from(value: Option<T>) -> Self {
        value.map(Into::into).unwrap_or_default()
    }
}

/// Cells from values of any of the types above.
macro_rules! cells {
    ($($value:expr),* $(,)?) => { vec![$($crate::cli::table::Cell::from($value)),*] };
}
pub(crate) use cells;

struct Column {
    /// `None` when this format leaves the column out.
    heading: Option<String>,
    is_right_aligned: bool,
    width: usize,
}

pub struct Table {
    columns: Vec<Column>,
    is_csv: bool,
    /// The headings are the first row until they have been printed.
    rows: Vec<Vec<Cell>>,
}

/// A spreadsheet runs a cell that starts like a formula.
fn defuse(text: &str) -> String {
    let is_formula = text.starts_with(['=', '+', '-', '@']) && text.parse::<f64>().is_err();
    format!("{}{}", if is_formula { "'" } else { "" }, printable(text))
}

impl Table {
    pub fn new(columns: &[&str], is_csv: bool) -> Self {
        let column = |spec: &&str| {
            let name = spec.trim_start_matches('>');
            let heading = match name.rsplit_once('|') {
                Some((title, csv_name)) => Some(if is_csv { csv_name } else { title }),
                None => Some(name).filter(|name| name.contains(char::is_lowercase) == is_csv),
            };
            Column {
                heading: heading.map(String::from),
                is_right_aligned: spec.starts_with('>'),
                width: 0,
            }
        };
        let mut table = Self {
            columns: columns.iter().map(column).collect(),
            is_csv,
            rows: Vec::new(),
        };
        let headings = table
            .columns
            .iter()
            .map(|column| {
                Cell::from(
                    column
                        .heading
                        .clone()
                        .map(|text| if text.is_empty() { " ".into() } else { text }),
                )
            })
            .collect();
        table.add(headings);
        table
    }

    /// One cell for each column, those that this format leaves out included.
    pub fn add(&mut self, cells: Vec<Cell>) {
        debug_assert_eq!(cells.len(), self.columns.len());
        let shown = cells
            .into_iter()
            .zip(&mut self.columns)
            .filter(|(_, column)| column.heading.is_some());
        let prepare = |(mut cell, column): (Cell, &mut Column)| {
            cell.shown = if self.is_csv {
                defuse(&cell.raw.take().unwrap_or(cell.shown))
            } else {
                printable(cell.text()).into_owned()
            };
            column.width = column.width.max(cell.shown.width());
            cell
        };
        self.rows.push(shown.map(prepare).collect());
    }

    /// Whether there is a row besides the headings.
    pub fn has_rows(&self) -> bool {
        self.rows.len() > 1
    }

    /// For a table that prints as it goes, and cannot look at later rows.
    pub fn widen(&mut self, column: usize, width: usize) {
        self.columns[column].width = self.columns[column].width.max(width);
    }

    pub fn without_headings(mut self) -> Self {
        if !self.is_csv {
            self.rows.clear();
            self.columns.iter_mut().for_each(|column| column.width = 0);
        }
        self
    }

    /// Writes the rows so far. Later ones keep at least these widths.
    pub fn drain_into(&mut self, out: &mut impl Write) -> io::Result<()> {
        if self.is_csv {
            let mut csv = csv::Writer::from_writer(Vec::new());
            self.rows
                .drain(..)
                .try_for_each(|row| csv.write_record(row.iter().map(|cell| &cell.shown)))?;
            return out.write_all(&csv.into_inner().map_err(|error| error.into_error())?);
        }
        let (colour, mut line) = (use_colour(), String::new());
        for row in self.rows.drain(..) {
            line.clear();
            for (cell, column) in row.iter().zip(
                self.columns
                    .iter()
                    .filter(|column| column.heading.is_some()),
            ) {
                let padding = " ".repeat(column.width - cell.shown.width());
                let (before, after) = if column.is_right_aligned {
                    (padding.as_str(), "")
                } else {
                    ("", padding.as_str())
                };
                let style = Style::new().fg_color(cell.colour.filter(|_| colour).map(Into::into));
                line += &format!("{before}{style}{}{style:#}{after}  ", cell.shown);
            }
            writeln!(out, "{}", line.trim_end())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn printed(is_csv: bool) -> String {
        let mut table = Table::new(&["NAME|name", ">SIZE|size_bytes", "uuid", "NOTE"], is_csv);
        table.add(cells![
            "=cmd()\x1b",
            Cell::with_raw("1 KiB".into(), 1024),
            "a,b",
            None::<u32>
        ]);
        let mut out = Vec::new();
        table.drain_into(&mut out).unwrap();
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn each_format_has_its_columns_and_outside_text_stays_text() {
        assert_eq!(
            printed(true),
            "name,size_bytes,uuid\n'=cmd()\\u{1b},1024,\"a,b\"\n"
        );
        assert_eq!(
            printed(false),
            "NAME           SIZE  NOTE\n=cmd()\\u{1b}  1 KiB  -\n"
        );
    }
}
