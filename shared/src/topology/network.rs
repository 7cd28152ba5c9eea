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

/// Files give no link layer, and then only the start of its name shows an EFA device.
const EFA_NAME_PREFIXES: [&str; 2] = ["rdmap", "efa"];

/// One way out of the node.
#[derive(Clone, Copy)]
pub struct Port<'a> {
    /// Its rank among all ports of the node.
    pub id: usize,
    pub nic: &'a Nic,
    /// It is `None` for a NIC from a file that lists no ports.
    pub port: Option<&'a NicPort>,
}

impl<'a> Port<'a> {
    /// Every port of the node. A NIC that lists none counts as one.
    pub fn all_of(node: &'a Node) -> Vec<Self> {
        let mut all = Vec::new();
        for nic in &node.nics {
            if nic.ports.is_empty() {
                all.push(Self {
                    id: all.len(),
                    nic,
                    port: None,
                });
            }
            for port in &nic.ports {
                all.push(Self {
                    id: all.len(),
                    nic,
                    port: Some(port),
                });
            }
        }
        all
    }

    /// Its name for NCCL, such as `mlx5_4:1`. It is `None` where a file shows a NIC, but not what
    /// its device is called.
    pub fn name(&self) -> Option<String> {
        let name = &self.nic.name;
        if !is_device_name(name) {
            return None;
        }
        match self.port {
            Some(port) => Some(format!("{name}:{}", port.number)),
            None => Some(name.clone()),
        }
    }

    /// Its link layer, which is empty when unknown.
    pub fn link_layer(&self) -> &'a str {
        self.port.map_or("", |port| &port.link_layer)
    }

    /// Whether NCCL would use it through verbs, and so obey `NCCL_IB_HCA`. EFA and Slingshot go
    /// through libfabric instead.
    pub fn is_for_verbs(&self) -> bool {
        match self.link_layer() {
            INFINIBAND | ETHERNET => true,
            "" => !is_named_as_efa(&self.nic.name),
            _ => false,
        }
    }

    pub fn bytes_per_second(&self) -> Option<u64> {
        self.port?.bytes_per_second
    }

    /// Its rate now or, while it is down, the rate that it had.
    fn usual_bytes_per_second(&self) -> Option<u64> {
        self.bytes_per_second().or(self.port?.last_bytes_per_second)
    }

    pub fn distance_to(&self, gpu: &Device) -> PathClass {
        distance_at(&self.nic.gpu_distances, gpu.index as usize)
    }

    /// Whether anything shows how far it is from any GPU.
    pub fn has_known_place(&self) -> bool {
        let mut distances = self.nic.gpu_distances();
        distances.any(|distance| distance != PathClass::Unspecified)
    }

    fn may_work(&self) -> bool {
        self.port
            .is_none_or(|port| matches!(port.state(), PortState::Active | PortState::Unspecified))
    }

    fn may_work_or_has_worked(&self) -> bool {
        self.may_work() || self.port.is_some_and(|port| port.was_active)
    }

    fn remoteness(&self, gpu: &Device) -> Option<Remoteness> {
        let distance = self.distance_to(gpu);
        if distance == PathClass::Unspecified {
            return None;
        }
        let numa_nodes = self.nic.numa_node.zip(home_numa_node(gpu));
        Some(Remoteness {
            distance,
            is_on_another_cpu: numa_nodes.is_some_and(|(nic, gpu)| nic != gpu),
        })
    }
}

/// Files may call a NIC by a column heading such as `NIC0`, or by its PCI address.
fn is_device_name(name: &str) -> bool {
    let is_column_heading = name
        .strip_prefix("NIC")
        .is_some_and(|rest| rest.parse::<u32>().is_ok());
    !name.is_empty() && !is_column_heading && name.parse::<PciAddress>().is_err()
}

fn is_named_as_efa(name: &str) -> bool {
    EFA_NAME_PREFIXES
        .iter()
        .any(|prefix| name.starts_with(prefix))
}

/// How far a port is from a GPU. The lesser is the nearer.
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
        Self::widest(node, Port::may_work_or_has_worked)
    }

    /// The link layer that brings the GPUs the most bandwidth. InfiniBand wins a tie.
    fn widest(node: &'a Node, counts: fn(&Port<'a>) -> bool) -> Self {
        let mut by_layer = BTreeMap::<&str, Vec<Port>>::new();
        for port in Port::all_of(node).into_iter().filter(counts) {
            by_layer.entry(port.link_layer()).or_default().push(port);
        }
        let gpus = &node.devices;
        let mut networks = by_layer.into_values().map(|ports| Self { gpus, ports });
        // Working out a network's bandwidth takes time, and most nodes have no choice to make.
        let widest = match networks.len() {
            0 | 1 => networks.next(),
            _ => networks.max_by_key(|network| {
                let wins_a_tie = network.link_layer() == INFINIBAND;
                (network.bytes_per_second(), wins_a_tie)
            }),
        };
        widest.unwrap_or(Self {
            gpus,
            ports: Vec::new(),
        })
    }

    /// Whether it has no port.
    pub fn is_empty(&self) -> bool {
        self.ports.is_empty()
    }

    /// Its link layer, which is empty when unknown, or when there is no port.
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
        port.usual_bytes_per_second()
            .or_else(|| self.fastest_known_rate())
            .unwrap_or(ASSUMED_BYTES_PER_SECOND)
    }

    fn fastest_known_rate(&self) -> Option<u64> {
        self.ports
            .iter()
            .filter_map(Port::usual_bytes_per_second)
            .max()
    }

    fn ports_where(&self, is_wanted: impl Fn(&Port) -> bool) -> Vec<Port<'a>> {
        self.ports.iter().copied().filter(is_wanted).collect()
    }

    fn nearest_to(&self, gpu: &Device) -> Vec<Port<'a>> {
        let known = self.ports.iter().filter_map(|port| port.remoteness(gpu));
        match known.min() {
            Some(least) => self.ports_where(|port| port.remoteness(gpu) == Some(least)),
            None => Vec::new(),
        }
    }

    fn nearest_or_best_for(&self, gpu: &Device) -> Vec<Port<'a>> {
        [self.nearest_to(gpu), self.best_for(gpu)].concat()
    }

    /// The ports that are nearest to some GPU, or best for one.
    pub fn serving(&self) -> Vec<Port<'a>> {
        let ids: BTreeSet<usize> = self
            .gpus
            .iter()
            .flat_map(|gpu| self.nearest_or_best_for(gpu))
            .map(|port| port.id)
            .collect();
        self.ports_where(|port| ids.contains(&port.id))
    }

    /// By `Port.id`, the GPUs to which each port is nearest, or for which it is best. A port that
    /// serves no GPU is left out.
    fn served_gpus(&self) -> BTreeMap<usize, GpuSet> {
        let mut served = BTreeMap::<usize, GpuSet>::new();
        for gpu in self.gpus {
            for port in self.nearest_or_best_for(gpu) {
                served.entry(port.id).or_default().insert(gpu.index);
            }
        }
        served
    }

    /// All ports that tie for nearest, and then for fastest. A storage NIC on a GPU's own switch
    /// does not displace a faster one on the next switch, unless that is another GPU's.
    pub fn best_for(&self, gpu: &Device) -> Vec<Port<'a>> {
        let mut ports = self.nearest_to(gpu);
        let nearest_rate = self.fastest_of(&ports);
        ports.extend(self.ports_where(|port| {
            port.distance_to(gpu) == PathClass::Pxb
                && self.rate_of(port) > nearest_rate
                && !self.is_on_the_switch_of_a_gpu(port)
        }));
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

/// Which GPUs depend on each of a node's ports, whether or not it works now.
pub struct Dependants {
    by_port_id: BTreeMap<usize, GpuSet>,
    all_gpus: GpuSet,
}

impl Dependants {
    pub fn of(node: &Node) -> Self {
        Self {
            by_port_id: Network::intended(node).served_gpus(),
            all_gpus: GpuSet::first(node.devices.len()),
        }
    }

    /// A port whose place in the machine is unknown might serve any GPU.
    pub fn on(&self, port: &Port) -> GpuSet {
        if !port.has_known_place() {
            return self.all_gpus;
        }
        self.by_port_id.get(&port.id).copied().unwrap_or_default()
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
            ..NicPort::default()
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
