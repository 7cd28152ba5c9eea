//! Starting NVML, and its list of GPUs.

use std::time::Duration;

use gputopo_standin_driver::out::{Out, SUCCESS};
use gputopo_standin_driver::scenario::Scenario;

use super::call::{Handle, device_functions, on_gpu};
use super::status::INVALID_ARGUMENT;

/// The slot of each GPU, by its index. NVML leaves out the GPUs that it may not open.
fn listed_slots(scenario: &Scenario) -> Vec<u32> {
    scenario
        .gpus_by_slot()
        .filter(|(_, gpu)| !gpu.denied)
        .map(|(slot, _)| slot)
        .collect()
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlInit_v2() -> u32 {
    let scenario = Scenario::current();
    std::thread::sleep(Duration::from_millis(scenario.init_milliseconds));
    scenario.init_status
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlInitWithFlags(_flags: u32) -> u32 {
    nvmlInit_v2()
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlShutdown() -> u32 {
    SUCCESS
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlSystemGetDriverVersion(out: Out, _size: u32) -> u32 {
    out.answer_text(&Scenario::current().driver_version)
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceGetCount_v2(out: Out) -> u32 {
    out.answer(listed_slots(&Scenario::current()).len() as u32)
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceGetHandleByIndex_v2(index: u32, out: Out) -> u32 {
    let slots = listed_slots(&Scenario::current());
    let Some(&slot) = slots.get(index as usize) else {
        return INVALID_ARGUMENT;
    };
    let handle = Handle::of_gpu(slot);
    let function = "nvmlDeviceGetHandleByIndex_v2";
    on_gpu(function, handle, |_| out.answer(handle))
}

device_functions! {
    fn nvmlDeviceGetIndex(call, out: Out) {
        let slots = listed_slots(call.scenario);
        let index = slots.iter().position(|slot| *slot == call.slot).unwrap();
        out.answer(index as u32)
    }
}
