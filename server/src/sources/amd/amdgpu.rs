//! AMD GPUs, from the files of the amdgpu driver and its compute half, KFD. Either may be missing.

mod ecc;
mod gpu;
mod gpu_metrics;
mod inventory;
mod kfd;
mod models;
mod ras;
mod reader;
mod shaders;
mod telemetry;
mod throttle;
mod ualink;
mod xgmi;
mod xgmi_wiring;

use std::path::Path;
use std::sync::Arc;

use gputopo_proto::v1::{Aspect, Cause, Problem};
use gputopo_shared::text::counted;

use crate::sources::notes::problem;
use crate::sources::opened::{Opened, Reader};
use gpu::Gpu;
use reader::{GpuReader, MissingGpu};

/// Changes whenever the set of GPUs or of their partitions does.
#[derive(PartialEq)]
struct Fingerprint {
    kfd: kfd::Fingerprint,
    cards: gpu::Directories,
}

impl Fingerprint {
    fn read(sysfs_root: &Path) -> Self {
        Self {
            kfd: kfd::Fingerprint::read(sysfs_root),
            cards: gpu::cards(sysfs_root),
        }
    }
}

pub fn open(sysfs_root: &Path) -> Result<Opened, Problem> {
    // The fingerprint is taken first, so that a change during the scan starts it again.
    let fingerprint = Fingerprint::read(sysfs_root);
    let kfd = Arc::new(kfd::Topology::read(sysfs_root));
    let gpus = Gpu::all(sysfs_root, &fingerprint.cards, &kfd);
    if gpus.is_empty() {
        return Err(why_no_gpu(sysfs_root, &kfd));
    }
    let root = sysfs_root.to_owned();
    Ok(Opened {
        detail: summary(sysfs_root, gpus.len(), &kfd),
        readers: gpus.iter().map(|gpu| reader_of(gpu, &gpus)).collect(),
        withheld_addresses: Vec::new(),
        is_outdated: Box::new(move || Fingerprint::read(&root) != fingerprint),
    })
}

fn reader_of(gpu: &Gpu, all: &[Gpu]) -> Reader {
    if gpu.is_missing_from_kfd(all) {
        let missing = MissingGpu::at(gpu.address);
        Box::new(move |_| missing.report())
    } else {
        let mut reader = GpuReader::new(gpu.clone());
        Box::new(move |poll| reader.read(poll))
    }
}

fn places_searched(sysfs_root: &Path) -> String {
    let kfd = sysfs_root.join("class/kfd");
    let drm = sysfs_root.join("class/drm");
    format!("{} and {}", kfd.display(), drm.display())
}

fn why_no_gpu(sysfs_root: &Path, kfd: &kfd::Topology) -> Problem {
    if let Some(first) = kfd.problems.first() {
        return first.clone();
    }
    let detail = format!("no AMD GPU in {}", places_searched(sysfs_root));
    problem(Aspect::Device, Cause::NotFound, detail)
}

fn summary(sysfs_root: &Path, gpu_count: usize, kfd: &kfd::Topology) -> String {
    let gpus = counted(gpu_count, "GPU");
    let found = format!("{} list {gpus}", places_searched(sysfs_root));
    let Some(first) = kfd.problems.first() else {
        return found;
    };
    let nodes = counted(kfd.problems.len(), "KFD node");
    format!(
        "{found}; {nodes} hidden or unreadable, the first: {}",
        first.detail
    )
}
