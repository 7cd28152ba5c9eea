//! `topoctl events`: what has happened, from the agents' own records.

use std::io::Write;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Result, ensure};
use futures_util::TryStreamExt;
use gputopo_proto::v1::{Event, ListEventsResponse};
use gputopo_shared::runtime::cli::exit;
use gputopo_shared::text::counted;
use gputopo_shared::topology::events::gpu_of;

use crate::cli::agents::{Agents, Answer};
use crate::cli::context::Context;
use crate::cli::event_line::{self, Column, Line};
use crate::cli::options::Format;
use crate::cli::output::remark;
use crate::cli::selection::Selection;
use crate::cli::table::Cell;
use crate::cli::{json, units};
use crate::discovery::hosts::{compress, natural_order};

#[derive(clap::Args)]
pub struct Args {
    /// How far back to look, such as 90m, 12h or 30d
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = humantime::parse_duration)]
    since: Duration,
}

/// All that the nodes have answered.
#[derive(Default)]
struct Record {
    lines: Vec<Line>,
    /// The nodes that have dropped events of the period.
    with_gaps: Vec<String>,
    troubles: Vec<String>,
}

pub async fn run(context: &mut Context, args: Args) -> Result<u8> {
    let agents = context.agents().await?;
    if !context.selection.is_everything() {
        // Loading refuses a --gpu that matches nothing.
        context.load().await?;
    }
    let mut record = gather(context, agents, args.since).await?;
    record.lines.sort_by(|first, second| {
        let by_time = first.time_unix_ms.cmp(&second.time_unix_ms);
        by_time.then_with(|| natural_order(&first.node).cmp(&natural_order(&second.node)))
    });
    print(context, &record.lines, args.since)?;
    if !record.with_gaps.is_empty() {
        let nodes = compress(record.with_gaps.iter().map(String::as_str));
        remark(&format!(
            "{nodes}: some events of this period are no longer kept; the agent's log has them"
        ));
    }
    record.troubles.sort();
    record.troubles.iter().for_each(|trouble| remark(trouble));
    Ok(if record.troubles.is_empty() {
        exit::FINE
    } else {
        exit::COULD_NOT_TELL
    })
}

async fn gather(context: &Context, agents: Agents, since: Duration) -> Result<Record> {
    let mut answers = context.past_events(agents, since).await?;
    let mut record = Record::default();
    while let Some(Answer { name, label, reply }) = answers.try_next().await? {
        match reply {
            Ok(reply) => {
                let node = name.or_else(|| hostname_in(&reply)).unwrap_or(label);
                record.add(context, node, reply);
            }
            Err(failure) => {
                ensure!(!failure.kind.is_bad_input(), failure);
                let cause = context.advice.failure(&failure);
                record.troubles.push(format!("{label}: {cause}"));
            }
        }
    }
    Ok(record)
}

fn hostname_in(reply: &ListEventsResponse) -> Option<String> {
    let hostname = &reply.agent.as_ref()?.hostname;
    (!hostname.is_empty()).then(|| hostname.clone())
}

impl Record {
    fn add(&mut self, context: &Context, node: String, reply: ListEventsResponse) {
        for event in reply
            .events
            .iter()
            .filter(|event| is_selected(&context.selection, event))
        {
            let mut line = Line::of_event(event);
            line.node.clone_from(&node);
            // Only JSON shows the whole event, which takes far more memory than its line.
            line.event.take_if(|_| context.format != Format::Json);
            self.lines.push(line);
        }
        if reply.dropped_until_unix_ms.is_some() {
            self.with_gaps.push(node);
        }
    }
}

/// `--gpu` does not hide an event about a NIC or the whole node.
fn is_selected(selection: &Selection, event: &Event) -> bool {
    let mut selectors = selection.selectors().iter();
    selection.is_everything()
        || gpu_of(event).is_none_or(|index| {
            selectors.any(|selector| selector.matches_ids(index, &event.uuid, &event.pci_address))
        })
}

fn time(line: &Line) -> Cell {
    Cell::with_raw(
        units::date_and_time(line.time_unix_ms),
        units::rfc3339(line.time_unix_ms),
    )
}

fn print(context: &mut Context, lines: &[Line], since: Duration) -> Result<()> {
    if context.format == Format::Json {
        for line in lines {
            json::print_line(context, line)?;
        }
    } else {
        let mut table = context.table(&event_line::columns(Column::new("TIME", "time", time), 0));
        lines.iter().for_each(|line| table.add(line));
        context.print_unless_empty(&mut table)?;
        let start = SystemTime::now()
            .checked_sub(since)
            .and_then(|start| start.duration_since(UNIX_EPOCH).ok());
        let start = units::date_and_time(start.unwrap_or_default().as_millis() as u64);
        context.say(&format!("{} since {start}", counted(lines.len(), "event")))?;
    }
    Ok(context.out.flush()?)
}
