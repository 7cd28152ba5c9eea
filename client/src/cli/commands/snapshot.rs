//! `topoctl snapshot`.

use super::prelude::*;
use crate::formats::snapshot;

#[derive(clap::Args)]
pub struct Args {
    /// The file to replace, in one step [default: standard output]
    file: Option<std::path::PathBuf>,
}

pub async fn run(context: &mut Context, args: Args) -> Result<u8> {
    ensure!(
        context.selectors.is_empty(),
        "a snapshot holds whole nodes, and takes no --gpu"
    );
    let cluster = context.load().await?;
    match args.file {
        // A good snapshot must not give way to one of nothing.
        Some(path)
            if cluster
                .entries()
                .iter()
                .all(|entry| entry.agent().is_none()) =>
        {
            remark(&format!(
                "no node answered, so {} is not written",
                path.display()
            ))
        }
        Some(path) => snapshot::save(&cluster, &path)?,
        None => snapshot::write(&cluster, &mut context.out)?,
    }
    context.finish(&cluster)
}
