//! CUDA's device properties, through the driver API. No context is created.

mod raw;

use std::ffi::c_int;
use std::fs::File;

use gputopo_proto::v1::{Aspect, Cause, CudaProperties, Device, Problem};
use gputopo_shared::text::counted;
use gputopo_shared::topology::wiring::has_mig_on;

use crate::sources::notes::{Notes, file_problem, io_cause, problem};
use crate::sources::opened::{Opened, Reader, Roots};
use crate::sources::protocol::{Addition, Report};
use crate::sources::sysfs;
use raw::{Attribute, Cuda, CudaDevice, LIBRARY, NO_DEVICE};

/// No more devices than this are read, whatever count the library gives.
const MAX_DEVICES: c_int = 1024;

/// `CUDA_ERROR_UNKNOWN`, which is what `cuInit` gives when it cannot use the module nvidia_uvm.
const UNKNOWN_ERROR: u32 = 999;

/// What CUDA says of one of its devices.
struct Description {
    uuid: String,
    properties: CudaProperties,
    problems: Vec<Problem>,
}

pub fn open(roots: &Roots, gpus: Vec<Device>) -> Result<Opened, Problem> {
    let cuda = Cuda::init().map_err(|failure| weigh(failure, roots, &gpus))?;
    let count = cuda.device_count()?;
    let detail = format!("{LIBRARY} lists {}", counted(count, "device"));
    let reader: Reader = Box::new(move |_| read(&cuda, count, &gpus));
    Ok(Opened::new(detail, vec![reader]))
}

/// Takes back the claim that jobs would fail too, where the failure has an innocent cause.
fn weigh(failure: Problem, roots: &Roots, gpus: &[Device]) -> Problem {
    let may_lack_slices = gpus.iter().any(has_mig_on);
    if failure.cuda_error == Some(NO_DEVICE) && may_lack_slices {
        return problem(Aspect::Cuda, Cause::NotSupported, failure.detail);
    }
    match closed_uvm_device(roots) {
        Some(closed) if failure.cuda_error == Some(UNKNOWN_ERROR) => closed,
        _ => failure,
    }
}

/// A job's libcuda makes this device file through a setuid program, which a confined agent may not
/// run. So where the module is loaded, a file that we cannot open is our own trouble.
fn closed_uvm_device(roots: &Roots) -> Option<Problem> {
    let drivers = sysfs::read_text(&roots.proc_root.join("devices")).ok()?;
    drivers.lines().find(|line| line.ends_with(" nvidia-uvm"))?;
    let path = roots.dev_root.join("nvidia-uvm");
    let error = File::options().read(true).write(true).open(&path).err()?;
    let is_closed = matches!(io_cause(&error), Cause::NotFound | Cause::NoPermission);
    is_closed.then(|| file_problem(Aspect::Cuda, &path, &error))
}

fn read(cuda: &Cuda, device_count: c_int, gpus: &[Device]) -> Report {
    let found: Vec<Description> = (0..device_count.min(MAX_DEVICES))
        .filter_map(|ordinal| describe(cuda, ordinal))
        .collect();
    Report {
        additions: gpus.iter().map(|gpu| addition_for(gpu, &found)).collect(),
        ..Report::default()
    }
}

/// A GPU is matched by its UUID, because CUDA orders devices in its own way.
fn addition_for(gpu: &Device, found: &[Description]) -> Addition {
    let mut addition = Addition::about(gpu);
    if !gpu.partition_mode.is_empty() {
        let detail = "under MIG, CUDA describes slices and not the GPU";
        addition.problems = vec![problem(Aspect::Cuda, Cause::NotSupported, detail)];
    } else if let Some(description) = found.iter().find(|found| found.uuid == gpu.uuid) {
        addition.cuda = Some(description.properties.clone());
        addition.problems.clone_from(&description.problems);
    } else {
        let detail = "CUDA lists no device with this UUID";
        addition.problems = vec![problem(Aspect::Cuda, Cause::NotFound, detail)];
    }
    addition
}

/// `None` for a device that gives no UUID, and so cannot be matched to a GPU.
fn describe(cuda: &Cuda, ordinal: c_int) -> Option<Description> {
    let device = cuda.device(ordinal).ok()?;
    let uuid = device.uuid().ok()?;
    let mut reader = PropertyReader {
        device,
        notes: Notes::new(Aspect::Cuda),
    };
    Some(Description {
        uuid,
        properties: reader.read_all(ordinal),
        problems: reader.notes.problems,
    })
}

/// Reads a device's properties one by one, and notes why any is missing.
struct PropertyReader<'cuda> {
    device: CudaDevice<'cuda>,
    notes: Notes,
}

impl PropertyReader<'_> {
    fn read_all(&mut self, ordinal: c_int) -> CudaProperties {
        CudaProperties {
            ordinal: ordinal as u32,
            name: self.notes.ok(self.device.name()).unwrap_or_default(),
            total_memory_bytes: self.notes.ok(self.device.total_memory_bytes()),
            compute_capability: self.compute_capability().unwrap_or_default(),
            multiprocessor_count: self.number(Attribute::MultiprocessorCount),
            max_threads_per_block: self.number(Attribute::MaxThreadsPerBlock),
            warp_size: self.number(Attribute::WarpSize),
            memory_clock_khz: self.number(Attribute::MemoryClockKhz),
            memory_bus_width_bits: self.number(Attribute::MemoryBusWidthBits),
            l2_cache_bytes: self.number(Attribute::L2CacheBytes),
            ecc_enabled: self.flag(Attribute::EccEnabled),
            unified_addressing: self.flag(Attribute::UnifiedAddressing),
            managed_memory: self.flag(Attribute::ManagedMemory),
            cooperative_launch: self.flag(Attribute::CooperativeLaunch),
            gpu_direct_rdma: self.flag(Attribute::GpuDirectRdma),
            memory_pools: self.flag(Attribute::MemoryPools),
            cluster_launch: self.flag(Attribute::ClusterLaunch),
        }
    }

    fn compute_capability(&mut self) -> Option<String> {
        let major = self.number(Attribute::ComputeCapabilityMajor);
        let minor = self.number(Attribute::ComputeCapabilityMinor);
        Some(format!("{}.{}", major?, minor?))
    }

    fn number(&mut self, attribute: Attribute) -> Option<u32> {
        let value = self.notes.ok(self.device.attribute(attribute))?;
        value.try_into().ok()
    }

    fn flag(&mut self, attribute: Attribute) -> Option<bool> {
        Some(self.number(attribute)? != 0)
    }
}
