//! The calls of CUDA's driver API that we use, made safe. Their types are those in `cuda.h`.
#![allow(unsafe_code)]

use std::ffi::c_int;

use gputopo_proto::v1::{Aspect, Cause, Problem};

use crate::sources::bytes;
use crate::sources::library::{Failure, Library, call};
use crate::sources::notes::problem;

pub const LIBRARY: &str = "libcuda.so.1";

/// `CUDA_ERROR_NO_DEVICE`.
pub const NO_DEVICE: u32 = 100;

const MAX_NAME_BYTES: usize = 256;

/// The values of `CUdevice_attribute` that we ask for.
#[derive(Clone, Copy)]
pub enum Attribute {
    MaxThreadsPerBlock = 1,
    WarpSize = 10,
    MultiprocessorCount = 16,
    EccEnabled = 32,
    MemoryClockKhz = 36,
    MemoryBusWidthBits = 37,
    L2CacheBytes = 38,
    UnifiedAddressing = 41,
    ComputeCapabilityMajor = 75,
    ComputeCapabilityMinor = 76,
    ManagedMemory = 83,
    CooperativeLaunch = 95,
    MemoryPools = 115,
    GpuDirectRdma = 116,
    ClusterLaunch = 120,
}

/// The library, after `cuInit`.
pub struct Cuda(Library);

/// One of the devices that CUDA lists.
pub struct CudaDevice<'cuda> {
    library: &'cuda Library,
    handle: c_int,
}

impl Cuda {
    pub fn init() -> Result<Self, Problem> {
        let library = Library::load(LIBRARY, explain)
            .map_err(|error| problem(Aspect::Cuda, Cause::NotFound, error.to_string()))?;
        // SAFETY: the function takes only flags, which must be zero.
        unsafe { call!(library, cuInit(0 => u32)) }?;
        Ok(Self(library))
    }

    pub fn device_count(&self) -> Result<c_int, Problem> {
        let mut count = 0;
        // SAFETY: the function writes one `int`.
        unsafe { call!(self.0, cuDeviceGetCount(&mut count => *mut c_int)) }?;
        Ok(count)
    }

    pub fn device(&self, ordinal: c_int) -> Result<CudaDevice<'_>, Problem> {
        let library = &self.0;
        let mut handle = 0;
        // SAFETY: the function writes one `CUdevice`, which is an `int`.
        unsafe { call!(library, cuDeviceGet(&mut handle => *mut c_int, ordinal => c_int)) }?;
        Ok(CudaDevice { library, handle })
    }
}

impl CudaDevice<'_> {
    pub fn uuid(&self) -> Result<String, Problem> {
        let mut uuid = [0; 16];
        // SAFETY: the function writes one `CUuuid`, which has 16 bytes.
        unsafe {
            call!(self.library, cuDeviceGetUuid_v2(
                &mut uuid => *mut [u8; 16],
                self.handle => c_int,
            ))
        }?;
        Ok(bytes::gpu_uuid(uuid))
    }

    pub fn name(&self) -> Result<String, Problem> {
        let mut name = [0; MAX_NAME_BYTES];
        // SAFETY: the function writes no more bytes than we say that there is room for.
        unsafe {
            call!(self.library, cuDeviceGetName(
                name.as_mut_ptr() => *mut u8,
                MAX_NAME_BYTES as c_int => c_int,
                self.handle => c_int,
            ))
        }?;
        Ok(bytes::c_text(&name))
    }

    pub fn total_memory_bytes(&self) -> Result<u64, Problem> {
        let mut bytes = 0;
        // SAFETY: the function writes one `size_t`.
        unsafe {
            call!(self.library, cuDeviceTotalMem_v2(
                &mut bytes => *mut usize,
                self.handle => c_int,
            ))
        }?;
        Ok(bytes as u64)
    }

    pub fn attribute(&self, attribute: Attribute) -> Result<c_int, Problem> {
        let mut value = 0;
        // SAFETY: the function writes one `int`, and refuses an attribute that it does not know.
        unsafe {
            call!(self.library, cuDeviceGetAttribute(
                &mut value => *mut c_int,
                attribute as c_int => c_int,
                self.handle => c_int,
            ))
        }?;
        Ok(value)
    }
}

fn explain(function: &str, failure: Failure) -> Problem {
    match failure {
        Failure::Missing(error) => problem(Aspect::Cuda, Cause::NotSupported, error.to_string()),
        Failure::Status(code) => explain_error_code(function, code),
    }
}

/// The codes are those of `CUresult`.
fn explain_error_code(function: &str, code: u32) -> Problem {
    const INVALID_VALUE: u32 = 1;
    const OUT_OF_MEMORY: u32 = 2;
    const STUB_LIBRARY: u32 = 34;
    const OPERATING_SYSTEM: u32 = 304;
    const SYSTEM_NOT_READY: u32 = 802;
    const SYSTEM_DRIVER_MISMATCH: u32 = 803;

    let cause = match code {
        INVALID_VALUE => Cause::NotSupported,
        STUB_LIBRARY | NO_DEVICE => Cause::NotFound,
        _ => Cause::Failed,
    };
    let meaning = match code {
        INVALID_VALUE => " (not known to this driver)",
        STUB_LIBRARY => " (the library is a stub)",
        NO_DEVICE => " (no device)",
        SYSTEM_NOT_READY => " (system not ready: is the fabric manager running?)",
        SYSTEM_DRIVER_MISMATCH => " (the library does not match the driver)",
        _ => "",
    };
    let detail = format!("{function} gave error {code}{meaning}");
    // These say what this process may do, or which library it found, and so nothing about jobs.
    let is_our_own = matches!(
        code,
        INVALID_VALUE | OUT_OF_MEMORY | STUB_LIBRARY | OPERATING_SYSTEM
    );
    Problem {
        cuda_error: (function == "cuInit" && !is_our_own).then_some(code),
        ..problem(Aspect::Cuda, cause, detail)
    }
}
