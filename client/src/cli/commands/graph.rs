//! `topoctl graph`.

use std::io::Write;

use anyhow::{Context as _, Result};

use crate::analysis::assessment::Assessment;
use crate::cli::context::Context;
use crate::formats::graphviz;

#[derive(clap::Args)]
pub struct Args {
    /// The node to draw [default: the only node, or else the cluster's domains]
    node: Option<String>,
}

pub async fn run(context: &mut Context, args: Args) -> Result<u8> {
    let cluster = context.load().await?;
    let assessment = Assessment::new(&cluster);
    let drawing = match (&args.node, cluster.entries()) {
        (Some(name), _) => draw_node(&assessment, name)?,
        (None, [only]) => draw_node(&assessment, only.name())?,
        (None, _) => graphviz::cluster(&cluster, assessment.report()),
    };
    context.out.write_all(drawing.as_bytes())?;
    context.finish(&cluster)
}

/// Nothing is drawn of a node that has not answered.
fn draw_node(assessment: &Assessment, name: &str) -> Result<String> {
    let assessed = assessment.node(name);
    let assessed = assessed.with_context(|| format!("no node is named `{name}`"))?;
    let Some(node) = assessed.entry().node() else {
        return Ok(String::new());
    };
    let findings: Vec<_> = assessed.findings().collect();
    Ok(graphviz::node(name, &node, &findings))
}
