//! Rows that print as an aligned table for people, or as CSV in base units for programs.
//!
//! A command has a struct for its rows, and a list of columns that each make their cell from a row.

mod cell;
mod grid;
mod records;

use std::io::{self, Write};

pub use cell::{Cell, Colour};
pub use grid::{Grid, Layout};
use records::Records;

/// A column's names, its layout, and the function that makes its cell.
///
/// `MakeCell` is `fn(&Row) -> Cell`. The function is the parameter, and not the row, so that each
/// row may borrow from a node that is dropped long before the table is.
#[derive(Clone, Copy)]
pub struct Column<MakeCell> {
    title: Option<&'static str>,
    csv_name: Option<&'static str>,
    layout: Layout,
    make_cell: MakeCell,
}

impl<MakeCell: Copy> Column<MakeCell> {
    /// A column that both formats have.
    pub const fn new(title: &'static str, csv_name: &'static str, make_cell: MakeCell) -> Self {
        Self::named(Some(title), Some(csv_name), make_cell)
    }

    pub const fn table_only(title: &'static str, make_cell: MakeCell) -> Self {
        Self::named(Some(title), None, make_cell)
    }

    pub const fn csv_only(csv_name: &'static str, make_cell: MakeCell) -> Self {
        Self::named(None, Some(csv_name), make_cell)
    }

    const fn named(
        title: Option<&'static str>,
        csv_name: Option<&'static str>,
        make_cell: MakeCell,
    ) -> Self {
        let layout = Layout {
            is_right_aligned: false,
            width: 0,
        };
        Self {
            title,
            csv_name,
            layout,
            make_cell,
        }
    }

    pub const fn right(mut self) -> Self {
        self.layout.is_right_aligned = true;
        self
    }

    /// Keeps room in a table that prints as it goes, and so cannot look at later rows.
    pub const fn at_least(mut self, width: usize) -> Self {
        self.layout.width = width;
        self
    }
}

enum Body {
    Aligned(Grid),
    Csv(Records),
}

pub struct Table<MakeCell> {
    /// Only the columns that this format has.
    columns: Vec<Column<MakeCell>>,
    body: Body,
    has_rows: bool,
}

impl<MakeCell: Copy> Table<MakeCell> {
    pub fn aligned(columns: &[Column<MakeCell>]) -> Self {
        let mut columns = columns.to_vec();
        columns.retain(|column| column.title.is_some());
        let mut grid = empty_grid(&columns);
        grid.add(columns.iter().map(|column| column.title.into()));
        Self::new(columns, Body::Aligned(grid))
    }

    pub fn csv(columns: &[Column<MakeCell>]) -> Self {
        let mut columns = columns.to_vec();
        columns.retain(|column| column.csv_name.is_some());
        let mut records = Records::default();
        records.add(columns.iter().map(|column| column.csv_name.into()));
        Self::new(columns, Body::Csv(records))
    }
}

fn empty_grid<MakeCell>(columns: &[Column<MakeCell>]) -> Grid {
    Grid::new(columns.iter().map(|column| column.layout).collect())
}

impl<MakeCell> Table<MakeCell> {
    fn new(columns: Vec<Column<MakeCell>>, body: Body) -> Self {
        Self {
            columns,
            body,
            has_rows: false,
        }
    }

    /// Takes the titles off a new table. CSV keeps its header.
    pub fn without_titles(mut self) -> Self {
        if let Body::Aligned(grid) = &mut self.body {
            *grid = empty_grid(&self.columns);
        }
        self
    }

    pub fn add<Row>(&mut self, row: &Row)
    where
        MakeCell: Fn(&Row) -> Cell,
    {
        let cells = self.columns.iter().map(|column| (column.make_cell)(row));
        match &mut self.body {
            Body::Aligned(grid) => grid.add(cells),
            Body::Csv(records) => records.add(cells),
        }
        self.has_rows = true;
    }

    pub fn has_rows(&self) -> bool {
        self.has_rows
    }

    /// Writes the rows so far. Later rows keep at least these widths.
    pub fn drain_into(&mut self, out: &mut impl Write) -> io::Result<()> {
        match &mut self.body {
            Body::Aligned(grid) => grid.drain_into(out),
            Body::Csv(records) => records.drain_into(out),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type MakeCell = fn(&String) -> Cell;
    type NameColumn = Column<MakeCell>;

    const COLUMNS: &[NameColumn] = &[
        NameColumn::new("NAME", "name", |name| name.into()),
        NameColumn::new("SIZE", "size_bytes", |_| {
            Cell::with_raw("1 KiB".into(), 1024)
        })
        .right(),
        NameColumn::csv_only("uuid", |_| "a,b".into()),
        NameColumn::table_only("NOTE", |_| Cell::default()),
    ];

    fn printed(mut table: Table<MakeCell>) -> String {
        table.add(&String::from("=cmd()\x1b"));
        let mut out = Vec::new();
        table.drain_into(&mut out).unwrap();
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn each_format_has_its_columns_and_outside_text_stays_text() {
        assert_eq!(
            printed(Table::csv(COLUMNS)),
            "name,size_bytes,uuid\n'=cmd()\\u{1b},1024,\"a,b\"\n"
        );
        assert_eq!(
            printed(Table::aligned(COLUMNS)),
            "NAME           SIZE  NOTE\n=cmd()\\u{1b}  1 KiB  -\n"
        );
    }
}
