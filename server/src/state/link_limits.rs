//! The limits that no driver gives, taken from the most that the node's GPUs of a model have shown.

use std::collections::BTreeMap;

use gputopo_proto::v1::{Device, Host, Node, PcieLink};

#[derive(Default)]
struct MostSeen {
    c2c_links: Option<u32>,
    pcie_width: Option<u32>,
}

/// By model.
#[derive(Default)]
pub struct LinkLimits(BTreeMap<String, MostSeen>);

impl LinkLimits {
    pub fn apply(&mut self, node: &mut Node) {
        for gpu in &mut node.devices {
            let most = self.0.entry(gpu.model.clone()).or_default();
            most.c2c_links = most.c2c_links.max(gpu.c2c.and_then(|c2c| c2c.links));
            most.pcie_width = most.pcie_width.max(pcie_link(gpu).and_then(|link| link.width));
        }
        let is_guest = node.host.as_ref().is_some_and(Host::virtual_machine);
        for gpu in &mut node.devices {
            let most = &self.0[&gpu.model];
            // NVIDIA's driver counts only the C2C links that work.
            if let Some(c2c) = &mut gpu.c2c {
                c2c.links = most.c2c_links;
            }
            if let Some(link) = pcie_link(gpu).filter(|_| is_guest) {
                limit_for_guest(link, most.pcie_width);
            }
        }
    }
}

fn pcie_link(gpu: &mut Device) -> Option<&mut PcieLink> {
    gpu.pcie.as_mut()?.link.as_mut()
}

/// A guest sees its card's limits and not its slot's, and clouds wire some slots narrow or slow on
/// purpose. No cloud wires one for generation 1.
fn limit_for_guest(link: &mut PcieLink, widest_seen: Option<u32>) {
    link.max_width = widest_seen;
    link.width_under_load.take_if(|width| Some(*width) >= widest_seen);
    if let Some(generation) = link.generation_under_load.take_if(|generation| *generation > 1) {
        link.max_generation = Some(generation);
    }
}
