//! Turns the agents' messages into lines.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use gputopo_proto::v1::{Event, EventBatch, EventKind, WatchTopologyResponse};
use gputopo_shared::text::counted;
use gputopo_shared::topology::events::{gpu_of, in_order};

use crate::analysis::diff::{self, Change};
use crate::cli::advice::Advice;
use crate::cli::event_line::{Line, Notice};
use crate::cli::selection::Selection;
use crate::discovery::hosts::Target;
use crate::transport::failure::Failure;
use crate::transport::streams::Update;
use crate::view::entry::Entry;
use crate::view::stored::Compressor;
use crate::view::update::apply;

/// The length of a gap is rounded down to a multiple of this.
const GAP_STEP_MS: u64 = 100;

pub struct Watcher {
    entries: HashMap<Arc<Target>, Entry>,
    /// The first members join as the watch starts, which is no news.
    first_members_to_join: usize,
    selection: Selection,
    advice: Advice,
    compressor: Compressor,
}

impl Watcher {
    pub fn new(member_count: usize, selection: Selection, advice: Advice) -> Self {
        Self {
            entries: HashMap::new(),
            first_members_to_join: member_count,
            selection,
            advice,
            compressor: Compressor::default(),
        }
    }

    /// The lines to print for one update. A failure that the arguments have caused is an error.
    pub fn absorb(
        &mut self,
        target: Arc<Target>,
        update: Update<WatchTopologyResponse>,
    ) -> Result<Vec<Line>, Failure> {
        let mut entry = match self.entries.remove(&target) {
            Some(entry) => entry,
            None => Entry::failed(&target, Failure::silent(Duration::ZERO)),
        };
        let has_left = matches!(update, Update::Left);
        let mut lines = Vec::new();
        match update {
            Update::Joined if self.first_members_to_join > 0 => self.first_members_to_join -= 1,
            Update::Joined => lines.push(Line::of_notice(Notice::Joined, "joined")),
            Update::Left => lines.push(Line::of_notice(Notice::Left, "left")),
            Update::Failed(failure) if failure.kind.is_bad_input() => return Err(failure),
            Update::Failed(failure) => {
                lines.push(self.unreachable(&failure));
                entry = entry.with_failure(failure);
            }
            Update::Message { mut message, gap } => {
                let batch = message.events.take().unwrap_or_default();
                let now = apply(&target, entry.clone(), message, &mut self.compressor);
                lines.extend(gap_lines(gap, &batch));
                lines.extend(self.news(&entry, &now, &batch));
                entry = now;
            }
        }
        self.keep_selected(&entry, &mut lines);
        for line in &mut lines {
            line.node = entry.name().into();
        }
        if !has_left {
            self.entries.insert(target, entry);
        }
        Ok(lines)
    }

    fn unreachable(&self, failure: &Failure) -> Line {
        Line::of_notice(Notice::Unreachable, self.advice.failure(failure))
    }

    fn news(&self, before: &Entry, now: &Entry, batch: &EventBatch) -> Vec<Line> {
        let mut lines = Vec::new();
        if let Some(failure) = now.failure()
            && before.failure() != Some(failure)
        {
            lines.push(self.unreachable(failure));
        }
        let events = in_order(batch);
        for change in diff::compare(before, now) {
            // The events of an agent that has restarted say nothing of what it found at its start.
            if batch.agent_restarted || !events.iter().any(|event| announces(event, &change)) {
                lines.push(Line::of_change(change));
            }
        }
        lines.extend(events.into_iter().map(Line::of_event));
        lines
    }

    /// `--gpu` does not hide a line about a NIC or the whole node.
    fn keep_selected(&self, entry: &Entry, lines: &mut Vec<Line>) {
        // Selecting decodes the node, which a heartbeat must not cost.
        if !lines.is_empty() && !self.selection.is_everything() {
            let gpus = self.selection.gpus_of(entry);
            lines.retain(|line| line.gpu.is_none_or(|gpu| gpus.contains(gpu)));
        }
    }
}

/// Whether an event already tells of a change, so that the change needs no line of its own.
fn announces(event: &Event, change: &Change) -> bool {
    if change.gpu.is_some() {
        return gpu_of(event) == change.gpu;
    }
    let nic = event.subject.as_ref().map(|subject| &subject.nic);
    matches!(event.kind(), EventKind::PortDown | EventKind::PortUp) && nic == Some(&change.subject)
}

fn gap_lines(gap: Option<Duration>, batch: &EventBatch) -> Vec<Line> {
    let mut lines = Vec::new();
    if let Some(gap) = gap {
        let rounded = Duration::from_millis(gap.as_millis() as u64 / GAP_STEP_MS * GAP_STEP_MS);
        let mut message = format!("gap of {}", humantime::format_duration(rounded));
        if batch.agent_restarted {
            message += ", agent restarted";
        }
        lines.push(Line::of_notice(Notice::Gap, message));
    }
    if batch.missed > 0 {
        let message = format!("{} missed", counted(batch.missed, "event"));
        lines.push(Line::of_notice(Notice::Gap, message));
    }
    lines
}
