//! `topoctl fabric`.

mod counters;
mod standing;

use anyhow::Result;
use gputopo_proto::v1::{Aspect, GetFabricResponse};
use gputopo_shared::runtime::cli::exit;
use gputopo_shared::topology::replies;

use crate::analysis::assessment::Assessment;
use crate::cli::context::Context;
use crate::cli::grades::Grades;
use crate::cli::options::Format;
use crate::cli::selection::Selected;
use crate::cli::{json, notes};
use crate::view::cluster::Cluster;
use counters::Counters;

#[derive(clap::Args)]
pub struct Args {
    /// List AMD's fabric counters; JSON always has them
    #[arg(long)]
    counters: bool,
}

pub async fn run(context: &mut Context, args: Args) -> Result<u8> {
    let cluster = context.load().await?;
    let is_json = context.format == Format::Json;
    if !is_json && !args.counters {
        print_standings(context, &cluster)?;
        return context.finish(&cluster);
    }
    let counters = Counters::fetch(context, &cluster).await?;
    if is_json {
        json::print_nodes(context, &cluster, |selected| reply(selected, &counters))?;
    } else {
        print_counters(context, &cluster, &counters)?;
    }
    let status_of_view = context.finish(&cluster)?;
    if counters.lacks_an_answer {
        Ok(exit::COULD_NOT_TELL)
    } else {
        Ok(status_of_view)
    }
}

fn reply(selected: Selected, counters: &Counters) -> GetFabricResponse {
    let counters = counters.of(selected.name());
    GetFabricResponse {
        freshness: selected.entry.freshness(),
        ..replies::fabric(selected.node, selected.gpus, counters)
    }
}

fn print_standings(context: &mut Context, cluster: &Cluster) -> Result<()> {
    let assessment = Assessment::new(cluster);
    let mut table = context.table(standing::COLUMNS);
    let mut notes = Vec::new();
    for selected in context.selection.nodes(cluster) {
        notes.extend(notes::about(&selected, Aspect::Fabric));
        let node = selected.name();
        let grades = &Grades::of(&assessment, node);
        for gpu in &replies::fabric(selected.node, selected.gpus, &[]).devices {
            table.add(&standing::Row { node, gpu, grades });
        }
    }
    context.print(&mut table)?;
    context.say_all(&notes)
}

fn print_counters(context: &mut Context, cluster: &Cluster, counters: &Counters) -> Result<()> {
    let mut table = context.table(counters::COLUMNS);
    let mut notes = Vec::new();
    for selected in context.selection.nodes(cluster) {
        notes.extend(notes::about(&selected, Aspect::Fabric));
        let node = selected.name();
        for gpu in &reply(selected, counters).devices {
            counters::add_rows(&mut table, node, gpu);
        }
    }
    context.print(&mut table)?;
    context.say_all(&notes)
}
