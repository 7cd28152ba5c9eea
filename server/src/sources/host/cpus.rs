//! NUMA nodes and sockets, and whether the machine is virtual.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use gputopo_proto::v1::{Host, NumaNode, Socket};
use gputopo_shared::ids::id_set::IdSet;

use crate::sources::sysfs;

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

pub fn read_host(sysfs_root: &Path) -> Option<Host> {
    let text = |path: &Path| sysfs::read_text(path).ok();
    let numa_node = |(id, directory): (u32, std::path::PathBuf)| {
        let cpus: IdSet = text(&directory.join("cpulist"))?.parse().ok()?;
        Some(NumaNode {
            id,
            cpus: cpus.to_string(),
        })
    };
    let numa_nodes = sysfs::numbered(&sysfs_root.join("devices/system/node"), "node");
    let host = Host {
        numa_nodes: numa_nodes.into_iter().filter_map(numa_node).collect(),
        sockets: read_sockets(sysfs_root),
        // Some clouds give their guests the name of real hardware, so this is never false.
        virtual_machine: is_virtual_machine(sysfs_root).then_some(true),
    };
    (host != Host::default()).then_some(host)
}

fn is_virtual_machine(sysfs_root: &Path) -> bool {
    let [vendor, product] = ["sys_vendor", "product_name"].map(|file| {
        sysfs::read_text(&sysfs_root.join("class/dmi/id").join(file)).unwrap_or_default()
    });
    // On EC2 the product is the instance type.
    let is_ec2_guest = vendor == "Amazon EC2" && !product.contains(".metal");
    is_ec2_guest
        || HYPERVISORS
            .iter()
            .any(|name| vendor.contains(name) || product.contains(name))
}

fn read_sockets(sysfs_root: &Path) -> Vec<Socket> {
    // Core ids repeat between dies, so a core is known by its set of threads.
    let mut packages = BTreeMap::<i64, (Vec<u32>, BTreeSet<String>)>::new();
    for (cpu, directory) in sysfs::numbered(&sysfs_root.join("devices/system/cpu"), "cpu") {
        let text = |file| sysfs::read_text(&directory.join("topology").join(file)).ok();
        let package = text("physical_package_id").and_then(|id| id.parse().ok());
        if let Some((package, threads)) = package.zip(text("thread_siblings_list")) {
            let (cpus, cores) = packages.entry(package).or_default();
            cpus.push(cpu);
            cores.insert(threads);
        }
    }
    let socket = |(cpus, cores): (Vec<u32>, BTreeSet<String>)| Socket {
        cpus: IdSet::from_iter(cpus).to_string(),
        cores: cores.len() as u32,
    };
    packages.into_values().map(socket).collect()
}
