//! The binary `gpu_metrics` table, versions 1.3 to 1.9. Formats 2 and 3 belong to APUs.

use std::collections::HashMap;
use std::path::Path;

use gputopo_proto::v1::Cause;

use crate::sources::bytes::{u16_at, u32_at, u64_at};
use crate::sources::notes::Notes;
use crate::sources::sysfs;

/// The values are the attribute ids of version 1.9.
#[derive(Clone, Copy)]
pub enum Metric {
    HotspotCelsius = 0,
    MemoryCelsius = 1,
    Watts = 3,
    GpuPercent = 4,
    MemoryPercent = 5,
    /// In units of 2^-16 J.
    Energy = 7,
    /// The firmware's cycles in all, then those spent throttled for each reason.
    Cycles = 9,
    ProchotCycles = 10,
    PowerLimitCycles = 11,
    SocketHotCycles = 12,
    RegulatorHotCycles = 13,
    MemoryHotCycles = 14,
    XgmiLanes = 18,
    XgmiGigabitsPerLane = 19,
    PcieMegabitsPerSecond = 23,
    PcieReplays = 25,
    XgmiReadKilobytes = 29,
    XgmiWrittenKilobytes = 30,
    XgmiStatus = 31,
    /// These two are only in version 1.3, and past any 10-bit id.
    ThrottleBits = 1024,
    EdgeCelsius = 1025,
}

pub const XGMI_PORTS: usize = 8;
/// Tables before 1.8 list the ports in the chip's own order. This is each one's number outside.
const EXTERNAL_PORTS: [usize; XGMI_PORTS] = [0, 3, 1, 2, 7, 6, 4, 5];

/// Metric, bytes in a value, values, and offset in versions 1.3 to 1.8, where 0 means absent.
const FIXED_LAYOUTS: [(Metric, usize, usize, [usize; 6]); 21] = {
    use Metric::*;
    [
        (EdgeCelsius, 2, 1, [4, 0, 0, 0, 0, 0]),
        (HotspotCelsius, 2, 1, [6, 4, 4, 4, 4, 4]),
        (MemoryCelsius, 2, 1, [8, 6, 6, 6, 6, 6]),
        (Watts, 2, 1, [22, 10, 10, 10, 10, 10]),
        (GpuPercent, 2, 1, [16, 12, 12, 12, 12, 12]),
        (MemoryPercent, 2, 1, [18, 14, 14, 14, 14, 14]),
        (Energy, 8, 1, [24, 24, 88, 16, 24, 24]),
        (ThrottleBits, 8, 1, [112, 0, 0, 0, 0, 0]),
        (Cycles, 4, 1, [0, 0, 0, 32, 40, 40]),
        (ProchotCycles, 4, 1, [0, 0, 0, 36, 44, 44]),
        (PowerLimitCycles, 4, 1, [0, 0, 0, 40, 48, 48]),
        (SocketHotCycles, 4, 1, [0, 0, 0, 44, 52, 52]),
        (RegulatorHotCycles, 4, 1, [0, 0, 0, 48, 56, 56]),
        (MemoryHotCycles, 4, 1, [0, 0, 0, 52, 60, 60]),
        (XgmiLanes, 2, 1, [0, 52, 116, 64, 72, 72]),
        (XgmiGigabitsPerLane, 2, 1, [0, 54, 118, 66, 74, 74]),
        (PcieMegabitsPerSecond, 8, 1, [0, 72, 136, 88, 96, 96]),
        (PcieReplays, 8, 1, [0, 88, 152, 104, 112, 112]),
        (
            XgmiReadKilobytes,
            8,
            XGMI_PORTS,
            [0, 104, 176, 128, 136, 136],
        ),
        (
            XgmiWrittenKilobytes,
            8,
            XGMI_PORTS,
            [0, 168, 240, 192, 200, 200],
        ),
        (XgmiStatus, 2, XGMI_PORTS, [0, 0, 0, 0, 264, 264]),
    ]
};

/// Values by attribute id. One that the table marks as unavailable is `None`.
#[derive(Clone, Default)]
pub struct Metrics(HashMap<u64, Vec<Option<u64>>>);

/// `None` when the file is absent, refuses to be read or is damaged.
pub fn read(path: &Path, notes: &mut Notes) -> Option<Metrics> {
    let metrics = parse(&notes.file(path, sysfs::read_bytes)?);
    if metrics.is_none() {
        notes.note(
            Cause::Malformed,
            format!("{}: the table is cut short or damaged", path.display()),
        );
    }
    metrics
}

/// A version that we do not know gives no values: the same readings come from hwmon.
fn parse(table: &[u8]) -> Option<Metrics> {
    let mut metrics = Metrics::default();
    match (*table.get(2)?, *table.get(3)?) {
        (1, revision @ 3..=8) => {
            for (metric, width, count, offsets) in FIXED_LAYOUTS {
                if let offset @ 1.. = offsets[usize::from(revision) - 3] {
                    let mut values = values(table, offset, width, count)?;
                    if count == XGMI_PORTS && revision < 8 {
                        for (port, value) in EXTERNAL_PORTS.into_iter().zip(values.clone()) {
                            values[port] = value;
                        }
                    }
                    metrics.0.insert(metric as u64, values);
                }
            }
        }
        (1, 9) => {
            let mut offset = 8;
            for _ in 0..u32_at(table, 4)? {
                let tag = u64_at(table, offset)?;
                let (count, id, value_type) =
                    (tag as usize & 0x3ff, tag >> 10 & 0x3ff, tag >> 20 & 0xf);
                let width = *[1, 2, 4, 8].get(value_type as usize / 2)?;
                metrics
                    .0
                    .insert(id, values(table, offset + 8, width, count)?);
                offset += 8 + width * count;
            }
        }
        _ => {}
    }
    Some(metrics)
}

fn values(table: &[u8], offset: usize, width: usize, count: usize) -> Option<Vec<Option<u64>>> {
    let all_ones = u64::MAX >> (64 - 8 * width);
    let value = |position: usize| {
        let offset = offset + position * width;
        let value = match width {
            1 => u64::from(*table.get(offset)?),
            2 => u16_at(table, offset)?.into(),
            4 => u32_at(table, offset)?.into(),
            _ => u64_at(table, offset)?,
        };
        Some((value != all_ones).then_some(value))
    };
    (0..count).map(value).collect()
}

impl Metrics {
    pub fn get(&self, metric: Metric) -> Option<u64> {
        *self.values(metric).first()?
    }

    fn values(&self, metric: Metric) -> &[Option<u64>] {
        self.0.get(&(metric as u64)).map_or(&[], Vec::as_slice)
    }

    /// For a reading that the newest chips give for each of their dies.
    pub fn sum(&self, metric: Metric) -> Option<u64> {
        self.values(metric)
            .iter()
            .flatten()
            .copied()
            .reduce(u64::saturating_add)
    }

    /// `None` also where the table has one total for all ports, as on the newest chips.
    pub fn of_port(&self, metric: Metric, port: u32) -> Option<u64> {
        let values = self.values(metric);
        *values.get(port as usize).filter(|_| values.len() > 1)?
    }

    pub fn xgmi_bytes_per_second(&self) -> Option<u64> {
        let gigabits = self
            .get(Metric::XgmiLanes)?
            .checked_mul(self.get(Metric::XgmiGigabitsPerLane)?)?;
        gigabits
            .checked_mul(1_000_000_000 / 8)
            .filter(|rate| *rate > 0)
    }

    /// `None` for a disabled port, and in a virtual function.
    pub fn xgmi_port_is_up(&self, port: u32) -> Option<bool> {
        self.of_port(Metric::XgmiStatus, port)
            .filter(|status| *status <= 1)
            .map(|status| status == 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn self_describing_table() -> Vec<u8> {
        let mut table = vec![0, 0, 1, 9, 4, 0, 0, 0];
        let mut record = |id: u64, value_type: u64, width: usize, values: &[u64]| {
            table.extend(
                (7 << 24 | value_type << 20 | id << 10 | values.len() as u64).to_ne_bytes(),
            );
            table.extend(
                values
                    .iter()
                    .flat_map(|value| value.to_le_bytes()[..width].to_vec()),
            );
        };
        record(500, 0, 1, &[1, 2, 3]);
        record(18, 2, 2, &[16]);
        record(19, 2, 2, &[32]);
        record(31, 2, 2, &[0xffff, 1, 0, 2]);
        table
    }

    #[test]
    fn version_1_9_is_read_by_its_tags() {
        let metrics = parse(&self_describing_table()).unwrap();
        assert_eq!(metrics.xgmi_bytes_per_second(), Some(64_000_000_000));
        assert_eq!(
            [0, 1, 2, 3, 4].map(|port| metrics.xgmi_port_is_up(port)),
            [None, Some(true), Some(false), None, None]
        );
    }

    #[test]
    fn older_tables_list_ports_in_the_chips_order() {
        let port_down = |revision| {
            let mut table = vec![0xff; 3872];
            table[2..4].copy_from_slice(&[1, revision]);
            table[266..268].fill(0);
            let metrics = parse(&table).unwrap();
            (0..8).find(|port| metrics.xgmi_port_is_up(*port) == Some(false))
        };
        assert_eq!([7, 8].map(port_down), [Some(3), Some(1)]);
    }

    #[test]
    fn a_total_is_no_ports_and_dies_add_up() {
        let metrics = Metrics(HashMap::from([
            (Metric::XgmiReadKilobytes as u64, vec![Some(7)]),
            (Metric::PcieMegabitsPerSecond as u64, vec![Some(2), Some(3)]),
        ]));
        assert_eq!(metrics.of_port(Metric::XgmiReadKilobytes, 0), None);
        assert_eq!(metrics.sum(Metric::PcieMegabitsPerSecond), Some(5));
    }

    #[test]
    fn all_ones_is_absent() {
        let mut table = vec![0xff; 3872];
        table[2..6].copy_from_slice(&[1, 8, 61, 0]);
        let metrics = parse(&table).unwrap();
        assert_eq!(
            [Metric::HotspotCelsius, Metric::Watts, Metric::Energy]
                .map(|metric| metrics.get(metric)),
            [Some(61), None, None]
        );
    }

    #[test]
    fn a_table_cut_anywhere_is_refused() {
        let table = self_describing_table();
        assert!((0..table.len()).all(|length| parse(&table[..length]).is_none()));
    }
}
