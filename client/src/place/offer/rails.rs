//! How fast each GPU of a node reaches the network.

use gputopo_proto::v1::Device;
use gputopo_shared::ids::gpu_set::GpuSet;
use gputopo_shared::topology::network::Port;
use gputopo_shared::topology::pcie;
use smallvec::SmallVec;

use crate::place::grades::Rate;

/// One GPU's way to the network.
#[derive(Clone, Default)]
pub struct Rail {
    /// The ids of the ports that the GPU is bound to. There may be none.
    port_ids: SmallVec<[u32; 4]>,
    /// The slowest of those ports.
    pub port: Leg,
    /// The GPU's own PCIe link, which carries the traffic of all its ports.
    pub gpu_link: Leg,
}

/// One part of a rail.
#[derive(Clone, Default)]
pub struct Leg {
    pub bytes_per_second: Rate,
    pub limit: Limit,
}

/// What sets the rate of a leg.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Limit {
    #[default]
    NoPort,
    /// It holds the port's name, if that is known.
    Port(Option<Box<str>>),
    PcieOfNic(Box<str>),
    PcieOfGpu,
}

impl Rail {
    pub fn new(gpu: &Device, ports: &[Port]) -> Self {
        let slowest_port = ports
            .iter()
            .map(Leg::of_port)
            .min_by_key(|leg| leg.bytes_per_second);
        let toward_each = ports
            .iter()
            .map(|port| pcie::toward_nic_bytes_per_second(gpu, port.nic));
        Self {
            port_ids: ports.iter().map(|port| port.id as u32).collect(),
            port: slowest_port.unwrap_or_default(),
            gpu_link: Leg {
                // A link of unknown rate is not taken for a limit.
                bytes_per_second: toward_each.flatten().max().or(Some(u64::MAX)),
                limit: Limit::PcieOfGpu,
            },
        }
    }
}

impl Leg {
    fn of_port(port: &Port) -> Self {
        let link = port.nic.pcie.as_ref().and_then(|path| path.link);
        let of_link = link.as_ref().and_then(pcie::reduced_bytes_per_second);
        if of_link.is_some() && of_link < port.bytes_per_second() {
            return Self {
                bytes_per_second: of_link,
                limit: Limit::PcieOfNic(port.nic.name.as_str().into()),
            };
        }
        Self {
            bytes_per_second: port.bytes_per_second(),
            limit: Limit::Port(port.name().map(Box::from)),
        }
    }
}

/// The rails of one node, by the indexes of their GPUs.
#[derive(Default)]
pub struct Rails(Vec<Rail>);

impl Rails {
    pub fn push(&mut self, rail: Rail) {
        self.0.push(rail);
    }

    pub fn of(&self, gpu: u32) -> &Rail {
        &self.0[gpu as usize]
    }

    /// The number of ports that some GPUs are bound to, with each port counted once.
    pub fn port_count(&self, gpus: GpuSet) -> u64 {
        let mut ids = SmallVec::<[u32; 16]>::new();
        for gpu in gpus.iter() {
            ids.extend_from_slice(&self.of(gpu).port_ids);
        }
        ids.sort_unstable();
        ids.dedup();
        ids.len() as u64
    }

    /// A GPU's rail as it compares with those of other nodes, which may have more or fewer ports for
    /// each GPU.
    pub fn comparable_rate(&self, gpu: u32) -> Rate {
        let gpu_count = self.0.len();
        let port_count = self.port_count(GpuSet::first(gpu_count));
        let rail = self.of(gpu);
        let of_ports = rail.port.bytes_per_second?.saturating_mul(port_count) / gpu_count as u64;
        Some(of_ports).min(rail.gpu_link.bytes_per_second)
    }
}
