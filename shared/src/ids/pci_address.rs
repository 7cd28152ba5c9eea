//! PCI addresses, which NVML, sysfs and people each spell in their own way.

use std::{fmt, str::FromStr};

/// Ordered as the bus is enumerated. Displays as sysfs spells it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PciAddress {
    pub domain: u32,
    pub bus: u8,
    pub device: u8,
    pub function: u8,
}

#[derive(Debug, thiserror::Error)]
#[error("not a PCI address such as 0000:3b:00.0")]
pub struct InvalidPciAddress;

impl PciAddress {
    /// Function 0 of a device, or `None` for numbers that no bus has, as drivers give for a hidden
    /// peer.
    pub fn new(domain: u32, bus: u32, device: u32) -> Option<Self> {
        let device = u8::try_from(device).ok().filter(|device| *device < 32)?;
        Some(Self {
            domain,
            bus: bus.try_into().ok()?,
            device,
            function: 0,
        })
    }

    pub fn same_device(self, other: Self) -> bool {
        Self {
            function: other.function,
            ..self
        } == other
    }
}

impl FromStr for PciAddress {
    type Err = InvalidPciAddress;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let hex = |digits| u32::from_str_radix(digits, 16).ok();
            let (slot, function) = text.split_once('.')?;
            let mut parts = slot.rsplitn(3, ':');
            let (device, bus) = (hex(parts.next()?)?, hex(parts.next()?)?);
            let domain = parts.next().map_or(Some(0), hex)?;
            let function = function.parse().ok().filter(|function| *function < 8)?;
            Some(Self {
                function,
                ..Self::new(domain, bus, device)?
            })
        };
        parse().ok_or(InvalidPciAddress)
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
