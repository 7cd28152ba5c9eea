//! Controls: the requests that carry nearly all that NVML asks of the driver.
//!
//! Each module answers the controls of one subject with a status, and gives `None` for any other.

pub mod call;
mod client;
mod gpu;
mod graphics;
mod nvlink;

use crate::scenario::Scenario;
use crate::status;
use call::Call;

/// `slot` is the GPU of the object that the control was sent to. A control that is not played
/// succeeds and changes nothing, so that NVML goes on to send all that it would to a real driver.
pub fn answer(scenario: &Scenario, slot: Option<u32>, call: &Call) -> u32 {
    let Some(slot) = slot else {
        return client::answer(scenario, call).unwrap_or(status::OK);
    };
    let Some(gpu) = scenario.gpu_in(slot).filter(|gpu| !gpu.lost) else {
        return status::GPU_IS_LOST;
    };
    gpu.hang_if_told_to();
    gpu::answer(slot, gpu, call)
        .or_else(|| nvlink::answer(gpu, call))
        .or_else(|| graphics::answer(scenario, call))
        .unwrap_or(status::OK)
}
