//! The machine around the GPUs, from sysfs: PCI slots, NICs and CPUs.

mod acs;
mod cpus;
mod nics;
pub mod pci;
mod pcie;
mod slots;

use std::path::Path;
use std::time::Duration;

use crate::sources::opened::{Opened, paced_reader};
use crate::sources::protocol::{HostReport, Report};

const SCAN_INTERVAL: Duration = Duration::from_secs(2);

pub fn open(sysfs_root: &Path) -> Opened {
    let root = sysfs_root.to_owned();
    let detail = format!(
        "reads GPU slots, RDMA NICs and CPUs from {}",
        root.display()
    );
    let host = cpus::read_host(&root);
    let mut slots = slots::Scanner::new(&root);
    let reader = paced_reader(SCAN_INTERVAL, move || Report {
        host: Some(HostReport {
            host: host.clone(),
            slots: slots.scan(),
            nics: nics::read_all(&root),
        }),
        ..Report::default()
    });
    Opened::new(detail, vec![reader])
}
