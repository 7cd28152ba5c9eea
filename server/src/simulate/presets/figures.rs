//! The figures of each preset.

use super::Preset;
use super::spec::{BoardSwitch, Chip, NvidiaChip, Slot, Spec, Wiring};

/// The DGX-1's hybrid cube mesh.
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

const HGX_H100_SWITCHES: [BoardSwitch; 4] = [
    BoardSwitch::new(0xc3, 4),
    BoardSwitch::new(0xc4, 5),
    BoardSwitch::new(0xc5, 5),
    BoardSwitch::new(0xc6, 4),
];

const HGX_H100: Spec = Spec {
    model: "NVIDIA H100 80GB HBM3",
    architecture: "hopper",
    pci_device_id: 0x2330,
    memory_mib: 81_559,
    slots: &[
        Slot::new(0, 0x19),
        Slot::new(0, 0x3b),
        Slot::new(0, 0x4c),
        Slot::new(0, 0x5d),
        Slot::new(0, 0x9b),
        Slot::new(0, 0xbb),
        Slot::new(0, 0xcb),
        Slot::new(0, 0xdb),
    ],
    gpus_per_pcie_switch: 1,
    pcie_generation: 5,
    module_ids: &[2, 4, 1, 3, 7, 5, 6, 8],
    cpus_by_socket: ["0-51,104-155", "52-103,156-207"],
    cores_per_socket: 52,
    wiring: Wiring::Board(&HGX_H100_SWITCHES),
    chip: Chip::Nvidia(NvidiaChip {
        compute_capability: (9, 0),
        tpcs_in_gpcs: &[6, 8, 8, 8, 9, 9, 9, 9],
        memory_bus_bits: 5120,
        l2_mib: 50,
    }),
    gpus_per_nic: 1,
    nic_gigabits_per_second: 400,
    idle_and_limit_watts: (70.0, 700.0),
    compute_and_memory_mhz: (1980, 2619),
};

const HGX_B200: Spec = Spec {
    model: "NVIDIA B200",
    architecture: "blackwell",
    pci_device_id: 0x2901,
    memory_mib: 183_359,
    cpus_by_socket: ["0-47,96-143", "48-95,144-191"],
    cores_per_socket: 48,
    wiring: Wiring::BoardWithHiddenSwitches,
    chip: Chip::Nvidia(NvidiaChip {
        compute_capability: (10, 0),
        tpcs_in_gpcs: &[8, 9, 9, 9, 9, 10, 10, 10],
        memory_bus_bits: 7680,
        l2_mib: 126,
    }),
    idle_and_limit_watts: (140.0, 1000.0),
    compute_and_memory_mhz: (1965, 3996),
    ..HGX_H100
};

const GB200: Spec = Spec {
    model: "NVIDIA GB200",
    pci_device_id: 0x2941,
    memory_mib: 189_471,
    slots: &[
        Slot::new(0x08, 6),
        Slot::new(0x09, 6),
        Slot::new(0x18, 6),
        Slot::new(0x19, 6),
    ],
    pcie_generation: 4,
    module_ids: &[2, 1, 4, 3],
    cpus_by_socket: ["0-71", "72-143"],
    cores_per_socket: 72,
    wiring: Wiring::Rack,
    chip: Chip::Nvidia(NvidiaChip {
        compute_capability: (10, 0),
        tpcs_in_gpcs: &[9, 9, 9, 9, 10, 10, 10, 10],
        memory_bus_bits: 7936,
        l2_mib: 129,
    }),
    idle_and_limit_watts: (170.0, 1200.0),
    ..HGX_B200
};

const DGX1: Spec = Spec {
    model: "Tesla V100-SXM2-32GB",
    architecture: "volta",
    pci_device_id: 0x1db5,
    memory_mib: 32_768,
    slots: &[
        Slot::new(0, 0x06),
        Slot::new(0, 0x07),
        Slot::new(0, 0x0e),
        Slot::new(0, 0x0f),
        Slot::new(0, 0x85),
        Slot::new(0, 0x86),
        Slot::new(0, 0x8d),
        Slot::new(0, 0x8e),
    ],
    gpus_per_pcie_switch: 2,
    pcie_generation: 3,
    module_ids: &[],
    cpus_by_socket: ["0-11,24-35", "12-23,36-47"],
    cores_per_socket: 12,
    wiring: Wiring::Mesh(&CUBE_MESH),
    chip: Chip::Nvidia(NvidiaChip {
        compute_capability: (7, 0),
        tpcs_in_gpcs: &[6, 6, 7, 7, 7, 7],
        memory_bus_bits: 4096,
        l2_mib: 6,
    }),
    gpus_per_nic: 2,
    nic_gigabits_per_second: 100,
    idle_and_limit_watts: (42.0, 300.0),
    compute_and_memory_mhz: (1530, 877),
};

const L40S: Spec = Spec {
    model: "NVIDIA L40S",
    architecture: "ada",
    pci_device_id: 0x26b9,
    memory_mib: 46_068,
    pcie_generation: 4,
    cpus_by_socket: ["0-63,128-191", "64-127,192-255"],
    cores_per_socket: 64,
    wiring: Wiring::PcieOnly,
    chip: Chip::Nvidia(NvidiaChip {
        compute_capability: (8, 9),
        tpcs_in_gpcs: &[5, 6, 6, 6, 6, 6, 6, 6, 6, 6, 6, 6],
        memory_bus_bits: 384,
        l2_mib: 96,
    }),
    gpus_per_nic: 4,
    nic_gigabits_per_second: 200,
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
        Slot::new(0, 0x0c),
        Slot::new(0, 0x22),
        Slot::new(0, 0x38),
        Slot::new(0, 0x5c),
        Slot::new(0, 0x9f),
        Slot::new(0, 0xaf),
        Slot::new(0, 0xbf),
        Slot::new(0, 0xdf),
    ],
    module_ids: &[],
    cpus_by_socket: ["0-55,112-167", "56-111,168-223"],
    cores_per_socket: 56,
    wiring: Wiring::Mesh(&[[1; 8]; 8]),
    chip: Chip::Amd,
    idle_and_limit_watts: (135.0, 750.0),
    compute_and_memory_mhz: (2100, 1300),
    ..HGX_H100
};

const UALOE_POD: Spec = Spec {
    model: "AMD Instinct UALoE",
    architecture: "",
    slots: &[
        Slot::new(0, 0x0c),
        Slot::new(0, 0x22),
        Slot::new(0, 0x9f),
        Slot::new(0, 0xaf),
    ],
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
