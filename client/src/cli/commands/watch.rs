//! `topoctl watch`: events, outages, and the changes that no event covers.

mod line;
mod watcher;

use std::io::Write;

use anyhow::Result;
use futures_util::StreamExt;
use gputopo_shared::runtime::cli::exit;
use gputopo_shared::text::counted;

use crate::cli::context::Context;
use crate::cli::options::Format;
use crate::cli::output::remark;
use crate::cli::table::{self, Cell};
use crate::cli::{json, units};
use line::Line;
use watcher::Watcher;

type Column = table::Column<fn(&Line) -> Cell>;

fn columns(name_width: usize) -> Vec<Column> {
    vec![
        Column::new("TIME", "time", |line| units::time_of_day(line.time_unix_ms)),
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

pub async fn run(context: &mut Context) -> Result<u8> {
    let agents = context.agents()?;
    if !context.selection.is_everything() {
        // Loading refuses a --gpu that matches nothing.
        context.load().await?;
    }
    let columns = columns(agents.longest_name());
    let mut table = context.table(&columns).without_titles();
    let node_count = agents.targets.len();
    let mut watcher = Watcher::new(node_count, context.selection.clone(), context.advice);
    let mut updates = context.client.watch(agents.members)?;
    remark(&format!("watching {}", counted(node_count, "node")));
    while let Some((target, update)) = updates.next().await {
        for line in watcher.absorb(target, update)? {
            if context.format == Format::Json {
                json::print_line(context, &line)?;
            } else {
                table.add(&line);
                context.print(&mut table)?;
            }
            context.out.flush()?;
        }
    }
    Ok(exit::FINE)
}
