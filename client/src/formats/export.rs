//! Configuration for schedulers. It is written in a stable order, so that a difference between two
//! exports means that the cluster has changed.
//!
//! Each format is a module with a `write` function, and a row in the table below. A format without
//! a row does not compile, and neither does a module that no row uses.
#![deny(dead_code)]

mod completeness;
mod error;
mod gres;
mod group_labels;
mod kueue;
mod labels;
mod node;
mod options;
mod slurm_blocks;
mod slurm_layout;
mod slurm_tree;
mod topology_conf;
mod topology_yaml;
mod yaml;

use completeness::{Needs, split_by_completeness};
pub use error::{ExportError, Obstacle};
use node::WholeNode;
pub use options::Options;

use crate::analysis::assessment::Assessment;
use crate::view::cluster::Cluster;

/// A kind of configuration.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[non_exhaustive]
pub enum Format {
    /// Slurm's gres.conf lists each node's GPUs, with their cores and links.
    #[cfg_attr(feature = "cli", value(alias = "gres.conf"))]
    Gres,
    /// Slurm's topology.conf has a block for each fabric domain, or else the groups.
    #[cfg_attr(feature = "cli", value(alias = "topology.conf"))]
    TopologyConf,
    /// Slurm's topology.yaml has both the blocks and the tree, and needs Slurm 25.05 or later.
    #[cfg_attr(feature = "cli", value(alias = "topology.yaml"))]
    TopologyYaml,
    /// Kubernetes node labels are for `kubectl apply --server-side`. Volcano reads them too.
    Labels,
    /// Kueue's Topology and ResourceFlavor make it place jobs by those labels.
    Kueue,
}

/// How one format is written.
struct Row {
    needs: Needs,
    /// The nodes are in name order.
    write: fn(&[WholeNode], &Options) -> Result<String, ExportError>,
}

impl Format {
    fn row(self) -> Row {
        match self {
            Self::Gres => Row {
                needs: Needs::Gpus,
                write: gres::write,
            },
            Self::TopologyConf => Row {
                needs: Needs::GpusAndDomains,
                write: topology_conf::write,
            },
            Self::TopologyYaml => Row {
                needs: Needs::GpusAndDomains,
                write: topology_yaml::write,
            },
            Self::Labels => Row {
                needs: Needs::GpusAndDomains,
                write: labels::write,
            },
            Self::Kueue => Row {
                needs: Needs::NoNodes,
                write: kueue::write,
            },
        }
    }
}

/// A configuration that is ready to be written to a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Export {
    /// This is the whole content of the file.
    pub text: String,
    /// With [`Options::allow_partial`], this says which nodes were left out and why, for a person
    /// to read. It is empty when none was.
    pub left_out: String,
}

/// Writes the configuration for those nodes of a view that have GPUs.
///
/// ```
/// use gputopo_client::export::{self, Format, Options};
/// use gputopo_client::{Cluster, import};
///
/// let matrix = "\tGPU0\tGPU1\tCPU Affinity\nGPU0\t X \tNV4\t0-7\nGPU1\tNV4\t X \t0-7\n";
/// let cluster = Cluster::new(import::parse("node-1", matrix)?);
///
/// let labels = export::render(&cluster, Format::Labels, &Options::default())?;
/// assert!(labels.text.contains(r#"name: "node-1""#));
/// assert!(labels.text.contains(r#"gputopo.io/count: "2""#));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
///
/// It fails with [`ExportError::Partial`] if a node is not fresh, or its description lacks what the
/// format needs. It fails with [`ExportError::Impossible`] if the format cannot describe the cluster.
pub fn render(cluster: &Cluster, format: Format, options: &Options) -> Result<Export, ExportError> {
    let row = format.row();
    let assessment = Assessment::with_groups(cluster, &options.groups);
    let split = split_by_completeness(&assessment, row.needs);

    // An empty configuration must not replace a good one.
    let is_empty = split.whole.is_empty() && row.needs != Needs::NoNodes;
    if !split.left_out.is_empty() && (is_empty || !options.allow_partial) {
        return Err(ExportError::Partial(split.left_out));
    }
    if is_empty {
        return Err(Obstacle::NoGpus.into());
    }
    Ok(Export {
        text: (row.write)(&split.whole, options)?,
        left_out: split.left_out,
    })
}
