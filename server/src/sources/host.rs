//! The machine around the GPUs: PCI slots, NICs and CPUs from sysfs, and the kernel's log.

mod acs;
mod counters;
mod cpus;
mod kernel_log;
mod nics;
pub mod pci;
mod pcie;
mod slots;

use std::path::Path;
use std::sync::PoisonError;
use std::time::Duration;

use gputopo_proto::v1::Host;

use crate::sources::opened::{Opened, Roots, paced_reader};
use crate::sources::outbox::Outbox;
use crate::sources::protocol::{HostReport, Report};
use crate::sources::sysfs;
use counters::LatestScan;

/// It is a little under two seconds, so that the poll which comes after two is never too early.
const SCAN_INTERVAL: Duration = Duration::from_millis(1900);

pub fn open(roots: &Roots, outbox: &Outbox) -> Opened {
    let detail = format!(
        "reads GPU slots, RDMA NICs and CPUs from {}",
        roots.sysfs_root.display()
    );
    let mut reader = HostReader {
        host: cpus::read_host(&roots.sysfs_root),
        slots: slots::Scanner::new(&roots.sysfs_root),
        roots: roots.clone(),
        latest: LatestScan::default(),
        outbox: Some(outbox.clone()),
    };
    Opened::new(
        detail,
        vec![paced_reader(SCAN_INTERVAL, move || reader.read())],
    )
}

struct HostReader {
    roots: Roots,
    host: Option<Host>,
    slots: slots::Scanner,
    latest: LatestScan,
    /// For the threads that report by themselves. They start with the first poll, because nothing may
    /// be sent before the source has opened.
    outbox: Option<Outbox>,
}

impl HostReader {
    fn read(&mut self) -> Report {
        let root: &Path = &self.roots.sysfs_root;
        let scan = HostReport {
            host: self.host.clone(),
            slots: self.slots.scan(),
            nics: nics::read_all(root),
            nics_may_be_hidden: nics::may_be_hidden(root),
            passed_through: sysfs::names(&root.join("bus/pci/drivers/vfio-pci")),
        };
        *self.latest.lock().unwrap_or_else(PoisonError::into_inner) = scan.clone();
        if let Some(outbox) = self.outbox.take() {
            counters::follow(root.into(), self.latest.clone(), outbox.clone());
            kernel_log::follow(&self.roots, outbox);
        }
        Report {
            host: Some(scan),
            ..Report::default()
        }
    }
}
