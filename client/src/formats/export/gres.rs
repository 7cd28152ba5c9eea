//! Slurm's `gres.conf`, with the link counts that its own detection misses on NVSwitch and XGMI.

use std::collections::HashMap;

use gputopo_proto::v1::{Device, Node, Vendor};
use gputopo_shared::ids::id_set::IdSet;
use gputopo_shared::topology::graph::LinkGraph;

use super::{ExportError, plain_name};
use crate::discovery::hosts::compress;

const HEADER: &str =
    "# Written by topoctl export. Links are in PCI order, and Cores counts cores, not threads.\n";

pub(super) fn render(nodes: &mut dyn Iterator<Item = (&str, Node)>) -> Result<String, ExportError> {
    // Alike nodes share their lines.
    let (mut kinds, mut positions) = (Vec::<(Vec<String>, Vec<&str>)>::new(), HashMap::new());
    for (name, node) in nodes {
        let lines =
            lines(&node).map_err(|cause| ExportError::Impossible(format!("{name}: {cause}")))?;
        let position = *positions.entry(lines.clone()).or_insert(kinds.len());
        if position == kinds.len() {
            kinds.push((lines, Vec::new()));
        }
        kinds[position].1.push(plain_name(name)?);
    }
    let mut text = HEADER.to_owned();
    for (lines, names) in kinds {
        let names = compress(names);
        for (position, line) in lines.iter().enumerate() {
            // With detection on, Slurm drains a node whose Links differ from what it finds.
            text += &format!(
                "NodeName={names}{} Name=gpu {line}\n",
                if position == 0 { " AutoDetect=off" } else { "" }
            );
        }
    }
    Ok(text)
}

fn lines(node: &Node) -> Result<Vec<String>, &'static str> {
    let graph = LinkGraph::new(&node.devices);
    let is_partitioned = node.devices.iter().any(|gpu| !gpu.partitions.is_empty());
    let mut lines = Vec::new();
    for (index, gpu) in node.devices.iter().enumerate() {
        let (file, flags) = match gpu.vendor() {
            _ if gputopo_shared::topology::wiring::has_mig_on(gpu) => {
                return Err(
                    "MIG slices need capability files that only Slurm's AutoDetect=nvml finds",
                );
            }
            Vendor::Amd => ("/dev/dri/renderD", "amd_gpu_env"),
            _ => ("/dev/nvidia", "nvidia_gpu_env"),
        };
        let count = |peer| match graph.direct(index, peer).links {
            _ if peer == index => "-1".into(),
            0 => graph.switched(index, peer).links.to_string(),
            links => links.to_string(),
        };
        let words = gpu
            .model
            .split(|character: char| !character.is_ascii_alphanumeric())
            .filter(|word| !word.is_empty());
        let settings = [
            Some(words.collect::<Vec<_>>().join("_").to_lowercase())
                .filter(|model| !model.is_empty())
                .map(|model| format!("Type={model}")),
            cores(node, gpu).map(|cores| format!("Cores={cores}")),
            // Links has one entry for each line, and partitions have no links of their own.
            (!is_partitioned).then(|| {
                format!(
                    "Links={}",
                    (0..node.devices.len())
                        .map(count)
                        .collect::<Vec<_>>()
                        .join(",")
                )
            }),
            Some(format!("Flags={flags}")),
        ];
        let minors = gpu
            .partitions
            .iter()
            .map(|partition| partition.render_minor)
            .chain(gpu.partitions.is_empty().then_some(gpu.minor));
        for minor in minors {
            let minor = minor
                .ok_or("a GPU's device file is unknown; its number need not be the GPU's index")?;
            let [model, rest @ ..] = settings.clone();
            lines.push(
                [model, Some(format!("File={file}{minor}"))]
                    .into_iter()
                    .chain(rest)
                    .flatten()
                    .collect::<Vec<_>>()
                    .join(" "),
            );
        }
    }
    Ok(lines)
}

/// Slurm counts cores socket by socket, and takes only whole sockets.
fn cores(node: &Node, gpu: &Device) -> Option<IdSet> {
    let near: IdSet = gpu.cpu_affinity.parse().ok()?;
    let (mut first, mut all) = (0u32, Vec::new());
    for socket in &node.host.as_ref()?.sockets {
        let next = first
            .checked_add(socket.cores)
            .filter(|next| *next <= 1 << 16)?;
        if socket.cpus.parse::<IdSet>().ok()?.intersects(&near) {
            all.push(first..next);
        }
        first = next;
    }
    match &all[..] {
        [] => None,
        [one] => Some(one.clone().collect()),
        _ => Some((0..first).collect()),
    }
}
