//! Distance and bandwidth over PCIe.

mod bandwidth;
mod distance;
mod tree;

pub use bandwidth::{
    host_bytes_per_second, is_way_to_host, link_bytes_per_second, peer_bytes_per_second,
    reduced_bytes_per_second, toward_nic_bytes_per_second, working_generation, working_width,
    working_width_among,
};
pub use distance::{distance_at, fill_distances};
pub use tree::{home_numa_node, is_on_package_switch, skip_package, switches_between};

#[cfg(test)]
mod tests {
    use gputopo_proto::v1::{C2c, Device, Node, PathClass, PcieLink, PciePath, PcieSwitch};

    use super::*;
    use crate::topology::interconnect::pcie_bytes_per_second;

    fn link(width: u32) -> Option<PcieLink> {
        Some(PcieLink {
            generation: Some(1),
            max_generation: Some(4),
            width: Some(width),
            max_width: Some(16),
            ..PcieLink::default()
        })
    }

    /// Switches are named by letters; a capital is on the package, and `n` has a narrow uplink.
    fn gpu(numa: &str, root: &str, switches: &str) -> Device {
        let switch = |name: char| PcieSwitch {
            pci_address: name.into(),
            on_package: name.is_uppercase(),
            uplink: link(if name == 'n' { 4 } else { 16 }),
            acs_redirect: None,
        };
        let switches = switches.chars().map(switch).collect();
        let pcie = Some(PciePath {
            root_complex: root.into(),
            switches,
            link: link(16),
        });
        Device {
            numa_affinity: numa.into(),
            pcie,
            ..Device::default()
        }
    }

    #[test]
    fn classes_follow_the_tree() {
        let devices = vec![
            gpu("0", "r", "a"),
            gpu("0", "r", "aP"),
            gpu("0", "r", "ab"),
            gpu("0", "r", "c"),
            gpu("0,3-9", "s", ""),
            gpu("1", "t", ""),
            gpu("", "u", ""),
        ];
        let mut node = Node {
            devices,
            ..Node::default()
        };
        fill_distances(&mut node);
        use PathClass as P;
        let expected = [
            P::SameDevice,
            P::Pix,
            P::Pxb,
            P::Phb,
            P::Node,
            P::Sys,
            P::Unspecified,
        ];
        assert_eq!(node.devices[0].pcie_distances, expected.map(i32::from));
    }

    #[test]
    fn only_links_on_the_way_limit_a_pair() {
        let a = gpu("0", "r", "n");
        let mut b = a.clone();
        assert_eq!(peer_bytes_per_second(&a, &b), pcie_bytes_per_second(4, 16));
        assert_eq!(
            peer_bytes_per_second(&a, &gpu("1", "s", "")),
            pcie_bytes_per_second(4, 4)
        );
        b.pcie.as_mut().unwrap().switches[0].acs_redirect = Some(true);
        assert_eq!(peer_bytes_per_second(&a, &b), pcie_bytes_per_second(4, 4));
    }

    #[test]
    fn grace_reaches_its_host_over_c2c() {
        let c2c = Some(C2c {
            links: Some(5),
            links_up: Some(5),
            link_bytes_per_second: Some(40),
        });
        assert_eq!(
            host_bytes_per_second(&Device {
                c2c,
                ..gpu("0", "r", "n")
            }),
            Some(200)
        );
    }
}
