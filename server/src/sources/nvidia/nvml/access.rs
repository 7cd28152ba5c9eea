//! Which GPUs this process may open. NVML leaves a GPU out of its count both when it is broken and
//! when it was given to another container or job.

use std::fs::File;
use std::io::ErrorKind;
use std::path::Path;

use crate::sources::host::pci;
use crate::sources::sysfs;

/// The addresses of all GPUs that NVIDIA's driver holds, if something shows that those which NVML
/// leaves out are withheld from this process. Otherwise they may be broken, and the list is empty.
pub fn withheld_addresses(dev_root: &Path, pci_devices: &Path, listed_gpus: u32) -> Vec<String> {
    let listed_gpus = listed_gpus as usize;
    let mut addresses = sysfs::names(pci_devices);
    addresses.retain(|name| pci::driver(&pci_devices.join(name)).as_deref() == Some("nvidia"));
    let unlisted_gpus = addresses.len().saturating_sub(listed_gpus);
    if listed_gpus == 0 || unlisted_gpus == 0 {
        return Vec::new();
    }
    let are_withheld =
        count_refused_files(dev_root) >= unlisted_gpus || gpus_granted() == Some(listed_gpus);
    if are_withheld { addresses } else { Vec::new() }
}

/// A file that is absent is not counted, because a runtime leaves out a broken GPU's file too.
fn count_refused_files(dev_root: &Path) -> usize {
    let files = sysfs::numbered(dev_root, "nvidia");
    files.iter().filter(|file| is_refused(&file.path)).count()
}

/// A broken GPU's file fails to open too, but with an I/O error.
fn is_refused(path: &Path) -> bool {
    let opened = File::options().read(true).write(true).open(path);
    opened.is_err_and(|error| error.kind() == ErrorKind::PermissionDenied)
}

/// How many GPUs NVIDIA's container runtime was asked for, if it was given a list of them.
fn gpus_granted() -> Option<usize> {
    let list = std::env::var("NVIDIA_VISIBLE_DEVICES").ok()?;
    let names: Vec<&str> = list.split(',').collect();
    let is_list_of_gpus = names.iter().all(|name| names_one_gpu(name));
    is_list_of_gpus.then_some(names.len())
}

/// A UUID or an index does, but a word such as `all` does not.
fn names_one_gpu(name: &str) -> bool {
    name.starts_with("GPU-") || name.parse::<u32>().is_ok()
}
