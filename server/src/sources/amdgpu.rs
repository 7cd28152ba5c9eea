//! AMD GPUs, from the files of the amdgpu driver and its compute half, KFD. Either may be missing.

mod gpu_metrics;
mod inventory;
mod kfd;
mod telemetry;
mod ualink;
mod xgmi;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gputopo_proto::v1::{Aspect, Cause, Problem};
use gputopo_shared::{pci_address::PciAddress, text::counted};

use super::{Notes, Opened, Reader, problem, sysfs};
use crate::collector::protocol::{Poll, Report};

/// Where one physical GPU shows.
struct Gpu {
    address: PciAddress,
    /// Its PCI directory. Need not exist.
    directory: PathBuf,
    sysfs_root: PathBuf,
    kfd: Arc<kfd::Topology>,
}

impl Gpu {
    /// One for a whole GPU, or one for each partition.
    fn kfd_nodes(&self) -> impl Iterator<Item = &kfd::Node> {
        self.kfd.gpu_nodes.iter().filter(|node| node.address == self.address)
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
    let places =
        format!("{} and {}", root.join("class/kfd").display(), root.join("class/drm").display());
    if directories.is_empty() {
        return Err(kfd.problems.first().cloned().unwrap_or_else(|| {
            problem(Aspect::Device, Cause::NotFound, format!("no AMD GPU in {places}"))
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
    let reader = |(address, directory)| {
        reader(Gpu { address, directory, sysfs_root: root.clone(), kfd: kfd.clone() })
    };
    Ok(Opened {
        detail,
        readers: directories.into_iter().map(reader).collect(),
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
    sysfs::numbered(&sysfs_root.join("class/drm"), "card").into_iter().filter_map(card).collect()
}

fn reader(gpu: Gpu) -> Reader {
    let mut sampler = telemetry::Sampler::default();
    let mut described = false;
    // While a GPU resets or sleeps, its files refuse to be read. That changes neither its links nor its id.
    let (mut last_metrics, mut last_unique_id) = (gpu_metrics::Metrics::default(), None);
    Box::new(move |poll: &Poll| {
        let mut report = Report::default();
        let mut metrics_notes = Notes::new(Aspect::Telemetry);
        let metrics = gpu_metrics::read(&gpu.directory.join("gpu_metrics"), &mut metrics_notes);
        if poll.topology || !described {
            described = true;
            let mut notes = Notes::new(Aspect::Inventory);
            let mut device = inventory::read(&gpu, &mut last_unique_id, &mut notes);
            device.gpc = inventory::shader_layout(&gpu, notes.about(Aspect::Gpc));
            if metrics_notes.problems.is_empty() {
                last_metrics = metrics.clone();
            }
            device.links =
                xgmi::read(&gpu, &device.architecture, &last_metrics, notes.about(Aspect::Links));
            device.fabric = ualink::read(&gpu, notes.about(Aspect::Fabric));
            device.problems = notes.problems;
            sampler.link_ports = device.links.iter().map(|link| link.index).collect();
            report.device = Some(device);
        }
        if poll.telemetry {
            report.set_telemetry(sampler.sample(&gpu.directory, &metrics, metrics_notes));
        }
        report
    })
}
