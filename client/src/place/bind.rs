//! The environment that puts a job on its GPUs, CPUs and NICs.

use std::collections::BTreeSet;
use std::fmt;

use gputopo_proto::v1::{Device, DeviceStatus, Node, Partition, PlacedGpu, PlacedNode, Vendor};
use gputopo_shared::ids::id_set::IdSet;
use gputopo_shared::ids::selector::GpuSelector;
use gputopo_shared::text::word;
use gputopo_shared::topology::network::{Network, Port};
use gputopo_shared::topology::status::is_described;

use crate::view::cluster::Cluster;
use crate::view::entry::Entry;

/// The characters beside letters and digits that no shell acts on in a variable's value.
const SHELL_SAFE_PUNCTUATION: &[u8] = b"=,:_-/.";

/// The variables that bind a job to its share of one node. Every value is safe to give to a shell
/// unquoted, and a variable whose value is unknown is left out.
///
/// | Variable | Value |
/// |---|---|
/// | `CUDA_DEVICE_ORDER` | `PCI_BUS_ID`, where an NVIDIA GPU has to be named by number |
/// | `CUDA_VISIBLE_DEVICES` or `ROCR_VISIBLE_DEVICES` | The GPUs, or their partitions |
/// | `NCCL_IB_HCA` | The working RDMA ports that are nearest to them |
/// | `TOPO_CPUS`, `TOPO_NUMA` | Their CPUs and NUMA nodes, as lists for `numactl` |
///
/// ```
/// use gputopo_client::place::{Environment, Placer};
/// use gputopo_client::proto::PlaceRequest;
/// use gputopo_client::{Assessment, Cluster, Groups, import};
///
/// let matrix = "\tGPU0\tGPU1\tCPU Affinity\nGPU0\t X \tNV4\t0-7\nGPU1\tNV4\t X \t0-7\n";
/// let cluster = Cluster::new(import::parse("node-1", matrix)?);
/// let placer = Placer::from_assessment(Assessment::new(&cluster), Groups::default());
/// let placement = placer.place(&PlaceRequest { gpus: 2, ..PlaceRequest::default() })?;
///
/// let environment = Environment::new(&cluster, &placement.nodes[0])?;
/// assert_eq!(environment.get("CUDA_VISIBLE_DEVICES"), Some("0,1"));
/// assert_eq!(environment.get("TOPO_CPUS"), Some("0-7"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Environment(Vec<Variable>);

/// One variable of an [`Environment`]. It prints as `NAME=value`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Variable {
    /// Such as `CUDA_VISIBLE_DEVICES`.
    pub name: &'static str,
    /// It holds no character that a shell would act on.
    pub value: String,
}

impl fmt::Display for Variable {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}={}", self.name, self.value)
    }
}

/// Why a job cannot be bound to its share of a node. The message does not name the node.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BindError {
    /// The share is empty.
    #[error("there is no GPU to bind to")]
    NoGpu,
    /// The view lacks the node, one of the GPUs or one of the partitions.
    #[error("the placement was made from another view of the node")]
    NotInView,
    /// A GPU is lost or unreadable.
    #[error("gpu{gpu} is {}", word(.status))]
    NotDescribed {
        /// Its index.
        gpu: u32,
        /// Which of the two it is.
        status: DeviceStatus,
    },
    /// A GPU or one of its partitions has neither a UUID nor an ordinal.
    #[error("nothing says what the runtime calls gpu{gpu}")]
    NoRuntimeName {
        /// Its index.
        gpu: u32,
    },
    /// No runtime drives the GPUs of both vendors.
    #[error("a job cannot have GPUs of two vendors")]
    MixedVendors,
    /// The names came from an agent or a file, and the variables go to a shell.
    #[error("a GPU's or NIC's name has characters that a shell would act on")]
    UnsafeName,
}

impl Environment {
    /// The environment for one node of a placement that was made from `cluster`. The job gets the
    /// partitions that were placed, or else all of each GPU.
    ///
    /// # Errors
    ///
    /// [`BindError`] lists the causes.
    pub fn new(cluster: &Cluster, placed: &PlacedNode) -> Result<Self, BindError> {
        Self::with_selectors(cluster, placed, &[])
    }

    /// The same for GPUs that a person has named. Where `selectors` name partitions of a GPU, and
    /// not the GPU itself, the job gets only those partitions.
    ///
    /// # Errors
    ///
    /// [`BindError`] lists the causes.
    pub fn with_selectors(
        cluster: &Cluster,
        placed: &PlacedNode,
        selectors: &[GpuSelector],
    ) -> Result<Self, BindError> {
        let node = cluster.get(&placed.name).and_then(Entry::node);
        let node = node.ok_or(BindError::NotInView)?;
        let gpus = devices_of(&node, placed)?;
        let vendor = only_vendor(&gpus)?;
        let mut names = Vec::new();
        for (gpu, share) in gpus.iter().zip(&placed.gpus) {
            names.extend(runtime_names(gpu, share, selectors)?);
        }

        let mut environment = Self(Vec::new());
        if vendor == Vendor::Amd {
            environment.set("ROCR_VISIBLE_DEVICES", names.join(","))?;
        } else {
            if gpus.iter().any(|gpu| gpu.uuid.is_empty()) {
                environment.set("CUDA_DEVICE_ORDER", "PCI_BUS_ID".into())?;
            }
            environment.set("CUDA_VISIBLE_DEVICES", names.join(","))?;
        }
        let ports = verbs_ports(&node, &gpus);
        if !ports.is_empty() {
            // The leading = asks NCCL for exact names, so that mlx5_1 does not also match mlx5_10.
            environment.set("NCCL_IB_HCA", format!("={}", ports.join(",")))?;
        }
        if let Some(cpus) = cpus_of(placed) {
            environment.set("TOPO_CPUS", cpus.to_string())?;
        }
        if let Some(numa_nodes) = numa_nodes_of(placed) {
            environment.set("TOPO_NUMA", numa_nodes.to_string())?;
        }
        Ok(environment)
    }

    fn set(&mut self, name: &'static str, value: String) -> Result<(), BindError> {
        if !value.bytes().all(is_shell_safe) {
            return Err(BindError::UnsafeName);
        }
        self.0.push(Variable { name, value });
        Ok(())
    }

    /// The variables, in the order of the table above.
    pub fn variables(&self) -> &[Variable] {
        &self.0
    }

    /// The value of one variable, if it is set.
    pub fn get(&self, name: &str) -> Option<&str> {
        let variable = self.0.iter().find(|variable| variable.name == name)?;
        Some(&variable.value)
    }
}

fn is_shell_safe(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || SHELL_SAFE_PUNCTUATION.contains(&byte)
}

fn devices_of<'a>(node: &'a Node, placed: &PlacedNode) -> Result<Vec<&'a Device>, BindError> {
    let indexes = placed.gpus.iter().map(|gpu| gpu.index as usize);
    indexes
        .map(|index| node.devices.get(index).ok_or(BindError::NotInView))
        .collect()
}

fn only_vendor(gpus: &[&Device]) -> Result<Vendor, BindError> {
    let vendor = gpus.first().ok_or(BindError::NoGpu)?.vendor();
    if gpus.iter().any(|gpu| gpu.vendor() != vendor) {
        return Err(BindError::MixedVendors);
    }
    Ok(vendor)
}

/// The names by which the vendor's runtime knows a GPU, or the job's partitions of it.
fn runtime_names(
    gpu: &Device,
    share: &PlacedGpu,
    selectors: &[GpuSelector],
) -> Result<Vec<String>, BindError> {
    if !is_described(gpu) {
        return Err(BindError::NotDescribed {
            gpu: gpu.index,
            status: gpu.status(),
        });
    }
    if !share.partitions.iter().all(|own| has_partition(gpu, own)) {
        return Err(BindError::NotInView);
    }
    let names = if gpu.partitions.is_empty() {
        runtime_name(&gpu.uuid, ordinal_of(gpu)).map(|name| vec![name])
    } else {
        let partitions = partitions_given(gpu, share, selectors).into_iter();
        partitions
            .map(|partition| runtime_name(&partition.uuid, partition.rocr_ordinal))
            .collect()
    };
    names.ok_or(BindError::NoRuntimeName { gpu: gpu.index })
}

fn has_partition(gpu: &Device, wanted: &Partition) -> bool {
    let mut partitions = gpu.partitions.iter();
    partitions.any(|partition| partition.index == wanted.index && partition.uuid == wanted.uuid)
}

fn ordinal_of(gpu: &Device) -> Option<u32> {
    match gpu.vendor() {
        Vendor::Amd => gpu.amd.as_ref()?.rocr_ordinal,
        _ => gpu.nvml_index,
    }
}

fn runtime_name(uuid: &str, ordinal: Option<u32>) -> Option<String> {
    if uuid.is_empty() {
        ordinal.map(|ordinal| ordinal.to_string())
    } else {
        Some(uuid.into())
    }
}

fn partitions_given<'a>(
    gpu: &'a Device,
    share: &'a PlacedGpu,
    selectors: &[GpuSelector],
) -> Vec<&'a Partition> {
    let offered = if share.partitions.is_empty() {
        &gpu.partitions
    } else {
        &share.partitions
    };
    let named: Vec<&Partition> = offered
        .iter()
        .filter(|partition| is_named(selectors, gpu, &partition.uuid))
        .collect();
    if named.is_empty() || is_named(selectors, gpu, &gpu.uuid) {
        offered.iter().collect()
    } else {
        named
    }
}

/// Whether a selector gives this UUID, or else the index or address of the GPU that holds it.
fn is_named(selectors: &[GpuSelector], gpu: &Device, uuid: &str) -> bool {
    let mut selectors = selectors.iter();
    selectors.any(|selector| selector.matches_ids(gpu.index, uuid, &gpu.pci_address))
}

/// The names of the ports that the GPUs should use, sorted, and each once.
fn verbs_ports(node: &Node, gpus: &[&Device]) -> Vec<String> {
    let network = Network::working(node);
    let ports = gpus.iter().flat_map(|gpu| network.best_for(gpu));
    let names: BTreeSet<String> = ports
        .filter(Port::is_for_verbs)
        .filter_map(|port| port.name())
        .collect();
    names.into_iter().collect()
}

/// `None` unless the CPUs of every GPU are known.
fn cpus_of(placed: &PlacedNode) -> Option<IdSet> {
    let mut all = IdSet::default();
    for gpu in &placed.gpus {
        let own: IdSet = gpu.cpus.parse().ok()?;
        if own.is_empty() {
            return None;
        }
        all = all.union(&own);
    }
    Some(all)
}

/// `None` unless the NUMA node of every GPU is known.
fn numa_nodes_of(placed: &PlacedNode) -> Option<IdSet> {
    placed.gpus.iter().map(|gpu| gpu.numa_node).collect()
}

#[cfg(test)]
mod tests {
    use gputopo_proto::v1::{Agent, ClusterNode};

    use super::*;

    fn slice(index: u32) -> Partition {
        Partition {
            index,
            uuid: format!("MIG-{index}"),
            ..Partition::default()
        }
    }

    fn sliced_gpu() -> Device {
        Device {
            uuid: "GPU-a".into(),
            partitions: vec![slice(0), slice(1)],
            ..Device::default()
        }
    }

    fn visible(gpu: Device, share: PlacedGpu, selectors: &[&str]) -> Result<String, BindError> {
        let entry = Entry::from_message(ClusterNode {
            name: "n".into(),
            node: Some(Node {
                agent: Some(Agent::default()),
                devices: vec![gpu],
                ..Node::default()
            }),
            ..ClusterNode::default()
        });
        let cluster = Cluster::new([entry.unwrap()]);
        let placed = PlacedNode {
            name: "n".into(),
            gpus: vec![share],
            ..PlacedNode::default()
        };
        let selectors: Vec<_> = selectors.iter().map(|name| name.parse().unwrap()).collect();
        let environment = Environment::with_selectors(&cluster, &placed, &selectors)?;
        Ok(environment.get("CUDA_VISIBLE_DEVICES").unwrap().into())
    }

    fn share_of(partition: Partition) -> PlacedGpu {
        PlacedGpu {
            partitions: vec![partition],
            ..PlacedGpu::default()
        }
    }

    #[test]
    fn a_job_gets_the_partitions_that_were_placed_or_named() {
        let placed = visible(sliced_gpu(), share_of(slice(1)), &[]);
        assert_eq!(placed.unwrap(), "MIG-1");
        let named = visible(sliced_gpu(), PlacedGpu::default(), &["MIG-0"]);
        assert_eq!(named.unwrap(), "MIG-0");
        for selectors in [&[][..], &["0"], &["MIG-0", "GPU-a"]] {
            let whole = visible(sliced_gpu(), PlacedGpu::default(), selectors);
            assert_eq!(whole.unwrap(), "MIG-0,MIG-1");
        }
    }

    #[test]
    fn a_placement_from_another_view_is_refused() {
        let other_gpu = PlacedGpu {
            index: 1,
            ..PlacedGpu::default()
        };
        for share in [other_gpu, share_of(slice(2))] {
            assert_eq!(visible(sliced_gpu(), share, &[]), Err(BindError::NotInView));
        }
    }

    #[test]
    fn a_name_that_a_shell_would_run_is_refused() {
        let gpu = Device {
            uuid: "GPU-$(true)".into(),
            ..Device::default()
        };
        let outcome = visible(gpu, PlacedGpu::default(), &[]);
        assert_eq!(outcome, Err(BindError::UnsafeName));
    }
}
