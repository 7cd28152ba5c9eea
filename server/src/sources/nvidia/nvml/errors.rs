//! What NVML's errors mean.

use gputopo_proto::v1::Cause;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper_sys::bindings as sys;

use crate::sources::notes::Notes;

// The wrapper has no variants for these statuses, and gives them as `UnexpectedVariant`.
/// The answer to a version of a struct that the library does not know.
pub const VERSION_MISMATCH: u32 = sys::nvmlReturn_enum_NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
const DEPRECATED: u32 = sys::nvmlReturn_enum_NVML_ERROR_DEPRECATED;
const GPU_NOT_FOUND: u32 = sys::nvmlReturn_enum_NVML_ERROR_GPU_NOT_FOUND;

pub fn cause(error: &NvmlError) -> Cause {
    match error {
        NvmlError::NotSupported
        | NvmlError::FunctionNotFound
        | NvmlError::FailedToLoadSymbol(_)
        | NvmlError::UnexpectedVariant(VERSION_MISMATCH | DEPRECATED) => Cause::NotSupported,
        NvmlError::NoPermission | NvmlError::OperatingSystem => Cause::NoPermission,
        NvmlError::LibloadingError(_) | NvmlError::LibraryNotFound | NvmlError::DriverNotLoaded => {
            Cause::NotFound
        }
        NvmlError::GpuLost | NvmlError::UnexpectedVariant(GPU_NOT_FOUND) => Cause::GpuLost,
        NvmlError::Timeout => Cause::Timeout,
        _ => Cause::Failed,
    }
}

/// Whether a call failed, and for this cause.
pub fn failed_with<T>(result: &Result<T, NvmlError>, expected: Cause) -> bool {
    result.as_ref().is_err_and(|error| cause(error) == expected)
}

impl Notes {
    /// The value that a call gave. A failure is noted, unless the GPU just lacks the feature.
    pub(super) fn call<T>(&mut self, what: &str, result: Result<T, NvmlError>) -> Option<T> {
        if let Err(error) = &result
            && cause(error) != Cause::NotSupported
        {
            self.note(cause(error), format!("NVML, {what}: {error}"));
        }
        result.ok()
    }
}
