//! The figures of all interconnects in one shape, for people to compare.

use super::figures::{self, GIGABIT, NamedRate, Nvlink, PcieLane, Xgmi};
use crate::topology::nvlink::version_name;

/// A row of the table.
#[derive(Clone, Debug, PartialEq)]
pub struct Interconnect {
    pub family: &'static str,
    pub name: String,
    /// What `unit_bytes_per_second` is the rate of: a lane, link, port or stack.
    pub unit: &'static str,
    pub unit_bytes_per_second: u64,
    /// One unit's rate with its coding overhead, where that is known.
    pub signalling_bytes_per_second: Option<u64>,
    /// How many units a usual device has.
    pub units: u32,
    pub note: &'static str,
}

/// The whole table, with PCIe at the width given.
pub fn table(pcie_lanes: u32) -> Vec<Interconnect> {
    let mut rows = Vec::new();
    rows.extend(figures::PCIE.iter().map(|lane| pcie_row(lane, pcie_lanes)));
    rows.extend(figures::NVLINK.iter().map(nvlink_row));
    rows.push(c2c_row());
    rows.extend(figures::XGMI.iter().map(xgmi_row));
    rows.extend(figures::INFINIBAND.iter().map(infiniband_row));
    rows.extend(figures::ETHERNET_GIGABITS.iter().copied().map(ethernet_row));
    rows.extend(figures::HBM.iter().map(hbm_row));
    rows
}

fn pcie_row(lane: &PcieLane, lanes: u32) -> Interconnect {
    Interconnect {
        family: "PCIe",
        name: format!("PCIe {}.0", lane.generation),
        unit: "lane",
        unit_bytes_per_second: lane.bytes_per_second(),
        signalling_bytes_per_second: Some(lane.signalling_bytes_per_second()),
        units: lanes,
        note: "",
    }
}

fn nvlink_row(link: &Nvlink) -> Interconnect {
    let version = version_name(link.version).unwrap_or_default();
    Interconnect {
        family: "NVLink",
        name: format!("NVLink {version}"),
        unit: "link",
        unit_bytes_per_second: link.bytes_per_second,
        signalling_bytes_per_second: link.signalling_bytes_per_second,
        units: link.links_on_a_full_gpu,
        note: link.gpus,
    }
}

fn c2c_row() -> Interconnect {
    Interconnect {
        family: "C2C",
        name: "NVLink-C2C".into(),
        unit: "link",
        unit_bytes_per_second: figures::C2C_LINK_BYTES_PER_SECOND,
        signalling_bytes_per_second: None,
        units: figures::C2C_LINKS_ON_GH200,
        note: "GH200; each GB200 GPU has 5 links",
    }
}

fn xgmi_row(link: &Xgmi) -> Interconnect {
    Interconnect {
        family: "XGMI",
        name: link.name.into(),
        unit: "link",
        unit_bytes_per_second: link.bytes_per_second,
        signalling_bytes_per_second: None,
        units: link.links_on_a_full_gpu,
        note: link.gpus,
    }
}

fn infiniband_row(port: &NamedRate) -> Interconnect {
    Interconnect {
        family: "InfiniBand",
        name: format!("InfiniBand {}", port.name),
        unit: "port",
        unit_bytes_per_second: port.bytes_per_second,
        signalling_bytes_per_second: None,
        units: 1,
        note: "4 lanes",
    }
}

fn ethernet_row(gigabits: u64) -> Interconnect {
    Interconnect {
        family: "Ethernet",
        name: format!("{gigabits}GbE"),
        unit: "port",
        unit_bytes_per_second: gigabits * GIGABIT,
        signalling_bytes_per_second: None,
        units: 1,
        note: "",
    }
}

fn hbm_row(stack: &NamedRate) -> Interconnect {
    Interconnect {
        family: "HBM",
        name: stack.name.into(),
        unit: "stack",
        unit_bytes_per_second: stack.bytes_per_second,
        signalling_bytes_per_second: None,
        units: 1,
        note: "reads and writes share it",
    }
}
