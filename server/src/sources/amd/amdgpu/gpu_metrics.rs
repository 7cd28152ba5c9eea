//! The binary `gpu_metrics` table, versions 1.3 to 1.9. Formats 2 and 3 belong to APUs.
//!
//! Up to version 1.8 the table is a C struct. From 1.9 on it is a list of tagged attributes.

use std::collections::HashMap;
use std::path::Path;

use gputopo_proto::v1::Cause;

use crate::sources::bytes::{u8_at, u16_at, u32_at, u64_at};
use crate::sources::notes::Notes;
use crate::sources::sysfs;
use crate::sources::units::GIGABIT;

/// The values are the attribute ids of version 1.9.
#[derive(Clone, Copy)]
pub enum Metric {
    HotspotCelsius = 0,
    MemoryCelsius = 1,
    Watts = 3,
    GpuPercent = 4,
    MemoryPercent = 5,
    /// It counts in units of 2^-16 J.
    Energy = 7,
    /// This counts all the firmware's cycles. The next five count those throttled for one reason.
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
    /// These two are only in version 1.3, so they have numbers that no 10-bit id can have.
    ThrottleBits = 1024,
    EdgeCelsius = 1025,
}

pub const XGMI_PORTS: usize = 8;
/// Tables before 1.8 list the ports in the chip's own order. This is each one's number outside.
const EXTERNAL_PORTS: [usize; XGMI_PORTS] = [0, 3, 1, 2, 7, 6, 4, 5];

/// The version of a table is its format and its revision, which are one byte each.
const FORMAT_OFFSET: usize = 2;
const REVISION_OFFSET: usize = 3;
const DISCRETE_GPU_FORMAT: u8 = 1;
const FIRST_STRUCT_REVISION: u8 = 3;
const FIRST_REVISION_WITH_EXTERNAL_PORTS: u8 = 8;
const LAST_STRUCT_REVISION: u8 = 8;
const TAGGED_REVISION: u8 = 9;

/// The size of one value, in bytes.
#[derive(Clone, Copy)]
enum Width {
    U8 = 1,
    U16 = 2,
    U32 = 4,
    U64 = 8,
}

/// Where a metric is in the struct.
struct Field {
    metric: Metric,
    width: Width,
    value_count: usize,
    /// Its offset in each of the versions 1.3 to 1.8.
    offsets: [usize; 6],
}

/// The offset of a field in a version that lacks it.
const ABSENT: usize = 0;

#[rustfmt::skip]
const FIELDS: [Field; 21] = [
    //                                                        1.3  1.4  1.5  1.6  1.7  1.8
    Field::single(Metric::EdgeCelsius,           Width::U16, [  4,   0,   0,   0,   0,   0]),
    Field::single(Metric::HotspotCelsius,        Width::U16, [  6,   4,   4,   4,   4,   4]),
    Field::single(Metric::MemoryCelsius,         Width::U16, [  8,   6,   6,   6,   6,   6]),
    Field::single(Metric::Watts,                 Width::U16, [ 22,  10,  10,  10,  10,  10]),
    Field::single(Metric::GpuPercent,            Width::U16, [ 16,  12,  12,  12,  12,  12]),
    Field::single(Metric::MemoryPercent,         Width::U16, [ 18,  14,  14,  14,  14,  14]),
    Field::single(Metric::Energy,                Width::U64, [ 24,  24,  88,  16,  24,  24]),
    Field::single(Metric::ThrottleBits,          Width::U64, [112,   0,   0,   0,   0,   0]),
    Field::single(Metric::Cycles,                Width::U32, [  0,   0,   0,  32,  40,  40]),
    Field::single(Metric::ProchotCycles,         Width::U32, [  0,   0,   0,  36,  44,  44]),
    Field::single(Metric::PowerLimitCycles,      Width::U32, [  0,   0,   0,  40,  48,  48]),
    Field::single(Metric::SocketHotCycles,       Width::U32, [  0,   0,   0,  44,  52,  52]),
    Field::single(Metric::RegulatorHotCycles,    Width::U32, [  0,   0,   0,  48,  56,  56]),
    Field::single(Metric::MemoryHotCycles,       Width::U32, [  0,   0,   0,  52,  60,  60]),
    Field::single(Metric::XgmiLanes,             Width::U16, [  0,  52, 116,  64,  72,  72]),
    Field::single(Metric::XgmiGigabitsPerLane,   Width::U16, [  0,  54, 118,  66,  74,  74]),
    Field::single(Metric::PcieMegabitsPerSecond, Width::U64, [  0,  72, 136,  88,  96,  96]),
    Field::single(Metric::PcieReplays,           Width::U64, [  0,  88, 152, 104, 112, 112]),
    Field::by_port(Metric::XgmiReadKilobytes,    Width::U64, [  0, 104, 176, 128, 136, 136]),
    Field::by_port(Metric::XgmiWrittenKilobytes, Width::U64, [  0, 168, 240, 192, 200, 200]),
    Field::by_port(Metric::XgmiStatus,           Width::U16, [  0,   0,   0,   0, 264, 264]),
];

impl Field {
    const fn single(metric: Metric, width: Width, offsets: [usize; 6]) -> Self {
        Self {
            metric,
            width,
            value_count: 1,
            offsets,
        }
    }

    const fn by_port(metric: Metric, width: Width, offsets: [usize; 6]) -> Self {
        Self {
            value_count: XGMI_PORTS,
            ..Self::single(metric, width, offsets)
        }
    }
}

/// The eight bytes that come before an attribute's values in a tagged table.
struct Tag {
    id: u64,
    width: Width,
    value_count: usize,
}

impl Tag {
    const BYTES: usize = 8;

    /// From its lowest bit up, a tag has the count, the id, and the type of the values.
    fn parse(bits: u64) -> Option<Self> {
        const TEN_BITS: u64 = 0x3ff;
        const FOUR_BITS: u64 = 0xf;
        const ID_SHIFT: u32 = 10;
        const TYPE_SHIFT: u32 = 20;
        // The types come in pairs of one width, unsigned and signed.
        let width = match bits >> TYPE_SHIFT & FOUR_BITS {
            0 | 1 => Width::U8,
            2 | 3 => Width::U16,
            4 | 5 => Width::U32,
            6 | 7 => Width::U64,
            _ => return None,
        };
        Some(Self {
            id: bits >> ID_SHIFT & TEN_BITS,
            width,
            value_count: (bits & TEN_BITS) as usize,
        })
    }
}

/// The values of one metric. One that the table marks as unavailable is `None`.
type Values = Vec<Option<u64>>;

/// A table's values, by attribute id.
#[derive(Clone, Default)]
pub struct Metrics(HashMap<u64, Values>);

/// `None` when the file is absent, refuses to be read or is damaged.
pub fn read(path: &Path, notes: &mut Notes) -> Option<Metrics> {
    let table = notes.file(path, sysfs::read_bytes)?;
    let metrics = parse(&table);
    if metrics.is_none() {
        let detail = format!("{}: the table is cut short or damaged", path.display());
        notes.note(Cause::Malformed, detail);
    }
    metrics
}

fn parse(table: &[u8]) -> Option<Metrics> {
    let is_known_format = u8_at(table, FORMAT_OFFSET)? == DISCRETE_GPU_FORMAT;
    let revision = u8_at(table, REVISION_OFFSET)?;
    match revision {
        FIRST_STRUCT_REVISION..=LAST_STRUCT_REVISION if is_known_format => {
            parse_struct(table, revision)
        }
        TAGGED_REVISION if is_known_format => parse_tagged(table),
        // A version that we do not know is no failure, because the same readings come from hwmon.
        _ => Some(Metrics::default()),
    }
}

fn parse_struct(table: &[u8], revision: u8) -> Option<Metrics> {
    let mut by_id = HashMap::new();
    for field in &FIELDS {
        let offset = field.offsets[usize::from(revision - FIRST_STRUCT_REVISION)];
        if offset == ABSENT {
            continue;
        }
        let mut values = values_at(table, offset, field.width, field.value_count)?;
        if field.value_count == XGMI_PORTS && revision < FIRST_REVISION_WITH_EXTERNAL_PORTS {
            values = by_external_port(values);
        }
        by_id.insert(field.metric as u64, values);
    }
    Some(Metrics(by_id))
}

fn by_external_port(in_chip_order: Values) -> Values {
    let mut values = vec![None; XGMI_PORTS];
    for (port, value) in EXTERNAL_PORTS.into_iter().zip(in_chip_order) {
        values[port] = value;
    }
    values
}

fn parse_tagged(table: &[u8]) -> Option<Metrics> {
    const ATTRIBUTE_COUNT_OFFSET: usize = 4;
    const FIRST_TAG_OFFSET: usize = 8;
    let mut by_id = HashMap::new();
    let mut offset = FIRST_TAG_OFFSET;
    for _ in 0..u32_at(table, ATTRIBUTE_COUNT_OFFSET)? {
        let tag = Tag::parse(u64_at(table, offset)?)?;
        offset += Tag::BYTES;
        let values = values_at(table, offset, tag.width, tag.value_count)?;
        offset += tag.width as usize * tag.value_count;
        by_id.insert(tag.id, values);
    }
    Some(Metrics(by_id))
}

/// `None` if the table ends too soon.
fn values_at(table: &[u8], start: usize, width: Width, count: usize) -> Option<Values> {
    let mut values = Vec::with_capacity(count);
    for position in 0..count {
        let value = width.value_at(table, start + position * width as usize)?;
        let is_available = value != width.all_ones();
        values.push(is_available.then_some(value));
    }
    Some(values)
}

impl Width {
    fn value_at(self, table: &[u8], offset: usize) -> Option<u64> {
        match self {
            Self::U8 => u8_at(table, offset).map(u64::from),
            Self::U16 => u16_at(table, offset).map(u64::from),
            Self::U32 => u32_at(table, offset).map(u64::from),
            Self::U64 => u64_at(table, offset),
        }
    }

    fn all_ones(self) -> u64 {
        u64::MAX >> (u64::BITS - u8::BITS * self as u32)
    }
}

impl Metrics {
    /// The first value of a metric, which for most is the only one.
    pub fn get(&self, metric: Metric) -> Option<u64> {
        *self.values(metric).first()?
    }

    /// The total of a reading that the newest chips give for each of their dies.
    pub fn sum(&self, metric: Metric) -> Option<u64> {
        let available = self.values(metric).iter().flatten();
        available.copied().reduce(u64::saturating_add)
    }

    /// `None` also where the table has one total for all ports, as on the newest chips.
    pub fn of_port(&self, metric: Metric, port: u32) -> Option<u64> {
        match self.values(metric) {
            [_total] => None,
            by_port => *by_port.get(port as usize)?,
        }
    }

    /// The signalling rate of one link.
    pub fn xgmi_bytes_per_second(&self) -> Option<u64> {
        let lanes = self.get(Metric::XgmiLanes)?;
        let gigabits_per_lane = self.get(Metric::XgmiGigabitsPerLane)?;
        let rate = lanes.checked_mul(gigabits_per_lane)?.checked_mul(GIGABIT)?;
        (rate > 0).then_some(rate)
    }

    /// `None` for a disabled port, and in a virtual function.
    pub fn xgmi_port_is_up(&self, port: u32) -> Option<bool> {
        const DOWN: u64 = 0;
        const UP: u64 = 1;
        match self.of_port(Metric::XgmiStatus, port)? {
            DOWN => Some(false),
            UP => Some(true),
            _ => None,
        }
    }

    fn values(&self, metric: Metric) -> &[Option<u64>] {
        self.0.get(&(metric as u64)).map_or(&[], Vec::as_slice)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A tag and its values.
    fn attribute(id: u64, value_type: u64, width: Width, values: &[u64]) -> Vec<u8> {
        let tag = 7 << 24 | value_type << 20 | id << 10 | values.len() as u64;
        let mut bytes = tag.to_ne_bytes().to_vec();
        for value in values {
            bytes.extend(&value.to_le_bytes()[..width as usize]);
        }
        bytes
    }

    fn self_describing_table() -> Vec<u8> {
        let header = vec![0, 0, 1, 9, 4, 0, 0, 0];
        [
            header,
            attribute(500, 0, Width::U8, &[1, 2, 3]),
            attribute(18, 2, Width::U16, &[16]),
            attribute(19, 2, Width::U16, &[32]),
            attribute(31, 2, Width::U16, &[0xffff, 1, 0, 2]),
        ]
        .concat()
    }

    /// The port that is down, in a table whose second status says so.
    fn port_down(revision: u8) -> Option<u32> {
        let mut table = vec![0xff; 3872];
        table[2..4].copy_from_slice(&[1, revision]);
        table[266..268].fill(0);
        let metrics = parse(&table).unwrap();
        (0..8).find(|port| metrics.xgmi_port_is_up(*port) == Some(false))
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
        assert_eq!([7, 8].map(port_down), [Some(3), Some(1)]);
    }

    #[test]
    fn a_total_belongs_to_no_port_and_dies_add_up() {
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
