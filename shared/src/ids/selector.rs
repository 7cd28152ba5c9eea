//! Naming a GPU by index, UUID or PCI address.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use gputopo_proto::v1::Device;

use crate::ids::pci_address::PciAddress;
use crate::text::printable;

const UUID_PREFIXES: [&str; 2] = ["GPU-", "MIG-"];

/// The length of an AMD GPU's id. Anything shorter counts as a UUID only behind a prefix.
const SHORTEST_BARE_UUID: usize = 16;

/// One way to name a GPU of a node.
///
/// It is parsed from an index (`3` or `gpu3`), a PCI address (`0000:3b:00.0`), or a UUID with or
/// without its `GPU-` or `MIG-`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum GpuSelector {
    /// The GPU with this `Device::index`.
    Index(u32),
    /// The GPU at this address.
    PciAddress(PciAddress),
    /// The GPU that has this UUID, or that holds the partition which has it. The UUID is in lower
    /// case, and without `GPU-` or `MIG-`.
    Uuid(String),
}

/// The text is not a [`GpuSelector`]. The message quotes it.
#[derive(Debug, thiserror::Error)]
#[error("`{}` is no GPU index, UUID or PCI address", printable(.0))]
pub struct InvalidSelector(String);

impl GpuSelector {
    /// Parses names between commas or spaces, where `0-3` stands for four indexes.
    ///
    /// # Errors
    ///
    /// One of the names is no selector, or there is no name at all.
    pub fn parse_list(list: &str) -> Result<Vec<Self>, InvalidSelector> {
        let mut selectors = Vec::new();
        for name in list.split([',', ' ', '\t']).filter(|name| !name.is_empty()) {
            match index_range(name) {
                Some(indexes) => selectors.extend(indexes.map(Self::Index)),
                None => selectors.push(name.parse()?),
            }
        }
        if selectors.is_empty() {
            return Err(InvalidSelector(list.into()));
        }
        Ok(selectors)
    }

    /// Whether this names the GPU with these ids. Use [`Self::matches`] where there is a whole
    /// [`Device`], because that knows its partitions too.
    pub fn matches_ids(&self, index: u32, uuid: &str, pci_address: &str) -> bool {
        match self {
            Self::Index(wanted) => *wanted == index,
            Self::PciAddress(wanted) => pci_address.parse().is_ok_and(|address| *wanted == address),
            Self::Uuid(wanted) => {
                wanted.eq_ignore_ascii_case(strip_uuid_prefix(uuid).unwrap_or(uuid))
            }
        }
    }

    /// Whether this names `device`. A partition's UUID names the GPU that holds it.
    pub fn matches(&self, device: &Device) -> bool {
        let uuids = device.partitions.iter().map(|partition| &partition.uuid);
        uuids
            .chain([&device.uuid])
            .any(|uuid| self.matches_ids(device.index, uuid, &device.pci_address))
    }
}

impl FromStr for GpuSelector {
    type Err = InvalidSelector;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let name = text.trim();
        if let Ok(address) = name.parse() {
            return Ok(Self::PciAddress(address));
        }
        if let Some(uuid) = as_bare_uuid(name) {
            return Ok(Self::Uuid(uuid.to_ascii_lowercase()));
        }
        let digits = name.trim_start_matches("gpu").trim_start_matches("GPU");
        let index = digits.parse().map_err(|_| InvalidSelector(text.into()))?;
        Ok(Self::Index(index))
    }
}

/// Reads `0-3`. Each end must fit in a byte, so that no range is huge.
fn index_range(name: &str) -> Option<RangeInclusive<u32>> {
    let (first, last) = name.split_once('-')?;
    let first: u8 = first.parse().ok()?;
    let last: u8 = last.parse().ok()?;
    (first <= last).then(|| first.into()..=last.into())
}

fn strip_uuid_prefix(uuid: &str) -> Option<&str> {
    UUID_PREFIXES.iter().find_map(|prefix| {
        let (start, rest) = uuid.split_at_checked(prefix.len())?;
        start.eq_ignore_ascii_case(prefix).then_some(rest)
    })
}

/// `name` without any prefix, if it looks like a UUID.
fn as_bare_uuid(name: &str) -> Option<&str> {
    if let Some(uuid) = strip_uuid_prefix(name) {
        return (!uuid.is_empty()).then_some(uuid);
    }
    let is_hexadecimal = name
        .bytes()
        .all(|byte| byte.is_ascii_hexdigit() || byte == b'-');
    (is_hexadecimal && name.len() >= SHORTEST_BARE_UUID).then_some(name)
}

impl fmt::Display for GpuSelector {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Index(index) => index.fmt(out),
            Self::PciAddress(address) => address.fmt(out),
            Self::Uuid(uuid) => write!(out, "GPU-{uuid}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_of_a_gpu_finds_it() {
        let device = Device {
            index: 3,
            uuid: "GPU-93bb3629c01aea1c".into(),
            pci_address: "0000:3b:00.0".into(),
            ..Device::default()
        };
        let finds = |name: &str| name.parse::<GpuSelector>().unwrap().matches(&device);
        for name in [
            "3",
            "gpu3",
            "GPU-93BB3629C01AEA1C",
            "93bb3629c01aea1c",
            "00000000:3B:00.0",
            "3b:00.0",
        ] {
            assert!(finds(name), "{name}");
        }
        for name in ["4", "GPU-93bb", "0001:3b:00.0"] {
            assert!(!finds(name), "{name}");
        }
        for name in ["", "GPU-", "first", "-1"] {
            assert!(name.parse::<GpuSelector>().is_err(), "{name}");
        }
    }
}
