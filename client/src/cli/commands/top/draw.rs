//! Puts a page of `top` on the screen.

use anstyle::AnsiColor;
use gputopo_shared::runtime::cli::use_colour;
use gputopo_shared::text::printable;
use ratatui::prelude::*;
use ratatui::widgets::{Paragraph, Row, Table, TableState};

use super::pages::Page;
use crate::cli::table::Cell;

const KEYS: &str = "↑↓ PgUp PgDn move   Enter open   Esc back   q quit";

fn styled(cell: &Cell) -> Line<'static> {
    let colour = cell
        .colour
        .filter(|_| use_colour())
        .map(|colour| match colour {
            AnsiColor::Green => Color::Green,
            AnsiColor::Red => Color::Red,
            AnsiColor::Yellow => Color::Yellow,
            _ => Color::Magenta,
        });
    Line::styled(
        printable(cell.text()).into_owned(),
        Style {
            fg: colour,
            ..Style::new()
        },
    )
}

pub fn page(frame: &mut Frame, page: &Page, selected: usize) {
    let note_lines = page.notes.len().min(usize::from(frame.area().height / 4)) as u16;
    let heights = [
        Constraint::Length(1),
        Constraint::Fill(1),
        Constraint::Length(note_lines),
        Constraint::Length(1),
    ];
    let [title, body, notes, keys] = Layout::vertical(heights).areas(frame.area());
    frame.render_widget(Line::from(printable(&page.title)).bold(), title);
    frame.render_widget(
        Paragraph::new(page.notes.iter().map(styled).collect::<Vec<_>>()),
        notes,
    );
    frame.render_widget(Line::from(KEYS).dim(), keys);
    frame.render_widget(
        Line::from(format!(
            "{}/{}",
            page.rows.len().min(selected + 1),
            page.rows.len()
        ))
        .dim()
        .right_aligned(),
        keys,
    );

    // Only the screenful that holds the selection is built.
    let visible = usize::from(body.height.saturating_sub(1)).max(1);
    let first = (selected / visible * visible).min(page.rows.len().saturating_sub(visible));
    let rows = page
        .rows
        .iter()
        .skip(first)
        .take(visible)
        .map(|row| Row::new(row.iter().map(styled)));
    let widths = page.columns.iter().map(|(_, width)| {
        if *width == 0 {
            Constraint::Fill(1)
        } else {
            Constraint::Length(*width)
        }
    });
    let table = Table::new(rows, widths)
        .header(Row::new(page.columns.iter().map(|(heading, _)| *heading)).underlined())
        .row_highlight_style(Style::new().reversed());
    frame.render_stateful_widget(
        table,
        body,
        &mut TableState::new().with_selected(selected - first),
    );
}
