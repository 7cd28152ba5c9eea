//! A state and a memory, and the means to play their collectors.

use gputopo_proto::v1::{Aspect, Cause, Device, DeviceStatus, Vendor};
use gputopo_shared::health::Expectations;
use gputopo_shared::text::word;

use crate::collector::supervisor::News;
use crate::memory::machine::Machine;
use crate::memory::record::Record;
use crate::memory::{Memory, Moment};
use crate::sources::SourceKind;
use crate::sources::notes::problem;
use crate::sources::protocol::{
    FaultReport, HostReport, LogLine, LogPosition, LogReport, OpenedReport, Report,
};
use crate::state::{Assembly, NodeState};

pub const UNIX_AT_START_MS: u64 = 1_800_000_000_000;

pub fn address(bus: u32) -> String {
    format!("0000:{bus:02x}:00.0")
}

pub fn gpu(bus: u32) -> Device {
    Device {
        vendor: Vendor::Nvidia.into(),
        uuid: format!("GPU-{bus}"),
        pci_address: address(bus),
        status: DeviceStatus::Ok.into(),
        ..Device::default()
    }
}

pub fn failure(status: DeviceStatus, cause: Cause) -> Device {
    Device {
        vendor: Vendor::Nvidia.into(),
        status: status.into(),
        problems: vec![problem(Aspect::Device, cause, "it failed")],
        ..Device::default()
    }
}

pub struct Bench {
    pub state: NodeState,
    memory: Memory,
    pub now_ms: u64,
    pub on_bus: Vec<u32>,
}

impl Bench {
    /// The bus shows these GPUs, and the driver has not opened yet.
    pub fn with_bus(buses: &[u32]) -> Self {
        let mut bench = Self {
            state: NodeState::new(&[SourceKind::Host, SourceKind::Nvml], vec![Vendor::Nvidia]),
            memory: Memory::new(Record::default(), Machine::default()),
            now_ms: 0,
            on_bus: buses.into(),
        };
        bench.open(SourceKind::Host, 1);
        bench.scan_bus();
        bench
    }

    /// The bus and the driver both show these GPUs.
    pub fn with_gpus(buses: &[u32]) -> Self {
        let mut bench = Self::with_bus(buses);
        bench.list(buses);
        bench
    }

    pub fn tell(&mut self, kind: SourceKind, news: News) {
        self.state.absorb(kind, news, self.now_ms);
    }

    pub fn open(&mut self, kind: SourceKind, units: usize) {
        let opened = OpenedReport {
            units: units as u32,
            ..OpenedReport::default()
        };
        self.tell(kind, News::Opened(opened));
    }

    /// A fresh collector opens, and lists these GPUs.
    pub fn list(&mut self, buses: &[u32]) {
        self.open(SourceKind::Nvml, buses.len());
        for (bus, unit) in buses.iter().zip(0..) {
            self.describe(unit, gpu(*bus));
        }
    }

    pub fn describe(&mut self, unit: u32, device: Device) {
        self.report(Report {
            unit,
            device: Some(device),
            ..Report::default()
        });
    }

    pub fn report(&mut self, report: Report) {
        self.tell(SourceKind::Nvml, News::Report(report.into()));
    }

    pub fn xid(&mut self, bus: u32, code: u32) {
        let fault = FaultReport {
            pci_address: address(bus),
            xid: Some(code),
        };
        // A source that lists no GPU reports it, as the kernel's log would.
        self.tell(SourceKind::Host, News::Fault(fault));
    }

    /// The kernel logs these messages now.
    pub fn log(&mut self, messages: &[&str]) {
        self.log_from_the_past(0, messages);
    }

    pub fn log_from_the_past(&mut self, age_ms: u64, messages: &[&str]) {
        let position = LogPosition {
            sequence: None,
            time_us: self.now_ms * 1000,
        };
        let lines = messages.iter().map(|message| LogLine {
            position: Some(position),
            message: message.to_string(),
            age_ms,
            ..LogLine::default()
        });
        let report = LogReport {
            lines: lines.collect(),
            problem: String::new(),
        };
        self.tell(SourceKind::Host, News::Log(report));
    }

    /// Each finding as its severity and code.
    pub fn verdict(&mut self) -> Vec<String> {
        let findings = self.judged().node.findings.into_iter();
        findings
            .map(|finding| format!("{} {}", word(finding.severity()), finding.code))
            .collect()
    }

    pub fn scan_bus(&mut self) {
        let slots = self.on_bus.iter().map(|bus| Device {
            uuid: String::new(),
            status: DeviceStatus::Unreadable.into(),
            ..gpu(*bus)
        });
        let host = HostReport {
            slots: slots.collect(),
            ..HostReport::default()
        };
        let report = Report {
            host: Some(host),
            ..Report::default()
        };
        self.tell(SourceKind::Host, News::Report(report.into()));
    }

    /// Time passes. Then the host and these units say that nothing has changed.
    pub fn wait(&mut self, duration_ms: u64, answering_units: &[u32]) {
        self.now_ms += duration_ms;
        self.scan_bus();
        for &unit in answering_units {
            self.report(Report {
                unit,
                ..Report::default()
            });
        }
    }

    pub fn judged(&mut self) -> Assembly {
        let now = Moment {
            uptime_ms: self.now_ms,
            unix_ms: UNIX_AT_START_MS + self.now_ms,
        };
        let mut assembly = self.memory.observe(&mut self.state, now);
        self.memory
            .judge(&mut assembly, &Expectations::default(), now);
        assembly
    }

    pub fn statuses(&mut self) -> Vec<String> {
        let devices = self.judged().node.devices;
        devices.iter().map(|gpu| word(gpu.status())).collect()
    }

    pub fn codes(&mut self) -> Vec<String> {
        let findings = self.judged().node.findings.into_iter();
        findings.map(|finding| finding.code).collect()
    }

    /// The events about findings since the last look.
    pub fn news(&mut self) -> Vec<String> {
        let mut news = Vec::new();
        for event in self.judged().events {
            if let Some(finding) = &event.finding {
                news.push(format!(
                    "{} {} {:?}",
                    word(event.kind()),
                    finding.code,
                    finding.gpus
                ));
            }
        }
        news
    }
}

pub const NOTHING: [&str; 0] = [];
