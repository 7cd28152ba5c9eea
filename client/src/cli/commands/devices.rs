//! `topoctl devices`.

mod cuda;
mod gpus;
mod nics;

use anyhow::Result;
use gputopo_proto::v1::{Aspect, ListDevicesResponse};
use gputopo_shared::topology::replies;

use crate::analysis::assessment::Assessment;
use crate::cli::context::Context;
use crate::cli::grades::Grades;
use crate::cli::options::Format;
use crate::cli::selection::Selected;
use crate::cli::table::{Column, Table};
use crate::cli::{json, notes};
use crate::view::cluster::Cluster;

#[derive(clap::Args)]
pub struct Args {
    /// List the RDMA NICs, each with its nearest GPUs
    #[arg(long, conflicts_with = "cuda")]
    nics: bool,
    /// List what CUDA says of each GPU
    #[arg(long)]
    cuda: bool,
}

pub async fn run(context: &mut Context, args: Args) -> Result<u8> {
    let cluster = context.load().await?;
    if context.format == Format::Json {
        json::print_nodes(context, &cluster, reply)?;
    } else if args.nics {
        print_rows(
            context,
            &cluster,
            nics::COLUMNS,
            nics::add_rows,
            Aspect::Inventory,
        )?;
    } else if args.cuda {
        print_rows(
            context,
            &cluster,
            cuda::COLUMNS,
            cuda::add_rows,
            Aspect::Cuda,
        )?;
    } else {
        print_rows(
            context,
            &cluster,
            gpus::COLUMNS,
            gpus::add_rows,
            Aspect::Inventory,
        )?;
    }
    context.finish(&cluster)
}

fn reply(selected: Selected) -> ListDevicesResponse {
    ListDevicesResponse {
        freshness: selected.entry.freshness(),
        ..replies::devices(selected.node, selected.gpus)
    }
}

/// Writes one of the three listings, and then why any of `aspect` is missing from it.
fn print_rows<MakeCell: Copy>(
    context: &mut Context,
    cluster: &Cluster,
    columns: &[Column<MakeCell>],
    add_rows: fn(&mut Table<MakeCell>, &Selected, &Grades),
    aspect: Aspect,
) -> Result<()> {
    let assessment = Assessment::new(cluster);
    let mut table = context.table(columns);
    let mut notes = Vec::new();
    for selected in context.selection.nodes(cluster) {
        let grades = Grades::of(&assessment, selected.name());
        add_rows(&mut table, &selected, &grades);
        notes.extend(notes::about(&selected, aspect));
    }
    context.print_unless_empty(&mut table)?;
    context.say_all(&notes)
}
