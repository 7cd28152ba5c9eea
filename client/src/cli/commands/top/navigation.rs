//! Where the user is, and how keys move them.

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::page::Page;

#[derive(Clone, Copy)]
pub enum Action {
    Down,
    Up,
    PageDown,
    PageUp,
    First,
    Last,
    Open,
    Back,
    Quit,
}

impl Action {
    pub fn of(key: KeyEvent) -> Option<Self> {
        Some(match key.code {
            KeyCode::Down | KeyCode::Char('j') => Self::Down,
            KeyCode::Up | KeyCode::Char('k') => Self::Up,
            KeyCode::PageDown => Self::PageDown,
            KeyCode::PageUp => Self::PageUp,
            KeyCode::Home | KeyCode::Char('g') => Self::First,
            KeyCode::End | KeyCode::Char('G') => Self::Last,
            KeyCode::Enter | KeyCode::Right | KeyCode::Char('l') => Self::Open,
            KeyCode::Esc | KeyCode::Left | KeyCode::Backspace | KeyCode::Char('h') => Self::Back,
            KeyCode::Char('q') => Self::Quit,
            KeyCode::Char('c') if key.modifiers == KeyModifiers::CONTROL => Self::Quit,
            _ => return None,
        })
    }
}

/// The three pages, by what their rows are.
#[derive(Clone, Copy, PartialEq)]
enum Level {
    Nodes,
    Gpus,
    Links,
}

/// Each page keeps its selected row while a deeper one is open.
#[derive(Default)]
pub struct Cursor {
    pub open_node: Option<String>,
    pub open_gpu: Option<usize>,
    node_row: usize,
    gpu_row: usize,
    link_row: usize,
    /// The selection follows this node when the order of the nodes changes.
    selected_node: Option<String>,
}

impl Cursor {
    fn level(&self) -> Level {
        match (&self.open_node, self.open_gpu) {
            (None, _) => Level::Nodes,
            (Some(_), None) => Level::Gpus,
            (Some(_), Some(_)) => Level::Links,
        }
    }

    /// The selected row of the page that is shown.
    pub fn row(&self) -> usize {
        match self.level() {
            Level::Nodes => self.node_row,
            Level::Gpus => self.gpu_row,
            Level::Links => self.link_row,
        }
    }

    pub fn follow_selected_node(&mut self, page: &Page) {
        let mut names = page.node_names.iter();
        if let Some(row) = names.position(|name| Some(name) == self.selected_node.as_ref()) {
            self.node_row = row;
        }
    }

    /// `page` is the one that is shown, and the paging keys move by `rows_per_jump`.
    pub fn act(&mut self, action: Action, page: &Page, rows_per_jump: usize) {
        let row = self.row();
        let last = page.rows.len().saturating_sub(1);
        let wanted = match action {
            Action::Down => row + 1,
            Action::Up => row.saturating_sub(1),
            Action::PageDown => row + rows_per_jump,
            Action::PageUp => row.saturating_sub(rows_per_jump),
            Action::First => 0,
            Action::Last => last,
            Action::Open | Action::Back | Action::Quit => row,
        };
        self.select(wanted.min(last), page);
        match (action, self.level()) {
            (Action::Open, Level::Nodes) => {
                self.open_node = self.selected_node.clone();
                self.gpu_row = 0;
            }
            (Action::Open, Level::Gpus) if !page.rows.is_empty() => {
                self.open_gpu = Some(self.gpu_row);
                self.link_row = 0;
            }
            (Action::Back, Level::Links) => self.open_gpu = None,
            (Action::Back, Level::Gpus) => self.open_node = None,
            _ => {}
        }
    }

    fn select(&mut self, row: usize, page: &Page) {
        match self.level() {
            Level::Nodes => {
                self.node_row = row;
                self.selected_node = page.node_names.get(row).cloned();
            }
            Level::Gpus => self.gpu_row = row,
            Level::Links => self.link_row = row,
        }
    }
}
