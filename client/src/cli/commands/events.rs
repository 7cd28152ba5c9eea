//! `topoctl events`: what has happened, from the agents' own records.

use std::io::Write;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Result, ensure};
use futures_util::StreamExt;
use gputopo_proto::v1::{Event, ListEventsResponse};
use gputopo_shared::runtime::cli::exit;
use gputopo_shared::text::counted;
use gputopo_shared::topology::events::gpu_of;

use crate::cli::context::Context;
use crate::cli::event_line::{self, Column, Line};
use crate::cli::options::Format;
use crate::cli::output::remark;
use crate::cli::selection::Selection;
use crate::cli::table::Cell;
use crate::cli::{json, units};
use crate::discovery::hosts::{Target, compress, natural_order};
use crate::transport::client::Client;
use crate::transport::failure::Failure;

#[derive(clap::Args)]
pub struct Args {
    /// How far back to look, such as 90m, 12h or 30d
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = humantime::parse_duration)]
    since: Duration,
}

struct Answer {
    target: Target,
    reply: Result<ListEventsResponse, Failure>,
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
    let targets = context.agents()?.targets;
    if !context.selection.is_everything() {
        // Loading refuses a --gpu that matches nothing.
        context.load().await?;
    }
    let mut record = gather(context, targets, args.since).await?;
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

async fn ask(client: Client, target: Target, since: Duration) -> Answer {
    let reply = client.events(&target.address, since).await;
    Answer { target, reply }
}

async fn gather(context: &Context, targets: Vec<Target>, since: Duration) -> Result<Record> {
    let answers = context
        .client
        .sweep(targets, |client, target| ask(client, target, since));
    let mut answers = std::pin::pin!(answers);
    let mut record = Record::default();
    while let Some(Answer { target, reply }) = answers.next().await {
        match reply {
            Ok(reply) => record.add(context, &target, reply),
            Err(failure) => {
                ensure!(!failure.kind.is_bad_input(), failure);
                let cause = context.advice.failure(&failure);
                record.troubles.push(format!("{}: {cause}", target.label()));
            }
        }
    }
    Ok(record)
}

impl Record {
    fn add(&mut self, context: &Context, target: &Target, reply: ListEventsResponse) {
        let hostname = reply
            .agent
            .map(|agent| agent.hostname)
            .filter(|name| !name.is_empty());
        let node = target
            .name
            .clone()
            .or(hostname)
            .unwrap_or_else(|| target.label());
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
