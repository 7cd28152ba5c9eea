//! Which of a node's RDMA ports carry its GPUs' traffic.

use std::collections::{BTreeMap, BTreeSet};

use gputopo_proto::v1::{Device, Nic, NicPort, Node, PathClass, PortState};

use crate::pci_address::PciAddress;
use crate::pcie::{distance_at, home_numa_node};

pub const INFINIBAND: &str = "InfiniBand";
pub const ETHERNET: &str = "Ethernet";
pub const SLINGSHOT: &str = "Slingshot";

/// One way out of the node.
#[derive(Clone, Copy)]
pub struct Port<'a> {
    /// Its rank among all ports of the node.
    pub id: usize,
    pub nic: &'a Nic,
    /// `None` for a NIC from a file that lists no ports.
    pub port: Option<&'a NicPort>,
}

impl<'a> Port<'a> {
    pub fn all_of(node: &'a Node) -> Vec<Self> {
        let mut all = Vec::new();
        for nic in &node.nics {
            let ports = nic.ports.iter().map(Some).chain(nic.ports.is_empty().then_some(None));
            for port in ports {
                all.push(Self { id: all.len(), nic, port });
            }
        }
        all
    }

    /// Such as `mlx5_4:1`. `None` where a file shows a NIC, but not what its device is called.
    pub fn name(&self) -> Option<String> {
        let name = &self.nic.name;
        let is_column_heading =
            name.strip_prefix("NIC").is_some_and(|rest| rest.parse::<u32>().is_ok());
        if name.is_empty() || is_column_heading || name.parse::<PciAddress>().is_ok() {
            return None;
        }
        Some(self.port.map_or_else(|| name.clone(), |port| format!("{name}:{}", port.number)))
    }

    /// Empty when unknown.
    pub fn link_layer(&self) -> &'a str {
        self.port.map_or("", |port| &port.link_layer)
    }

    /// Whether NCCL would use it through verbs, and so obey `NCCL_IB_HCA`. EFA and Slingshot go
    /// through libfabric instead.
    pub fn is_for_verbs(&self) -> bool {
        matches!(self.link_layer(), "" | INFINIBAND | ETHERNET)
    }

    pub fn bytes_per_second(&self) -> Option<u64> {
        self.port?.bytes_per_second
    }

    pub fn distance_to(&self, gpu: &Device) -> PathClass {
        distance_at(&self.nic.gpu_distances, gpu.index as usize)
    }

    fn may_work(&self) -> bool {
        self.port
            .is_none_or(|port| matches!(port.state(), PortState::Active | PortState::Unspecified))
    }

    /// Less is nearer. `None` when unknown.
    fn remoteness(&self, gpu: &Device) -> Option<Remoteness> {
        let distance =
            Some(self.distance_to(gpu)).filter(|class| *class != PathClass::Unspecified)?;
        let numa_nodes = self.nic.numa_node.zip(home_numa_node(gpu));
        Some(Remoteness {
            distance,
            is_on_another_cpu: numa_nodes.is_some_and(|(nic, gpu)| nic != gpu),
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Remoteness {
    distance: PathClass,
    is_on_another_cpu: bool,
}

/// The ports of one link layer. NCCL refuses to connect ports of different layers.
#[derive(Default)]
pub struct Network<'a>(Vec<Port<'a>>);

impl<'a> Network<'a> {
    /// The network for a job now, of the ports that are not known to be down.
    pub fn working(node: &'a Node) -> Self {
        Self::widest(node, Port::may_work)
    }

    /// The network as it should be, with the ports that have gone down.
    pub fn intended(node: &'a Node) -> Self {
        Self::widest(node, |port| port.may_work() || port.port.is_some_and(|port| port.was_active))
    }

    /// The link layer that brings the GPUs the most bandwidth. InfiniBand wins a tie.
    fn widest(node: &'a Node, counts: fn(&Port<'a>) -> bool) -> Self {
        let mut by_layer = BTreeMap::<&str, Self>::new();
        for port in Port::all_of(node).into_iter().filter(counts) {
            by_layer.entry(port.link_layer()).or_default().0.push(port);
        }
        if by_layer.len() < 2 {
            return by_layer.into_values().next().unwrap_or_default();
        }
        // A port that is down shows no rate. It must not lose to a slow one for that.
        let rates =
            by_layer.values().flat_map(|network| &network.0).filter_map(Port::bytes_per_second);
        let assumed_rate = rates.max().unwrap_or(1);
        let widest = by_layer.into_iter().max_by_key(|(layer, network)| {
            let rates = network
                .serving(node)
                .into_iter()
                .map(|port| port.bytes_per_second().unwrap_or(assumed_rate));
            (rates.fold(0, u64::saturating_add), *layer == INFINIBAND)
        });
        widest.map(|(_, network)| network).unwrap_or_default()
    }

    fn nearest_to(&self, gpu: &Device) -> Vec<Port<'a>> {
        let least = self.0.iter().filter_map(|port| port.remoteness(gpu)).min();
        self.0
            .iter()
            .filter(|port| least.is_some() && port.remoteness(gpu) == least)
            .copied()
            .collect()
    }

    /// The ports that are nearest to some GPU.
    pub fn serving(&self, node: &Node) -> Vec<Port<'a>> {
        let nearest = node.devices.iter().flat_map(|gpu| self.nearest_to(gpu));
        let ids: BTreeSet<usize> = nearest.map(|port| port.id).collect();
        self.0.iter().filter(|port| ids.contains(&port.id)).copied().collect()
    }

    /// All ports that tie for nearest, and then for fastest.
    pub fn best_for(&self, gpu: &Device) -> Vec<Port<'a>> {
        let mut ports = self.nearest_to(gpu);
        let fastest = ports.iter().filter_map(Port::bytes_per_second).max();
        ports.retain(|port| port.bytes_per_second() == fastest);
        ports
    }
}

#[cfg(test)]
mod tests {
    use PathClass::{Node as Far, Pix as Near};

    use super::*;

    fn nic(name: &str, link_layer: &str, gigabits: u64, distances: [PathClass; 2]) -> Nic {
        let port = NicPort {
            number: 1,
            state: if gigabits > 0 { PortState::Active } else { PortState::Down }.into(),
            link_layer: link_layer.into(),
            bytes_per_second: (gigabits > 0).then_some(gigabits),
            was_active: true,
        };
        let gpu_distances = distances.map(i32::from).into();
        Nic { name: name.into(), ports: vec![port], gpu_distances, ..Nic::default() }
    }

    fn node(nics: Vec<Nic>) -> Node {
        let devices = [0, 1].map(|index| Device { index, ..Device::default() }).into();
        Node { devices, nics, ..Node::default() }
    }

    fn names(ports: Vec<Port>) -> Vec<String> {
        ports.iter().filter_map(Port::name).collect()
    }

    #[test]
    fn a_gpu_gets_every_port_that_ties() {
        let node = node(vec![
            nic("a", ETHERNET, 200, [Near, Far]),
            nic("b", ETHERNET, 200, [Near, Far]),
            nic("management", ETHERNET, 25, [Near, Far]),
            nic("c", ETHERNET, 200, [Far, Near]),
        ]);
        assert_eq!(names(Network::working(&node).best_for(&node.devices[0])), ["a:1", "b:1"]);
    }

    #[test]
    fn a_dead_port_is_replaced_from_its_own_link_layer() {
        let node = node(vec![
            nic("dead", INFINIBAND, 0, [Near, Far]),
            nic("management", ETHERNET, 25, [Near, Far]),
            nic("other", INFINIBAND, 400, [Far, Near]),
        ]);
        assert_eq!(names(Network::working(&node).best_for(&node.devices[0])), ["other:1"]);
        assert_eq!(names(Network::intended(&node).serving(&node)), ["dead:1", "other:1"]);
    }

    #[test]
    fn a_network_that_is_all_down_is_still_the_intended_one() {
        let node =
            node(vec![nic("dead", INFINIBAND, 0, [Near; 2]), nic("slow", ETHERNET, 25, [Near; 2])]);
        assert_eq!(names(Network::intended(&node).serving(&node)), ["dead:1"]);
    }
}
