//! NVIDIA GPUs, through NVML.
//!
//! Some calls make the driver lock all GPUs, and jobs wait for that lock. Taking a handle is one,
//! and so is every question about a link. Each is therefore made as seldom as it can be.

mod access;
mod c2c;
mod events;
mod fabric;
mod health;
mod inventory;
mod link_counters;
mod links;
mod pcie_traffic;
mod peers;
mod raw;
mod reader;
mod schedule;
mod telemetry;

use std::sync::Arc;

use gputopo_proto::v1::{Aspect, Cause, Problem};
use gputopo_shared::text::counted;
use nvml_wrapper::{Nvml, error::NvmlError};

use crate::sources::notes::{Notes, problem};
use crate::sources::opened::{Opened, Reader, Roots};
use crate::sources::outbox::Outbox;
use crate::sources::protocol::Poll;
use reader::{Driver, GpuReader};

pub fn open(roots: &Roots, outbox: &Outbox) -> Result<Opened, Problem> {
    // Never shut down: the collector's exit lets go of the GPUs, and cannot hang.
    let nvml: &'static Nvml = Box::leak(Box::new(Nvml::init().map_err(failure_to_open)?));
    let count = nvml.device_count().map_err(failure_to_open)?;
    if count as usize > gputopo_shared::MAX_GPUS_PER_NODE {
        return Err(problem(
            Aspect::Device,
            Cause::Malformed,
            format!("NVML counts {count} GPUs"),
        ));
    }
    let version = nvml.sys_driver_version().unwrap_or_default();
    let driver = Arc::new(Driver {
        nvml,
        version: version.clone(),
        pci_devices: roots.sysfs_root.join("bus/pci/devices"),
        outbox: outbox.clone(),
        registry: peers::Registry::default(),
    });
    Ok(Opened {
        detail: format!(
            "libnvidia-ml.so.1 lists {} on driver {version}",
            counted(count, "GPU")
        ),
        readers: (0..count)
            .map(|index| reader_of(driver.clone(), index))
            .collect(),
        withheld_addresses: access::withheld_addresses(&roots.dev_root, &driver.pci_devices, count),
        is_outdated: Box::new(move || {
            nvml.device_count().ok() != Some(count)
                || nvml.sys_driver_version().unwrap_or_default() != version
        }),
    })
}

fn reader_of(driver: Arc<Driver>, index: u32) -> Reader {
    let mut reader = GpuReader::new(driver, index);
    Box::new(move |poll: &Poll| reader.read(poll))
}

fn failure_to_open(error: NvmlError) -> Problem {
    match error {
        NvmlError::LibloadingError(error) => {
            problem(Aspect::Device, Cause::NotFound, error.to_string())
        }
        error => problem(
            Aspect::Device,
            cause(&error),
            format!("libnvidia-ml.so.1: {error}"),
        ),
    }
}

fn cause(error: &NvmlError) -> Cause {
    use NvmlError::*;
    const DEPRECATED: u32 = 26;
    const GPU_NOT_FOUND: u32 = 28;
    match error {
        NotSupported
        | FunctionNotFound
        | FailedToLoadSymbol(_)
        | UnexpectedVariant(raw::VERSION_MISMATCH | DEPRECATED) => Cause::NotSupported,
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
        if let Some(error) = result
            .as_ref()
            .err()
            .filter(|error| cause(error) != Cause::NotSupported)
        {
            self.note(cause(error), format!("NVML, {what}: {error}"));
        }
        result.ok()
    }
}
