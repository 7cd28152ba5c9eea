//! `topoctl watch`: events, outages, and the changes that no event covers.

mod watcher;

use std::io::Write;

use anyhow::Result;
use futures_util::StreamExt;
use gputopo_shared::runtime::cli::exit;
use gputopo_shared::text::counted;

use crate::cli::context::Context;
use crate::cli::event_line::{self, Column};
use crate::cli::options::Format;
use crate::cli::output::remark;
use crate::cli::{json, units};

use watcher::Watcher;

pub async fn run(context: &mut Context) -> Result<u8> {
    let agents = context.agents().await?;
    if !context.selection.is_everything() {
        // Loading refuses a --gpu that matches nothing.
        context.load().await?;
    }
    let time = Column::new("TIME", "time", |line| units::time_of_day(line.time_unix_ms));
    let columns = event_line::columns(time, agents.longest_name());
    let mut table = context.table(&columns).without_titles();
    let node_count = agents.targets.len();
    let mut watcher = Watcher::new(node_count, context.selection.clone(), context.advice);
    let mut updates = context.watch(agents)?;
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
