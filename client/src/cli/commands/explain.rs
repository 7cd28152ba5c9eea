//! `topoctl explain`: rates a set of GPUs that someone else chose.

use anyhow::{Result, ensure};
use gputopo_proto::v1::{NodeGpus, PlacedNode, Severity};
use gputopo_shared::ids::gpu_set::GpuSet;
use gputopo_shared::runtime::cli::exit;

use crate::analysis::assessment::Assessment;
use crate::cli::context::Context;
use crate::cli::findings::{self, Wording};
use crate::cli::options::Format;
use crate::cli::{gpu_list, json, placement};
use crate::discovery::groups::Groups;
use crate::place::{Explanation, Placer, bottleneck_text};
use crate::view::cluster::Cluster;
use crate::view::entry::Entry;

#[derive(clap::Args)]
pub struct Args {
    /// The job's GPUs: NODE:0,3, NODE for all of it, or @FILE [default: those of --nodes and --gpu]
    #[arg(value_name = "NODE:GPUS|@FILE")]
    gpus: Vec<String>,
}

impl Args {
    pub fn names_gpus(&self) -> bool {
        !self.gpus.is_empty()
    }
}

pub async fn run(context: &mut Context, args: Args) -> Result<u8> {
    let cluster = context.load().await?;
    let gpus = gpus_to_rate(context, &cluster, &args)?;
    let placer = Placer::from_assessment(Assessment::new(&cluster), Groups::default());
    let explanation = Explanation::new(&placer, &gpus)?;
    if explanation.placement.nodes.is_empty() {
        let has_troubled_node = cluster.troubled().next().is_some();
        ensure!(has_troubled_node, "there is no GPU to rate");
        return context.finish(&cluster);
    }
    match context.format {
        Format::Json => print_json(context, &explanation)?,
        Format::Table => print_report(context, &cluster, &explanation)?,
        Format::Csv | Format::Hostlist => placement::print(context, &explanation.placement)?,
    }
    let status_of_view = context.finish(&cluster)?;
    Ok(match explanation.worst() {
        Some(Severity::Fail) => exit::FAILED,
        _ => status_of_view,
    })
}

/// The nodes that did not answer are left out, and are named at the end.
fn gpus_to_rate(context: &Context, cluster: &Cluster, args: &Args) -> Result<Vec<NodeGpus>> {
    if !args.names_gpus() {
        return Ok(context.selection.to_messages(cluster));
    }
    let mut gpus = gpu_list::parse(&args.gpus, cluster)?;
    gpus.retain(|gpus| cluster.get(&gpus.node).and_then(Entry::agent).is_some());
    Ok(gpus)
}

fn print_json(context: &mut Context, explanation: &Explanation) -> Result<()> {
    let findings = explanation.findings.iter().map(findings::to_json);
    let mut all = serde_json::to_value(&explanation.placement)?;
    all["findings"] = findings.collect::<Result<_>>()?;
    all["betterOnSameNodes"] = serde_json::to_value(&explanation.better_on_same_nodes)?;
    json::print(context, &all)
}

fn print_report(context: &mut Context, cluster: &Cluster, explanation: &Explanation) -> Result<()> {
    placement::print(context, &explanation.placement)?;
    findings::print(context, cluster, &explanation.findings, Wording::Message)?;
    if let Some(better) = &explanation.better_on_same_nodes
        && let Some(bottleneck) = &better.bottleneck
    {
        let gpus: Vec<String> = better.nodes.iter().map(as_argument).collect();
        context.say(&format!(
            "if free, {} would have {}",
            gpus.join(" "),
            bottleneck_text(bottleneck)
        ))?;
    }
    Ok(())
}

/// A node's GPUs as this command takes them, such as `n1:0-3`.
fn as_argument(node: &PlacedNode) -> String {
    let gpus: GpuSet = node.gpus.iter().map(|gpu| gpu.index).collect();
    format!("{}:{gpus}", node.name)
}
