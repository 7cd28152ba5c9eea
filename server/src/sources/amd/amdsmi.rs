//! AMD's fabric counters, which only libamd_smi can read. The layouts are those of ROCm 7.14 to
//! 10.1.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::ffi::{CStr, c_char, c_void};
use std::ptr::null_mut;
use std::time::{Duration, Instant};

use gputopo_proto::v1::*;
use gputopo_shared::ids::pci_address::PciAddress;
use libloading::Library;

use crate::sources::bytes;
use crate::sources::notes::problem;
use crate::sources::opened::Opened;
use crate::sources::protocol::{Addition, Report};

const LIBRARIES: [&str; 3] = ["libamd_smi.so.27", "libamd_smi.so.26", "libamd_smi.so"];
const AMD_GPUS: u64 = 2;
const ALL_CATEGORIES: u32 = 0x7f;
/// A count above this is taken for garbage.
const MAX_ENTRIES: u32 = 4096;
const READ_INTERVAL: Duration = Duration::from_millis(900);

type Handle = *mut c_void;

#[repr(C)]
struct Telemetry {
    datasets: [*const Dataset; 7],
}

#[repr(C)]
struct Dataset {
    category: u32,
    generation: u64,
    seconds: i64,
    nanoseconds: i64,
    instance_count: u32,
    instances: *const Instance,
}

#[repr(C)]
struct Instance {
    name: [u8; 32],
    logical_index: u32,
    item_count: u32,
    items: *const Item,
}

#[repr(C)]
struct Item {
    id: u64,
    value: u64,
}

/// Calls a function that returns a status. Its parameter types are given beside the arguments.
macro_rules! call {
    ($library:expr, $name:literal($($argument:expr => $type:ty),*)) => {{
        // SAFETY: the types are those in amdsmi.h.
        let function = unsafe { $library.get::<unsafe extern "C" fn($($type),*) -> u32>($name.as_bytes()) };
        // SAFETY: handles come from this library, and each other pointer leads to at least as much
        // memory as the function writes.
        match function.map(|function| unsafe { function($($argument),*) }) {
            Ok(0) => Ok(()),
            Ok(status) => Err(failure($name, status)),
            Err(_) => Err(problem(Aspect::Fabric, Cause::NotSupported, concat!("libamd_smi has no ", $name, "; fabric counters need ROCm 7.14"))),
        }
    }};
}

fn failure(function: &str, status: u32) -> Problem {
    let (cause, meaning) = match status {
        2 => (Cause::NotSupported, " (not supported)"),
        8 => (Cause::Timeout, " (timeout)"),
        10 => (Cause::NoPermission, " (no permission)"),
        34 => (Cause::NotFound, " (driver not loaded)"),
        _ => (Cause::Failed, ""),
    };
    problem(
        Aspect::Fabric,
        cause,
        format!("{function} gave status {status}{meaning}"),
    )
}

/// No struct of this library carries its size, so each gets far more room than it needs.
#[repr(C, align(8))]
struct Roomy([u8; 16 * 1024]);

impl Roomy {
    fn new() -> Box<Self> {
        Box::new(Self([0; _]))
    }
}

struct Smi {
    library: Library,
    major_version: u32,
    handles: HashMap<PciAddress, Handle>,
    /// Allocated once for each GPU, and refilled by each read.
    storage: HashMap<PciAddress, *mut Telemetry>,
    counter_names: HashMap<u64, String>,
}

// SAFETY: the pointers belong to the library, not to a thread, and one thread at a time uses them.
unsafe impl Send for Smi {}

pub fn open(gpus: Vec<Device>) -> Result<Opened, Problem> {
    let candidates = ["", "/opt/rocm/lib/"]
        .iter()
        .flat_map(|directory| LIBRARIES.map(|name| format!("{directory}{name}")));
    // SAFETY: we trust the vendor's initialisers, in a process that does nothing else.
    let mut loaded =
        candidates.filter_map(|path| Some((unsafe { Library::new(&path) }.ok()?, path)));
    let missing = || {
        problem(
            Aspect::Fabric,
            Cause::NotFound,
            format!(
                "no {} on the library path or in /opt/rocm/lib",
                LIBRARIES.join(" or ")
            ),
        )
    };
    let (library, path) = loaded.next().ok_or_else(missing)?;

    call!(library, "amdsmi_init"(AMD_GPUS => u64))?;
    let mut version = Roomy::new();
    call!(library, "amdsmi_get_lib_version"(&mut *version => *mut Roomy))?;
    let major_version = bytes::u32_at(&version.0, 0).unwrap_or(0);
    if !matches!(major_version, 26 | 27) {
        return Err(problem(
            Aspect::Fabric,
            Cause::NotSupported,
            format!("{path} is version {major_version}; only 26 and 27 are known"),
        ));
    }
    let handles = find_gpus(&library)?;
    let mut smi = Smi {
        library,
        major_version,
        handles,
        storage: HashMap::new(),
        counter_names: HashMap::new(),
    };
    let mut last_read: Option<Instant> = None;
    let reader = move |_: &_| {
        if last_read.is_some_and(|at| at.elapsed() < READ_INTERVAL) {
            return Report::default();
        }
        last_read = Some(Instant::now());
        Report {
            additions: gpus.iter().map(|gpu| smi.read(gpu)).collect(),
            ..Report::default()
        }
    };
    // One reader for all GPUs: the library does not promise to be thread-safe.
    Ok(Opened::new(
        format!("{path}, version {major_version}"),
        vec![Box::new(reader)],
    ))
}

/// Asks a function for its count of handles, and then for the handles.
fn list_handles(
    list: impl Fn(*mut u32, *mut Handle) -> Result<(), Problem>,
) -> Result<Vec<Handle>, Problem> {
    let mut count = 0;
    list(&mut count, null_mut())?;
    count = count.min(MAX_ENTRIES);
    let mut handles = vec![null_mut(); count as usize];
    list(&mut count, handles.as_mut_ptr())?;
    handles.truncate(count as usize);
    Ok(handles)
}

fn find_gpus(library: &Library) -> Result<HashMap<PciAddress, Handle>, Problem> {
    let mut gpus = HashMap::new();
    for socket in list_handles(
        |count, into| call!(library, "amdsmi_get_socket_handles"(count => *mut u32, into => *mut Handle)),
    )? {
        let processors = list_handles(
            |count, into| call!(library, "amdsmi_get_processor_handles"(socket => Handle, count => *mut u32, into => *mut Handle)),
        );
        for handle in processors.unwrap_or_default() {
            let mut packed = 0;
            let address = call!(library, "amdsmi_get_gpu_device_bdf"(handle => Handle, &mut packed => *mut u64))
                .ok()
                .and_then(|()| PciAddress::new((packed >> 16) as u32, packed as u32 >> 8 & 0xff, packed as u32 >> 3 & 31));
            // A partitioned GPU comes once for each partition. The first stands for it.
            if let Some(address) = address {
                gpus.entry(address).or_insert(handle);
            }
        }
    }
    Ok(gpus)
}

/// # Safety
/// `first` must be null, or lead to `count` entries that stay unchanged while the slice lives.
unsafe fn entries<'a, T>(first: *const T, count: u32) -> &'a [T] {
    if first.is_null() || !first.is_aligned() || count > MAX_ENTRIES {
        return &[];
    }
    // SAFETY: the caller promises the rest.
    unsafe { std::slice::from_raw_parts(first, count as usize) }
}

impl Smi {
    fn read(&mut self, gpu: &Device) -> Addition {
        let mut addition = Addition::about(gpu);
        let found = gpu
            .pci_address
            .parse()
            .ok()
            .and_then(|address| Some((address, *self.handles.get(&address)?)));
        let Some((address, handle)) = found else {
            addition.problems.push(problem(
                Aspect::Fabric,
                Cause::NotFound,
                "libamd_smi lists no GPU at this address",
            ));
            return addition;
        };
        let mut info = Roomy::new();
        if call!(self.library, "amdsmi_get_gpu_fabric_info"(handle => Handle, &mut *info => *mut Roomy)).is_ok() {
            addition.fabric_version = bytes::u32_at(&info.0, 8).filter(|version| !matches!(*version, 0 | u32::MAX));
        }
        match self.read_counters(address, handle) {
            Ok(counter_sets) => addition.counter_sets = counter_sets,
            Err(mut problem) => {
                // The library's status does not say that a device file was refused.
                problem.detail +=
                    "; the counters need read and write access to /dev/cbl-cfg-ifoe.cfg.*";
                addition.problems.push(problem);
            }
        }
        addition
    }

    fn read_counters(
        &mut self,
        address: PciAddress,
        handle: Handle,
    ) -> Result<Vec<FabricCounterSet>, Problem> {
        let mut storage = self.storage.get(&address).copied().unwrap_or(null_mut());
        if storage.is_null() {
            call!(self.library, "amdsmi_alloc_fabric_telemetry"(handle => Handle, ALL_CATEGORIES => u32, &mut storage => *mut *mut Telemetry))?;
            self.storage.insert(address, storage);
        }
        call!(self.library, "amdsmi_get_fabric_telemetry_data"(handle => Handle, storage => *mut Telemetry))?;

        let mut sets = Vec::new();
        // SAFETY: the library has just filled this storage, and leaves it alone until we call again.
        let datasets = unsafe { entries(storage, 1) }
            .iter()
            .flat_map(|telemetry| telemetry.datasets);
        for (dataset, category) in datasets.zip(FabricCounterCategory::Ualoe as i32..) {
            // SAFETY: as above; an absent category is null.
            let [dataset] = (unsafe { entries(dataset, 1) }) else {
                continue;
            };
            // SAFETY: as above.
            let instances = unsafe { entries(dataset.instances, dataset.instance_count) };
            let milliseconds = dataset
                .seconds
                .saturating_mul(1000)
                .saturating_add(dataset.nanoseconds / 1_000_000);
            sets.push(FabricCounterSet {
                category,
                generation: dataset.generation,
                time_unix_ms: u64::try_from(milliseconds).ok().filter(|time| *time > 0),
                instances: instances
                    .iter()
                    .map(|instance| self.read_instance(instance))
                    .collect(),
            });
        }
        Ok(sets)
    }

    fn read_instance(&mut self, instance: &Instance) -> FabricCounterInstance {
        // SAFETY: the instance lies in storage that the library has just filled.
        let items = unsafe { entries(instance.items, instance.item_count) };
        let counter = |item: &Item| FabricCounter {
            id: item.id,
            name: self.counter_name(item.id),
            value: item.value,
        };
        FabricCounterInstance {
            name: bytes::c_text(&instance.name),
            logical_index: instance.logical_index,
            counters: items.iter().map(counter).collect(),
        }
    }

    /// The same symbol returns the name in version 26, and a status in version 27.
    fn counter_name(&mut self, id: u64) -> String {
        let look_up = || {
            let mut name: *const c_char = std::ptr::null();
            if self.major_version == 26 {
                // SAFETY: this is the function's type in version 26, and it takes any id.
                name = unsafe {
                    self.library
                        .get::<unsafe extern "C" fn(u64) -> *const c_char>(
                            b"amdsmi_fabric_telem_id_to_string",
                        )
                        .ok()?(id)
                };
            } else {
                call!(self.library, "amdsmi_fabric_telem_id_to_string"(id => u64, &mut name => *mut *const c_char)).ok()?;
            }
            // SAFETY: a name that is not null is a static C string.
            let name = (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) })?;
            (name != c"UNKNOWN").then(|| name.to_string_lossy().into_owned())
        };
        self.counter_names
            .entry(id)
            .or_insert_with(|| look_up().unwrap_or_default())
            .clone()
    }
}
