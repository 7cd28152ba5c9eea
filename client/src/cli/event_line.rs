//! One line of `watch` or `events`.

use std::time::{SystemTime, UNIX_EPOCH};

use gputopo_proto::v1::Event;
use gputopo_shared::text::word;
use gputopo_shared::topology::events::gpu_of;

use super::table::{self, Cell};
use crate::analysis::diff::Change;

/// The kinds of line that no event stands behind.
#[derive(Clone, Copy, Debug)]
pub enum Notice {
    Change,
    Gap,
    Unreachable,
    Joined,
    Left,
}

#[derive(Default, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Line {
    pub time_unix_ms: u64,
    pub node: String,
    /// An event's kind, or a [`Notice`], as a word.
    pub kind: String,
    /// `None` when the line is about a NIC or the whole node.
    pub gpu: Option<u32>,
    /// A PCI address or a NIC's name. Empty when the line is about the whole node.
    pub subject: String,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub event: Option<Box<Event>>,
}

impl Line {
    /// A line about the whole node, dated now.
    pub fn of_notice(notice: Notice, message: impl Into<String>) -> Self {
        let now = SystemTime::now().duration_since(UNIX_EPOCH);
        Self {
            time_unix_ms: now.unwrap_or_default().as_millis() as u64,
            kind: word(notice),
            message: message.into(),
            ..Self::default()
        }
    }

    pub fn of_change(change: Change) -> Self {
        Self {
            gpu: change.gpu,
            subject: change.subject,
            ..Self::of_notice(Notice::Change, change.change)
        }
    }

    pub fn of_event(event: &Event) -> Self {
        let gpu = gpu_of(event);
        let subject = match (gpu, &event.subject) {
            (None, Some(part)) => &part.nic,
            _ => &event.pci_address,
        };
        Self {
            time_unix_ms: event.time_unix_ms,
            node: String::new(),
            kind: word(event.kind()),
            gpu,
            subject: subject.clone(),
            message: event.message.clone(),
            event: Some(Box::new(event.clone())),
        }
    }
}

pub type Column = table::Column<fn(&Line) -> Cell>;

pub fn columns(time: Column, name_width: usize) -> Vec<Column> {
    vec![
        time,
        Column::new("NODE", "node", |line| Cell::from(&line.node)).at_least(name_width),
        Column::csv_only("kind", |line| Cell::from(&line.kind)),
        Column::csv_only("gpu", |line| line.gpu.into()),
        Column::new("SUBJECT", "subject", subject),
        Column::new("MESSAGE", "message", |line| Cell::from(&line.message)),
    ]
}

fn subject(line: &Line) -> Cell {
    match line.gpu {
        Some(gpu) => Cell::with_raw(format!("gpu{gpu} {}", line.subject), &line.subject),
        None => Cell::from(&line.subject),
    }
}
