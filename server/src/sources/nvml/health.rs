//! Faults that last: a GPU that no longer answers, and what the driver says a GPU needs.

use gputopo_proto::v1::{Cause, Recovery};
use nvml_wrapper::error::NvmlError;
use nvml_wrapper_sys::bindings::field_id::*;

use super::{cause, raw::Gpu};

/// NVML keeps a GPU's handle and UUID itself, so only readings show that the GPU is there.
pub fn ensure_answering(gpu: Gpu) -> Result<(), NvmlError> {
    fn is_broken<T>(reading: &Result<T, NvmlError>) -> bool {
        reading.as_ref().is_err_and(|error| cause(error) == Cause::Failed)
    }
    let memory = gpu.device().memory_info();
    let all_are_broken = is_broken(&memory)
        && is_broken(&gpu.device().power_usage())
        && is_broken(&gpu.temperature_celsius());
    if all_are_broken { memory.map(drop) } else { Ok(()) }
}

pub fn recovery(gpu: Gpu) -> Option<Recovery> {
    let fields = [
        NVML_FI_DEV_REMAPPED_FAILURE,
        NVML_FI_DEV_GET_GPU_RECOVERY_ACTION,
        NVML_FI_DEV_REMAPPED_PENDING,
    ];
    let values = match gpu.fields(fields.map(|field| (field, 0))) {
        Err(NvmlError::ResetRequired) => return Some(Recovery::Reset),
        values => values.ok()?,
    };
    match values[..] {
        [Ok(1..), _, _] => Some(Recovery::Replacement),
        // 4 lets running jobs finish first.
        [_, Ok(1 | 4) | Err(NvmlError::ResetRequired), _] => Some(Recovery::Reset),
        [_, Ok(2), _] => Some(Recovery::Reboot),
        [_, Ok(3..), _] => Some(Recovery::Unspecified),
        [_, _, Ok(1..)] => Some(Recovery::RowRemap),
        _ => None,
    }
}
