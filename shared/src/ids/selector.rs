//! Naming a GPU by index, UUID or PCI address.

use std::{fmt, str::FromStr};

use gputopo_proto::v1::Device;

use crate::ids::pci_address::PciAddress;
use crate::text::printable;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum GpuSelector {
    Index(u32),
    PciAddress(PciAddress),
    /// In lower case, and without `GPU-` or `MIG-`.
    Uuid(String),
}

#[derive(Debug, thiserror::Error)]
#[error("`{}` is no GPU index, UUID or PCI address", printable(.0))]
pub struct InvalidSelector(String);

fn bare_uuid(uuid: &str) -> &str {
    match uuid.split_at_checked(4) {
        Some((prefix, rest))
            if ["GPU-", "MIG-"]
                .iter()
                .any(|known| known.eq_ignore_ascii_case(prefix)) =>
        {
            rest
        }
        _ => uuid,
    }
}

impl GpuSelector {
    /// Names between commas or spaces, where `0-3` stands for four indexes.
    pub fn parse_list(list: &str) -> Result<Vec<Self>, InvalidSelector> {
        let mut selectors = Vec::new();
        for name in list.split([',', ' ', '\t']).filter(|name| !name.is_empty()) {
            let range = name
                .split_once('-')
                .and_then(|(first, last)| first.parse::<u8>().ok().zip(last.parse::<u8>().ok()));
            match range.filter(|(first, last)| first <= last) {
                Some((first, last)) => {
                    selectors.extend((first..=last).map(|index| Self::Index(index.into())))
                }
                None => selectors.push(name.parse()?),
            }
        }
        if selectors.is_empty() {
            Err(InvalidSelector(list.into()))
        } else {
            Ok(selectors)
        }
    }

    pub fn matches_ids(&self, index: u32, uuid: &str, pci_address: &str) -> bool {
        match self {
            Self::Index(wanted) => *wanted == index,
            Self::PciAddress(wanted) => pci_address.parse().is_ok_and(|address| *wanted == address),
            Self::Uuid(wanted) => wanted.eq_ignore_ascii_case(bare_uuid(uuid)),
        }
    }

    /// A partition's UUID names the GPU that holds it.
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
        let uuid = bare_uuid(name);
        let is_hex = uuid
            .bytes()
            .all(|byte| byte.is_ascii_hexdigit() || byte == b'-');
        if let Ok(address) = name.parse() {
            Ok(Self::PciAddress(address))
        } else if (is_hex && uuid.len() >= 16) || (uuid != name && !uuid.is_empty()) {
            Ok(Self::Uuid(uuid.to_ascii_lowercase()))
        } else {
            let index = name
                .trim_start_matches("gpu")
                .trim_start_matches("GPU")
                .parse();
            index
                .map(Self::Index)
                .map_err(|_| InvalidSelector(text.into()))
        }
    }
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
