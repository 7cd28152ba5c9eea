//! `topoctl watch`: events, outages, and the changes that no event covers.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures_util::StreamExt;

use super::prelude::*;
use crate::analysis::diff;
use crate::discovery::hosts::Target;
use crate::transport::connection::Failure;
use crate::transport::streams::Update;
use crate::view::entry::Entry;
use crate::view::live;

#[derive(Default, serde::Serialize)]
#[serde(rename_all = "camelCase")]
struct Line {
    time_unix_ms: u64,
    node: String,
    /// An event's kind, or `change`, `gap`, `unreachable`, `joined` or `left`.
    kind: String,
    gpu: Option<u32>,
    /// A PCI address or a NIC's name.
    subject: String,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    event: Option<Event>,
}

fn line(kind: &str, message: String) -> Line {
    let time_unix_ms = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_millis() as u64;
    Line {
        time_unix_ms,
        kind: kind.into(),
        message,
        ..Line::default()
    }
}

pub async fn run(context: &mut Context) -> Result<u8> {
    let (members, targets) = context.members()?;
    if !context.selectors.is_empty() {
        context.load().await?;
    }
    let mut table = context
        .table(&[
            "TIME|time",
            "NODE|node",
            "kind",
            "gpu",
            "SUBJECT|subject",
            "MESSAGE|message",
        ])?
        .without_headings();
    table.widen(
        1,
        targets
            .iter()
            .filter_map(|target| target.name.as_ref())
            .map(String::len)
            .max()
            .unwrap_or(0),
    );
    let mut updates = context.client.watch(members)?;
    let (mut entries, mut first_members) = (HashMap::<Arc<Target>, Entry>::new(), targets.len());
    remark(&format!("watching {}", counted(targets.len(), "node")));
    while let Some((target, update)) = updates.next().await {
        let before = entries
            .remove(&target)
            .unwrap_or_else(|| Entry::failed(&target, Failure::silent(Duration::ZERO)));
        let has_left = matches!(update, Update::Left);
        let (entry, lines) = match update {
            Update::Joined if first_members > 0 => {
                first_members -= 1;
                (before, Vec::new())
            }
            Update::Joined => (before, vec![line("joined", "joined".into())]),
            Update::Left => (before, vec![line("left", "left".into())]),
            Update::Failed(failure) if failure.kind.is_bad_input() => bail!("{failure}"),
            Update::Failed(failure) => (
                before.with_failure(failure.clone()),
                vec![line("unreachable", failure.detail)],
            ),
            Update::Message { message, gap } => describe(&target, before, message, gap),
        };
        let selected = (!lines.is_empty())
            .then(|| crate::cli::context::select(&context.selectors, &entry))
            .flatten()
            .map_or(u64::MAX, |selected| selected.bits);
        for mut line in lines.into_iter().filter(|line| {
            line.gpu
                .is_none_or(|gpu| selected.checked_shr(gpu).is_none_or(|bits| bits & 1 == 1))
        }) {
            line.node = entry.name().into();
            if context.format == Format::Json {
                json::print_line(context, &line)?;
            } else {
                let subject = Cell::with_raw(
                    line.gpu.map_or(line.subject.clone(), |gpu| {
                        format!("gpu{gpu} {}", line.subject)
                    }),
                    &line.subject,
                );
                table.add(cells![
                    units::time(line.time_unix_ms),
                    line.node,
                    line.kind,
                    line.gpu,
                    subject,
                    line.message
                ]);
                table.drain_into(&mut context.out)?;
            }
            context.out.flush()?;
        }
        entries.extend((!has_left).then_some((target, entry)));
    }
    Ok(exit::FINE)
}

fn describe(
    target: &Target,
    before: Entry,
    mut message: WatchTopologyResponse,
    gap: Option<Duration>,
) -> (Entry, Vec<Line>) {
    let batch = message.events.take().unwrap_or_default();
    let entry = live::apply(target, before.clone(), message);
    let changed = !entry.is_same_as(&before);
    let mut lines = Vec::new();
    if let Some(gap) = gap {
        let length =
            humantime::format_duration(Duration::from_millis(gap.as_millis() as u64 / 100 * 100));
        lines.push(line(
            "gap",
            format!(
                "gap of {length}{}",
                if batch.agent_restarted {
                    ", agent restarted"
                } else {
                    ""
                }
            ),
        ));
    }
    lines.extend(
        (batch.missed > 0)
            .then(|| line("gap", format!("{} missed", counted(batch.missed, "event")))),
    );
    lines.extend(
        entry
            .failure()
            .filter(|failure| before.failure() != Some(failure))
            .map(|failure| line("unreachable", failure.to_string())),
    );

    let has_event = |gpu: Option<u32>| {
        !batch.agent_restarted && batch.events.iter().any(|event| Some(event.index) == gpu)
    };
    let changes = if changed {
        diff::compare(&before, &entry)
    } else {
        Vec::new()
    };
    let unannounced = changes.into_iter().filter(|change| !has_event(change.gpu));
    lines.extend(unannounced.map(|change| Line {
        gpu: change.gpu,
        subject: change.subject,
        ..line("change", change.change)
    }));
    lines.extend(batch.events.into_iter().map(|event| Line {
        time_unix_ms: event.time_unix_ms,
        gpu: Some(event.index),
        subject: event.pci_address.clone(),
        event: Some(event.clone()),
        ..line(&word(event.kind()), event.message)
    }));
    (entry, lines)
}
