//! One AMD GPU's answers to the agent's polls.

use std::io::ErrorKind;
use std::path::Path;
use std::time::{Duration, Instant};

use gputopo_proto::v1::{Aspect, Cause, Device, DeviceStatus, DeviceTelemetry, Vendor};
use gputopo_shared::ids::pci_address::PciAddress;

use super::ecc::Ecc;
use super::gpu::Gpu;
use super::gpu_metrics::{self, Metrics};
use super::throttle::ThrottleMeter;
use super::xgmi::Xgmi;
use super::{inventory, models, shaders, telemetry, ualink};
use crate::sources::notes::{Notes, problem};
use crate::sources::power::Sleep;
use crate::sources::protocol::{Poll, Report};
use crate::sources::sysfs;

/// How long a fault must last to be believed. The firmware fails a read now and then, and KFD drops
/// a GPU while its partitions change.
const GRACE: Duration = Duration::from_secs(5);

pub struct GpuReader {
    gpu: Gpu,
    sleep: Sleep,
    throttle: ThrottleMeter,
    ecc: Ecc,
    xgmi: Xgmi,
    is_described: bool,
    /// While a GPU resets, its files refuse to be read. That changes neither its links nor its id,
    /// so the last table and the last id are kept.
    last_metrics: Option<Metrics>,
    last_unique_id: Option<u64>,
    refusing_since: Option<Instant>,
}

impl GpuReader {
    pub fn new(gpu: Gpu) -> Self {
        Self {
            sleep: Sleep::of(gpu.directory.clone()),
            gpu,
            throttle: ThrottleMeter::default(),
            ecc: Ecc::default(),
            xgmi: Xgmi::default(),
            is_described: false,
            last_metrics: None,
            last_unique_id: None,
            refusing_since: None,
        }
    }

    pub fn read(&mut self, poll: &Poll) -> Report {
        let Some(mut report) = self.sleep.answer_in_its_place(poll) else {
            return self.ask(poll);
        };
        self.refusing_since = None;
        // The files that describe a GPU do not wake it.
        if !self.is_described {
            report.device = Some(self.describe());
        }
        report
    }

    fn ask(&mut self, poll: &Poll) -> Report {
        let mut notes = Notes::new(Aspect::Telemetry);
        let metrics = gpu_metrics::read(&self.gpu.file("gpu_metrics"), &mut notes);
        if metrics.is_some() {
            self.refusing_since = None;
            self.last_metrics.clone_from(&metrics);
        } else if let Some(refusal) = self.lasting_refusal() {
            return report_stale(self.gpu.address, &refusal);
        }
        self.ecc.refresh(&self.gpu.directory);

        let mut report = Report::default();
        if poll.topology {
            report.device = Some(self.describe());
        }
        if poll.telemetry {
            let readings = self.sample(&metrics.unwrap_or_default(), notes);
            self.sleep.note_readings(&readings, poll);
            report.set_telemetry(readings);
        }
        report
    }

    /// Why the driver will not give the GPU's readings, once that has gone on too long.
    fn lasting_refusal(&mut self) -> Option<String> {
        // Some GPUs never give the table, and then another file has to show the refusal.
        let file = if self.should_give_metrics() {
            "gpu_metrics"
        } else {
            "gpu_busy_percent"
        };
        let Some(refusal) = refusal_of(&self.gpu.file(file)) else {
            self.refusing_since = None;
            return None;
        };
        let since = self.refusing_since.get_or_insert_with(Instant::now);
        // A GPU that has never been described has no earlier state to show in the meantime.
        let is_lasting = !self.is_described || since.elapsed() >= GRACE;
        is_lasting.then_some(refusal)
    }

    fn should_give_metrics(&self) -> bool {
        let device_id = self.gpu.device_id;
        self.last_metrics.is_some() || device_id.is_some_and(models::is_instinct_on_bare_metal)
    }

    fn sample(&mut self, metrics: &Metrics, notes: Notes) -> DeviceTelemetry {
        let mut readings = telemetry::sample(&self.gpu, metrics, notes);
        readings.throttle = self.throttle.read(metrics);
        readings.links = self.xgmi.traffic(metrics);
        self.ecc.add_to_readings(&mut readings);
        readings
    }

    fn describe(&mut self) -> Device {
        let gpu = &self.gpu;
        let no_metrics = Metrics::default();
        let metrics = self.last_metrics.as_ref().unwrap_or(&no_metrics);

        let mut notes = Notes::new(Aspect::Inventory);
        let mut device = inventory::read(gpu, &mut self.last_unique_id, &mut notes);
        device.gpc = shaders::read_layout(gpu, notes.about(Aspect::Gpc));
        self.xgmi
            .describe(gpu, metrics, &mut device, notes.about(Aspect::Links));
        device.fabric = ualink::read(gpu, notes.about(Aspect::Fabric));
        device.problems = notes.problems;
        self.ecc.add_to_device(&mut device);
        self.is_described = true;
        device
    }
}

/// Answers for a GPU that amdgpu drives and KFD leaves out.
pub struct MissingGpu {
    address: PciAddress,
    noticed_at: Instant,
}

impl MissingGpu {
    pub fn at(address: PciAddress) -> Self {
        Self {
            address,
            noticed_at: Instant::now(),
        }
    }

    pub fn report(&self) -> Report {
        let detail = "KFD lists other GPUs of this model but not this one, so no job can see it";
        if self.noticed_at.elapsed() < GRACE {
            report_stale(self.address, detail)
        } else {
            report_failure(self.address, DeviceStatus::Lost, Cause::GpuLost, detail)
        }
    }
}

/// With a timeout as its cause, a GPU that the agent knows goes stale.
fn report_stale(address: PciAddress, detail: &str) -> Report {
    report_failure(address, DeviceStatus::Unreadable, Cause::Timeout, detail)
}

fn report_failure(address: PciAddress, status: DeviceStatus, cause: Cause, detail: &str) -> Report {
    let device = Device {
        vendor: Vendor::Amd.into(),
        status: status.into(),
        pci_address: address.to_string(),
        problems: vec![problem(Aspect::Device, cause, detail)],
        ..Device::default()
    };
    Report {
        device: Some(device),
        ..Report::default()
    }
}

/// A file that is absent, or that this model does not support, is no refusal.
fn refusal_of(path: &Path) -> Option<String> {
    let error = sysfs::read_bytes(path).err()?;
    match error.kind() {
        ErrorKind::NotFound | ErrorKind::Unsupported | ErrorKind::InvalidInput => None,
        _ => Some(format!(
            "the driver refuses readings, as during a reset; {}: {error}",
            path.display()
        )),
    }
}
