//! The published figures of each interconnect. Every rate is one way.

use gputopo_proto::v1::NvlinkVersion;

pub const MB: u64 = 1_000_000;
pub const GB: u64 = 1_000 * MB;
pub const GIGABIT: u64 = GB / BITS_PER_BYTE;
const BITS_PER_BYTE: u64 = 8;

/// How much of what is sent is payload.
#[derive(Clone, Copy)]
pub struct Coding {
    payload: u64,
    sent: u64,
}

impl Coding {
    pub const NONE: Self = Self::new(1, 1);
    pub const EIGHT_IN_TEN: Self = Self::new(8, 10);
    /// FDR InfiniBand is sold as 56 Gb/s, and carries 54.
    pub const FDR: Self = Self::new(54, 56);
    const PCIE_BLOCKS: Self = Self::new(128, 130);
    /// PCIe 6 has no line code, but 14 bytes of each 256-byte flit protect the rest.
    const PCIE_FLITS: Self = Self::new(242, 256);

    const fn new(payload: u64, sent: u64) -> Self {
        Self { payload, sent }
    }

    pub fn payload_share(self) -> f64 {
        self.payload as f64 / self.sent as f64
    }
}

/// One lane of one PCIe generation.
pub struct PcieLane {
    pub generation: u32,
    pub megatransfers_per_second: u64,
    coding: Coding,
}

impl PcieLane {
    const fn new(generation: u32, megatransfers_per_second: u64, coding: Coding) -> Self {
        Self {
            generation,
            megatransfers_per_second,
            coding,
        }
    }

    pub fn signalling_bytes_per_second(&self) -> u64 {
        self.megatransfers_per_second * MB / BITS_PER_BYTE
    }

    pub fn bytes_per_second(&self) -> u64 {
        self.signalling_bytes_per_second() * self.coding.payload / self.coding.sent
    }
}

pub const PCIE: &[PcieLane] = &[
    PcieLane::new(1, 2_500, Coding::EIGHT_IN_TEN),
    PcieLane::new(2, 5_000, Coding::EIGHT_IN_TEN),
    PcieLane::new(3, 8_000, Coding::PCIE_BLOCKS),
    PcieLane::new(4, 16_000, Coding::PCIE_BLOCKS),
    PcieLane::new(5, 32_000, Coding::PCIE_BLOCKS),
    PcieLane::new(6, 64_000, Coding::PCIE_FLITS),
];

pub struct Nvlink {
    pub version: NvlinkVersion,
    pub gpus: &'static str,
    pub links_on_a_full_gpu: u32,
    pub bytes_per_second: u64,
    /// The rate that drivers report, where that is known.
    pub signalling_bytes_per_second: Option<u64>,
}

pub const NVLINK: &[Nvlink] = &[
    Nvlink {
        version: NvlinkVersion::V10,
        gpus: "P100",
        links_on_a_full_gpu: 4,
        bytes_per_second: 20 * GB,
        signalling_bytes_per_second: None,
    },
    Nvlink {
        version: NvlinkVersion::V20,
        gpus: "V100",
        links_on_a_full_gpu: 6,
        bytes_per_second: 25 * GB,
        signalling_bytes_per_second: Some(25_781 * MB),
    },
    Nvlink {
        version: NvlinkVersion::V22,
        gpus: "Turing",
        links_on_a_full_gpu: 2,
        bytes_per_second: 25 * GB,
        signalling_bytes_per_second: None,
    },
    Nvlink {
        version: NvlinkVersion::V30,
        gpus: "A100",
        links_on_a_full_gpu: 12,
        bytes_per_second: 25 * GB,
        signalling_bytes_per_second: Some(25_000 * MB),
    },
    Nvlink {
        version: NvlinkVersion::V31,
        gpus: "RTX 3090, A6000, A40",
        links_on_a_full_gpu: 4,
        bytes_per_second: 14_062 * MB,
        signalling_bytes_per_second: Some(14_062 * MB),
    },
    Nvlink {
        version: NvlinkVersion::V40,
        gpus: "H100, H200",
        links_on_a_full_gpu: 18,
        bytes_per_second: 25 * GB,
        signalling_bytes_per_second: Some(26_562 * MB),
    },
    Nvlink {
        version: NvlinkVersion::V50,
        gpus: "B200, GB200",
        links_on_a_full_gpu: 18,
        bytes_per_second: 50 * GB,
        signalling_bytes_per_second: Some(53_125 * MB),
    },
    Nvlink {
        version: NvlinkVersion::V60,
        gpus: "Rubin; inferred from its total",
        links_on_a_full_gpu: 36,
        bytes_per_second: 50 * GB,
        signalling_bytes_per_second: None,
    },
];

pub const C2C_LINK_BYTES_PER_SECOND: u64 = 45 * GB;
pub const C2C_LINKS_ON_GH200: u32 = 10;

pub struct Xgmi {
    pub name: &'static str,
    pub gpus: &'static str,
    pub gfx_targets: &'static [&'static str],
    pub links_on_a_full_gpu: u32,
    pub bytes_per_second: u64,
}

pub const XGMI: &[Xgmi] = &[
    Xgmi {
        name: "XGMI 25 GT/s",
        gpus: "MI200",
        gfx_targets: &["gfx90a"],
        links_on_a_full_gpu: 8,
        bytes_per_second: 50 * GB,
    },
    Xgmi {
        name: "XGMI 32 GT/s",
        gpus: "MI300, MI325",
        gfx_targets: &["gfx940", "gfx941", "gfx942"],
        links_on_a_full_gpu: 7,
        bytes_per_second: 64 * GB,
    },
    Xgmi {
        name: "XGMI 38.4 GT/s",
        gpus: "MI350, MI355",
        gfx_targets: &["gfx950"],
        links_on_a_full_gpu: 7,
        bytes_per_second: 76_800 * MB,
    },
];

pub struct NamedRate {
    pub name: &'static str,
    pub bytes_per_second: u64,
}

const fn rate(name: &'static str, bytes_per_second: u64) -> NamedRate {
    NamedRate {
        name,
        bytes_per_second,
    }
}

/// The data rate of a port of four lanes.
pub const INFINIBAND: &[NamedRate] = &[
    rate("SDR", 8 * GIGABIT),
    rate("DDR", 16 * GIGABIT),
    rate("QDR", 32 * GIGABIT),
    rate("FDR", 54 * GIGABIT),
    rate("EDR", 100 * GIGABIT),
    rate("HDR", 200 * GIGABIT),
    rate("NDR", 400 * GIGABIT),
    rate("XDR", 800 * GIGABIT),
];

pub const ETHERNET_GIGABITS: &[u64] = &[10, 25, 40, 50, 100, 200, 400, 800];

/// The peak of one stack at the standard's pin rate. Reads and writes share it.
pub const HBM: &[NamedRate] = &[
    rate("HBM", 128 * GB),
    rate("HBM2", 256 * GB),
    rate("HBM2E", 460_800 * MB),
    rate("HBM3", 819_200 * MB),
    rate("HBM3E", 1_228_800 * MB),
    rate("HBM4", 2_048 * GB),
];
