//! NVIDIA GPUs, through NVML.
//!
//! Some calls make the driver lock all GPUs, and jobs wait for that lock. Taking a handle is one,
//! and so is every question about a link. Each is therefore made as seldom as it can be.

mod access;
mod bit_errors;
mod c2c;
mod errors;
mod events;
mod fabric;
mod health;
mod inventory;
mod link_counters;
mod link_details;
mod link_states;
mod links;
mod mig;
mod pcie_traffic;
mod peers;
mod raw;
mod reader;
mod schedule;
mod telemetry;

use std::sync::Arc;

use gputopo_proto::v1::{Aspect, Cause, Problem};
use gputopo_shared::MAX_GPUS_PER_NODE;
use gputopo_shared::text::counted;
use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;

use crate::sources::host::pci;
use crate::sources::notes::problem;
use crate::sources::opened::{Opened, Reader, Roots};
use crate::sources::outbox::Outbox;
use reader::{Driver, GpuReader};

const LIBRARY: &str = "libnvidia-ml.so.1";

pub fn open(roots: &Roots, outbox: &Outbox) -> Result<Opened, Problem> {
    // NVML is never shut down. The collector's exit lets go of the GPUs too, and cannot hang.
    let nvml: &'static Nvml = Box::leak(Box::new(Nvml::init().map_err(failure_to_open)?));
    let count = nvml.device_count().map_err(failure_to_open)?;
    if count as usize > MAX_GPUS_PER_NODE {
        let detail = format!("NVML counts {count} GPUs");
        return Err(problem(Aspect::Device, Cause::Malformed, detail));
    }
    let driver = Arc::new(Driver {
        nvml,
        version: read_driver_version(nvml),
        pci_devices: pci::devices_directory(&roots.sysfs_root),
        outbox: outbox.clone(),
        registry: peers::Registry::default(),
    });
    let gpus = counted(count, "GPU");
    Ok(Opened {
        detail: format!("{LIBRARY} lists {gpus} on driver {}", driver.version),
        readers: (0..count).map(|index| reader_of(&driver, index)).collect(),
        withheld_addresses: access::withheld_addresses(&roots.dev_root, &driver.pci_devices, count),
        is_outdated: Box::new(move || {
            nvml.device_count().ok() != Some(count) || read_driver_version(nvml) != driver.version
        }),
    })
}

fn read_driver_version(nvml: &Nvml) -> String {
    nvml.sys_driver_version().unwrap_or_default()
}

fn reader_of(driver: &Arc<Driver>, index: u32) -> Reader {
    let mut reader = GpuReader::new(driver.clone(), index);
    Box::new(move |poll| reader.read(poll))
}

fn failure_to_open(error: NvmlError) -> Problem {
    let detail = match &error {
        // The loader's message names the library already.
        NvmlError::LibloadingError(loading) => loading.to_string(),
        _ => format!("{LIBRARY}: {error}"),
    };
    problem(Aspect::Device, errors::cause(&error), detail)
}
