//! Slurm's `gres.conf`, with the link counts that its own detection misses on NVSwitch and XGMI.

use std::collections::HashMap;
use std::fmt::Display;

use gputopo_proto::v1::{Device, Node, Vendor};
use gputopo_shared::ids::id_set::IdSet;
use gputopo_shared::topology::graph::LinkGraph;
use gputopo_shared::topology::wiring::has_mig_on;

use super::error::{ExportError, Obstacle};
use super::node::{WholeNode, plain_name};
use super::options::Options;
use crate::discovery::hosts::compress;

const HEADER: &str =
    "# Written by topoctl export. Links are in PCI order, and Cores counts cores, not threads.\n";

/// No real node has more, and listing the cores of one that claims to would take long.
const MAX_CORES: u32 = 65_536;

/// Nodes that are alike, and so share their lines.
struct Kind<'a> {
    /// There is one for each device file.
    lines: Vec<String>,
    names: Vec<&'a str>,
}

pub(super) fn write(nodes: &[WholeNode], _: &Options) -> Result<String, ExportError> {
    let mut text = HEADER.to_owned();
    for kind in kinds_of(nodes)? {
        let names = compress(kind.names);
        for (number, line) in kind.lines.iter().enumerate() {
            // With detection on, Slurm drains a node whose Links differ from what it finds.
            let detection = if number == 0 { " AutoDetect=off" } else { "" };
            text += &format!("NodeName={names}{detection} Name=gpu {line}\n");
        }
    }
    Ok(text)
}

/// The kinds are in the order of their first nodes.
fn kinds_of<'a>(nodes: &[WholeNode<'a>]) -> Result<Vec<Kind<'a>>, Obstacle> {
    let mut kinds: Vec<Kind> = Vec::new();
    let mut position_by_lines = HashMap::<Vec<String>, usize>::new();
    for node in nodes {
        let lines = lines_of(node.name(), &node.decode())?;
        let name = plain_name(node.name())?;
        if let Some(position) = position_by_lines.get(&lines) {
            kinds[*position].names.push(name);
        } else {
            position_by_lines.insert(lines.clone(), kinds.len());
            let names = vec![name];
            kinds.push(Kind { lines, names });
        }
    }
    Ok(kinds)
}

/// How Slurm finds the GPUs of one vendor, and hands them to a job.
struct VendorSettings {
    file_prefix: &'static str,
    flags: &'static str,
}

impl VendorSettings {
    fn of(gpu: &Device) -> Self {
        match gpu.vendor() {
            Vendor::Amd => Self {
                file_prefix: "/dev/dri/renderD",
                flags: "amd_gpu_env",
            },
            _ => Self {
                file_prefix: "/dev/nvidia",
                flags: "nvidia_gpu_env",
            },
        }
    }
}

fn lines_of(name: &str, node: &Node) -> Result<Vec<String>, Obstacle> {
    let graph = LinkGraph::new(&node.devices);
    let is_partitioned = node.devices.iter().any(|gpu| !gpu.partitions.is_empty());
    let mut lines = Vec::new();
    for (index, gpu) in node.devices.iter().enumerate() {
        if has_mig_on(gpu) {
            return Err(Obstacle::Mig(name.into()));
        }
        let vendor = VendorSettings::of(gpu);
        let gpu_type = setting("Type", gpu_type(gpu));
        let cores = setting("Cores", cores(node, gpu));
        // Links has one entry for each line, and partitions have no links of their own.
        let counts = (!is_partitioned).then(|| link_counts(&graph, index, node.devices.len()));
        let links = setting("Links", counts);
        for minor in device_minors(gpu) {
            let minor = minor.ok_or_else(|| Obstacle::UnknownDeviceFile(name.into()))?;
            let file = format!("File={}{minor} ", vendor.file_prefix);
            lines.push(format!(
                "{gpu_type}{file}{cores}{links}Flags={}",
                vendor.flags
            ));
        }
    }
    Ok(lines)
}

/// A setting and the space after it, or nothing if its value is unknown.
fn setting(key: &str, value: Option<impl Display>) -> String {
    match value {
        Some(value) => format!("{key}={value} "),
        None => String::new(),
    }
}

/// The number of the GPU's device file, or that of each of its partitions.
fn device_minors(gpu: &Device) -> Vec<Option<u32>> {
    if gpu.partitions.is_empty() {
        return vec![gpu.minor];
    }
    let partitions = gpu.partitions.iter();
    partitions.map(|partition| partition.render_minor).collect()
}

/// The model as one word, such as `nvidia_h100_80gb_hbm3`.
fn gpu_type(gpu: &Device) -> Option<String> {
    let words: Vec<&str> = gpu
        .model
        .split(|character: char| !character.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty())
        .collect();
    (!words.is_empty()).then(|| words.join("_").to_lowercase())
}

/// The links from one GPU to each GPU of its node. Slurm marks the GPU itself with -1.
fn link_counts(graph: &LinkGraph, gpu: usize, gpu_count: usize) -> String {
    let mut counts = Vec::with_capacity(gpu_count);
    for peer in 0..gpu_count {
        counts.push(match graph.direct(gpu, peer).links {
            _ if peer == gpu => "-1".into(),
            0 => graph.switched(gpu, peer).links.to_string(),
            direct => direct.to_string(),
        });
    }
    counts.join(",")
}

/// The cores of the GPU's socket, or all cores if it is near several. Slurm counts cores socket by
/// socket, and takes only whole sockets.
fn cores(node: &Node, gpu: &Device) -> Option<IdSet> {
    let near_cpus: IdSet = gpu.cpu_affinity.parse().ok()?;
    let mut near_sockets = Vec::new();
    let mut core_count = 0u32;
    for socket in &node.host.as_ref()?.sockets {
        let first_core = core_count;
        core_count = core_count.saturating_add(socket.cores);
        if core_count > MAX_CORES {
            return None;
        }
        if socket.cpus.parse::<IdSet>().ok()?.intersects(&near_cpus) {
            near_sockets.push(first_core..core_count);
        }
    }
    match &near_sockets[..] {
        [] => None,
        [only] => Some(only.clone().collect()),
        _ => Some((0..core_count).collect()),
    }
}
