//! CUDA's device properties, through the driver API. No context is created.
#![allow(unsafe_code)]

use std::ffi::c_int;

use gputopo_proto::v1::{Aspect, Cause, CudaProperties, Device, Problem};
use gputopo_shared::text::counted;
use libloading::Library;

use crate::sources::bytes;
use crate::sources::notes::{Notes, problem};
use crate::sources::opened::Opened;
use crate::sources::protocol::{Addition, Report};

const LIBRARY: &str = "libcuda.so.1";

struct Cuda(Library);

/// Calls a function of the driver API, whose parameter types are given beside the arguments.
macro_rules! call {
    ($cuda:expr, $name:literal($($argument:expr => $type:ty),*)) => {{
        // SAFETY: the types are those in cuda.h.
        let function = unsafe { $cuda.0.get::<unsafe extern "C" fn($($type),*) -> c_int>($name.as_bytes()) };
        // SAFETY: each pointer leads to a local of the size that the function writes.
        match function.map(|function| unsafe { function($($argument),*) }) {
            Ok(0) => Ok(()),
            Ok(code) => Err(failure($name, code)),
            Err(error) => Err(problem(Aspect::Cuda, Cause::NotSupported, error.to_string())),
        }
    }};
}

fn failure(function: &str, code: c_int) -> Problem {
    let (cause, meaning) = match code {
        1 => (Cause::NotSupported, " (not known to this driver)"),
        34 => (Cause::NotFound, " (the library is a stub)"),
        100 => (Cause::NotFound, " (no device)"),
        802 => (
            Cause::Failed,
            " (system not ready: is the fabric manager running?)",
        ),
        803 => (Cause::Failed, " (the library does not match the driver)"),
        _ => (Cause::Failed, ""),
    };
    problem(
        Aspect::Cuda,
        cause,
        format!("{function} gave error {code}{meaning}"),
    )
}

pub fn open(gpus: Vec<Device>) -> Result<Opened, Problem> {
    // SAFETY: we trust the vendor's initialisers, in a process that does nothing else.
    let library = unsafe { Library::new(LIBRARY) };
    let cuda =
        Cuda(library.map_err(|error| problem(Aspect::Cuda, Cause::NotFound, error.to_string()))?);
    call!(cuda, "cuInit"(0 => u32))?;
    let mut count = 0;
    call!(cuda, "cuDeviceGetCount"(&mut count => *mut c_int))?;
    let reader = move |_: &_| {
        let found: Vec<Addition> = (0..count.min(1024))
            .filter_map(|ordinal| cuda.read(ordinal))
            .collect();
        Report {
            additions: gpus.iter().map(|gpu| addition_for(gpu, &found)).collect(),
            ..Report::default()
        }
    };
    Ok(Opened::new(
        format!("{LIBRARY} lists {}", counted(count, "device")),
        vec![Box::new(reader)],
    ))
}

/// Joined by UUID: CUDA orders devices in its own way, and under MIG lists slices in their place.
fn addition_for(gpu: &Device, found: &[Addition]) -> Addition {
    let missing = |cause, detail: &str| Addition {
        problems: vec![problem(Aspect::Cuda, cause, detail)],
        ..Addition::about(gpu)
    };
    match found.iter().find(|addition| addition.uuid == gpu.uuid) {
        _ if !gpu.partition_mode.is_empty() => missing(
            Cause::NotSupported,
            "under MIG, CUDA describes slices and not the GPU",
        ),
        Some(addition) => Addition {
            pci_address: gpu.pci_address.clone(),
            ..addition.clone()
        },
        None => missing(Cause::NotFound, "CUDA lists no device with this UUID"),
    }
}

impl Cuda {
    fn read(&self, ordinal: c_int) -> Option<Addition> {
        let (mut device, mut uuid) = (0, [0u8; 16]);
        call!(self, "cuDeviceGet"(&mut device => *mut c_int, ordinal => c_int)).ok()?;
        call!(self, "cuDeviceGetUuid_v2"(&mut uuid => *mut [u8; 16], device => c_int)).ok()?;

        let mut notes = Notes::new(Aspect::Cuda);
        let mut succeeded = |outcome: Result<(), Problem>| {
            outcome
                .map_err(|problem| notes.note(problem.cause(), problem.detail))
                .is_ok()
        };
        let (mut name, mut memory_bytes) = ([0u8; 256], 0usize);
        let has_name = succeeded(
            call!(self, "cuDeviceGetName"(name.as_mut_ptr() => *mut u8, 256 => c_int, device => c_int)),
        );
        let has_memory = succeeded(
            call!(self, "cuDeviceTotalMem_v2"(&mut memory_bytes => *mut usize, device => c_int)),
        );
        // The numbers are `CUdevice_attribute` values.
        let mut attribute = |id: c_int| {
            let mut value = 0;
            let outcome = call!(self, "cuDeviceGetAttribute"(&mut value => *mut c_int, id => c_int, device => c_int));
            succeeded(outcome)
                .then(|| u32::try_from(value).ok())
                .flatten()
        };
        let flag = |value: u32| value != 0;
        let cuda = CudaProperties {
            ordinal: ordinal as u32,
            name: if has_name {
                bytes::c_text(&name)
            } else {
                String::new()
            },
            compute_capability: attribute(75)
                .zip(attribute(76))
                .map(|(major, minor)| format!("{major}.{minor}"))
                .unwrap_or_default(),
            total_memory_bytes: has_memory.then_some(memory_bytes as u64),
            multiprocessor_count: attribute(16),
            max_threads_per_block: attribute(1),
            warp_size: attribute(10),
            memory_clock_khz: attribute(36),
            memory_bus_width_bits: attribute(37),
            l2_cache_bytes: attribute(38),
            ecc_enabled: attribute(32).map(flag),
            unified_addressing: attribute(41).map(flag),
            managed_memory: attribute(83).map(flag),
            cooperative_launch: attribute(95).map(flag),
            gpu_direct_rdma: attribute(116).map(flag),
            memory_pools: attribute(115).map(flag),
            cluster_launch: attribute(120).map(flag),
        };
        Some(Addition {
            uuid: bytes::gpu_uuid(uuid),
            cuda: Some(cuda),
            problems: notes.problems,
            ..Addition::default()
        })
    }
}
