//! One AMD GPU's answers to the agent's polls.

use std::io::ErrorKind;
use std::path::Path;
use std::time::{Duration, Instant};

use gputopo_proto::v1::{Aspect, Cause, Device, DeviceStatus, Vendor};

use super::ecc::Ecc;
use super::gpu_metrics::{self, Metrics};
use super::{Gpu, inventory, models, telemetry, ualink, xgmi};
use crate::sources::notes::{Notes, problem};
use crate::sources::power::Sleep;
use crate::sources::protocol::{Poll, Report};
use crate::sources::sysfs;

/// The firmware fails a read now and then, and KFD drops a GPU while its partitions change.
const GRACE: Duration = Duration::from_secs(5);

pub struct GpuReader {
    gpu: Gpu,
    sleep: Sleep,
    sampler: telemetry::Sampler,
    ecc: Ecc,
    ports: xgmi::Ports,
    opened_at: Instant,
    is_described: bool,
    /// While a GPU resets, its files refuse to be read. That changes neither its links nor its id.
    last_metrics: Option<Metrics>,
    last_unique_id: Option<u64>,
    refusing_since: Option<Instant>,
}

impl GpuReader {
    pub fn new(gpu: Gpu) -> Self {
        Self {
            sleep: Sleep::of(gpu.directory.clone()),
            gpu,
            sampler: telemetry::Sampler::default(),
            ecc: Ecc::default(),
            ports: xgmi::Ports::default(),
            opened_at: Instant::now(),
            is_described: false,
            last_metrics: None,
            last_unique_id: None,
            refusing_since: None,
        }
    }

    pub fn read(&mut self, poll: &Poll) -> Report {
        if self.gpu.is_missing_from_kfd {
            return self.report_missing_from_kfd();
        }
        if let Some(mut report) = self.sleep.answer_in_its_place(poll) {
            self.refusing_since = None;
            // The files that describe a GPU do not wake it.
            report.device = (!self.is_described).then(|| self.describe());
            return report;
        }
        let mut notes = Notes::new(Aspect::Telemetry);
        let metrics = gpu_metrics::read(&self.gpu.directory.join("gpu_metrics"), &mut notes);
        if let Some(refusal) = self.lasting_refusal(metrics.is_some()) {
            return self.failure(DeviceStatus::Unreadable, Cause::Timeout, refusal);
        }
        if metrics.is_some() {
            self.last_metrics.clone_from(&metrics);
        }
        self.ecc.refresh(&self.gpu.directory);

        let mut report = Report::default();
        if poll.topology {
            report.device = Some(self.describe());
        }
        if poll.telemetry {
            let mut readings = self.sampler.sample(
                &self.gpu.directory,
                &metrics.unwrap_or_default(),
                &self.ports,
                notes,
            );
            self.ecc.add_to_readings(&mut readings);
            self.sleep.note_readings(&readings, poll);
            report.set_telemetry(readings);
        }
        report
    }

    /// Why the driver will not give the GPU's readings, once that has gone on too long.
    fn lasting_refusal(&mut self, has_metrics: bool) -> Option<String> {
        // Some GPUs never give the table, and then another file has to show it.
        let file = || {
            if self.should_give_metrics() {
                "gpu_metrics"
            } else {
                "gpu_busy_percent"
            }
        };
        let refusal = if has_metrics {
            None
        } else {
            refusal_of(&self.gpu.directory.join(file()))
        };
        if refusal.is_none() {
            self.refusing_since = None;
        }
        let refusal = refusal?;
        let since = self.refusing_since.get_or_insert_with(Instant::now);
        (!self.is_described || since.elapsed() >= GRACE).then_some(refusal)
    }

    fn should_give_metrics(&self) -> bool {
        let device_id = || {
            let text = sysfs::read_text(&self.gpu.directory.join("device")).ok()?;
            u32::try_from(sysfs::parse_hex(&text)?).ok()
        };
        self.last_metrics.is_some() || device_id().is_some_and(models::is_instinct_on_bare_metal)
    }

    fn report_missing_from_kfd(&self) -> Report {
        let detail = "KFD lists its sisters but not this GPU, so no job can see it".into();
        if self.opened_at.elapsed() < GRACE {
            self.failure(DeviceStatus::Unreadable, Cause::Timeout, detail)
        } else {
            self.failure(DeviceStatus::Lost, Cause::GpuLost, detail)
        }
    }

    /// With a timeout as its cause, a GPU that the agent knows goes stale.
    fn failure(&self, status: DeviceStatus, cause: Cause, detail: String) -> Report {
        let device = Device {
            vendor: Vendor::Amd.into(),
            status: status.into(),
            pci_address: self.gpu.address.to_string(),
            problems: vec![problem(Aspect::Device, cause, detail)],
            ..Device::default()
        };
        Report {
            device: Some(device),
            ..Report::default()
        }
    }

    fn describe(&mut self) -> Device {
        let gpu = &self.gpu;
        let mut notes = Notes::new(Aspect::Inventory);
        let mut device = inventory::read(gpu, &mut self.last_unique_id, &mut notes);
        device.gpc = inventory::shader_layout(gpu, notes.about(Aspect::Gpc));
        let no_metrics = Metrics::default();
        let metrics = self.last_metrics.as_ref().unwrap_or(&no_metrics);
        xgmi::describe(
            gpu,
            &mut device,
            metrics,
            &mut self.ports,
            notes.about(Aspect::Links),
        );
        device.fabric = ualink::read(gpu, notes.about(Aspect::Fabric));
        device.problems = notes.problems;
        self.ecc.add_to_device(&mut device);
        self.is_described = true;
        device
    }
}

/// A file that is absent, or that this model does not support, is no refusal.
fn refusal_of(path: &Path) -> Option<String> {
    let error = sysfs::read_bytes(path).err()?;
    let is_lacking = matches!(
        error.kind(),
        ErrorKind::NotFound | ErrorKind::Unsupported | ErrorKind::InvalidInput
    );
    (!is_lacking).then(|| {
        format!(
            "the driver refuses readings, as during a reset; {}: {error}",
            path.display()
        )
    })
}
