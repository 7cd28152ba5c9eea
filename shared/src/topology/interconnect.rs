//! The bandwidth table. Every rate is in bytes per second, one way.

use gputopo_proto::v1::NvlinkVersion;

const MB: u64 = 1_000_000;
const GB: u64 = 1_000 * MB;
const GIGABIT: u64 = GB / 8;

/// Megatransfers a second on one lane, and the share of them that is payload, from generation 1
/// on. Generation 6 has no line code, but 14 bytes of each 256-byte flit protect the rest.
const PCIE: [(u64, (u64, u64)); 6] = [
    (2_500, (8, 10)),
    (5_000, (8, 10)),
    (8_000, (128, 130)),
    (16_000, (128, 130)),
    (32_000, (128, 130)),
    (64_000, (242, 256)),
];

/// Version, GPUs, links on a full GPU, nominal rate, and the rate that drivers report.
const NVLINK: [(NvlinkVersion, &str, u32, u64, Option<u64>); 8] = [
    (NvlinkVersion::V10, "P100", 4, 20 * GB, None),
    (NvlinkVersion::V20, "V100", 6, 25 * GB, Some(25_781 * MB)),
    (NvlinkVersion::V22, "Turing", 2, 25 * GB, None),
    (NvlinkVersion::V30, "A100", 12, 25 * GB, Some(25_000 * MB)),
    (
        NvlinkVersion::V31,
        "RTX 3090, A6000, A40",
        4,
        14_062 * MB,
        Some(14_062 * MB),
    ),
    (
        NvlinkVersion::V40,
        "H100, H200",
        18,
        25 * GB,
        Some(26_562 * MB),
    ),
    (
        NvlinkVersion::V50,
        "B200, GB200",
        18,
        50 * GB,
        Some(53_125 * MB),
    ),
    (
        NvlinkVersion::V60,
        "Rubin; inferred from its total",
        36,
        50 * GB,
        None,
    ),
];

/// Name, GPUs, their gfx targets, links on a full GPU, and rate.
const XGMI: [(&str, &str, &[&str], u32, u64); 3] = [
    ("XGMI 25 GT/s", "MI200", &["gfx90a"], 8, 50 * GB),
    (
        "XGMI 32 GT/s",
        "MI300, MI325",
        &["gfx940", "gfx941", "gfx942"],
        7,
        64 * GB,
    ),
    (
        "XGMI 38.4 GT/s",
        "MI350, MI355",
        &["gfx950"],
        7,
        76_800 * MB,
    ),
];

/// Name, and data gigabits a second on a port of four lanes.
const INFINIBAND: [(&str, u64); 8] = [
    ("SDR", 8),
    ("DDR", 16),
    ("QDR", 32),
    ("FDR", 54),
    ("EDR", 100),
    ("HDR", 200),
    ("NDR", 400),
    ("XDR", 800),
];

const ETHERNET_GIGABITS: [u64; 8] = [10, 25, 40, 50, 100, 200, 400, 800];

/// Name, and one stack's peak at the standard's pin rate. Reads and writes share it.
const HBM: [(&str, u64); 6] = [
    ("HBM", 128 * GB),
    ("HBM2", 256 * GB),
    ("HBM2E", 460_800 * MB),
    ("HBM3", 819_200 * MB),
    ("HBM3E", 1_228_800 * MB),
    ("HBM4", 2_048 * GB),
];

/// The payload rate of a PCIe link, before packet headers.
pub fn pcie_bytes_per_second(generation: u32, lanes: u32) -> Option<u64> {
    let (megatransfers, (payload, total)) = PCIE.get((generation as usize).checked_sub(1)?)?;
    (1..=32)
        .contains(&lanes)
        .then(|| megatransfers * MB / 8 * payload / total * u64::from(lanes))
}

/// The generation of a speed as sysfs spells it: `16.0 GT/s PCIe`, or `8 GT/s`.
pub fn pcie_generation(speed: &str) -> Option<u32> {
    let gigatransfers: f64 = speed.split_once("GT/s")?.0.trim().parse().ok()?;
    let position = PCIE
        .iter()
        .position(|row| row.0 as f64 == gigatransfers * 1000.0)?;
    Some(position as u32 + 1)
}

/// The nominal rate of one link.
pub fn nvlink_bytes_per_second(version: NvlinkVersion) -> Option<u64> {
    NVLINK.iter().find(|row| row.0 == version).map(|row| row.3)
}

/// The rate that drivers report for one link.
pub fn nvlink_signalling_bytes_per_second(version: NvlinkVersion) -> Option<u64> {
    NVLINK.iter().find(|row| row.0 == version)?.4
}

/// Links on a GPU that has all of its generation's.
pub fn nvlinks_per_gpu(version: NvlinkVersion) -> Option<u32> {
    NVLINK.iter().find(|row| row.0 == version).map(|row| row.2)
}

/// The nominal rate of one link of a gfx target. Some drivers report MI200's rate on MI300.
pub fn xgmi_bytes_per_second(architecture: &str) -> Option<u64> {
    XGMI.iter()
        .find(|row| row.2.contains(&architecture))
        .map(|row| row.4)
}

/// The data rate of a port whose rate sysfs spells `400 Gb/sec (4X NDR)`. Up to FDR, InfiniBand's
/// figure includes the line code.
pub fn nic_bytes_per_second(rate: &str, link_layer: &str) -> Option<u64> {
    let gigabits: f64 = rate.split_once("Gb/s")?.0.trim().parse().ok()?;
    let payload_share = match rate.trim_end_matches(')').rsplit(' ').next() {
        _ if link_layer != "InfiniBand" => 1.0,
        Some("SDR" | "DDR" | "QDR") => 8.0 / 10.0,
        Some("FDR") => 54.0 / 56.0,
        _ => 1.0,
    };
    Some((gigabits * payload_share * GIGABIT as f64).round() as u64).filter(|rate| *rate > 0)
}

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
    /// Units on a usual device.
    pub units: u32,
    pub note: &'static str,
}

/// The whole table, with PCIe at the width given.
pub fn table(pcie_lanes: u32) -> Vec<Interconnect> {
    let row = |family, name: &str, unit, unit_bytes_per_second, units, note| Interconnect {
        family,
        name: name.into(),
        unit,
        unit_bytes_per_second,
        signalling_bytes_per_second: None,
        units,
        note,
    };
    let pcie = (1..)
        .zip(PCIE)
        .filter_map(|(generation, (megatransfers, _))| {
            let rate = pcie_bytes_per_second(generation, 1)?;
            Some(Interconnect {
                signalling_bytes_per_second: Some(megatransfers * MB / 8),
                ..row(
                    "PCIe",
                    &format!("PCIe {generation}.0"),
                    "lane",
                    rate,
                    pcie_lanes,
                    "",
                )
            })
        });
    let nvlink = NVLINK.map(
        |(version, gpus, links, rate, signalling_bytes_per_second)| {
            let name = format!(
                "NVLink {}",
                crate::topology::nvlink::version_name(version).unwrap_or_default()
            );
            Interconnect {
                signalling_bytes_per_second,
                ..row("NVLink", &name, "link", rate, links, gpus)
            }
        },
    );
    let c2c = row(
        "C2C",
        "NVLink-C2C",
        "link",
        45 * GB,
        10,
        "GH200; each GB200 GPU has 5 links",
    );
    let xgmi =
        XGMI.map(|(name, gpus, _, links, rate)| row("XGMI", name, "link", rate, links, gpus));
    let infiniband = INFINIBAND.map(|(name, gigabits)| {
        row(
            "InfiniBand",
            &format!("InfiniBand {name}"),
            "port",
            gigabits * GIGABIT,
            1,
            "4 lanes",
        )
    });
    let ethernet = ETHERNET_GIGABITS.map(|gigabits| {
        row(
            "Ethernet",
            &format!("{gigabits}GbE"),
            "port",
            gigabits * GIGABIT,
            1,
            "",
        )
    });
    let hbm =
        HBM.map(|(name, rate)| row("HBM", name, "stack", rate, 1, "reads and writes share it"));
    pcie.chain(nvlink)
        .chain([c2c])
        .chain(xgmi)
        .chain(infiniband)
        .chain(ethernet)
        .chain(hbm)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pcie_follows_the_line_code_of_each_generation() {
        let x16_megabytes =
            |generation| pcie_bytes_per_second(generation, 16).map(|rate| rate / MB);
        let expected = [4_000, 8_000, 15_753, 31_507, 63_015, 121_000].map(Some);
        assert_eq!([1, 2, 3, 4, 5, 6].map(x16_megabytes), expected);
        assert_eq!([0, 7].map(x16_megabytes), [None, None]);
        assert_eq!(pcie_bytes_per_second(4, 0), None);
    }

    #[test]
    fn speeds_read_in_old_and_new_spelling() {
        let speeds = ["2.5 GT/s PCIe", "8 GT/s", "64.0 GT/s PCIe", "Unknown"];
        assert_eq!(
            speeds.map(pcie_generation),
            [Some(1), Some(3), Some(6), None]
        );
    }

    #[test]
    fn network_rates_are_bits_less_the_line_code() {
        assert_eq!(
            nic_bytes_per_second("400 Gb/sec (4X NDR)", "InfiniBand"),
            Some(50 * GB)
        );
        assert_eq!(
            nic_bytes_per_second("40 Gb/sec (4X QDR)", "InfiniBand"),
            Some(4 * GB)
        );
        assert_eq!(
            nic_bytes_per_second("40 Gb/sec (4X QDR)", "Ethernet"),
            Some(5 * GB)
        );
        assert_eq!(
            nic_bytes_per_second("2.5 Gb/sec (1X SDR)", "InfiniBand"),
            Some(250 * MB)
        );
    }

    #[test]
    fn totals_are_one_way() {
        let total = |name: &str| {
            let row = table(16).into_iter().find(|row| row.name == name).unwrap();
            row.unit_bytes_per_second * u64::from(row.units) / GB
        };
        assert_eq!(
            ["NVLink 1.0", "NVLink 2.0", "NVLink 5.0"].map(total),
            [80, 150, 900]
        );
    }
}
