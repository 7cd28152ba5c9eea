//! The counters of NIC ports, and the kernel's counts of PCIe errors.
//!
//! A NIC's firmware answers for each of its counters, and may be slow to. So they have a thread of
//! their own, which nothing waits for.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use gputopo_proto::v1::Nic;
use gputopo_shared::ids::pci_address::PciAddress;

use super::pci;
use crate::sources::outbox::Outbox;
use crate::sources::protocol::{CounterReport, HostReport, PcieErrors, PortCounters, Update};
use crate::sources::sysfs;

const INTERVAL: Duration = Duration::from_secs(2);
/// On slow firmware the pause grows to this many times the length of a read.
const PAUSE_PER_READ: u32 = 20;
/// The counters of data count words of this size.
const WORD_BYTES: u64 = 4;

/// The latest scan of the host, which says what there is to read.
pub type LatestScan = Arc<Mutex<HostReport>>;

pub fn follow(sysfs_root: PathBuf, scan: LatestScan, outbox: Outbox) {
    thread::spawn(move || {
        let mut last_sent = CounterReport::default();
        loop {
            let started = Instant::now();
            let host = scan.lock().unwrap_or_else(PoisonError::into_inner).clone();
            let report = read(&sysfs_root, &host);
            if report != last_sent {
                outbox.send(Update::Counters(report.clone()));
                last_sent = report;
            }
            thread::sleep(INTERVAL.max(started.elapsed() * PAUSE_PER_READ));
        }
    });
}

fn read(sysfs_root: &Path, host: &HostReport) -> CounterReport {
    let gpus = host.slots.iter().map(|gpu| &gpu.pci_address);
    let nics = host.nics.iter().map(|nic| &nic.pci_address);
    let pci_devices = pci::devices_directory(sysfs_root);
    CounterReport {
        ports: host
            .nics
            .iter()
            .flat_map(|nic| read_ports(sysfs_root, nic))
            .collect(),
        pcie: gpus
            .chain(nics)
            .filter_map(|address| read_pcie_errors(&pci_devices, address))
            .collect(),
    }
}

fn read_ports(sysfs_root: &Path, nic: &Nic) -> Vec<PortCounters> {
    let ports = sysfs_root
        .join("class/infiniband")
        .join(&nic.name)
        .join("ports");
    let numbers = nic.ports.iter().map(|port| port.number);
    numbers
        .map(|number| read_port(&ports.join(number.to_string()), &nic.name, number))
        .collect()
}

fn read_port(directory: &Path, nic: &str, port: u32) -> PortCounters {
    PortCounters {
        nic: nic.into(),
        port,
        sent_bytes: read_bytes(directory, "counters/port_xmit_data"),
        received_bytes: read_bytes(directory, "counters/port_rcv_data"),
        link_drops: read_count(directory, "counters/link_downed"),
        link_recoveries: read_count(directory, "counters/link_error_recovery"),
        symbol_errors: read_count(directory, "counters/symbol_error"),
        receive_errors: read_count(directory, "counters/port_rcv_errors"),
        integrity_errors: read_count(directory, "counters/local_link_integrity_errors"),
        send_discards: read_count(directory, "counters/port_xmit_discards"),
        acknowledgement_timeouts: read_count(directory, "hw_counters/local_ack_timeout_err"),
        sequence_errors: read_count(directory, "hw_counters/packet_seq_err"),
    }
}

/// Each driver has its own set of counters, so one that cannot be read is simply absent.
fn read_count(directory: &Path, file: &str) -> Option<u64> {
    sysfs::read_text(&directory.join(file)).ok()?.parse().ok()
}

fn read_bytes(directory: &Path, file: &str) -> Option<u64> {
    read_count(directory, file)?.checked_mul(WORD_BYTES)
}

/// An error is counted by the end of the link that saw it, so every bridge above the device counts.
fn read_pcie_errors(pci_devices: &Path, address: &str) -> Option<PcieErrors> {
    address.parse::<PciAddress>().ok()?;
    let device = fs::canonicalize(pci_devices.join(address)).ok()?;
    let way_up: Vec<&Path> = device
        .ancestors()
        .take_while(|path| super::pcie::is_device(path))
        .collect();
    Some(PcieErrors {
        pci_address: address.into(),
        corrected: sum_of(&way_up, "aer_dev_correctable")?,
        nonfatal: sum_of(&way_up, "aer_dev_nonfatal")?,
        fatal: sum_of(&way_up, "aer_dev_fatal")?,
    })
}

/// `None` where no device has the file, as in a guest.
fn sum_of(devices: &[&Path], file: &str) -> Option<u64> {
    let totals = devices
        .iter()
        .filter_map(|device| read_total(&device.join(file)));
    totals.reduce(u64::saturating_add)
}

/// The file has a line for each kind of error, and one such as `TOTAL_ERR_FATAL 2`.
fn read_total(file: &Path) -> Option<u64> {
    let text = sysfs::read_text(file).ok()?;
    let total = text.lines().find(|line| line.starts_with("TOTAL_ERR_"))?;
    total.split_whitespace().nth(1)?.parse().ok()
}
