//! Finds the AMD GPUs, and where each one shows in sysfs.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gputopo_proto::v1::Aspect;
use gputopo_shared::ids::pci_address::PciAddress;

use super::kfd;
use crate::sources::host::pci;
use crate::sources::notes::Notes;
use crate::sources::sysfs;

/// The PCI directory of each GPU, by address.
pub type Directories = BTreeMap<PciAddress, PathBuf>;

/// One physical GPU.
#[derive(Clone)]
pub struct Gpu {
    pub address: PciAddress,
    /// Its PCI directory, which need not exist if only KFD lists the GPU.
    pub directory: PathBuf,
    pub device_id: Option<u32>,
    pub sysfs_root: PathBuf,
    pub kfd: Arc<kfd::Topology>,
}

impl Gpu {
    /// All the GPUs that have a card or a KFD node, in PCI order.
    pub fn all(sysfs_root: &Path, cards: &Directories, kfd: &Arc<kfd::Topology>) -> Vec<Self> {
        let pci_devices = pci::devices_directory(sysfs_root);
        let mut directories = cards.clone();
        for node in &kfd.gpu_nodes {
            directories
                .entry(node.address)
                .or_insert_with(|| pci_devices.join(node.address.to_string()));
        }
        let gpus = directories.into_iter().map(|(address, directory)| Self {
            address,
            device_id: read_device_id(&directory, kfd.nodes_at(address).next()),
            directory,
            sysfs_root: sysfs_root.to_owned(),
            kfd: kfd.clone(),
        });
        gpus.collect()
    }

    /// The path of a file in its PCI directory.
    pub fn file(&self, name: &str) -> PathBuf {
        self.directory.join(name)
    }

    /// A whole GPU has one node, and a partitioned GPU has one for each partition.
    pub fn kfd_nodes(&self) -> impl Iterator<Item = &kfd::Node> {
        self.kfd.nodes_at(self.address)
    }

    /// The node of the whole GPU, or of its first partition.
    pub fn first_kfd_node(&self) -> Option<&kfd::Node> {
        self.kfd_nodes().next()
    }

    /// The node of the whole GPU. `None` if it is partitioned.
    pub fn only_kfd_node(&self) -> Option<&kfd::Node> {
        match self.kfd_nodes().count() {
            1 => self.first_kfd_node(),
            _ => None,
        }
    }

    pub fn is_in_kfd(&self) -> bool {
        self.first_kfd_node().is_some()
    }

    /// Whether KFD leaves this GPU out though it hides nothing. KFD does not take every model, so
    /// only a node for another GPU of the same model shows that this one should have a node too.
    pub fn is_missing_from_kfd(&self, all: &[Self]) -> bool {
        if self.is_in_kfd() || !self.kfd.problems.is_empty() || self.device_id.is_none() {
            return false;
        }
        all.iter()
            .any(|other| other.device_id == self.device_id && other.is_in_kfd())
    }
}

/// The GPUs that amdgpu drives. Extra partitions have cards too, but no PCI address.
pub fn cards(sysfs_root: &Path) -> Directories {
    let mut cards = Directories::new();
    for card in sysfs::numbered(&sysfs_root.join("class/drm"), "card") {
        let directory = card.path.join("device");
        let uevent = Uevent::read(&directory);
        if uevent.value_after("DRIVER=") == Some("amdgpu")
            && let Some(Ok(address)) = uevent.value_after("PCI_SLOT_NAME=").map(str::parse)
        {
            cards.insert(address, directory);
        }
    }
    cards
}

/// The PCI device id, from the first of three places that has it.
fn read_device_id(directory: &Path, kfd_node: Option<&kfd::Node>) -> Option<u32> {
    // These notes are dropped, because the GPU's description tells of a damaged file.
    pci::device_id(directory, &mut Notes::new(Aspect::Inventory))
        .or_else(|| kfd_node?.properties.nonzero_u32("device_id"))
        .or_else(|| sysfs::parse_hex_u32(Uevent::read(directory).value_after("PCI_ID=1002:")?))
}

/// A device's `uevent` file, whose lines are `KEY=value`.
struct Uevent(String);

impl Uevent {
    fn read(directory: &Path) -> Self {
        Self(sysfs::read_text(&directory.join("uevent")).unwrap_or_default())
    }

    fn value_after(&self, prefix: &str) -> Option<&str> {
        self.0.lines().find_map(|line| line.strip_prefix(prefix))
    }
}
