//! PCI addresses, which NVML, sysfs and people each spell in their own way.

use std::{fmt, str::FromStr};

const DEVICES_PER_BUS: u8 = 32;
const FUNCTIONS_PER_DEVICE: u8 = 8;

/// The address of a PCI function, such as `0000:3b:00.0`.
///
/// It is parsed in upper or lower case, with a domain of any width or with none. It is displayed
/// as sysfs spells it, and ordered as the bus is enumerated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PciAddress {
    /// The domain, which is also called the segment. Some need more than 16 bits.
    pub domain: u32,
    /// The bus within the domain.
    pub bus: u8,
    /// The device on the bus, from 0 to 31.
    pub device: u8,
    /// The function of the device, from 0 to 7.
    pub function: u8,
}

/// The text is not a [`PciAddress`].
#[derive(Debug, thiserror::Error)]
#[error("not a PCI address such as 0000:3b:00.0")]
pub struct InvalidPciAddress;

impl PciAddress {
    /// Function 0 of a device. Numbers that no bus has, which drivers give for a hidden peer, make
    /// it `None`.
    pub fn new(domain: u32, bus: u32, device: u32) -> Option<Self> {
        let address = Self {
            domain,
            bus: bus.try_into().ok()?,
            device: device.try_into().ok()?,
            function: 0,
        };
        (address.device < DEVICES_PER_BUS).then_some(address)
    }

    /// Whether the two differ in nothing but their function.
    pub fn same_device(self, other: Self) -> bool {
        self.domain == other.domain && self.bus == other.bus && self.device == other.device
    }

    fn parse(text: &str) -> Option<Self> {
        let (slot, function) = text.split_once('.')?;
        let mut parts = slot.rsplitn(3, ':');
        let device = hexadecimal(parts.next()?)?;
        let bus = hexadecimal(parts.next()?)?;
        let domain = hexadecimal(parts.next().unwrap_or("0"))?;
        let mut address = Self::new(domain, bus, device)?;
        address.function = function.parse().ok()?;
        (address.function < FUNCTIONS_PER_DEVICE).then_some(address)
    }
}

fn hexadecimal(digits: &str) -> Option<u32> {
    u32::from_str_radix(digits, 16).ok()
}

impl FromStr for PciAddress {
    type Err = InvalidPciAddress;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::parse(text).ok_or(InvalidPciAddress)
    }
}

impl fmt::Display for PciAddress {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self {
            domain,
            bus,
            device,
            function,
        } = self;
        write!(out, "{domain:04x}:{bus:02x}:{device:02x}.{function}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_becomes_the_sysfs_one() {
        for (text, expected) in [
            ("00000000:3B:00.0", "0000:3b:00.0"),
            ("3b:00.1", "0000:3b:00.1"),
            ("10000:00:04.0", "10000:00:04.0"),
        ] {
            assert_eq!(text.parse::<PciAddress>().unwrap().to_string(), expected);
        }
    }

    #[test]
    fn a_hidden_peer_is_no_address() {
        for text in ["FFFFFFFF:FF:FF.0", "", "3", "0:0:0:0.0", "0000:3b:00.8"] {
            assert!(text.parse::<PciAddress>().is_err(), "{text}");
        }
    }
}
