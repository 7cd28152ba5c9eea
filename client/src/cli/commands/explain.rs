//! `topoctl explain`: rates a set of GPUs that someone else chose.

use std::sync::Arc;

use super::check::finding_table;
use super::place;
use super::prelude::*;
use crate::analysis::check;
use crate::discovery::groups::Groups;
use crate::place::{Placer, bottleneck_text};
use crate::view::cluster::{bit_set, bits};

#[derive(clap::Args)]
pub struct Args {
    /// The job's GPUs: NODE:0,3, NODE for all of it, or @FILE [default: those of --nodes and --gpu]
    #[arg(value_name = "NODE:GPUS|@FILE")]
    gpus: Vec<String>,
}

/// The GPUs that `--gpu` selects on the nodes that answered, by a name that does not shift.
pub fn selection(context: &Context, cluster: &Cluster) -> Vec<NodeGpus> {
    let name = |gpu: &Device| {
        if gpu.pci_address.is_empty() {
            gpu.index.to_string()
        } else {
            gpu.pci_address.clone()
        }
    };
    let of_node = |selected: Selected| {
        let names = if context.selectors.is_empty() {
            Vec::new()
        } else {
            bits(selected.bits)
                .map(|gpu| name(&selected.node.devices[gpu]))
                .collect()
        };
        NodeGpus {
            node: selected.entry.name().into(),
            names,
            indexes: Vec::new(),
        }
    };
    context.selected(cluster).map(of_node).collect()
}

pub async fn run(context: &mut Context, args: Args) -> Result<u8> {
    let cluster = Arc::new(context.load().await?);
    let mut gpus = if args.gpus.is_empty() {
        selection(context, &cluster)
    } else {
        crate::cli::gpu_list::parse(&args.gpus, &cluster)?
    };
    gpus.retain(|gpus| {
        cluster
            .get(&gpus.node)
            .is_some_and(|entry| entry.agent().is_some())
    });
    let placer = Placer::new(cluster.clone(), Groups::default());
    let rated = placer.explain(&gpus)?;
    if rated.nodes.is_empty() {
        ensure!(
            cluster.troubled().next().is_some(),
            "there is no GPU to rate"
        );
        return context.finish(&cluster);
    }

    let mut findings = check::run(&cluster, &check::Options::default()).findings;
    findings.retain(|finding| {
        let own = rated
            .nodes
            .iter()
            .find(|node| node.name == finding.node)
            .map(|node| bit_set(node.gpus.iter().map(|gpu| gpu.index)));
        own.is_some_and(|own| {
            finding.gpus.is_empty() || own & bit_set(finding.gpus.iter().copied()) != 0
        })
    });
    let better =
        best_on_same_nodes(&placer, &rated).filter(|best| strength(best) > strength(&rated));
    if context.format == Format::Json {
        let mut all = json!(rated);
        (all["findings"], all["betterOnSameNodes"]) = (
            findings.iter().map(super::check::finding_json).collect(),
            json!(better),
        );
        json::print(context, &all)?;
    } else {
        place::print(context, &rated)?;
    }
    if context.is_table() {
        context.print(finding_table(context, &findings)?)?;
        if let Some((nodes, Some(bottleneck))) =
            better.map(|better| (better.nodes, better.bottleneck))
        {
            let of_node = |node: &PlacedNode| {
                format!(
                    "{}:{}",
                    node.name,
                    node.gpus
                        .iter()
                        .map(|gpu| gpu.index)
                        .collect::<gputopo_shared::ids::id_set::IdSet>()
                )
            };
            context.say(&format!(
                "if free, {} would have {}",
                nodes.iter().map(of_node).collect::<Vec<_>>().join(" "),
                bottleneck_text(&bottleneck)
            ))?;
        }
    }
    let status = context.finish(&cluster)?;
    Ok(
        if findings
            .iter()
            .any(|finding| finding.severity() == Severity::Fail)
        {
            exit::FAILED
        } else {
            status
        },
    )
}

fn strength(placement: &Placement) -> Option<(Option<u64>, Option<u32>)> {
    placement
        .bottleneck
        .as_ref()
        .map(|bottleneck| (bottleneck.bytes_per_second, bottleneck.links))
}

fn best_on_same_nodes(placer: &Placer, rated: &Placement) -> Option<Placement> {
    let used: std::collections::HashSet<&str> =
        rated.nodes.iter().map(|node| node.name.as_str()).collect();
    let others = placer
        .cluster()
        .distinct()
        .map(|(_, entry)| entry.name())
        .filter(|name| !used.contains(name));
    let gpus = rated.nodes.iter().map(|node| node.gpus.len() as u32).sum();
    placer
        .place(&PlaceRequest {
            gpus,
            excluded_nodes: others.map(String::from).collect(),
            ..Default::default()
        })
        .ok()
}
