//! Which of a node's RDMA ports carry its GPUs' traffic.

use std::collections::{BTreeMap, BTreeSet};

use gputopo_proto::v1::{Device, Nic, NicPort, Node, PathClass, PortState};

use crate::ids::gpu_set::GpuSet;
use crate::ids::pci_address::PciAddress;
use crate::topology::pcie::{distance_at, home_numa_node};

pub const INFINIBAND: &str = "InfiniBand";
pub const ETHERNET: &str = "Ethernet";
pub const SLINGSHOT: &str = "Slingshot";

/// A network of which no rate is known must not pass for a minor one. This is 400 Gb/s.
const ASSUMED_BYTES_PER_SECOND: u64 = 50_000_000_000;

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
            let ports = nic
                .ports
                .iter()
                .map(Some)
                .chain(nic.ports.is_empty().then_some(None));
            for port in ports {
                all.push(Self {
                    id: all.len(),
                    nic,
                    port,
                });
            }
        }
        all
    }

    /// Such as `mlx5_4:1`. `None` where a file shows a NIC, but not what its device is called.
    pub fn name(&self) -> Option<String> {
        let name = &self.nic.name;
        let is_column_heading = name
            .strip_prefix("NIC")
            .is_some_and(|rest| rest.parse::<u32>().is_ok());
        if name.is_empty() || is_column_heading || name.parse::<PciAddress>().is_ok() {
            return None;
        }
        Some(
            self.port
                .map_or_else(|| name.clone(), |port| format!("{name}:{}", port.number)),
        )
    }

    /// Empty when unknown.
    pub fn link_layer(&self) -> &'a str {
        self.port.map_or("", |port| &port.link_layer)
    }

    /// Whether NCCL would use it through verbs, and so obey `NCCL_IB_HCA`. EFA and Slingshot go
    /// through libfabric instead.
    pub fn is_for_verbs(&self) -> bool {
        // Files give no link layer, and then only its name shows an EFA device.
        let is_named_as_efa = ["rdmap", "efa"]
            .iter()
            .any(|start| self.nic.name.starts_with(start));
        match self.link_layer() {
            "" => !is_named_as_efa,
            layer => layer == INFINIBAND || layer == ETHERNET,
        }
    }

    pub fn bytes_per_second(&self) -> Option<u64> {
        self.port?.bytes_per_second
    }

    fn usual_bytes_per_second(&self) -> Option<u64> {
        self.bytes_per_second().or(self.port?.last_bytes_per_second)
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
pub struct Network<'a> {
    gpus: &'a [Device],
    ports: Vec<Port<'a>>,
}

impl<'a> Network<'a> {
    /// The network for a job now, of the ports that are not known to be down.
    pub fn working(node: &'a Node) -> Self {
        Self::widest(node, Port::may_work)
    }

    /// The network as it should be, with the ports that have gone down.
    pub fn intended(node: &'a Node) -> Self {
        Self::widest(node, |port| {
            port.may_work() || port.port.is_some_and(|port| port.was_active)
        })
    }

    /// The link layer that brings the GPUs the most bandwidth. InfiniBand wins a tie.
    fn widest(node: &'a Node, counts: fn(&Port<'a>) -> bool) -> Self {
        let mut by_layer = BTreeMap::<&str, Vec<Port>>::new();
        for port in Port::all_of(node).into_iter().filter(counts) {
            by_layer.entry(port.link_layer()).or_default().push(port);
        }
        let gpus = &node.devices;
        let mut networks = by_layer.into_values().map(|ports| Self { gpus, ports });
        let widest = match networks.len() {
            0 | 1 => networks.next(),
            _ => networks.max_by_key(|network| {
                (
                    network.bytes_per_second(),
                    network.link_layer() == INFINIBAND,
                )
            }),
        };
        widest.unwrap_or(Self {
            gpus,
            ports: Vec::new(),
        })
    }

    /// Empty when unknown, or when there is no port.
    pub fn link_layer(&self) -> &'a str {
        self.ports.first().map_or("", Port::link_layer)
    }

    fn bytes_per_second(&self) -> u64 {
        self.serving()
            .iter()
            .map(|port| self.rate_of(port))
            .fold(0, u64::saturating_add)
    }

    /// A port that shows no rate is taken to be like the best of its network.
    fn rate_of(&self, port: &Port) -> u64 {
        let fastest = || {
            self.ports
                .iter()
                .filter_map(Port::usual_bytes_per_second)
                .max()
        };
        port.usual_bytes_per_second()
            .or_else(fastest)
            .unwrap_or(ASSUMED_BYTES_PER_SECOND)
    }

    fn nearest_to(&self, gpu: &Device) -> Vec<Port<'a>> {
        let least = self
            .ports
            .iter()
            .filter_map(|port| port.remoteness(gpu))
            .min();
        let is_nearest = |port: &&Port| least.is_some() && port.remoteness(gpu) == least;
        self.ports.iter().filter(is_nearest).copied().collect()
    }

    /// The ports that are nearest to some GPU, or best for one.
    pub fn serving(&self) -> Vec<Port<'a>> {
        let of_gpu = |gpu| [self.nearest_to(gpu), self.best_for(gpu)].concat();
        let ids: BTreeSet<usize> = self
            .gpus
            .iter()
            .flat_map(of_gpu)
            .map(|port| port.id)
            .collect();
        self.ports
            .iter()
            .filter(|port| ids.contains(&port.id))
            .copied()
            .collect()
    }

    /// The GPUs to which a port is nearest, or for which it is best.
    pub fn gpus_served_by(&self, wanted: &NicPort) -> GpuSet {
        let mut served = GpuSet::NONE;
        for gpu in self.gpus {
            let ports = [self.nearest_to(gpu), self.best_for(gpu)].concat();
            let mut ports = ports.iter().filter_map(|port| port.port);
            if ports.any(|port| std::ptr::eq(port, wanted)) {
                served.insert(gpu.index);
            }
        }
        served
    }

    /// All ports that tie for nearest, and then for fastest. A storage NIC on a GPU's own switch
    /// does not displace a faster one on the next switch, unless that is another GPU's.
    pub fn best_for(&self, gpu: &Device) -> Vec<Port<'a>> {
        let mut ports = self.nearest_to(gpu);
        let nearest_rate = self.fastest_of(&ports);
        let is_better = |port: &&Port| {
            port.distance_to(gpu) == PathClass::Pxb
                && self.rate_of(port) > nearest_rate
                && !self.is_on_the_switch_of_a_gpu(port)
        };
        ports.extend(self.ports.iter().filter(is_better));
        let fastest = self.fastest_of(&ports);
        ports.retain(|port| self.rate_of(port) == fastest);
        ports
    }

    fn fastest_of(&self, ports: &[Port]) -> u64 {
        ports
            .iter()
            .map(|port| self.rate_of(port))
            .max()
            .unwrap_or(0)
    }

    fn is_on_the_switch_of_a_gpu(&self, port: &Port) -> bool {
        self.gpus
            .iter()
            .any(|gpu| port.distance_to(gpu) == PathClass::Pix)
    }
}

#[cfg(test)]
mod tests {
    use PathClass::{Node as Far, Pix as Near};

    use super::*;

    fn nic(name: &str, link_layer: &str, gigabits: u64, distances: [PathClass; 2]) -> Nic {
        let port = NicPort {
            number: 1,
            state: if gigabits > 0 {
                PortState::Active
            } else {
                PortState::Down
            }
            .into(),
            link_layer: link_layer.into(),
            bytes_per_second: (gigabits > 0).then_some(gigabits),
            was_active: true,
            last_bytes_per_second: None,
        };
        let gpu_distances = distances.map(i32::from).into();
        Nic {
            name: name.into(),
            ports: vec![port],
            gpu_distances,
            ..Nic::default()
        }
    }

    fn node(nics: Vec<Nic>) -> Node {
        let devices = [0, 1]
            .map(|index| Device {
                index,
                ..Device::default()
            })
            .into();
        Node {
            devices,
            nics,
            ..Node::default()
        }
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
        assert_eq!(
            names(Network::working(&node).best_for(&node.devices[0])),
            ["a:1", "b:1"]
        );
    }

    #[test]
    fn a_dead_port_is_replaced_from_its_own_link_layer() {
        let node = node(vec![
            nic("dead", INFINIBAND, 0, [Near, Far]),
            nic("management", ETHERNET, 25, [Near, Far]),
            nic("other", INFINIBAND, 400, [Far, Near]),
        ]);
        assert_eq!(
            names(Network::working(&node).best_for(&node.devices[0])),
            ["other:1"]
        );
        assert_eq!(
            names(Network::intended(&node).serving()),
            ["dead:1", "other:1"]
        );
    }

    #[test]
    fn a_port_that_is_down_counts_at_the_rate_that_it_had() {
        for (dead, last_rate) in [(0, 200), (1, 25)] {
            let mut node = node(vec![
                nic("rail", INFINIBAND, 200, [Far; 2]),
                nic("management", ETHERNET, 25, [Far; 2]),
                nic("storage", ETHERNET, 25, [Far; 2]),
            ]);
            let port = &mut node.nics[dead].ports[0];
            port.set_state(PortState::Down);
            port.bytes_per_second = None;
            port.last_bytes_per_second = Some(last_rate);
            assert_eq!(names(Network::intended(&node).serving()), ["rail:1"]);
        }
    }

    #[test]
    fn a_faster_port_on_the_next_switch_wins_unless_it_is_another_gpus() {
        for (to_other_gpu, expected) in [(Far, "rail:1"), (Near, "storage:1")] {
            let node = node(vec![
                nic("storage", INFINIBAND, 100, [Near, Far]),
                nic("rail", INFINIBAND, 400, [PathClass::Pxb, to_other_gpu]),
            ]);
            assert_eq!(
                names(Network::working(&node).best_for(&node.devices[0])),
                [expected]
            );
        }
    }

    #[test]
    fn efa_is_known_by_its_name_where_a_file_gives_no_link_layer() {
        let node = node(
            ["rdmap16s27", "mlx5_0"]
                .map(|name| nic(name, "", 100, [Near; 2]))
                .into(),
        );
        assert_eq!(
            Vec::from_iter(Port::all_of(&node).iter().map(Port::is_for_verbs)),
            [false, true]
        );
    }

    #[test]
    fn a_network_that_is_all_down_is_still_the_intended_one() {
        let node = node(vec![
            nic("dead", INFINIBAND, 0, [Near; 2]),
            nic("slow", ETHERNET, 25, [Near; 2]),
        ]);
        assert_eq!(names(Network::intended(&node).serving()), ["dead:1"]);
    }
}
