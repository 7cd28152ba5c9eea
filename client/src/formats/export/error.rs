//! Why an export fails.

use crate::input::excerpt;

/// The reason why no configuration was written.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ExportError {
    /// The configuration would describe a smaller cluster than there is. The text says which nodes
    /// are not whole, and why. With [`allow_partial`](crate::export::Options::allow_partial), this
    /// means that no node is left.
    #[error("the view is partial: {0}")]
    Partial(String),
    /// The format cannot describe this cluster, and trying again later will not help.
    #[error(transparent)]
    Impossible(#[from] Obstacle),
}

/// What keeps a format from describing a cluster.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Obstacle {
    /// No node has a GPU.
    #[error("no node has a GPU, so there is nothing to export")]
    NoGpus,
    /// There is neither a fabric domain to make a block of, nor a group to make a tree of. The
    /// caller can supply [`groups`](crate::export::Options::groups).
    #[error("no node is in a fabric domain, and agents cannot see the network's switches")]
    NoTopology,
    /// This name of a node or a group has a character that a scheduler's files cannot hold.
    #[error("{} is no name for a scheduler; name nodes as NAME=HOST:PORT", excerpt(.0))]
    UnwritableName(String),
    /// This name of a node has a character that Kubernetes does not allow.
    #[error("{} is no Kubernetes node name: those have no capitals or underscores", excerpt(.0))]
    NotAKubernetesName(String),
    /// The node with this name has a GPU in MIG mode.
    #[error("{0}: MIG slices need capability files that only Slurm's AutoDetect=nvml finds")]
    Mig(String),
    /// The node with this name has a GPU whose device file is unknown, as an imported node does.
    #[error("{0}: a GPU's device file is unknown; its number need not be the GPU's index")]
    UnknownDeviceFile(String),
}
