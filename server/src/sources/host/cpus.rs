//! NUMA nodes and sockets, and whether the machine is virtual.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use gputopo_proto::v1::{Host, NumaNode, Socket};
use gputopo_shared::ids::id_set::IdSet;

use crate::sources::sysfs::{self, Numbered};

/// How hypervisors name themselves in the firmware's vendor or product string.
const HYPERVISORS: [&str; 8] = [
    "QEMU",
    "KVM",
    "VMware",
    "Xen",
    "Virtual Machine",
    "Cloud Hypervisor",
    "OpenStack",
    "Google Compute Engine",
];

/// `None` when sysfs says nothing of the machine.
pub fn read_host(sysfs_root: &Path) -> Option<Host> {
    let numa_nodes = sysfs::numbered(&sysfs_root.join("devices/system/node"), "node");
    let host = Host {
        numa_nodes: numa_nodes.iter().filter_map(read_numa_node).collect(),
        sockets: read_sockets(sysfs_root),
        // Some clouds give their guests the name of real hardware, so a machine is never known not
        // to be virtual.
        virtual_machine: is_virtual_machine(sysfs_root).then_some(true),
    };
    (host != Host::default()).then_some(host)
}

fn read_numa_node(node: &Numbered) -> Option<NumaNode> {
    let list = sysfs::read_text(&node.path.join("cpulist")).ok()?;
    let cpus: IdSet = list.parse().ok()?;
    Some(NumaNode {
        id: node.number,
        cpus: cpus.to_string(),
    })
}

fn is_virtual_machine(sysfs_root: &Path) -> bool {
    let firmware = sysfs_root.join("class/dmi/id");
    let vendor = sysfs::read_text(&firmware.join("sys_vendor")).unwrap_or_default();
    let product = sysfs::read_text(&firmware.join("product_name")).unwrap_or_default();
    // On EC2 the product is the instance type.
    let is_ec2_guest = vendor == "Amazon EC2" && !product.contains(".metal");
    let names_a_hypervisor = HYPERVISORS
        .iter()
        .any(|name| vendor.contains(name) || product.contains(name));
    is_ec2_guest || names_a_hypervisor
}

/// Where one CPU is.
struct CpuPlace {
    package_id: i64,
    /// Core ids repeat between dies, so a core is known by its list of threads.
    core: String,
}

/// The CPUs and cores found so far in one socket.
#[derive(Default)]
struct Package {
    cpus: Vec<u32>,
    cores: BTreeSet<String>,
}

fn read_sockets(sysfs_root: &Path) -> Vec<Socket> {
    let mut packages = BTreeMap::<i64, Package>::new();
    for cpu in sysfs::numbered(&sysfs_root.join("devices/system/cpu"), "cpu") {
        if let Some(place) = read_place(&cpu.path) {
            let package = packages.entry(place.package_id).or_default();
            package.cpus.push(cpu.number);
            package.cores.insert(place.core);
        }
    }
    let sockets = packages.into_values().map(|package| Socket {
        cpus: IdSet::from_iter(package.cpus).to_string(),
        cores: package.cores.len() as u32,
    });
    sockets.collect()
}

fn read_place(cpu: &Path) -> Option<CpuPlace> {
    let package_id = sysfs::read_text(&cpu.join("topology/physical_package_id")).ok()?;
    Some(CpuPlace {
        package_id: package_id.parse().ok()?,
        core: sysfs::read_text(&cpu.join("topology/thread_siblings_list")).ok()?,
    })
}
