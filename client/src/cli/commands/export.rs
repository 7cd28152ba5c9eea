//! `topoctl export`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use gputopo_shared::runtime::atomic_file;
use gputopo_shared::runtime::cli::exit;

use crate::cli::context::Context;
use crate::cli::groups::{check_groups, read_groups};
use crate::cli::output::remark;
use crate::formats::export::{self, ExportError};
use crate::view::cluster::Cluster;

#[derive(clap::Args)]
pub struct Args {
    what: export::Format,
    /// The file to replace, in one step [default: standard output]
    file: Option<PathBuf>,
    /// Leave out nodes that do not answer or are not whole, in place of refusing
    #[arg(long)]
    allow_partial: bool,
    /// The site's racks and switches, as Slurm's topology.conf or .yaml, or from ibnetdiscover
    #[arg(long, value_name = "FILE")]
    groups: Option<PathBuf>,
    /// Slurm's base block size [default: the sizes in --groups, or the nodes of the smallest block]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u16).range(1..))]
    block_nodes: Option<u16>,
}

pub async fn run(context: &mut Context, args: Args) -> Result<u8> {
    let options = export::Options {
        allow_partial: args.allow_partial,
        groups: read_groups(args.groups.as_deref())?,
        block_nodes: args.block_nodes.map(Into::into),
    };
    let cluster = match args.what {
        // Kueue's objects name only label keys, so no node is asked.
        export::Format::Kueue => Cluster::default(),
        _ => context.load().await?,
    };
    check_groups(&options.groups, &cluster)?;
    let export = match export::render(&cluster, args.what, &options) {
        Err(error @ ExportError::Partial(_)) => {
            context.finish(&cluster)?;
            remark_on_partial_view(&args, &error);
            return Ok(exit::COULD_NOT_TELL);
        }
        Err(error @ ExportError::Impossible(export::Obstacle::NoTopology)) => {
            anyhow::bail!("{error}; give --groups for a tree")
        }
        export => export?,
    };
    let bytes = export.text.as_bytes();
    match args.file {
        Some(path) => atomic_file::write(&path, |file| file.write_all(bytes))?,
        None => context.out.write_all(bytes)?,
    }
    if !export.left_out.is_empty() {
        remark(&format!("left out: {}", export.left_out));
    }
    Ok(exit::FINE)
}

fn remark_on_partial_view(args: &Args, error: &ExportError) {
    let advice = if args.allow_partial {
        "no node with a GPU is left"
    } else {
        "--allow-partial leaves those nodes out"
    };
    remark(&format!(
        "topoctl: nothing written, because {error}; {advice}"
    ));
}
