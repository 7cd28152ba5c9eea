//! Text in aligned columns.

use std::fmt::Write as _;
use std::io::{self, Write};
use std::iter::repeat_n;

use anstyle::{AnsiColor, Style};
use gputopo_shared::runtime::cli::use_colour;
use gputopo_shared::text::printable;
use unicode_width::UnicodeWidthStr;

use super::cell::{Cell, Colour};

const GAP_BETWEEN_COLUMNS: &str = "  ";

/// How a column is laid out.
#[derive(Clone, Copy, Default)]
pub struct Layout {
    pub is_right_aligned: bool,
    /// It grows to hold the column's widest text.
    pub width: usize,
}

/// What is kept of a cell until its column's width is known.
struct Text {
    escaped: Box<str>,
    colour: Option<Colour>,
}

pub struct Grid {
    columns: Vec<Layout>,
    rows: Vec<Box<[Text]>>,
}

impl Grid {
    pub fn new(columns: Vec<Layout>) -> Self {
        Self {
            columns,
            rows: Vec::new(),
        }
    }

    /// Takes one cell for each column.
    pub fn add(&mut self, cells: impl IntoIterator<Item = Cell>) {
        let mut row = Vec::with_capacity(self.columns.len());
        for (cell, column) in cells.into_iter().zip(&mut self.columns) {
            let escaped: Box<str> = printable(cell.text()).into();
            column.width = column.width.max(escaped.width());
            let colour = cell.colour();
            row.push(Text { escaped, colour });
        }
        self.rows.push(row.into());
    }

    /// Writes the rows so far. Later rows keep at least these widths.
    pub fn drain_into(&mut self, out: &mut impl Write) -> io::Result<()> {
        let is_coloured = use_colour();
        let mut line = String::new();
        for row in self.rows.drain(..) {
            line.clear();
            for (text, column) in row.iter().zip(&self.columns) {
                let colour = text.colour.filter(|_| is_coloured);
                push_cell(&mut line, &text.escaped, colour, *column);
            }
            writeln!(out, "{}", line.trim_end())?;
        }
        Ok(())
    }
}

fn push_cell(line: &mut String, text: &str, colour: Option<Colour>, column: Layout) {
    let padding = repeat_n(' ', column.width - text.width());
    if column.is_right_aligned {
        line.extend(padding);
        push_coloured(line, text, colour);
    } else {
        push_coloured(line, text, colour);
        line.extend(padding);
    }
    line.push_str(GAP_BETWEEN_COLUMNS);
}

fn push_coloured(line: &mut String, text: &str, colour: Option<Colour>) {
    let colour = match colour {
        None => return line.push_str(text),
        Some(Colour::Green) => AnsiColor::Green,
        Some(Colour::Yellow) => AnsiColor::Yellow,
        Some(Colour::Magenta) => AnsiColor::Magenta,
        Some(Colour::Red) => AnsiColor::Red,
    };
    let style = Style::new().fg_color(Some(colour.into()));
    // Writing to a string cannot fail.
    let _ = write!(line, "{style}{text}{style:#}");
}
