//! The bandwidth of each interconnect. Every rate is in bytes per second, one way.

mod figures;
mod table;

use std::ops::RangeInclusive;

use gputopo_proto::v1::NvlinkVersion;

use figures::{Coding, GIGABIT, Nvlink};
pub use table::{Interconnect, table};

const POSSIBLE_PCIE_LANES: RangeInclusive<u32> = 1..=32;
const MEGA_PER_GIGA: f64 = 1000.0;

/// The payload rate of a PCIe link, before packet headers.
pub fn pcie_bytes_per_second(generation: u32, lanes: u32) -> Option<u64> {
    let lane = figures::PCIE
        .iter()
        .find(|lane| lane.generation == generation)?;
    POSSIBLE_PCIE_LANES
        .contains(&lanes)
        .then(|| lane.bytes_per_second() * u64::from(lanes))
}

/// The generation of a speed as sysfs spells it: `16.0 GT/s PCIe`, or `8 GT/s`.
pub fn pcie_generation(speed: &str) -> Option<u32> {
    let megatransfers = number_before("GT/s", speed)? * MEGA_PER_GIGA;
    let lane = figures::PCIE
        .iter()
        .find(|lane| lane.megatransfers_per_second as f64 == megatransfers)?;
    Some(lane.generation)
}

/// The nominal rate of one link.
pub fn nvlink_bytes_per_second(version: NvlinkVersion) -> Option<u64> {
    Some(nvlink(version)?.bytes_per_second)
}

/// The rate that drivers report for one link.
pub fn nvlink_signalling_bytes_per_second(version: NvlinkVersion) -> Option<u64> {
    nvlink(version)?.signalling_bytes_per_second
}

fn nvlink(version: NvlinkVersion) -> Option<&'static Nvlink> {
    figures::NVLINK.iter().find(|link| link.version == version)
}

/// The nominal rate of one link of a gfx target. Some drivers report MI200's rate on MI300.
pub fn xgmi_bytes_per_second(architecture: &str) -> Option<u64> {
    let link = figures::XGMI
        .iter()
        .find(|link| link.gfx_targets.contains(&architecture))?;
    Some(link.bytes_per_second)
}

/// The data rate of a port whose rate sysfs spells `400 Gb/sec (4X NDR)`.
pub fn nic_bytes_per_second(rate: &str, link_layer: &str) -> Option<u64> {
    let coding = match link_layer {
        "InfiniBand" => infiniband_coding(rate),
        _ => Coding::NONE,
    };
    let payload_gigabits = number_before("Gb/s", rate)? * coding.payload_share();
    let bytes_per_second = (payload_gigabits * GIGABIT as f64).round() as u64;
    (bytes_per_second > 0).then_some(bytes_per_second)
}

/// Up to FDR, InfiniBand's figure includes the line code.
fn infiniband_coding(rate: &str) -> Coding {
    let generation = rate.trim_end_matches(')').rsplit(' ').next();
    match generation {
        Some("SDR" | "DDR" | "QDR") => Coding::EIGHT_IN_TEN,
        Some("FDR") => Coding::FDR,
        _ => Coding::NONE,
    }
}

fn number_before(unit: &str, text: &str) -> Option<f64> {
    let (number, _) = text.split_once(unit)?;
    number.trim().parse().ok()
}

#[cfg(test)]
mod tests {
    use super::figures::{GB, MB};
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
