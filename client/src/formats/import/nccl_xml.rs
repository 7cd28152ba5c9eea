//! NCCL's and RCCL's topology XML: full dumps, and the hint files that clouds publish.

mod document;
mod element;
mod gpu;
mod nic;
mod tree;

use std::collections::HashMap;

use element::{Element, children};
use gputopo_proto::v1::Node;
use gputopo_shared::ids::pci_address::PciAddress;

use super::imported;
use crate::input::{InputError, invalid};
use crate::view::entry::Entry;

pub(super) fn recognises(text: &str) -> bool {
    document::root_start(text).is_some()
}

/// An entry for each host in the file.
pub(super) fn parse(name: &str, text: &str) -> Result<Vec<Entry>, InputError> {
    let xml = document::cut_out(text);
    let document = document::parse(&xml)?;
    let mut nodes = read_hosts(document.root_element())?;
    if nodes.iter().all(|node| node.devices.is_empty()) {
        return invalid!("the XML describes no GPU");
    }
    for node in &mut nodes {
        put_in_order(node);
        check_addresses(node)?;
        gpu::correct_links(&mut node.devices);
        imported::set_source(node, "NCCL topology XML", None);
    }
    imported::entries(name, nodes)
}

/// A dump of a job that spans hosts holds all their CPUs, and marks each with its host's hash.
fn read_hosts(system: Element) -> Result<Vec<Node>, InputError> {
    let mut nodes = Vec::new();
    let mut positions_by_hash = HashMap::new();
    for cpu in children(system, "cpu") {
        let hash = cpu.attribute("host_hash");
        let position = *positions_by_hash.entry(hash).or_insert(nodes.len());
        if position == nodes.len() {
            nodes.push(Node::default());
        }
        tree::add_cpu(cpu, &mut nodes[position])?;
    }
    Ok(nodes)
}

/// Gives the GPUs and the NUMA nodes the order that an agent would.
fn put_in_order(node: &mut Node) {
    node.devices
        .sort_by_cached_key(|gpu| gpu.pci_address.parse::<PciAddress>().ok());
    if let Some(host) = &mut node.host {
        host.numa_nodes.sort_by_key(|numa_node| numa_node.id);
    }
}

/// The GPUs must already be in order.
fn check_addresses(node: &Node) -> Result<(), InputError> {
    for neighbours in node.devices.windows(2) {
        let address = &neighbours[0].pci_address;
        if *address == neighbours[1].pci_address {
            return invalid!("two GPUs of one host have the address {address}");
        }
    }
    Ok(())
}
