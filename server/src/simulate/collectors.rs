//! What the collectors would report of a simulated machine.

use std::cmp::Reverse;
use std::collections::HashMap;

use gputopo_proto::v1::{Aspect, Cause, Device, DeviceStatus, Vendor};

use super::choice::choice_name;
use super::machine::{Gpu, LogEntry, Machine, Presence};
use super::telemetry;
use crate::collector::supervisor::News;
use crate::sources::SourceKind;
use crate::sources::notes::problem;
use crate::sources::protocol::{
    CounterReport, FaultReport, HostReport, LogLine, LogPosition, LogReport, OpenedReport, Report,
};
use crate::state::NodeState;

/// An uncontained memory error, which leaves a GPU unfit for jobs.
const SIMULATED_XID: u32 = 95;

/// The host's collector and the driver's, with the state that they report to.
pub struct Collectors {
    pub state: NodeState,
    driver: SourceKind,
    /// How many GPUs the driver's collector had when it opened.
    units: Option<usize>,
    /// By PCI address.
    reported_xids: HashMap<String, u64>,
}

impl Collectors {
    pub fn new(machine: &Machine) -> Self {
        let vendor = machine.gpus[0].device.vendor();
        let driver = match vendor {
            Vendor::Amd => SourceKind::Amdgpu,
            _ => SourceKind::Nvml,
        };
        Self {
            state: NodeState::new(&[SourceKind::Host, driver], vec![vendor]),
            driver,
            units: None,
            reported_xids: HashMap::new(),
        }
    }

    /// Answers one poll.
    pub fn report(&mut self, mut machine: Machine, now_ms: u64) {
        machine.gpus.retain(|gpu| gpu.presence != Presence::Absent);
        if self.units.replace(machine.gpus.len()) != Some(machine.gpus.len()) {
            self.open(&machine, now_ms);
        }
        let host = HostReport {
            host: machine.host,
            slots: machine
                .gpus
                .iter()
                .map(|gpu| bus_view(&gpu.device))
                .collect(),
            nics: machine.nics,
            ..HostReport::default()
        };
        let report = Report {
            host: Some(host),
            ..Report::default()
        };
        self.state
            .absorb(SourceKind::Host, News::Report(report.into()), now_ms);

        let counters = CounterReport {
            ports: machine.port_counters,
            pcie: Vec::new(),
        };
        self.state
            .absorb(SourceKind::Host, News::Counters(counters), now_ms);
        self.state.absorb(
            SourceKind::Host,
            News::Log(log_report(machine.kernel_log, now_ms)),
            now_ms,
        );

        for (gpu, unit) in machine.gpus.into_iter().zip(0..) {
            self.report_xids(&gpu, now_ms);
            let mut report = Report {
                unit,
                ..Report::default()
            };
            report.device = Some(match gpu.presence {
                Presence::Hangs | Presence::Absent => continue,
                Presence::Lost => failure(
                    gpu.device,
                    DeviceStatus::Lost,
                    Cause::GpuLost,
                    "it has fallen off the bus",
                ),
                Presence::Unreadable => failure(
                    gpu.device,
                    DeviceStatus::Unreadable,
                    Cause::Failed,
                    "its driver returns an unknown error",
                ),
                Presence::Answers => {
                    report.telemetry = Some(telemetry::readings(
                        &gpu.device,
                        machine.preset,
                        gpu.symptoms,
                        now_ms,
                    ));
                    report.telemetry_read_at_us = now_ms * 1000;
                    gpu.device
                }
            });
            self.state
                .absorb(self.driver, News::Report(report.into()), now_ms);
        }
    }

    fn open(&mut self, machine: &Machine, now_ms: u64) {
        let host = OpenedReport {
            units: 1,
            detail: format!("simulated {}", choice_name(&machine.preset)),
            ..OpenedReport::default()
        };
        let driver = OpenedReport {
            units: machine.gpus.len() as u32,
            ..host.clone()
        };
        self.state
            .absorb(SourceKind::Host, News::Opened(host), now_ms);
        self.state.absorb(self.driver, News::Opened(driver), now_ms);
    }

    fn report_xids(&mut self, gpu: &Gpu, now_ms: u64) {
        let pci_address = gpu.device.pci_address.clone();
        let reported = self
            .reported_xids
            .insert(pci_address.clone(), gpu.symptoms.xids);
        if gpu.symptoms.xids > reported.unwrap_or(0) {
            let fault = FaultReport {
                pci_address,
                xid: Some(SIMULATED_XID),
            };
            self.state.absorb(self.driver, News::Fault(fault), now_ms);
        }
    }
}

/// It holds the whole log each time, as that of a fresh collector does.
fn log_report(mut entries: Vec<LogEntry>, now_ms: u64) -> LogReport {
    entries.sort_by_key(|entry| Reverse(entry.age_ms));
    let lines = entries.into_iter().map(|entry| LogLine {
        position: Some(LogPosition {
            sequence: None,
            time_us: (now_ms - entry.age_ms) * 1000,
        }),
        age_ms: entry.age_ms,
        // The hub dates an event that has no time.
        logged_unix_ms: 0,
        message: entry.message,
    });
    LogReport {
        lines: lines.collect(),
        problem: String::new(),
    }
}

/// A GPU as it looks without a driver.
fn bus_view(device: &Device) -> Device {
    Device {
        vendor: device.vendor,
        pci_address: device.pci_address.clone(),
        pci_device_id: device.pci_device_id,
        pcie: device.pcie.clone(),
        status: DeviceStatus::Unreadable.into(),
        ..Device::default()
    }
}

fn failure(device: Device, status: DeviceStatus, cause: Cause, detail: &str) -> Device {
    Device {
        vendor: device.vendor,
        pci_address: device.pci_address,
        status: status.into(),
        problems: vec![problem(Aspect::Device, cause, detail)],
        ..Device::default()
    }
}
