//! A `<cpu>` element, and the tree of `<pci>` elements below it.

use gputopo_proto::v1::{Device, Nic, Node, NumaNode, PcieLink, PciePath, PcieSwitch, Vendor};
use gputopo_shared::ids::id_set::IdSet;
use gputopo_shared::ids::pci_address::PciAddress;
use gputopo_shared::topology::{interconnect, pcie};

use super::element::{Element, attribute, children, decimal, hex, line_of};
use super::{gpu, nic};
use crate::input::{InputError, invalid};

const NVIDIA_VENDOR_ID: u32 = 0x10de;
const AMD_VENDOR_ID: u32 = 0x1002;

/// A PCI class code has its base class in the highest of its three bytes.
const BASE_CLASS_SHIFT: u32 = 16;
const NETWORK_CLASS: u32 = 0x02;
const DISPLAY_CLASS: u32 = 0x03;
const ACCELERATOR_CLASS: u32 = 0x12;

const MAX_PCIE_LANES: u32 = 32;

/// Adds the NUMA node that a `<cpu>` stands for, and all the devices below it.
pub(super) fn add_cpu(element: Element, node: &mut Node) -> Result<(), InputError> {
    let cpu = Cpu::read(element)?;
    let host = node.host.get_or_insert_default();
    if let Some(id) = cpu.numa_node {
        let cpus = cpu.affinity.clone();
        host.numa_nodes.push(NumaNode { id, cpus });
    }
    for pci in children(element, "pci") {
        add_pci(pci, &cpu, PciePath::default(), node)?;
    }
    let card_off_the_tree = Nic {
        numa_node: cpu.numa_node,
        ..Nic::default()
    };
    nic::add_all(element, &card_off_the_tree, &mut node.nics)
}

/// Adds what a `<pci>` stands for. `path` is the way from the CPU to its parent.
fn add_pci(
    element: Element,
    cpu: &Cpu,
    mut path: PciePath,
    node: &mut Node,
) -> Result<(), InputError> {
    let pci = Pci::read(element)?;
    if path.root_complex.is_empty() {
        path.root_complex.clone_from(&pci.address);
    }
    if pci.is_gpu() {
        node.devices.push(pci.into_gpu(cpu, path)?);
    } else if pci.is_nic() {
        let card = pci.into_card(cpu, path);
        // A hint file shows where a NIC is, but not what it is called.
        if nic::nets_in(element).next().is_none() {
            node.nics.push(card);
        } else {
            nic::add_all(element, &card, &mut node.nics)?;
        }
    } else {
        path.switches.push(pci.into_switch());
        for below in children(element, "pci") {
            add_pci(below, cpu, path.clone(), node)?;
        }
    }
    Ok(())
}

/// What a `<cpu>` says of itself.
struct Cpu {
    numa_node: Option<u32>,
    /// Its logical CPUs, as a list such as `0-47`.
    affinity: String,
}

impl Cpu {
    fn read(element: Element) -> Result<Self, InputError> {
        let numa_node = decimal(element, "numaid")?;
        let affinity = attribute(element, "affinity", IdSet::from_hex_mask)?;
        Ok(Self {
            numa_node,
            affinity: affinity.unwrap_or_default().to_string(),
        })
    }
}

/// What a `<pci>` says of itself.
struct Pci<'a> {
    element: Element<'a>,
    address: String,
    uplink: Option<PcieLink>,
    base_class: Option<u32>,
    vendor_id: Option<u32>,
    device_id: Option<u32>,
}

impl<'a> Pci<'a> {
    fn read(element: Element<'a>) -> Result<Self, InputError> {
        let address = attribute(element, "busid", |text| text.parse::<PciAddress>().ok())?;
        let Some(address) = address else {
            return invalid!("line {}: <pci> has no busid", line_of(element));
        };
        Ok(Self {
            element,
            address: address.to_string(),
            uplink: read_uplink(element)?,
            base_class: hex(element, "class")?.map(|class| class >> BASE_CLASS_SHIFT),
            vendor_id: hex(element, "vendor")?,
            device_id: hex(element, "device")?,
        })
    }

    fn is_gpu(&self) -> bool {
        matches!(self.base_class, Some(DISPLAY_CLASS | ACCELERATOR_CLASS))
            || children(self.element, "gpu").next().is_some()
    }

    fn is_nic(&self) -> bool {
        self.base_class == Some(NETWORK_CLASS) || children(self.element, "nic").next().is_some()
    }

    fn gpu_vendor(&self) -> Option<Vendor> {
        match self.vendor_id? {
            NVIDIA_VENDOR_ID => Some(Vendor::Nvidia),
            AMD_VENDOR_ID => Some(Vendor::Amd),
            _ => None,
        }
    }

    fn into_gpu(self, cpu: &Cpu, mut path: PciePath) -> Result<Device, InputError> {
        let vendor = self.gpu_vendor();
        let described = match children(self.element, "gpu").next() {
            Some(element) => gpu::read(element, vendor)?,
            None => gpu::undescribed(),
        };
        path.link = self.uplink;
        Ok(Device {
            vendor: vendor.unwrap_or(described.vendor()).into(),
            pci_address: self.address,
            pci_device_id: self.device_id,
            pcie: Some(path),
            numa_affinity: cpu.numa_node.map(|id| id.to_string()).unwrap_or_default(),
            cpu_affinity: cpu.affinity.clone(),
            ..described
        })
    }

    /// A NIC with no ports, which is named after its address.
    fn into_card(self, cpu: &Cpu, mut path: PciePath) -> Nic {
        path.link = self.uplink;
        Nic {
            name: self.address.clone(),
            pci_address: self.address,
            numa_node: cpu.numa_node,
            pcie: Some(path),
            ..Nic::default()
        }
    }

    fn into_switch(self) -> PcieSwitch {
        let vendor_id = self.vendor_id.unwrap_or_default();
        let device_id = self.device_id.unwrap_or_default();
        PcieSwitch {
            pci_address: self.address,
            uplink: self.uplink,
            acs_redirect: None,
            on_package: pcie::is_on_package_switch(vendor_id, device_id),
        }
    }
}

/// NCCL records the most that a link can do, and not how it has trained.
fn read_uplink(pci: Element) -> Result<Option<PcieLink>, InputError> {
    let link = PcieLink {
        max_generation: pci
            .attribute("link_speed")
            .and_then(interconnect::pcie_generation),
        width: decimal(pci, "link_width")?.filter(|lanes| (1..=MAX_PCIE_LANES).contains(lanes)),
        ..PcieLink::default()
    };
    Ok((link != PcieLink::default()).then_some(link))
}
