//! Whether the PCIe tree and the NUMA layout are visible at all. Hypervisors often hide them.

use gputopo_proto::v1::{Device, Host, PathClass};

use crate::health::inspection::Inspection;
use crate::health::{Code, Observation};
use crate::topology::graph::class_label;
use crate::topology::pcie::distance_at;

pub(super) fn inspect(inspection: &mut Inspection) {
    let gpus = &inspection.node.devices;
    let host = inspection.node.host.as_ref();
    let Some(class) = only_distance(gpus) else {
        return;
    };
    let lacks_numa_nodes = gpus.iter().all(|gpu| gpu.numa_affinity.is_empty());
    let message = if is_implausible(class, gpus, host) {
        let class = class_label(class).unwrap_or("alike");
        format!("every pair is {class} with one CPU set; probably a virtual machine")
    } else if lacks_numa_nodes && host.is_some_and(has_several_numa_nodes) {
        "no GPU has a NUMA node, though the host has several".into()
    } else {
        return;
    };
    inspection.report(Observation::warn(Code::FlatTopology, message));
}

/// The distance of every pair, if there are pairs, and all GPUs look alike.
fn only_distance(gpus: &[Device]) -> Option<PathClass> {
    let [first, _, ..] = gpus else { return None };
    let class = distance_at(&first.pcie_distances, 1);
    let are_alike = gpus.iter().all(|gpu| {
        let mut others = (0..gpus.len()).filter(|other| *other != gpu.index as usize);
        gpu.cpu_affinity == first.cpu_affinity
            && others.all(|other| distance_at(&gpu.pcie_distances, other) == class)
    });
    are_alike.then_some(class)
}

/// One socket puts all pairs at NODE, and a workstation has two cards on one host bridge.
fn is_implausible(class: PathClass, gpus: &[Device], host: Option<&Host>) -> bool {
    match class {
        PathClass::Sys | PathClass::Soc if !gpus[0].cpu_affinity.is_empty() => true,
        PathClass::Phb => gpus.len() > 2,
        _ => gpus.len() > 2 && host.is_some_and(Host::virtual_machine),
    }
}

fn has_several_numa_nodes(host: &Host) -> bool {
    let with_cpus = host.numa_nodes.iter().filter(|numa| !numa.cpus.is_empty());
    with_cpus.count() > 1
}
