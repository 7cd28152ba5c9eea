//! AMD GPUs, from the files of the amdgpu driver and its compute half, KFD. Either may be missing.

mod ecc;
mod gpu_metrics;
mod inventory;
mod kfd;
mod models;
mod reader;
mod telemetry;
mod ualink;
mod xgmi;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gputopo_proto::v1::{Aspect, Cause, Problem};
use gputopo_shared::ids::pci_address::PciAddress;
use gputopo_shared::text::counted;

use crate::sources::notes::problem;
use crate::sources::opened::{Opened, Reader};
use crate::sources::protocol::Poll;
use crate::sources::sysfs;
use reader::GpuReader;

/// Where one physical GPU shows.
struct Gpu {
    address: PciAddress,
    /// Its PCI directory. Need not exist.
    directory: PathBuf,
    sysfs_root: PathBuf,
    kfd: Arc<kfd::Topology>,
    /// True when KFD leaves it out, though it lists others of its model and hides nothing.
    is_missing_from_kfd: bool,
}

impl Gpu {
    /// One for a whole GPU, or one for each partition.
    fn kfd_nodes(&self) -> impl Iterator<Item = &kfd::Node> {
        self.kfd
            .gpu_nodes
            .iter()
            .filter(|node| node.address == self.address)
    }
}

pub fn open(sysfs_root: &Path) -> Result<Opened, Problem> {
    let root = sysfs_root.to_owned();
    // Taken first, so that a change during the scan starts it again.
    let fingerprint = (kfd::fingerprint(&root), cards(&root));
    let kfd = Arc::new(kfd::Topology::read(&root));
    let mut directories = fingerprint.1.clone();
    for node in &kfd.gpu_nodes {
        directories
            .entry(node.address)
            .or_insert_with(|| root.join("bus/pci/devices").join(node.address.to_string()));
    }
    let places = format!(
        "{} and {}",
        root.join("class/kfd").display(),
        root.join("class/drm").display()
    );
    if directories.is_empty() {
        return Err(kfd.problems.first().cloned().unwrap_or_else(|| {
            problem(
                Aspect::Device,
                Cause::NotFound,
                format!("no AMD GPU in {places}"),
            )
        }));
    }
    let mut detail = format!("{places} list {}", counted(directories.len(), "GPU"));
    if let Some(first) = kfd.problems.first() {
        detail += &format!(
            "; {} hidden or unreadable, the first: {}",
            counted(kfd.problems.len(), "KFD node"),
            first.detail
        );
    }
    let reader = |(address, directory): (&PciAddress, &PathBuf)| {
        let mut reader = GpuReader::new(Gpu {
            address: *address,
            directory: directory.clone(),
            sysfs_root: root.clone(),
            kfd: kfd.clone(),
            is_missing_from_kfd: is_missing_from_kfd(*address, &directories, &kfd),
        });
        Box::new(move |poll: &Poll| reader.read(poll)) as Reader
    };
    Ok(Opened {
        detail,
        withheld_addresses: Vec::new(),
        readers: directories.iter().map(reader).collect(),
        is_outdated: Box::new(move || fingerprint != (kfd::fingerprint(&root), cards(&root))),
    })
}

/// The PCI directories of the cards that amdgpu drives. Extra partitions have cards too, but no
/// PCI address.
fn cards(sysfs_root: &Path) -> BTreeMap<PciAddress, PathBuf> {
    let card = |(_, card): (u32, PathBuf)| {
        let directory = card.join("device");
        let uevent = sysfs::read_text(&directory.join("uevent")).ok()?;
        let value = |key| uevent.lines().find_map(|line| line.strip_prefix(key));
        (value("DRIVER=")? == "amdgpu")
            .then_some((value("PCI_SLOT_NAME=")?.parse().ok()?, directory))
    };
    sysfs::numbered(&sysfs_root.join("class/drm"), "card")
        .into_iter()
        .filter_map(card)
        .collect()
}

/// KFD does not take every model, so only a sister's node shows that this GPU should have one.
fn is_missing_from_kfd(
    address: PciAddress,
    directories: &BTreeMap<PciAddress, PathBuf>,
    kfd: &kfd::Topology,
) -> bool {
    let device_id = |address| sysfs::read_text(&directories.get(&address)?.join("device")).ok();
    if !kfd.problems.is_empty() || kfd.gpu_nodes.iter().any(|node| node.address == address) {
        return false;
    }
    let own_id = device_id(address);
    own_id.is_some()
        && kfd
            .gpu_nodes
            .iter()
            .any(|node| device_id(node.address) == own_id)
}
