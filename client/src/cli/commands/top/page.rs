//! What one screen of `top` says. The columns of every page fit in 80 characters.

use crate::cli::table::Cell;

#[derive(Clone, Copy)]
pub enum Width {
    Fixed(u16),
    /// An equal share of what the fixed columns leave.
    Shared,
}

#[derive(Clone, Copy)]
pub struct Heading {
    pub title: &'static str,
    pub width: Width,
}

/// A heading, and the function that makes its cell from a row.
pub struct Column<MakeCell> {
    heading: Heading,
    make_cell: MakeCell,
}

impl<MakeCell> Column<MakeCell> {
    pub const fn new(title: &'static str, width: Width, make_cell: MakeCell) -> Self {
        let heading = Heading { title, width };
        Self { heading, make_cell }
    }
}

pub struct Page {
    pub title: String,
    pub headings: Vec<Heading>,
    pub rows: Vec<Vec<Cell>>,
    /// On the cluster's page, this has the node of each row.
    pub node_names: Vec<String>,
    /// The lines under the rows.
    pub notes: Vec<Cell>,
}

impl Page {
    pub fn new<Row>(
        title: String,
        columns: &[Column<impl Fn(&Row) -> Cell>],
        rows: impl Iterator<Item = Row>,
    ) -> Self {
        let rows = rows.map(|row| {
            let cells = columns.iter().map(|column| (column.make_cell)(&row));
            cells.collect()
        });
        Self {
            title,
            headings: columns.iter().map(|column| column.heading).collect(),
            rows: rows.collect(),
            node_names: Vec::new(),
            notes: Vec::new(),
        }
    }
}
