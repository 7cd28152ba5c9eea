//! The figures of each preset.

use super::Preset;

pub struct Spec {
    pub model: &'static str,
    pub architecture: &'static str,
    pub pci_device_id: u32,
    pub memory_mib: u64,
    /// PCI domain and bus of each GPU.
    pub slots: &'static [(u32, u32)],
    pub gpus_per_pcie_switch: usize,
    pub pcie_generation: u32,
    pub module_ids: &'static [u32],
    /// The CPUs of each of the two sockets, and the cores in one.
    pub cpus: ([&'static str; 2], u32),
    pub wiring: Wiring,
    pub chip: Chip,
    /// GPUs that share one NIC, and its gigabits a second.
    pub nics: (usize, u64),
    pub idle_and_limit_watts: (f64, f64),
    pub compute_and_memory_mhz: (u32, u32),
}

pub enum Wiring {
    None,
    /// 18 links to switches on the board. Gives the switches' buses and the links to each, unless
    /// they are hidden.
    Board(&'static [(u32, usize)]),
    /// 18 links to the switches of a rack of 18 nodes.
    Rack,
    /// Links between each pair.
    Mesh(&'static [[usize; 8]; 8]),
    /// A UALoE pod of 18 nodes.
    Pod,
}

pub enum Chip {
    Nvidia {
        compute_capability: (u32, u32),
        tpcs_in_gpcs: &'static [u32],
        bus_bits: u32,
        l2_mib: u32,
    },
    Amd,
}

const CUBE_MESH: [[usize; 8]; 8] = [
    [0, 1, 1, 2, 2, 0, 0, 0],
    [1, 0, 2, 1, 0, 2, 0, 0],
    [1, 2, 0, 2, 0, 0, 1, 0],
    [2, 1, 2, 0, 0, 0, 0, 1],
    [2, 0, 0, 0, 0, 1, 1, 2],
    [0, 2, 0, 0, 1, 0, 2, 1],
    [0, 0, 1, 0, 1, 2, 0, 2],
    [0, 0, 0, 1, 2, 1, 2, 0],
];

const HGX_H100: Spec = Spec {
    model: "NVIDIA H100 80GB HBM3",
    architecture: "hopper",
    pci_device_id: 0x2330,
    memory_mib: 81_559,
    slots: &[
        (0, 0x19),
        (0, 0x3b),
        (0, 0x4c),
        (0, 0x5d),
        (0, 0x9b),
        (0, 0xbb),
        (0, 0xcb),
        (0, 0xdb),
    ],
    gpus_per_pcie_switch: 1,
    pcie_generation: 5,
    module_ids: &[2, 4, 1, 3, 7, 5, 6, 8],
    cpus: (["0-51,104-155", "52-103,156-207"], 52),
    wiring: Wiring::Board(&[(0xc3, 4), (0xc4, 5), (0xc5, 5), (0xc6, 4)]),
    chip: Chip::Nvidia {
        compute_capability: (9, 0),
        tpcs_in_gpcs: &[6, 8, 8, 8, 9, 9, 9, 9],
        bus_bits: 5120,
        l2_mib: 50,
    },
    nics: (1, 400),
    idle_and_limit_watts: (70.0, 700.0),
    compute_and_memory_mhz: (1980, 2619),
};

const HGX_B200: Spec = Spec {
    model: "NVIDIA B200",
    architecture: "blackwell",
    pci_device_id: 0x2901,
    memory_mib: 183_359,
    cpus: (["0-47,96-143", "48-95,144-191"], 48),
    wiring: Wiring::Board(&[]),
    chip: Chip::Nvidia {
        compute_capability: (10, 0),
        tpcs_in_gpcs: &[8, 9, 9, 9, 9, 10, 10, 10],
        bus_bits: 7680,
        l2_mib: 126,
    },
    idle_and_limit_watts: (140.0, 1000.0),
    compute_and_memory_mhz: (1965, 3996),
    ..HGX_H100
};

const GB200: Spec = Spec {
    model: "NVIDIA GB200",
    pci_device_id: 0x2941,
    memory_mib: 189_471,
    slots: &[(0x08, 6), (0x09, 6), (0x18, 6), (0x19, 6)],
    pcie_generation: 4,
    module_ids: &[2, 1, 4, 3],
    cpus: (["0-71", "72-143"], 72),
    wiring: Wiring::Rack,
    chip: Chip::Nvidia {
        compute_capability: (10, 0),
        tpcs_in_gpcs: &[9, 9, 9, 9, 10, 10, 10, 10],
        bus_bits: 7936,
        l2_mib: 129,
    },
    idle_and_limit_watts: (170.0, 1200.0),
    ..HGX_B200
};

const DGX1: Spec = Spec {
    model: "Tesla V100-SXM2-32GB",
    architecture: "volta",
    pci_device_id: 0x1db5,
    memory_mib: 32_768,
    slots: &[
        (0, 0x06),
        (0, 0x07),
        (0, 0x0e),
        (0, 0x0f),
        (0, 0x85),
        (0, 0x86),
        (0, 0x8d),
        (0, 0x8e),
    ],
    gpus_per_pcie_switch: 2,
    pcie_generation: 3,
    module_ids: &[],
    cpus: (["0-11,24-35", "12-23,36-47"], 12),
    wiring: Wiring::Mesh(&CUBE_MESH),
    chip: Chip::Nvidia {
        compute_capability: (7, 0),
        tpcs_in_gpcs: &[6, 6, 7, 7, 7, 7],
        bus_bits: 4096,
        l2_mib: 6,
    },
    nics: (2, 100),
    idle_and_limit_watts: (42.0, 300.0),
    compute_and_memory_mhz: (1530, 877),
};

const L40S: Spec = Spec {
    model: "NVIDIA L40S",
    architecture: "ada",
    pci_device_id: 0x26b9,
    memory_mib: 46_068,
    pcie_generation: 4,
    cpus: (["0-63,128-191", "64-127,192-255"], 64),
    wiring: Wiring::None,
    chip: Chip::Nvidia {
        compute_capability: (8, 9),
        tpcs_in_gpcs: &[5, 6, 6, 6, 6, 6, 6, 6, 6, 6, 6, 6],
        bus_bits: 384,
        l2_mib: 96,
    },
    nics: (4, 200),
    idle_and_limit_watts: (33.0, 350.0),
    compute_and_memory_mhz: (2520, 9001),
    ..DGX1
};

const MI300X: Spec = Spec {
    model: "AMD Instinct MI300X",
    architecture: "gfx942",
    pci_device_id: 0x74a1,
    memory_mib: 196_592,
    slots: &[
        (0, 0x0c),
        (0, 0x22),
        (0, 0x38),
        (0, 0x5c),
        (0, 0x9f),
        (0, 0xaf),
        (0, 0xbf),
        (0, 0xdf),
    ],
    module_ids: &[],
    cpus: (["0-55,112-167", "56-111,168-223"], 56),
    wiring: Wiring::Mesh(&[[1; 8]; 8]),
    chip: Chip::Amd,
    idle_and_limit_watts: (135.0, 750.0),
    compute_and_memory_mhz: (2100, 1300),
    ..HGX_H100
};

const UALOE_POD: Spec = Spec {
    model: "AMD Instinct UALoE",
    architecture: "",
    slots: &[(0, 0x0c), (0, 0x22), (0, 0x9f), (0, 0xaf)],
    wiring: Wiring::Pod,
    ..MI300X
};

impl Preset {
    pub fn spec(self) -> &'static Spec {
        match self {
            Self::HgxH100 => &HGX_H100,
            Self::HgxB200 => &HGX_B200,
            Self::Gb200Nvl72 => &GB200,
            Self::Dgx1V100 => &DGX1,
            Self::PcieL40s => &L40S,
            Self::Mi300x => &MI300X,
            Self::UaloePod => &UALOE_POD,
        }
    }
}
