//! The path class between two devices, as `nvidia-smi topo -m` would give it.

use gputopo_proto::v1::{Node, PathClass, PciePath};

use super::tree::{home_numa_node, switches_between};

/// Traffic through a single switch enters by one port, and leaves by another.
const PORTS_OF_ONE_SWITCH: usize = 2;

/// Where a device is, as far as that is known.
struct Place {
    path: Option<PciePath>,
    numa_node: Option<u32>,
}

impl Place {
    fn path_from_known_root(&self) -> Option<&PciePath> {
        self.path
            .as_ref()
            .filter(|path| !path.root_complex.is_empty())
    }

    fn distance_to(&self, other: &Self) -> PathClass {
        let mut shares_root = false;
        if let Some(ours) = self.path_from_known_root()
            && let Some(theirs) = other.path_from_known_root()
            && ours.root_complex == theirs.root_complex
        {
            if let Some(class) = distance_through_switches(ours, theirs) {
                return class;
            }
            shares_root = true;
        }
        match self.numa_node.zip(other.numa_node) {
            // Guests can have one host bridge for devices on several sockets.
            Some((ours, theirs)) if ours != theirs => PathClass::Sys,
            _ if shares_root => PathClass::Phb,
            // With no tree to look at, this is the farthest that two devices of one NUMA node can
            // be.
            Some(_) => PathClass::Node,
            None => PathClass::Unspecified,
        }
    }
}

fn distance_through_switches(a: &PciePath, b: &PciePath) -> Option<PathClass> {
    let ports = switches_between(a, b)?.filter(|switch| !switch.on_package);
    if ports.count() <= PORTS_OF_ONE_SWITCH {
        Some(PathClass::Pix)
    } else {
        Some(PathClass::Pxb)
    }
}

/// Works out every GPU-to-GPU and GPU-to-NIC distance that the node does not hold yet.
pub fn fill_distances(node: &mut Node) {
    // Single-socket machines give -1 for every device's NUMA node.
    let only_numa_node = only_numa_node_with_cpus(node);
    let mut gpus = Vec::new();
    for gpu in &node.devices {
        gpus.push(Place {
            path: gpu.pcie.clone(),
            numa_node: home_numa_node(gpu).or(only_numa_node),
        });
    }
    for (index, gpu) in node.devices.iter_mut().enumerate() {
        fill(&mut gpu.pcie_distances, &gpus[index], &gpus);
        gpu.pcie_distances[index] = PathClass::SameDevice.into();
    }
    for nic in &mut node.nics {
        let place = Place {
            path: nic.pcie.clone(),
            numa_node: nic.numa_node.or(only_numa_node),
        };
        fill(&mut nic.gpu_distances, &place, &gpus);
    }
}

fn only_numa_node_with_cpus(node: &Node) -> Option<u32> {
    let numa_nodes = &node.host.as_ref()?.numa_nodes;
    let mut with_cpus = numa_nodes.iter().filter(|numa| !numa.cpus.is_empty());
    let first = with_cpus.next()?;
    with_cpus.next().is_none().then_some(first.id)
}

/// Completes the distances from one place to each of the GPUs.
fn fill(distances: &mut Vec<i32>, from: &Place, gpus: &[Place]) {
    distances.resize(gpus.len(), PathClass::Unspecified.into());
    for (distance, gpu) in distances.iter_mut().zip(gpus) {
        match PathClass::try_from(*distance) {
            Ok(PathClass::Unspecified) => *distance = from.distance_to(gpu).into(),
            // From driver 550 on, NVML counts the two ports of one switch as two switches.
            // nvidia-smi does not.
            Ok(PathClass::Pxb) if from.distance_to(gpu) == PathClass::Pix => {
                *distance = PathClass::Pix.into();
            }
            _ => {}
        }
    }
}

/// Entry `index` of a list of distances.
pub fn distance_at(distances: &[i32], index: usize) -> PathClass {
    distances
        .get(index)
        .and_then(|class| PathClass::try_from(*class).ok())
        .unwrap_or_default()
}
