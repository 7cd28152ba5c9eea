//! `topoctl export`.

use std::path::PathBuf;

use super::prelude::*;
use crate::formats::export::{self, ExportError};

#[derive(clap::Args)]
pub struct Args {
    what: export::Format,
    /// The file to replace, in one step [default: standard output]
    file: Option<PathBuf>,
    /// Leave out nodes that do not answer or are not whole, in place of refusing
    #[arg(long)]
    allow_partial: bool,
    /// The site's racks and switches, as Slurm's tree topology.conf
    #[arg(long, value_name = "FILE")]
    groups: Option<PathBuf>,
    /// Slurm's base block size [default: the nodes of the smallest domain]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u16).range(1..))]
    block_nodes: Option<u16>,
}

pub async fn run(context: &mut Context, args: Args) -> Result<u8> {
    ensure!(
        context.selectors.is_empty() && context.is_table(),
        "`export` writes whole nodes in the scheduler's own format, and takes no --gpu or -o"
    );
    let groups = super::place::read_groups(args.groups.as_ref())?;
    let options = export::Options {
        allow_partial: args.allow_partial,
        groups,
        block_nodes: args.block_nodes.map(Into::into),
    };
    // Kueue's objects name only label keys.
    let cluster = if args.what == export::Format::Kueue {
        Cluster::default()
    } else {
        context.load().await?
    };
    super::place::check_groups(&options.groups, &cluster)?;
    let export = match export::render(&cluster, args.what, &options) {
        Err(error @ ExportError::Partial(_)) => {
            context.finish(&cluster)?;
            let advice = if args.allow_partial {
                "no node with a GPU is left"
            } else {
                "--allow-partial leaves those nodes out"
            };
            remark(&printable(&format!(
                "topoctl: nothing written, because {error}; {advice}"
            )));
            return Ok(exit::COULD_NOT_TELL);
        }
        export => export?,
    };
    match args.file {
        Some(path) => gputopo_shared::runtime::atomic_file::write(&path, |file| {
            file.write_all(export.text.as_bytes())
        })?,
        None => context.out.write_all(export.text.as_bytes())?,
    }
    if !export.left_out.is_empty() {
        remark(&printable(&format!("left out: {}", export.left_out)));
    }
    Ok(exit::FINE)
}
