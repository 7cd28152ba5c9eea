//! The calls of libamd_smi that we use, made safe. Their types and layouts are those in the
//! `amdsmi.h` of ROCm 7.14 to 10.1.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_void};
use std::ptr::{null, null_mut};

use gputopo_proto::v1::{Aspect, Cause, Problem};
use gputopo_shared::ids::pci_address::PciAddress;

use crate::sources::bytes;
use crate::sources::host::pci;
use crate::sources::library::{Failure, Library, call};
use crate::sources::notes::problem;

const LIBRARY_NAMES: [&str; 3] = ["libamd_smi.so.27", "libamd_smi.so.26", "libamd_smi.so"];
const ROCM_DIRECTORY: &str = "/opt/rocm/lib";

const INIT_AMD_GPUS: u64 = 2;
const CATEGORY_COUNT: usize = 7;
const ALL_CATEGORIES: u32 = (1 << CATEGORY_COUNT) - 1;
const FABRIC_VERSION_OFFSET: usize = 8;
/// A count above this is taken for garbage.
const MAX_ENTRIES: u32 = 4096;

/// The major versions of the library whose layouts we know.
#[derive(Clone, Copy)]
enum Version {
    V26 = 26,
    V27 = 27,
}

/// The library's name for a socket or a processor.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Handle(*mut c_void);

// SAFETY: a handle is only an opaque name, which belongs to the library and not to a thread.
unsafe impl Send for Handle {}

/// The memory that the library allocates for one GPU's counters, and refills at each read.
pub struct Storage(*mut Telemetry);

// SAFETY: the memory belongs to the library and not to a thread, and only its owner refills it.
unsafe impl Send for Storage {}

#[repr(C)]
struct Telemetry {
    /// An absent category is null.
    datasets: [*const Dataset; CATEGORY_COUNT],
}

/// The counters of one category.
#[repr(C)]
pub struct Dataset {
    category: u32,
    pub generation: u64,
    pub seconds: i64,
    pub nanoseconds: i64,
    instance_count: u32,
    instances: *const Instance,
}

#[repr(C)]
pub struct Instance {
    pub name: [u8; 32],
    pub logical_index: u32,
    item_count: u32,
    items: *const Item,
}

#[repr(C)]
pub struct Item {
    pub id: u64,
    pub value: u64,
}

/// Room for any struct that the library fills. None of them carries its size, so each gets far
/// more than it needs.
#[repr(C, align(8))]
struct Buffer([u8; 16 * 1024]);

impl Buffer {
    fn new() -> Box<Self> {
        Box::new(Self([0; _]))
    }
}

/// The library, after `amdsmi_init`.
pub struct Smi {
    library: Library,
    path: String,
    version: Version,
}

impl Smi {
    /// Loads the first library that can be found.
    pub fn open() -> Result<Self, Problem> {
        let on_library_path = LIBRARY_NAMES.map(String::from);
        let in_rocm = LIBRARY_NAMES.map(|name| format!("{ROCM_DIRECTORY}/{name}"));
        for path in on_library_path.into_iter().chain(in_rocm) {
            if let Ok(library) = Library::load(&path, explain) {
                return Self::init(library, path);
            }
        }
        let names = LIBRARY_NAMES.join(" or ");
        let detail = format!("no {names} on the library path or in {ROCM_DIRECTORY}");
        Err(problem(Aspect::Fabric, Cause::NotFound, detail))
    }

    fn init(library: Library, path: String) -> Result<Self, Problem> {
        // SAFETY: the function takes only flags.
        unsafe { call!(library, amdsmi_init(INIT_AMD_GPUS => u64)) }?;
        let mut buffer = Buffer::new();
        // SAFETY: the buffer is larger than the struct that the function writes.
        unsafe { call!(library, amdsmi_get_lib_version(&mut *buffer => *mut Buffer)) }?;
        let version = match bytes::u32_at(&buffer.0, 0).unwrap_or(0) {
            26 => Version::V26,
            27 => Version::V27,
            major => {
                let detail = format!("{path} is version {major}; only 26 and 27 are known");
                return Err(problem(Aspect::Fabric, Cause::NotSupported, detail));
            }
        };
        Ok(Self {
            library,
            path,
            version,
        })
    }

    /// Which library this is, for a person to read.
    pub fn description(&self) -> String {
        format!("{}, version {}", self.path, self.version as u32)
    }

    pub fn sockets(&self) -> Result<Vec<Handle>, Problem> {
        // SAFETY: `list_handles` gives room for as many handles as it says.
        list_handles(|count, handles| unsafe {
            call!(self.library, amdsmi_get_socket_handles(
                count => *mut u32,
                handles => *mut Handle,
            ))
        })
    }

    pub fn processors(&self, socket: Handle) -> Result<Vec<Handle>, Problem> {
        // SAFETY: the socket came from this library, and `list_handles` gives room for as many
        // handles as it says.
        list_handles(|count, handles| unsafe {
            call!(self.library, amdsmi_get_processor_handles(
                socket => Handle,
                count => *mut u32,
                handles => *mut Handle,
            ))
        })
    }

    pub fn pci_address(&self, gpu: Handle) -> Option<PciAddress> {
        let mut packed = 0;
        // SAFETY: the handle came from this library, and the function writes eight bytes.
        let outcome = unsafe {
            call!(self.library, amdsmi_get_gpu_device_bdf(gpu => Handle, &mut packed => *mut u64))
        };
        outcome.ok()?;
        let domain = (packed >> u16::BITS) as u32;
        let location = packed as u16;
        pci::unpack_address(domain, location.into())
    }

    /// `None` where the library knows no version, which it shows as zero or all ones.
    pub fn fabric_version(&self, gpu: Handle) -> Option<u32> {
        let mut buffer = Buffer::new();
        // SAFETY: the handle came from this library, and the buffer is larger than the struct that
        // the function writes.
        let outcome = unsafe {
            call!(self.library, amdsmi_get_gpu_fabric_info(
                gpu => Handle,
                &mut *buffer => *mut Buffer,
            ))
        };
        outcome.ok()?;
        let version = bytes::u32_at(&buffer.0, FABRIC_VERSION_OFFSET)?;
        (version != 0 && version != u32::MAX).then_some(version)
    }

    /// Fills a GPU's storage with its counters, and first allocates it if that is yet to be done.
    pub fn read_counters(&self, gpu: Handle, storage: &mut Storage) -> Result<(), Problem> {
        if storage.0.is_null() {
            let mut allocated = null_mut();
            // SAFETY: the handle came from this library, and the function writes one pointer.
            unsafe {
                call!(self.library, amdsmi_alloc_fabric_telemetry(
                    gpu => Handle,
                    ALL_CATEGORIES => u32,
                    &mut allocated => *mut *mut Telemetry,
                ))
            }?;
            storage.0 = allocated;
        }
        // SAFETY: both came from this library, and nothing borrows from the storage meanwhile.
        unsafe {
            call!(self.library, amdsmi_get_fabric_telemetry_data(
                gpu => Handle,
                storage.0 => *mut Telemetry,
            ))
        }
    }

    /// `None` for a counter that the library has no name for.
    pub fn counter_name(&self, id: u64) -> Option<String> {
        let name = self.look_up_counter_name(id).ok()?;
        if name.is_null() {
            return None;
        }
        // SAFETY: a name that is not null is a static C string.
        let name = unsafe { CStr::from_ptr(name) };
        (name != c"UNKNOWN").then(|| name.to_string_lossy().into_owned())
    }

    /// The same symbol returns the name in version 26, and a status in version 27.
    fn look_up_counter_name(&self, id: u64) -> Result<*const c_char, Problem> {
        type NameOf = unsafe extern "C" fn(u64) -> *const c_char;
        match self.version {
            // SAFETY: this is the function's type in version 26, and it takes any id.
            Version::V26 => unsafe {
                let symbol = "amdsmi_fabric_telem_id_to_string";
                let name_of = self.library.function::<NameOf>(symbol)?;
                Ok(name_of(id))
            },
            // SAFETY: this is the function's type in version 27, and it writes one pointer.
            Version::V27 => unsafe {
                let mut name = null();
                call!(self.library, amdsmi_fabric_telem_id_to_string(
                    id => u64,
                    &mut name => *mut *const c_char,
                ))?;
                Ok(name)
            },
        }
    }
}

impl Storage {
    pub const UNALLOCATED: Self = Self(null_mut());

    /// The dataset of each category, in order. `None` for a category that the GPU lacks.
    pub fn datasets(&self) -> [Option<&Dataset>; CATEGORY_COUNT] {
        // SAFETY: the library allocated this, and changes it only while it is borrowed mutably.
        let Some(telemetry) = unsafe { entries(self.0, 1) }.first() else {
            return [None; CATEGORY_COUNT];
        };
        // SAFETY: each dataset is null, or is part of the same storage.
        telemetry
            .datasets
            .map(|dataset| unsafe { entries(dataset, 1) }.first())
    }
}

impl Dataset {
    pub fn instances(&self) -> &[Instance] {
        // SAFETY: a dataset is only ever borrowed from a `Storage`, which holds its instances too.
        unsafe { entries(self.instances, self.instance_count) }
    }
}

impl Instance {
    pub fn items(&self) -> &[Item] {
        // SAFETY: an instance is only ever borrowed from a `Storage`, which holds its items too.
        unsafe { entries(self.items, self.item_count) }
    }
}

/// A C array as a slice. It is empty if the pointer or the count is plainly wrong.
///
/// # Safety
/// `first` must be null, or lead to `count` entries that stay unchanged while the slice lives.
unsafe fn entries<'a, T>(first: *const T, count: u32) -> &'a [T] {
    if first.is_null() || !first.is_aligned() || count > MAX_ENTRIES {
        return &[];
    }
    // SAFETY: the caller promises the rest.
    unsafe { std::slice::from_raw_parts(first, count as usize) }
}

/// Asks a function for its count of handles, and then for the handles.
fn list_handles(
    list: impl Fn(*mut u32, *mut Handle) -> Result<(), Problem>,
) -> Result<Vec<Handle>, Problem> {
    let mut count = 0;
    list(&mut count, null_mut())?;
    count = count.min(MAX_ENTRIES);
    let mut handles = vec![Handle(null_mut()); count as usize];
    list(&mut count, handles.as_mut_ptr())?;
    handles.truncate(count as usize);
    Ok(handles)
}

fn explain(function: &str, failure: Failure) -> Problem {
    match failure {
        Failure::Missing(_) => {
            let detail = format!("libamd_smi has no {function}; fabric counters need ROCm 7.14");
            problem(Aspect::Fabric, Cause::NotSupported, detail)
        }
        Failure::Status(status) => explain_status(function, status),
    }
}

/// The statuses are those of `amdsmi_status_t`.
fn explain_status(function: &str, status: u32) -> Problem {
    const NOT_SUPPORTED: u32 = 2;
    const TIMEOUT: u32 = 8;
    const NO_PERMISSION: u32 = 10;
    const DRIVER_NOT_LOADED: u32 = 34;

    let (cause, meaning) = match status {
        NOT_SUPPORTED => (Cause::NotSupported, " (not supported)"),
        TIMEOUT => (Cause::Timeout, " (timeout)"),
        NO_PERMISSION => (Cause::NoPermission, " (no permission)"),
        DRIVER_NOT_LOADED => (Cause::NotFound, " (driver not loaded)"),
        _ => (Cause::Failed, ""),
    };
    let detail = format!("{function} gave status {status}{meaning}");
    problem(Aspect::Fabric, cause, detail)
}
