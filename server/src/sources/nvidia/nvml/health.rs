//! Faults that last: a GPU that no longer answers, and what the driver says a GPU needs.

use gputopo_proto::v1::{BadPages, Cause, Recovery};
use nvml_wrapper::error::NvmlError;
use nvml_wrapper_sys::bindings::field_id::{
    NVML_FI_DEV_GET_GPU_RECOVERY_ACTION, NVML_FI_DEV_REMAPPED_FAILURE,
    NVML_FI_DEV_REMAPPED_PENDING, NVML_FI_DEV_RETIRED_DBE, NVML_FI_DEV_RETIRED_PENDING,
    NVML_FI_DEV_RETIRED_SBE,
};

use super::errors::{cause, failed_with};
use super::raw::Gpu;
use crate::sources::notes::Notes;

/// Fails if the GPU is lost, or if three unrelated readings all fail. NVML keeps a GPU's handle and
/// UUID itself, so only readings show that the GPU is there.
pub fn ensure_answering(gpu: Gpu) -> Result<(), NvmlError> {
    let memory = gpu.device().memory_info();
    let is_lost = failed_with(&memory, Cause::GpuLost);
    let is_broken = failed_with(&memory, Cause::Failed)
        && failed_with(&gpu.device().power_usage(), Cause::Failed)
        && failed_with(&gpu.temperature_celsius(), Cause::Failed);
    match memory {
        Err(error) if is_lost || is_broken => Err(error),
        _ => Ok(()),
    }
}

/// From Ampere on, a GPU remaps rows and retires no pages.
pub fn read_bad_pages(gpu: Gpu, architecture: &str, notes: &mut Notes) -> Option<BadPages> {
    if !["kepler", "maxwell", "pascal", "volta", "turing"].contains(&architecture) {
        return None;
    }
    let ids = [
        NVML_FI_DEV_RETIRED_SBE,
        NVML_FI_DEV_RETIRED_DBE,
        NVML_FI_DEV_RETIRED_PENDING,
    ];
    let fields = notes.call("retired pages", gpu.fields(ids))?;
    let [for_single_bits, for_double_bits, pending] =
        fields.map(|field| notes.call("retired pages", field).unwrap_or(0) as u32);
    let pages = BadPages {
        retired: for_single_bits.saturating_add(for_double_bits),
        pending,
        unretirable: 0,
    };
    (pages != BadPages::default()).then_some(pages)
}

/// The driver's last word on what a GPU needs. A read that fails does not change it.
#[derive(Default)]
pub struct RecoveryState {
    remap_has_failed: bool,
    action: Option<Recovery>,
    remap_is_pending: bool,
}

impl RecoveryState {
    pub fn update(&mut self, gpu: Gpu, notes: &mut Notes) {
        let fields = gpu.fields([
            NVML_FI_DEV_REMAPPED_FAILURE,
            NVML_FI_DEV_GET_GPU_RECOVERY_ACTION,
            NVML_FI_DEV_REMAPPED_PENDING,
        ]);
        let first_failure = match &fields {
            Ok(each) => each
                .iter()
                .find(|field| failed_with(field, Cause::Failed))
                .and_then(|field| field.as_ref().err()),
            Err(error) => Some(error).filter(|error| cause(error) == Cause::Failed),
        };
        if let Some(error) = first_failure {
            notes.note(Cause::Failed, format!("NVML, recovery action: {error}"));
        }
        match fields {
            Ok([failed_remaps, action, pending_remaps]) => {
                if let Ok(count) = failed_remaps {
                    self.remap_has_failed = count > 0;
                }
                if let Ok(count) = pending_remaps {
                    self.remap_is_pending = count > 0;
                }
                self.update_action(action);
            }
            Err(error) => self.update_action(Err(error)),
        }
    }

    fn update_action(&mut self, reading: Result<u64, NvmlError>) {
        match reading {
            Ok(code) => self.action = decode_action(code),
            Err(NvmlError::ResetRequired) => self.action = Some(Recovery::Reset),
            Err(_) => {}
        }
    }

    /// `None` for a GPU that needs nothing.
    pub fn gravest_need(&self) -> Option<Recovery> {
        if self.remap_has_failed {
            Some(Recovery::Replacement)
        } else if self.action.is_some() {
            self.action
        } else if self.remap_is_pending {
            Some(Recovery::RowRemap)
        } else {
            None
        }
    }
}

/// The codes are those of `nvmlDeviceGpuRecoveryAction_t`.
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
