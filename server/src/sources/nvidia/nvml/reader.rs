//! One GPU's answers to the agent's polls.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use gputopo_proto::v1::{Aspect, Cause, Device, DeviceStatus, Problem, Vendor};
use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;

use super::errors::cause;
use super::events::Listener;
use super::health::RecoveryState;
use super::links::Links;
use super::mig::Mig;
use super::pcie_traffic::PcieTraffic;
use super::raw::Gpu;
use super::schedule::Schedule;
use super::{c2c, fabric, health, inventory, peers, telemetry};
use crate::sources::notes::{Notes, is_worth_retrying, problem};
use crate::sources::outbox::Outbox;
use crate::sources::power::Sleep;
use crate::sources::protocol::{PeerDistance, Poll, Report};

const INVENTORY_INTERVAL: Duration = Duration::from_secs(30);

/// What the readers of all GPUs share.
pub struct Driver {
    pub nvml: &'static Nvml,
    pub version: String,
    /// The directory of PCI devices in sysfs.
    pub pci_devices: PathBuf,
    pub outbox: Outbox,
    pub registry: peers::Registry,
}

/// Reads one GPU. Every field but `contact` is kept when the GPU fails.
pub struct GpuReader {
    driver: Arc<Driver>,
    index: u32,
    /// `None` until the GPU answers, and again when it stops.
    contact: Option<Contact>,
    pci_address: String,
    listener: Option<Listener>,
    mig: Mig,
    recovery: RecoveryState,
}

/// What is kept for as long as a GPU answers.
struct Contact {
    gpu: Gpu,
    inventory: Device,
    inventory_schedule: Schedule,
    sleep: Sleep,
    pcie_traffic: PcieTraffic,
    /// The links cost the driver much to find, so they are `None` until a poll needs them.
    links: Option<Links>,
    /// The same goes for the distances, which are `None` until the GPU is first described.
    peers: Option<Vec<PeerDistance>>,
}

impl GpuReader {
    pub fn new(driver: Arc<Driver>, index: u32) -> Self {
        Self {
            driver,
            index,
            contact: None,
            pci_address: String::new(),
            listener: None,
            mig: Mig::default(),
            recovery: RecoveryState::default(),
        }
    }

    pub fn read(&mut self, poll: &Poll) -> Report {
        // Each try to make contact takes the lock of all GPUs, so a subscriber who asks for fast
        // telemetry must not cause more of them.
        if self.contact.is_none() && poll.telemetry && !poll.topology {
            return Report {
                wants_restart: true,
                ..Report::default()
            };
        }
        self.try_read(poll)
            .unwrap_or_else(|failure| self.report_failure(failure, poll))
    }

    /// The contact is kept for the next poll only if this one succeeds.
    fn try_read(&mut self, poll: &Poll) -> Result<Report, Problem> {
        let mut contact = match self.contact.take() {
            Some(contact) => contact,
            None => self.make_contact()?,
        };
        let is_described = contact.peers.is_some();
        let report = match contact.sleep.answer_in_its_place(poll) {
            // A GPU is left asleep only once it has been described.
            Some(report) if is_described => report,
            _ if poll.is_roll_call() => Report::default(),
            _ => self.ask(&mut contact, poll)?,
        };
        self.contact = Some(contact);
        Ok(report)
    }

    fn report_failure(&self, failure: Problem, poll: &Poll) -> Report {
        let status = match failure.cause() {
            Cause::GpuLost => DeviceStatus::Lost,
            _ => DeviceStatus::Unreadable,
        };
        let mut report = Report {
            // A GPU that comes back may be visible only to a fresh NVML.
            wants_restart: failure.cause() != Cause::NoPermission,
            ..Report::default()
        };
        if !poll.is_roll_call() {
            report.device = Some(Device {
                vendor: Vendor::Nvidia.into(),
                status: status.into(),
                nvml_index: Some(self.index),
                pci_address: self.pci_address.clone(),
                problems: vec![failure],
                ..Device::default()
            });
        }
        report
    }

    fn make_contact(&mut self) -> Result<Contact, Problem> {
        let gpu = Gpu::by_index(self.driver.nvml, self.index).map_err(device_failure)?;
        health::ensure_answering(gpu).map_err(device_failure)?;
        let mut inventory_schedule = Schedule::new(INVENTORY_INTERVAL, self.index);
        let inventory = self.take_inventory(gpu, &mut inventory_schedule)?;
        // Without its address the GPU would be counted twice: as itself, and as its PCI slot.
        if inventory.pci_address.is_empty()
            && let Some(failure) = failures_of(&inventory).next()
        {
            return Err(problem(Aspect::Device, failure.cause(), &failure.detail));
        }
        self.pci_address.clone_from(&inventory.pci_address);
        Ok(Contact {
            gpu,
            sleep: Sleep::of(self.driver.pci_devices.join(&inventory.pci_address)),
            inventory,
            inventory_schedule,
            pcie_traffic: PcieTraffic::default(),
            links: None,
            peers: None,
        })
    }

    /// Also starts listening for Xids, so that a failure to do so is retried with the rest.
    fn take_inventory(&mut self, gpu: Gpu, schedule: &mut Schedule) -> Result<Device, Problem> {
        let mut notes = Notes::new(Aspect::Inventory);
        let mut inventory = inventory::read(gpu, &mut notes);
        inventory.uuid = gpu.device().uuid().map_err(device_failure)?;
        inventory.nvml_index = Some(self.index);
        inventory.driver_version.clone_from(&self.driver.version);
        inventory.bad_pages = health::read_bad_pages(gpu, &inventory.architecture, &mut notes);
        inventory.rack_position = fabric::read_rack_position(gpu, notes.about(Aspect::Fabric));
        if self.listener.is_none() && !inventory.pci_address.is_empty() {
            let outbox = self.driver.outbox.clone();
            self.listener = notes.ok(Listener::start(gpu, inventory.pci_address.clone(), outbox));
        }
        schedule.record(&notes);
        inventory.problems = notes.problems;
        Ok(inventory)
    }

    /// A call that fails now must not erase what it said before, so an inventory with a new failure
    /// is dropped.
    fn refresh_inventory(&mut self, contact: &mut Contact) -> Result<(), Problem> {
        let fresh = self.take_inventory(contact.gpu, &mut contact.inventory_schedule)?;
        let old_problems = &contact.inventory.problems;
        let has_new_failure = failures_of(&fresh).any(|failure| !old_problems.contains(failure));
        if !has_new_failure {
            contact.inventory = fresh;
        }
        Ok(())
    }

    fn ask(&mut self, contact: &mut Contact, poll: &Poll) -> Result<Report, Problem> {
        let gpu = contact.gpu;
        health::ensure_answering(gpu).map_err(device_failure)?;
        let mut links = match contact.links.take() {
            Some(links) => links,
            None => self.find_links(contact),
        };
        let mut report = Report::default();
        if poll.telemetry {
            let readings = telemetry::sample(gpu, &mut links, &mut contact.pcie_traffic);
            contact.sleep.note_readings(&readings, poll);
            report.set_telemetry(readings);
        }
        if poll.topology {
            if contact.inventory_schedule.is_due() {
                self.refresh_inventory(contact)?;
            }
            report.device = Some(self.describe(contact, &mut links));
            report.peer_distances = contact
                .peers
                .get_or_insert_with(|| self.driver.registry.register(gpu, &self.pci_address))
                .clone();
        }
        contact.links = Some(links);
        ensure_not_lost(&report)?;
        Ok(report)
    }

    fn find_links(&self, contact: &Contact) -> Links {
        Links::find(contact.gpu, &contact.inventory.architecture, self.index)
    }

    fn describe(&mut self, contact: &Contact, links: &mut Links) -> Device {
        let gpu = contact.gpu;
        let mut device = contact.inventory.clone();
        let mut notes = Notes::new(Aspect::Inventory);
        device.pcie = inventory::read_pcie(gpu, &mut notes);
        self.recovery.update(gpu, notes.about(Aspect::Recovery));
        device.recovery = self.recovery.gravest_need().map(Into::into);

        // MIG withdraws the links. Its mode is read after them, so that they never look dead.
        links.update();
        let was_mig_on = self.mig.is_on();
        self.mig.update(gpu, notes.about(Aspect::Inventory));
        if self.mig.is_on() != was_mig_on {
            *links = self.find_links(contact);
        }
        self.mig.add_to(&mut device);
        links.add_to(&mut device);
        if self.mig.is_on() && device.links.is_empty() {
            let detail = "under MIG the driver withdraws NVLink";
            notes.about(Aspect::Links).note(Cause::NotSupported, detail);
        }

        device.c2c = c2c::read(gpu, notes.about(Aspect::Links));
        device.fabric = fabric::read(gpu, notes.about(Aspect::Fabric));
        device.problems.extend(notes.problems);
        if let Some(listener) = &self.listener {
            device.problems.extend(listener.problem());
        }
        device
    }
}

fn device_failure(error: NvmlError) -> Problem {
    problem(Aspect::Device, cause(&error), format!("NVML: {error}"))
}

/// The problems of a device that another try might not have.
fn failures_of(device: &Device) -> impl Iterator<Item = &Problem> {
    let problems = device.problems.iter();
    problems.filter(|problem| is_worth_retrying(problem))
}

/// Any call may be the first to say that the GPU is gone.
fn ensure_not_lost(report: &Report) -> Result<(), Problem> {
    let of_device = report.device.iter().flat_map(|device| &device.problems);
    let of_readings = report.telemetry.iter().flat_map(|sample| &sample.problems);
    let mut problems = of_device.chain(of_readings);
    match problems.find(|problem| problem.cause() == Cause::GpuLost) {
        Some(loss) => Err(problem(Aspect::Device, Cause::GpuLost, &loss.detail)),
        None => Ok(()),
    }
}
