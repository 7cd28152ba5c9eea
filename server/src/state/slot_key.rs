//! The order of a node's GPU slots.

use gputopo_shared::ids::pci_address::PciAddress;

/// Slots sort by PCI address. A GPU whose address is unknown sorts after the driver's GPU before it,
/// because drivers count in PCI order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct SlotKey {
    /// The GPU's own address, or with `unaddressed_unit` the nearest known one before it.
    address: Option<PciAddress>,
    unaddressed_unit: Option<u32>,
}

impl SlotKey {
    /// The slot at an address as `Device.pci_address` spells it.
    pub fn at(address: &str) -> Option<Self> {
        Some(Self {
            address: Some(address.parse().ok()?),
            unaddressed_unit: None,
        })
    }

    /// The slot of a unit that has no address, and that comes after `before`.
    pub fn after(before: Option<Self>, unit: u32) -> Self {
        Self {
            address: before.and_then(|before| before.address),
            unaddressed_unit: Some(unit),
        }
    }
}
