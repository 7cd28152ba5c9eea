//! Puts a page of `top` on the screen.

use gputopo_shared::runtime::cli::use_colour;
use gputopo_shared::text::printable;
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{Paragraph, Row, Table, TableState};

use super::page::{Page, Width};
use crate::cli::table::{Cell, Colour};

const KEYS: &str = "↑↓ PgUp PgDn move   Enter open   Esc back   q quit";
/// Notes may take one line in this many.
const SCREEN_LINES_PER_NOTE: u16 = 4;

pub fn page(frame: &mut Frame, page: &Page, selected_row: usize) {
    let most_notes = frame.area().height / SCREEN_LINES_PER_NOTE;
    let note_lines = page.notes.len().min(most_notes.into()) as u16;
    let heights = [
        Constraint::Length(1),
        Constraint::Fill(1),
        Constraint::Length(note_lines),
        Constraint::Length(1),
    ];
    let [title, body, notes, footer] = Layout::vertical(heights).areas(frame.area());

    frame.render_widget(Line::from(printable(&page.title)).bold(), title);
    draw_rows(frame, body, page, selected_row);
    let lines: Vec<Line> = page.notes.iter().map(styled).collect();
    frame.render_widget(Paragraph::new(lines), notes);
    let row_count = page.rows.len();
    let position = format!("{}/{row_count}", row_count.min(selected_row + 1));
    frame.render_widget(Line::from(KEYS).dim(), footer);
    frame.render_widget(Line::from(position).dim().right_aligned(), footer);
}

/// Builds only the screenful of rows that holds the selection.
fn draw_rows(frame: &mut Frame, area: Rect, page: &Page, selected_row: usize) {
    let rows_per_screen = usize::from(area.height.saturating_sub(1)).max(1);
    let start_of_screen = selected_row - selected_row % rows_per_screen;
    let first = start_of_screen.min(page.rows.len().saturating_sub(rows_per_screen));
    let visible = page.rows.iter().skip(first).take(rows_per_screen);
    let rows = visible.map(|cells| Row::new(cells.iter().map(styled)));

    let widths = page.headings.iter().map(|heading| match heading.width {
        Width::Fixed(width) => Constraint::Length(width),
        Width::Shared => Constraint::Fill(1),
    });
    let titles = page.headings.iter().map(|heading| heading.title);
    let table = Table::new(rows, widths)
        .header(Row::new(titles).underlined())
        .row_highlight_style(Style::new().reversed());
    let mut state = TableState::new().with_selected(selected_row - first);
    frame.render_stateful_widget(table, area, &mut state);
}

fn styled(cell: &Cell) -> Line<'_> {
    let line = Line::from(printable(cell.text()));
    match cell.colour() {
        Some(colour) if use_colour() => line.fg(terminal_colour(colour)),
        _ => line,
    }
}

fn terminal_colour(colour: Colour) -> Color {
    match colour {
        Colour::Green => Color::Green,
        Colour::Yellow => Color::Yellow,
        Colour::Magenta => Color::Magenta,
        Colour::Red => Color::Red,
    }
}
