//! The limits that no driver gives, taken from the most that the node's GPUs of a model have shown.

use std::collections::BTreeMap;

use gputopo_proto::v1::{Device, Host, Node, PcieLink};

#[derive(Default)]
struct MostSeen {
    c2c_links: Option<u32>,
    pcie_width: Option<u32>,
    pcie_generation: Option<u32>,
    /// Whether one has settled under load between generation 1 and its card's limit.
    has_a_slower_slot: bool,
}

/// By model.
#[derive(Default)]
pub struct LinkLimits(BTreeMap<String, MostSeen>);

impl LinkLimits {
    pub fn apply(&mut self, node: &mut Node) {
        for gpu in &mut node.devices {
            let most = self.0.entry(gpu.model.clone()).or_default();
            most.c2c_links = most.c2c_links.max(gpu.c2c.and_then(|c2c| c2c.links));
            let Some(link) = pcie_link(gpu) else { continue };
            most.pcie_width = most.pcie_width.max(link.width);
            most.pcie_generation = most.pcie_generation.max(link.generation);
            most.has_a_slower_slot |= link.generation_under_load > Some(1);
        }
        let is_guest = node.host.as_ref().is_some_and(Host::virtual_machine);
        for gpu in &mut node.devices {
            let most = &self.0[&gpu.model];
            // NVIDIA's driver counts only the C2C links that work.
            if let Some(c2c) = &mut gpu.c2c {
                c2c.links = most.c2c_links;
            }
            if let Some(link) = pcie_link(gpu).filter(|_| is_guest) {
                limit_for_guest(link, most);
            }
        }
    }
}

fn pcie_link(gpu: &mut Device) -> Option<&mut PcieLink> {
    gpu.pcie.as_mut()?.link.as_mut()
}

/// A guest sees its card's limits and not its slot's, and clouds wire some slots narrow or slow on
/// purpose. No cloud wires one for generation 1.
fn limit_for_guest(link: &mut PcieLink, most: &MostSeen) {
    link.max_width = most.pcie_width;
    link.width_under_load
        .take_if(|width| Some(*width) >= most.pcie_width);
    if most.has_a_slower_slot {
        link.max_generation = most.pcie_generation;
        link.generation_under_load
            .take_if(|generation| Some(*generation) >= most.pcie_generation);
    }
}

#[cfg(test)]
mod tests {
    use gputopo_proto::v1::PciePath;

    use super::*;

    #[test]
    fn a_guests_gpus_share_the_limits_that_one_has_shown() {
        let gpu = |generation, generation_under_load| {
            let link = PcieLink {
                generation: Some(generation),
                generation_under_load,
                max_generation: Some(5),
                width: Some(8),
                max_width: Some(16),
                ..PcieLink::default()
            };
            Device {
                pcie: Some(PciePath {
                    link: Some(link),
                    ..PciePath::default()
                }),
                ..Device::default()
            }
        };
        let host = Some(Host {
            virtual_machine: Some(true),
            ..Host::default()
        });
        let mut node = Node {
            host,
            devices: vec![gpu(4, Some(4)), gpu(1, None)],
            ..Node::default()
        };
        LinkLimits::default().apply(&mut node);
        for link in node.devices.iter_mut().filter_map(pcie_link) {
            assert_eq!((link.max_generation, link.max_width), (Some(4), Some(8)));
            assert_eq!(link.generation_under_load, None);
        }
    }
}
