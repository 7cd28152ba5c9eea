//! Faults that last: a GPU that no longer answers, and what the driver says a GPU needs.

use gputopo_proto::v1::{Cause, Recovery};
use nvml_wrapper::error::NvmlError;
use nvml_wrapper_sys::bindings::field_id::*;

use super::{cause, raw::Gpu};

/// NVML keeps a GPU's handle and UUID itself, so only readings show that the GPU is there.
pub fn ensure_answering(gpu: Gpu) -> Result<(), NvmlError> {
    fn is_broken<T>(reading: &Result<T, NvmlError>) -> bool {
        reading
            .as_ref()
            .is_err_and(|error| cause(error) == Cause::Failed)
    }
    let memory = gpu.device().memory_info();
    if memory
        .as_ref()
        .is_err_and(|error| cause(error) == Cause::GpuLost)
    {
        return memory.map(drop);
    }
    let all_are_broken = is_broken(&memory)
        && is_broken(&gpu.device().power_usage())
        && is_broken(&gpu.temperature_celsius());
    if all_are_broken {
        memory.map(drop)
    } else {
        Ok(())
    }
}

/// The driver's last word on what a GPU needs. A read that fails does not change it.
#[derive(Default)]
pub struct RecoveryState {
    remap_has_failed: bool,
    action: Option<Recovery>,
    remap_is_pending: bool,
}

impl RecoveryState {
    /// The gravest need, if there is any.
    pub fn update(&mut self, gpu: Gpu) -> Option<Recovery> {
        let fields = [
            NVML_FI_DEV_REMAPPED_FAILURE,
            NVML_FI_DEV_GET_GPU_RECOVERY_ACTION,
            NVML_FI_DEV_REMAPPED_PENDING,
        ];
        match gpu.fields(fields.map(|field| (field, 0))).as_deref() {
            Ok([failed, action, pending]) => {
                self.remap_has_failed = failed
                    .as_ref()
                    .map_or(self.remap_has_failed, |count| *count > 0);
                self.remap_is_pending = pending
                    .as_ref()
                    .map_or(self.remap_is_pending, |count| *count > 0);
                match action {
                    Ok(code) => self.action = decode_action(*code),
                    Err(NvmlError::ResetRequired) => self.action = Some(Recovery::Reset),
                    Err(_) => {}
                }
            }
            Err(NvmlError::ResetRequired) => self.action = Some(Recovery::Reset),
            _ => {}
        }
        let replacement = self.remap_has_failed.then_some(Recovery::Replacement);
        replacement
            .or(self.action)
            .or(self.remap_is_pending.then_some(Recovery::RowRemap))
    }
}

/// From `nvmlDeviceGpuRecoveryAction_t`.
fn decode_action(code: u64) -> Option<Recovery> {
    const NONE: u64 = 0;
    const GPU_RESET: u64 = 1;
    const NODE_REBOOT: u64 = 2;
    const DRAIN_P2P: u64 = 3;
    const DRAIN_AND_RESET: u64 = 4;
    const RECOVER_IMEX_DOMAIN: u64 = 5;
    const BUS_RESET: u64 = 6;
    const SYSTEM_REBOOT: u64 = 7;
    Some(match code {
        NONE => return None,
        GPU_RESET | DRAIN_AND_RESET => Recovery::Reset,
        NODE_REBOOT | SYSTEM_REBOOT => Recovery::Reboot,
        DRAIN_P2P => Recovery::DrainPeerTraffic,
        RECOVER_IMEX_DOMAIN => Recovery::ImexDomain,
        BUS_RESET => Recovery::BusReset,
        _ => Recovery::Unspecified,
    })
}
