//! `topoctl graph`.

use super::prelude::*;
use crate::analysis::check;
use crate::formats::graphviz;

#[derive(clap::Args)]
pub struct Args {
    /// The node to draw [default: the only node, or else the cluster's domains]
    node: Option<String>,
}

pub async fn run(context: &mut Context, args: Args) -> Result<u8> {
    let cluster = context.load().await?;
    let report = check::run(&cluster, &check::Options::default());
    let position = match &args.node {
        Some(name) => Some(
            cluster
                .position(name)
                .with_context(|| format!("no node is named `{name}`"))?,
        ),
        None => (cluster.entries().len() == 1).then_some(0),
    };
    let drawing = match position.map(|position| (position, &cluster.entries()[position])) {
        Some((position, entry)) => entry.node().map(|node| {
            graphviz::node(entry.name(), &node, &report.by_position(&cluster)[position])
        }),
        None => Some(graphviz::cluster(&cluster, &report)),
    };
    context
        .out
        .write_all(drawing.unwrap_or_default().as_bytes())?;
    context.finish(&cluster)
}
