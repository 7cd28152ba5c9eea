//! Controls: the requests that carry nearly all that NVML asks of the driver.

mod client;
mod gpu;
mod graphics;
mod nvlink;

use crate::scenario::Scenario;
use crate::{Out, status};

pub struct Call {
    pub number: u32,
    pub parameters: Out,
    pub size: usize,
}

/// `slot` is the GPU of the object that the control was sent to. A control that is not played
/// succeeds and changes nothing, so that NVML goes on to send all that it would to a real driver.
pub fn answer(scenario: &Scenario, slot: Option<u32>, call: &Call) -> u32 {
    let Some(slot) = slot else {
        return client::answer(scenario, call).unwrap_or(status::OK);
    };
    let Some(gpu) = scenario.gpu_in(slot).filter(|gpu| !gpu.lost) else {
        return status::GPU_IS_LOST;
    };
    if gpu.hangs {
        loop {
            std::thread::park();
        }
    }
    gpu::answer(slot, gpu, call)
        .or_else(|| nvlink::answer(scenario, slot, gpu, call))
        .or_else(|| graphics::answer(scenario, call))
        .unwrap_or(status::OK)
}
