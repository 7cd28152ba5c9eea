//! MIG. Every slice has the profile `1g.10gb`.

use gputopo_standin_driver::out::{Out, SUCCESS};

use super::call::{Handle, device_functions};
use super::status::{NOT_FOUND, NOT_SUPPORTED};

const PLACES: u32 = 7;
const FIRST_GPU_INSTANCE_ID: u32 = 7;
const ONLY_COMPUTE_INSTANCE_ID: u32 = 0;

const SLICE_SMS: u32 = 16;
/// A slice's copy engines, decoders, encoders, JPEG engines and optical flow engines.
const SLICE_ENGINES: [u32; 5] = [1, 1, 0, 1, 0];
/// How many sevenths of the GPU its GPU instance and its compute instance have.
const SLICE_SHARES: [u32; 2] = [1, 1];
const SLICE_MEMORY_MIB: u64 = 9984;

device_functions! {
    fn nvmlDeviceGetMigMode(call, current: Out, pending: Out) {
        let mode = u32::from(call.gpu.has_mig_on());
        current.put(0, mode);
        pending.put(0, mode);
        SUCCESS
    }

    fn nvmlDeviceGetMaxMigDeviceCount(_call, out: Out) {
        out.answer(PLACES)
    }

    fn nvmlDeviceGetMigDeviceHandleByIndex(call, place: u32, out: Out) {
        if !call.gpu.mig_places.contains(&place) {
            return NOT_FOUND;
        }
        out.answer(Handle::of_slice(call.slot, place))
    }

    fn nvmlDeviceGetAttributes_v2(call, out: Out) {
        const ENGINES_OFFSET: usize = 4;
        const SHARES_OFFSET: usize = 24;
        const MEMORY_OFFSET: usize = 32;
        if call.mig_place.is_none() {
            return NOT_SUPPORTED;
        }
        out.put(0, SLICE_SMS);
        out.put(ENGINES_OFFSET, SLICE_ENGINES);
        out.put(SHARES_OFFSET, SLICE_SHARES);
        out.put(MEMORY_OFFSET, SLICE_MEMORY_MIB);
        SUCCESS
    }

    fn nvmlDeviceGetGpuInstanceId(call, out: Out) {
        match call.mig_place {
            Some(place) => out.answer(FIRST_GPU_INSTANCE_ID + place),
            None => NOT_SUPPORTED,
        }
    }

    fn nvmlDeviceGetComputeInstanceId(call, out: Out) {
        match call.mig_place {
            Some(_) => out.answer(ONLY_COMPUTE_INSTANCE_ID),
            None => NOT_SUPPORTED,
        }
    }
}
