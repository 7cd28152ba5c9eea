//! One GPU's answers to the agent's polls.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use gputopo_proto::v1::{Aspect, Cause, Device, DeviceStatus, Problem, Vendor};
use nvml_wrapper::{Nvml, error::NvmlError};

use super::links::Links;
use super::pcie_traffic::PcieTraffic;
use super::raw::Gpu;
use super::schedule::Schedule;
use super::{c2c, cause, events, fabric, health, inventory, peers, telemetry};
use crate::sources::notes::{Notes, is_worth_retrying, problem};
use crate::sources::outbox::Outbox;
use crate::sources::power::Sleep;
use crate::sources::protocol::{PeerDistance, Poll, Report};

const INVENTORY_INTERVAL: Duration = Duration::from_secs(30);

/// What the readers of all GPUs share.
pub struct Driver {
    pub nvml: &'static Nvml,
    pub version: String,
    /// The folder in sysfs.
    pub pci_devices: PathBuf,
    pub outbox: Outbox,
    pub registry: peers::Registry,
}

pub struct GpuReader {
    driver: Arc<Driver>,
    index: u32,
    /// `None` until the GPU answers, and again when it stops.
    known: Option<Known>,
    /// The rest outlives a failure.
    pci_address: String,
    listener: Option<events::Listener>,
    mig: inventory::Mig,
    recovery: health::RecoveryState,
}

/// A GPU that answers.
struct Known {
    gpu: Gpu,
    inventory: Device,
    inventory_schedule: Schedule,
    sleep: Sleep,
    pcie_traffic: PcieTraffic,
    /// These cost the driver much, and are `None` until a poll needs them.
    links: Option<Links>,
    peers: Option<Vec<PeerDistance>>,
}

fn device_failure(error: NvmlError) -> Problem {
    problem(Aspect::Device, cause(&error), format!("NVML: {error}"))
}

impl GpuReader {
    pub fn new(driver: Arc<Driver>, index: u32) -> Self {
        Self {
            driver,
            index,
            known: None,
            pci_address: String::new(),
            listener: None,
            mig: inventory::Mig::default(),
            recovery: health::RecoveryState::default(),
        }
    }

    pub fn read(&mut self, poll: &Poll) -> Report {
        match self.known.take() {
            Some(known) => self.read_known(known, poll),
            // Each try takes the lock of all GPUs, so a fast subscriber must not add more.
            None if poll.telemetry && !poll.topology => {
                return Report {
                    wants_restart: true,
                    ..Report::default()
                };
            }
            None => self.meet().and_then(|known| self.read_known(known, poll)),
        }
        .unwrap_or_else(|failure| self.report_failure(failure, poll))
    }

    fn report_failure(&self, failure: Problem, poll: &Poll) -> Report {
        let status = match failure.cause() {
            Cause::GpuLost => DeviceStatus::Lost,
            _ => DeviceStatus::Unreadable,
        };
        Report {
            // A GPU that comes back may be visible only to a fresh NVML.
            wants_restart: failure.cause() != Cause::NoPermission,
            device: (!poll.is_roll_call()).then(|| Device {
                vendor: Vendor::Nvidia.into(),
                status: status.into(),
                nvml_index: Some(self.index),
                pci_address: self.pci_address.clone(),
                problems: vec![failure],
                ..Device::default()
            }),
            ..Report::default()
        }
    }

    fn meet(&mut self) -> Result<Known, Problem> {
        let gpu = Gpu::by_index(self.driver.nvml, self.index).map_err(device_failure)?;
        health::ensure_answering(gpu).map_err(device_failure)?;
        let mut inventory_schedule = Schedule::new(INVENTORY_INTERVAL, self.index);
        let inventory = self.take_inventory(gpu, &mut inventory_schedule)?;
        // Without its address it would be counted beside its own slot.
        let failure = inventory
            .problems
            .iter()
            .find(|problem| is_worth_retrying(problem));
        if let Some(failure) = failure.filter(|_| inventory.pci_address.is_empty()) {
            return Err(problem(Aspect::Device, failure.cause(), &failure.detail));
        }
        self.pci_address.clone_from(&inventory.pci_address);
        Ok(Known {
            gpu,
            sleep: Sleep::of(self.driver.pci_devices.join(&inventory.pci_address)),
            inventory,
            inventory_schedule,
            pcie_traffic: PcieTraffic::default(),
            links: None,
            peers: None,
        })
    }

    fn take_inventory(&mut self, gpu: Gpu, schedule: &mut Schedule) -> Result<Device, Problem> {
        let mut notes = Notes::new(Aspect::Inventory);
        let mut inventory = inventory::read(gpu, &mut notes);
        inventory.uuid = gpu.device().uuid().map_err(device_failure)?;
        inventory.nvml_index = Some(self.index);
        inventory.driver_version.clone_from(&self.driver.version);
        inventory.rack_position = fabric::read_rack_position(gpu, notes.about(Aspect::Fabric));
        if self.listener.is_none() && !inventory.pci_address.is_empty() {
            let outbox = self.driver.outbox.clone();
            self.listener = events::Listener::start(
                gpu,
                inventory.pci_address.clone(),
                outbox,
                notes.about(Aspect::Telemetry),
            );
        }
        if notes.has_failures() {
            schedule.failed();
        } else {
            schedule.succeeded();
        }
        inventory.problems = notes.problems;
        Ok(inventory)
    }

    /// A call that fails now must not erase what it said before.
    fn refresh_inventory(&mut self, known: &mut Known) -> Result<(), Problem> {
        let new = self.take_inventory(known.gpu, &mut known.inventory_schedule)?;
        let mut failures = new
            .problems
            .iter()
            .filter(|problem| is_worth_retrying(problem));
        if failures.all(|failure| known.inventory.problems.contains(failure)) {
            known.inventory = new;
        }
        Ok(())
    }

    /// Keeps `known` for the next poll, unless the GPU has stopped answering.
    fn read_known(&mut self, mut known: Known, poll: &Poll) -> Result<Report, Problem> {
        let is_described = known.peers.is_some();
        let report = match known
            .sleep
            .answer_in_its_place(poll)
            .filter(|_| is_described)
        {
            Some(report) => report,
            None if poll.is_roll_call() => Report::default(),
            None => self.ask(&mut known, poll)?,
        };
        self.known = Some(known);
        Ok(report)
    }

    fn ask(&mut self, known: &mut Known, poll: &Poll) -> Result<Report, Problem> {
        let gpu = known.gpu;
        health::ensure_answering(gpu).map_err(device_failure)?;
        let mut links = known.links.take().unwrap_or_else(|| self.find_links(known));
        let mut report = Report::default();
        if poll.telemetry {
            let readings = telemetry::sample(gpu, &mut links, &mut known.pcie_traffic);
            known.sleep.note_readings(&readings, poll);
            report.set_telemetry(readings);
        }
        if poll.topology {
            if known.inventory_schedule.is_due() {
                self.refresh_inventory(known)?;
            }
            report.device = Some(self.describe(known, &mut links));
            let register = || self.driver.registry.register(gpu, &self.pci_address);
            report.peer_distances = known.peers.get_or_insert_with(register).clone();
        }
        known.links = Some(links);
        loss_in(&report).map_or(Ok(report), Err)
    }

    fn find_links(&self, known: &Known) -> Links {
        Links::find(known.gpu, &known.inventory.architecture, self.index)
    }

    fn describe(&mut self, known: &Known, links: &mut Links) -> Device {
        let gpu = known.gpu;
        let mut device = known.inventory.clone();
        let mut notes = Notes::new(Aspect::Inventory);
        device.pcie = inventory::read_pcie(gpu, &mut notes);
        device.recovery = self.recovery.update(gpu).map(Into::into);

        // MIG withdraws the links. Its mode is read after them, so that they never look dead.
        links.update();
        let was_mig_on = self.mig.is_on();
        self.mig.update(gpu, &mut device, &mut notes);
        if self.mig.is_on() != was_mig_on {
            *links = self.find_links(known);
        }
        links.add_to(&mut device);
        if self.mig.is_on() && device.links.is_empty() {
            notes
                .about(Aspect::Links)
                .note(Cause::NotSupported, "under MIG the driver withdraws NVLink");
        }

        device.c2c = c2c::read(gpu, notes.about(Aspect::Links));
        device.fabric = fabric::read(gpu, notes.about(Aspect::Fabric));
        device.problems.extend(notes.problems);
        device
            .problems
            .extend(self.listener.as_ref().and_then(events::Listener::problem));
        device
    }
}

/// Any call may be the first to say that the GPU is gone.
fn loss_in(report: &Report) -> Option<Problem> {
    let of_device = report.device.iter().flat_map(|device| &device.problems);
    let of_readings = report
        .telemetry
        .iter()
        .flat_map(|readings| &readings.problems);
    let lost = of_device
        .chain(of_readings)
        .find(|problem| problem.cause() == Cause::GpuLost)?;
    Some(problem(Aspect::Device, Cause::GpuLost, &lost.detail))
}
