//! Which GPUs this process may open. NVML leaves a GPU out of its count both when it is broken and
//! when it was given to another container or job.

use std::fs::File;
use std::path::Path;

use crate::sources::sysfs;

/// The addresses of all GPUs that NVIDIA's driver holds, if NVML lists one for each device file
/// that opens. Those that it does not list are then withheld. Otherwise they may be broken, and
/// this is empty.
pub fn withheld_addresses(dev_root: &Path, pci_devices: &Path, listed_gpus: u32) -> Vec<String> {
    let mut addresses = sysfs::names(pci_devices);
    addresses.retain(|address| {
        sysfs::link_name(&pci_devices.join(address).join("driver")).as_deref() == Some("nvidia")
    });
    if listed_gpus == 0 || addresses.len() <= listed_gpus as usize {
        return Vec::new();
    }
    let device_files = sysfs::numbered(dev_root, "nvidia");
    let allowed = device_files.iter().filter(|(_, path)| !is_refused(path)).count();
    if allowed == listed_gpus as usize { addresses } else { Vec::new() }
}

/// A broken GPU's file fails too, but with an I/O error.
fn is_refused(path: &Path) -> bool {
    let opened = File::options().read(true).write(true).open(path);
    opened.is_err_and(|error| error.kind() == std::io::ErrorKind::PermissionDenied)
}
