//! Which GPUs this process may open. NVML leaves a GPU out of its count both when it is broken and
//! when it was given to another container or job.

use std::fs::File;
use std::path::Path;

use crate::sources::sysfs;

/// The addresses of all GPUs that NVIDIA's driver holds, if something shows that those which NVML does
/// not list are withheld. Otherwise they may be broken, and this is empty.
pub fn withheld_addresses(dev_root: &Path, pci_devices: &Path, listed_gpus: u32) -> Vec<String> {
    let listed_gpus = listed_gpus as usize;
    let mut addresses = sysfs::names(pci_devices);
    addresses.retain(|address| {
        sysfs::link_name(&pci_devices.join(address).join("driver")).as_deref() == Some("nvidia")
    });
    if listed_gpus == 0 || addresses.len() <= listed_gpus {
        return Vec::new();
    }
    let device_files = sysfs::numbered(dev_root, "nvidia");
    let refused = device_files
        .iter()
        .filter(|(_, path)| is_refused(path))
        .count();
    // A file that is absent proves nothing, because a runtime leaves out a broken GPU's too.
    let is_explained =
        refused + listed_gpus >= addresses.len() || gpus_granted() == Some(listed_gpus);
    if is_explained { addresses } else { Vec::new() }
}

/// How many GPUs NVIDIA's container runtime was asked for, if it was given a list.
fn gpus_granted() -> Option<usize> {
    let list = std::env::var("NVIDIA_VISIBLE_DEVICES").ok()?;
    let is_one_gpu = |name: &str| name.starts_with("GPU-") || name.parse::<u32>().is_ok();
    list.split(',')
        .all(is_one_gpu)
        .then(|| list.split(',').count())
}

/// A broken GPU's file fails too, but with an I/O error.
fn is_refused(path: &Path) -> bool {
    let opened = File::options().read(true).write(true).open(path);
    opened.is_err_and(|error| error.kind() == std::io::ErrorKind::PermissionDenied)
}
