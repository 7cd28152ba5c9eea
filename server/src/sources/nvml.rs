//! NVIDIA GPUs, through NVML.

mod fabric;
mod health;
mod inventory;
mod links;
mod raw;
mod telemetry;
mod xids;

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use gputopo_proto::v1::{Aspect, Cause, Device, DeviceStatus, PathClass, Problem, Vendor};
use gputopo_shared::text::counted;
use nvml_wrapper::{Nvml, enum_wrappers::device::TopologyLevel, error::NvmlError};

use super::{Notes, Opened, Reader, problem};
use crate::collector::child::Outbox;
use crate::collector::protocol::{PeerDistance, Poll, Report};
use raw::Gpu;

/// How often the facts that rarely change are read again.
const INVENTORY_INTERVAL: Duration = Duration::from_secs(30);
/// The same, while some of them could not be read.
const INVENTORY_RETRY_INTERVAL: Duration = Duration::from_secs(2);

pub fn open(outbox: &Outbox) -> Result<Opened, Problem> {
    let failure = |error| match error {
        NvmlError::LibloadingError(error) => {
            problem(Aspect::Device, Cause::NotFound, error.to_string())
        }
        error => problem(Aspect::Device, cause(&error), format!("libnvidia-ml.so.1: {error}")),
    };
    // Never shut down: the collector's exit lets go of the GPUs, and cannot hang.
    let nvml: &'static Nvml = Box::leak(Box::new(Nvml::init().map_err(failure)?));
    let count = nvml.device_count().map_err(failure)?;
    if count as usize > gputopo_shared::MAX_GPUS_PER_NODE {
        return Err(problem(Aspect::Device, Cause::Malformed, format!("NVML counts {count} GPUs")));
    }
    let driver_version = nvml.sys_driver_version().unwrap_or_default();
    let registry: &'static Registry = Box::leak(Box::default());
    xids::watch(nvml, registry, outbox.clone());

    let reader = |index| {
        let driver_version = driver_version.clone();
        let mut reader = GpuReader {
            nvml,
            registry,
            index,
            driver_version,
            known: None,
            mig: inventory::Mig::default(),
            peers: BTreeMap::new(),
        };
        Box::new(move |poll: &Poll| reader.read(poll)) as Reader
    };
    Ok(Opened {
        detail: format!(
            "libnvidia-ml.so.1 lists {} on driver {driver_version}",
            counted(count, "GPU")
        ),
        readers: (0..count).map(reader).collect(),
        is_outdated: Box::new(move || {
            nvml.device_count().ok() != Some(count)
                || nvml.sys_driver_version().unwrap_or_default() != driver_version
        }),
    })
}

fn cause(error: &NvmlError) -> Cause {
    use NvmlError::*;
    const DEPRECATED: u32 = 26;
    const GPU_NOT_FOUND: u32 = 28;
    match error {
        NotSupported | FunctionNotFound | FailedToLoadSymbol(_) | UnexpectedVariant(DEPRECATED) => {
            Cause::NotSupported
        }
        NoPermission | OperatingSystem => Cause::NoPermission,
        LibloadingError(_) | LibraryNotFound | DriverNotLoaded => Cause::NotFound,
        GpuLost | UnexpectedVariant(GPU_NOT_FOUND) => Cause::GpuLost,
        Timeout => Cause::Timeout,
        _ => Cause::Failed,
    }
}

impl Notes {
    /// A call's result. A feature that the GPU lacks is simply absent.
    fn call<T>(&mut self, what: &str, result: Result<T, NvmlError>) -> Option<T> {
        if let Some(error) =
            result.as_ref().err().filter(|error| cause(error) != Cause::NotSupported)
        {
            self.note(cause(error), format!("NVML, {what}: {error}"));
        }
        result.ok()
    }
}

/// The GPUs that have answered, by NVML index. Threads ask only about these, so that a GPU that
/// hangs from the start holds up nobody else.
#[derive(Default)]
struct Registry(Mutex<BTreeMap<u32, Registered>>);

#[derive(Clone)]
struct Registered {
    gpu: Gpu,
    pci_address: String,
    /// Why the GPU's Xids do not reach us.
    xid_problem: Option<Problem>,
}

impl Registry {
    fn lock(&self) -> MutexGuard<'_, BTreeMap<u32, Registered>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct GpuReader {
    nvml: &'static Nvml,
    registry: &'static Registry,
    index: u32,
    driver_version: String,
    known: Option<Known>,
    mig: inventory::Mig,
    peers: BTreeMap<u32, PeerDistance>,
}

struct Known {
    read_at: Instant,
    inventory: Device,
    links: links::Links,
    sampler: telemetry::Sampler,
}

impl Known {
    fn failures(&self) -> impl Iterator<Item = &Problem> {
        let problems = self.inventory.problems.iter();
        problems.filter(|problem| matches!(problem.cause(), Cause::Failed | Cause::Timeout))
    }

    fn is_due(&self) -> bool {
        let is_whole = self.failures().next().is_none();
        self.read_at.elapsed()
            >= if is_whole { INVENTORY_INTERVAL } else { INVENTORY_RETRY_INTERVAL }
    }

    /// A call that fails now must not erase what it said before.
    fn refreshed(self, new: Self) -> Self {
        let is_worse = new.failures().any(|failure| !self.inventory.problems.contains(failure));
        if is_worse { Self { read_at: new.read_at, ..self } } else { new }
    }
}

impl GpuReader {
    fn read(&mut self, poll: &Poll) -> Report {
        self.read_answering_gpu(poll).unwrap_or_else(|failure| {
            let status = if failure.cause() == Cause::GpuLost {
                DeviceStatus::Lost
            } else {
                DeviceStatus::Unreadable
            };
            let registered = self.registry.lock().get(&self.index).cloned();
            self.known = None;
            Report {
                // A GPU that comes back may be visible only to a fresh NVML.
                wants_restart: failure.cause() != Cause::NoPermission,
                device: Some(Device {
                    vendor: Vendor::Nvidia.into(),
                    status: status.into(),
                    nvml_index: Some(self.index),
                    pci_address: registered.map(|gpu| gpu.pci_address).unwrap_or_default(),
                    problems: vec![failure],
                    ..Device::default()
                }),
                ..Report::default()
            }
        })
    }

    fn read_answering_gpu(&mut self, poll: &Poll) -> Result<Report, Problem> {
        let failure = |error| problem(Aspect::Device, cause(&error), format!("NVML: {error}"));
        let gpu = Gpu::by_index(self.nvml, self.index).map_err(failure)?;
        let uuid = gpu.device().uuid().map_err(failure)?;
        health::ensure_answering(gpu).map_err(failure)?;
        let mut known = match self.known.take().filter(|known| known.inventory.uuid == uuid) {
            Some(known) if known.is_due() => known.refreshed(self.take_inventory(gpu, uuid)),
            Some(known) => known,
            None => self.take_inventory(gpu, uuid),
        };
        // Without its address it would be counted beside its own slot.
        if let Some(failed) =
            known.failures().next().filter(|_| known.inventory.pci_address.is_empty())
        {
            return Err(problem(Aspect::Device, failed.cause(), &failed.detail));
        }
        self.register(gpu, &known.inventory.pci_address);

        let mut report = Report::default();
        // The first answer always describes the GPU.
        if poll.topology || !known.links.were_read() {
            report.device = Some(self.describe(gpu, &mut known));
            report.peer_distances = self.peers.values().cloned().collect();
        }
        if poll.telemetry {
            report.set_telemetry(known.sampler.sample(gpu, &known.links));
        }
        let problems = report.device.iter().flat_map(|device| &device.problems);
        let mut problems =
            problems.chain(report.telemetry.iter().flat_map(|sample| &sample.problems));
        if let Some(lost) = problems.find(|problem| problem.cause() == Cause::GpuLost) {
            return Err(problem(Aspect::Device, Cause::GpuLost, &lost.detail));
        }
        self.known = Some(known);
        Ok(report)
    }

    fn take_inventory(&self, gpu: Gpu, uuid: String) -> Known {
        let mut notes = Notes::new(Aspect::Inventory);
        let mut inventory = inventory::read(gpu, &mut notes);
        let links = links::Links::find(gpu, &inventory.architecture, notes.about(Aspect::Links));
        inventory.rack_position = fabric::read_rack_position(gpu, notes.about(Aspect::Fabric));
        inventory.uuid = uuid;
        inventory.nvml_index = Some(self.index);
        inventory.driver_version = self.driver_version.clone();
        inventory.problems = notes.problems;
        Known { read_at: Instant::now(), inventory, links, sampler: telemetry::Sampler::default() }
    }

    /// Of any two GPUs, the one that registers second learns their distance.
    fn register(&mut self, gpu: Gpu, pci_address: &str) {
        let earlier = {
            let mut registry = self.registry.lock();
            if registry.get(&self.index).is_some_and(|known| known.gpu == gpu) {
                return;
            }
            registry.insert(
                self.index,
                Registered { gpu, pci_address: pci_address.into(), xid_problem: None },
            );
            registry.clone()
        };
        for (index, peer) in earlier.into_iter().filter(|(index, _)| *index != self.index) {
            let class = match gpu.device().topology_common_ancestor(peer.gpu.device()) {
                Ok(TopologyLevel::Internal | TopologyLevel::Single) => PathClass::Pix,
                Ok(TopologyLevel::Multiple) => PathClass::Pxb,
                Ok(TopologyLevel::HostBridge) => PathClass::Phb,
                Ok(TopologyLevel::Node) => PathClass::Node,
                Ok(TopologyLevel::System) => PathClass::Sys,
                // The PCI tree in sysfs then decides.
                Err(_) => continue,
            };
            self.peers
                .insert(index, PeerDistance { pci_address: peer.pci_address, class: class.into() });
        }
    }

    fn describe(&mut self, gpu: Gpu, known: &mut Known) -> Device {
        let mut device = known.inventory.clone();
        let mut notes = Notes::new(Aspect::Inventory);
        device.pcie = inventory::read_pcie(gpu, &mut notes);
        self.mig.update(gpu, &mut device, &mut notes);
        device.recovery = health::recovery(gpu).map(Into::into);
        device.links = known.links.read(gpu, notes.about(Aspect::Links));
        device.c2c = links::read_c2c(gpu, &mut notes);
        device.fabric = fabric::read(gpu, notes.about(Aspect::Fabric));
        device.problems.extend(notes.problems);
        device
            .problems
            .extend(self.registry.lock().get(&self.index).and_then(|gpu| gpu.xid_problem.clone()));
        device
    }
}
