//! How much a job asks for.

use gputopo_proto::v1::PlaceRequest;
use gputopo_shared::MAX_GPUS_PER_NODE;
use gputopo_shared::text::counted;

use crate::input::{InputError, invalid};

#[derive(Clone, Copy)]
pub enum Size {
    /// So many GPUs, on as few nodes as will do.
    Total(u32),
    /// So many nodes, with so many GPUs on each.
    PerNode { nodes: u32, gpus: u32 },
    /// So many partitions, all on one node.
    Partitions(u32),
}

impl Size {
    pub fn of(request: &PlaceRequest) -> Result<Self, InputError> {
        match (
            request.gpus,
            request.nodes,
            request.gpus_per_node,
            request.partitions,
        ) {
            (gpus @ 1.., 0, 0, 0) => Ok(Self::Total(gpus)),
            (0, nodes @ 1.., gpus @ 1.., 0) => Ok(Self::PerNode { nodes, gpus }),
            (0, 0, 0, 1..) if !request.included.is_empty() => {
                invalid!("a request for partitions cannot include given GPUs")
            }
            (0, 0, 0, partitions @ 1..) => Ok(Self::Partitions(partitions)),
            _ => invalid!("give a number of GPUs, or of nodes and GPUs per node, or of partitions"),
        }
    }

    /// The number of whole GPUs that the job wants, if they may all be on one node.
    pub fn on_one_node(self) -> Option<u32> {
        match self {
            Self::Total(gpus) | Self::PerNode { nodes: 1, gpus } => {
                (gpus as usize <= MAX_GPUS_PER_NODE).then_some(gpus)
            }
            Self::PerNode { .. } | Self::Partitions(_) => None,
        }
    }

    pub fn may_span_nodes(self) -> bool {
        match self {
            Self::Total(gpus) => gpus > 1,
            Self::PerNode { nodes, .. } => nodes > 1,
            Self::Partitions(_) => false,
        }
    }

    /// The same size for a job in segments. They count nodes, so a job that gives only its GPUs gets
    /// whole nodes, each with `node_gpus`.
    pub fn in_segments(
        self,
        segment_nodes: u32,
        node_gpus: Option<u32>,
    ) -> Result<Self, InputError> {
        match (self, node_gpus) {
            (Self::Partitions(_), _) => {
                invalid!("partitions are on one node, so they have no segments")
            }
            (Self::PerNode { nodes, .. }, _) if nodes % segment_nodes != 0 => invalid!(
                "{} cannot be cut into segments of {segment_nodes}",
                counted(nodes, "node")
            ),
            // Without a suitable node in a domain the job is refused, whatever its shape.
            (Self::PerNode { .. }, _) | (Self::Total(_), None) => Ok(self),
            (Self::Total(total), Some(gpus)) => {
                let nodes = total / gpus;
                if total % gpus != 0 || nodes % segment_nodes != 0 {
                    return invalid!(
                        "{} do not make whole segments of {segment_nodes} nodes with {gpus} GPUs \
                         each; give the number of nodes, and of GPUs on each",
                        counted(total, "GPU")
                    );
                }
                Ok(Self::PerNode { nodes, gpus })
            }
        }
    }
}
