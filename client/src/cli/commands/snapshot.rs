//! `topoctl snapshot`.

use std::path::PathBuf;

use anyhow::Result;

use crate::cli::context::Context;
use crate::cli::output::remark;
use crate::formats::snapshot;

#[derive(clap::Args)]
pub struct Args {
    /// The file to replace, in one step [default: standard output]
    file: Option<PathBuf>,
}

pub async fn run(context: &mut Context, args: Args) -> Result<u8> {
    let cluster = context.load().await?;
    let mut entries = cluster.entries().iter();
    let has_an_answer = entries.any(|entry| entry.agent().is_some());
    match args.file {
        Some(path) if has_an_answer => snapshot::save(&cluster, &path)?,
        // A good snapshot must not be replaced by an empty one.
        Some(path) => remark(&format!(
            "no node answered, so {} is not written",
            path.display()
        )),
        None => snapshot::write(&cluster, &mut context.out)?,
    }
    context.finish(&cluster)
}
