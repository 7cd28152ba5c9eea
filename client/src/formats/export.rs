//! Configuration for schedulers, in a stable order: a diff of it means that the hardware changed.

mod gres;
mod kubernetes;
mod slurm_topology;

use gputopo_proto::v1::{Gap, NodeState};

use crate::analysis::assessment::{AssessedNode, Assessment};
use crate::discovery::groups::Groups;
use crate::discovery::hosts::{compress, natural_order};
use crate::input::excerpt;
use crate::view::cluster::Cluster;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[non_exhaustive]
pub enum Format {
    /// Slurm's gres.conf
    #[cfg_attr(feature = "cli", value(alias = "gres.conf"))]
    Gres,
    /// Slurm's topology.conf: blocks of fabric domains, or with --groups a tree
    #[cfg_attr(feature = "cli", value(alias = "topology.conf"))]
    TopologyConf,
    /// Slurm's topology.yaml, for 25.05 and later
    #[cfg_attr(feature = "cli", value(alias = "topology.yaml"))]
    TopologyYaml,
    /// Kubernetes node labels, for `kubectl apply --server-side`; Volcano reads them too
    Labels,
    /// Kueue's Topology and ResourceFlavor
    Kueue,
}

#[derive(Clone, Default)]
pub struct Options {
    /// Leaves out the nodes that are not whole, in place of refusing.
    pub allow_partial: bool,
    pub groups: Groups,
    /// Slurm's base block size. By default it is that of the smallest domain.
    pub block_nodes: Option<usize>,
}

#[derive(Debug, thiserror::Error)]
pub enum ExportError {
    /// Configuration from it would describe a smaller cluster than there is. With `allow_partial`,
    /// this means that no node is left.
    #[error("the view is partial: {0}")]
    Partial(String),
    #[error("{0}")]
    Impossible(String),
}

pub struct Export {
    pub text: String,
    /// With `allow_partial`, the nodes left out and why. Empty when there are none.
    pub left_out: String,
}

/// Names go into files that have no way to quote them.
fn plain_name(name: &str) -> Result<&str, ExportError> {
    let is_plain = name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    if is_plain {
        Ok(name)
    } else {
        Err(ExportError::Impossible(format!(
            "{} is no name for a scheduler; name nodes as NAME=HOST:PORT",
            excerpt(name)
        )))
    }
}

/// Why configuration that is written from a node now would be wrong later.
fn shortfall(node: AssessedNode, format: Format) -> Option<&'static str> {
    let fitness = node.fitness();
    if node.entry().state() != NodeState::Fresh {
        Some("no current answer")
    } else if fitness.has_gap(Gap::UnlistedGpu) {
        Some("a GPU is missing")
    } else if fitness.has_gap(Gap::UndescribedGpu) {
        Some("a GPU is lost, unreadable or claimed twice")
    } else if fitness.has_gap(Gap::FabricDomain) && format != Format::Gres {
        Some("the fabric is not up")
    } else {
        None
    }
}

pub fn render(cluster: &Cluster, format: Format, options: &Options) -> Result<Export, ExportError> {
    let assessment = Assessment::new(cluster);
    let mut whole = Vec::new();
    let mut gaps = std::collections::BTreeMap::<&str, Vec<&str>>::new();
    for node in assessment.nodes() {
        match shortfall(node, format) {
            Some(reason) => gaps.entry(reason).or_default().push(node.name()),
            None if node.gpus().is_empty() => {}
            None => whole.push(node),
        }
    }
    whole.sort_by_key(|node| natural_order(node.name()));
    // An empty configuration must not replace a good one. Kueue's objects name no node.
    let is_empty = format != Format::Kueue && whole.is_empty();
    let mut whole_nodes = whole
        .iter()
        .filter_map(|node| Some((node.name(), node.entry().node()?)));
    let text =
        match format {
            Format::Gres => gres::render(&mut whole_nodes),
            Format::TopologyConf => slurm_topology::Layout::of(&mut whole_nodes, options)
                .and_then(|layout| layout.conf()),
            Format::TopologyYaml => slurm_topology::Layout::of(&mut whole_nodes, options)
                .and_then(|layout| layout.yaml()),
            Format::Labels => kubernetes::labels(&whole, &options.groups),
            Format::Kueue => Ok(kubernetes::kueue(&options.groups)),
        };
    let left_out = gaps
        .into_iter()
        .map(|(reason, names)| format!("{} ({reason})", compress(names)))
        .collect::<Vec<_>>()
        .join("; ");
    if !left_out.is_empty() && (is_empty || !options.allow_partial) {
        return Err(ExportError::Partial(left_out));
    }
    if is_empty {
        return Err(ExportError::Impossible(
            "no node has a GPU, so there is nothing to export".into(),
        ));
    }
    Ok(Export {
        text: text?,
        left_out,
    })
}
