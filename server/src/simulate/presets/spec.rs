//! The figures that describe a simulated machine.

pub const SOCKETS: usize = 2;

/// The nodes of one NVLink rack, or of one UALoE pod.
pub const NODES_PER_RACK: u32 = 18;

pub struct Spec {
    pub model: &'static str,
    pub architecture: &'static str,
    pub pci_device_id: u32,
    pub memory_mib: u64,
    /// There is one for each GPU.
    pub slots: &'static [Slot],
    pub gpus_per_pcie_switch: usize,
    pub pcie_generation: u32,
    /// By GPU index. It is empty for a model that reports none.
    pub module_ids: &'static [u32],
    pub cpus_by_socket: [&'static str; SOCKETS],
    pub cores_per_socket: u32,
    pub wiring: Wiring,
    pub chip: Chip,
    pub gpus_per_nic: usize,
    pub nic_gigabits_per_second: u64,
    pub idle_and_limit_watts: (f64, f64),
    pub compute_and_memory_mhz: (u32, u32),
}

impl Spec {
    /// The sockets share the GPUs evenly, in order.
    pub(super) fn socket_of(&self, gpu: usize) -> usize {
        gpu * SOCKETS / self.slots.len()
    }

    /// Whether its CPUs are Grace's, which reach the GPUs over C2C.
    pub(super) fn has_grace(&self) -> bool {
        matches!(self.wiring, Wiring::Rack)
    }
}

/// Where a device is on PCI. It is always function 0 of device 0 on its bus.
#[derive(Clone, Copy)]
pub struct Slot {
    pub domain: u32,
    pub bus: u32,
}

impl Slot {
    pub const fn new(domain: u32, bus: u32) -> Self {
        Self { domain, bus }
    }

    pub fn buses_before(self, buses: u32) -> Self {
        Self::new(self.domain, self.bus - buses)
    }

    /// The name of a root complex that begins at this bus.
    pub fn bus_name(self) -> String {
        format!("{:04x}:{:02x}", self.domain, self.bus)
    }

    pub fn address(self) -> String {
        format!("{}:00.0", self.bus_name())
    }
}

/// How the GPUs reach each other.
pub enum Wiring {
    PcieOnly,
    /// NVLinks lead to these switches on the baseboard.
    Board(&'static [BoardSwitch]),
    /// NVLinks lead to switches on the baseboard that the host does not see.
    BoardWithHiddenSwitches,
    /// NVLinks lead to the switches of a rack.
    Rack,
    /// The table gives the number of direct links between each two GPUs.
    Mesh(&'static [[usize; 8]; 8]),
    /// The node is in a UALoE pod.
    Pod,
}

pub struct BoardSwitch {
    pub slot: Slot,
    pub links_per_gpu: usize,
}

impl BoardSwitch {
    pub const fn new(bus: u32, links_per_gpu: usize) -> Self {
        Self {
            slot: Slot::new(0, bus),
            links_per_gpu,
        }
    }
}

pub enum Chip {
    Nvidia(NvidiaChip),
    Amd,
}

pub struct NvidiaChip {
    pub compute_capability: (u32, u32),
    pub tpcs_in_gpcs: &'static [u32],
    pub memory_bus_bits: u32,
    pub l2_mib: u32,
}
