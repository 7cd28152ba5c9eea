//! `topoctl expect`.

use std::collections::HashMap;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use gputopo_proto::v1::Severity;
use gputopo_shared::health::Expectations;
use gputopo_shared::runtime::atomic_file;

use crate::analysis::assessment::{AssessedNode, Assessment};
use crate::cli::context::Context;
use crate::cli::output::remark;

#[derive(clap::Args)]
pub struct Args {
    /// The file to replace, in one step [default: standard output]
    file: Option<PathBuf>,
}

pub async fn run(context: &mut Context, args: Args) -> Result<u8> {
    let cluster = context.load().await?;
    let assessment = Assessment::new(&cluster);
    let mut domain_sizes = HashMap::new();
    for members in cluster.domain_members().into_values() {
        for member in &members {
            domain_sizes.insert(cluster.entries()[member.position].name(), members.len());
        }
    }
    let sound = assessment
        .nodes()
        .filter(|node| node.worst() <= Some(Severity::Warn));
    let mut sound: Vec<AssessedNode> = sound.collect();
    // The first node of each model is its pattern.
    sound.sort_by_key(|node| {
        (
            node.findings().count(),
            std::cmp::Reverse(domain_sizes.get(node.name())),
        )
    });
    let mut expectations = Expectations::default();
    for node in sound {
        let domain_nodes = domain_sizes
            .get(node.name())
            .copied()
            .filter(|size| *size > 1);
        let is_pattern =
            expectations.learn_from(&node.entry().node().unwrap_or_default(), domain_nodes);
        if is_pattern && let Some(warning) = node.findings().next() {
            remark(&format!(
                "{} is a pattern despite its warning, so look over its table: {}",
                node.name(),
                warning.message
            ));
        }
    }
    let status = context.finish(&cluster)?;
    ensure!(
        !expectations.is_empty(),
        "no node can serve as a pattern: that takes one that passes `check`, and names its GPUs' model"
    );
    let text = expectations.to_toml();
    match args.file {
        Some(path) => atomic_file::write(&path, |file| file.write_all(text.as_bytes()))?,
        None => context.out.write_all(text.as_bytes())?,
    }
    Ok(status)
}
