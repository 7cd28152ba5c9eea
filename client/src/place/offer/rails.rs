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
    port_ids: SmallVec<[usize; 2]>,
    /// What the slowest of those ports can carry for this GPU.
    pub bytes_per_second: Rate,
    pub limit: Limit,
}

/// What sets the rate of a rail.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Limit {
    #[default]
    NoPort,
    /// It holds the port's name, if that is known.
    Port(Option<String>),
    PcieOfNic(String),
    PcieOfGpu,
}

impl Rail {
    pub fn new(gpu: &Device, ports: &[Port]) -> Self {
        let each_port = ports
            .iter()
            .map(|port| Self::through(gpu, port, ports.len()));
        let slowest = each_port.min_by_key(|rail| rail.bytes_per_second);
        Self {
            port_ids: ports.iter().map(|port| port.id).collect(),
            ..slowest.unwrap_or_default()
        }
    }

    /// The GPU's own link is shared among its `port_count` ports.
    fn through(gpu: &Device, port: &Port, port_count: usize) -> Self {
        let mut rail = Self {
            port_ids: SmallVec::new(),
            bytes_per_second: port.bytes_per_second(),
            limit: Limit::Port(port.name()),
        };
        let link_of_nic = port.nic.pcie.as_ref().and_then(|path| path.link);
        let of_nic = link_of_nic
            .as_ref()
            .and_then(pcie::reduced_bytes_per_second);
        rail.hold_to(of_nic, Limit::PcieOfNic(port.nic.name.clone()));
        let of_gpu = pcie::toward_nic_bytes_per_second(gpu, port.nic);
        rail.hold_to(
            of_gpu.map(|rate| rate / port_count as u64),
            Limit::PcieOfGpu,
        );
        rail
    }

    fn hold_to(&mut self, rate: Rate, limit: Limit) {
        if rate.is_some() && rate < self.bytes_per_second {
            self.bytes_per_second = rate;
            self.limit = limit;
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
        let mut ids = SmallVec::<[usize; 16]>::new();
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
        Some(self.of(gpu).bytes_per_second?.saturating_mul(port_count) / gpu_count as u64)
    }
}
