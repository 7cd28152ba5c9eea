//! libcuda. It counts GPUs in the opposite order to NVML, and hides them all when
//! `CUDA_VISIBLE_DEVICES` is set. It has no function that creates a context.

use crate::Out;
use crate::nvml::functions;
use crate::scenario::{self, SMS, Scenario};

const INVALID_VALUE: u32 = 1;
const NO_DEVICE: u32 = 100;

functions! {
    cuInit(flags: u32) { if std::env::var_os("CUDA_VISIBLE_DEVICES").is_some() { NO_DEVICE } else { Scenario::current().cuda_status } }
    cuDeviceGetCount(out: Out) { out.put(0, Scenario::current().gpus.len() as u32) }
    cuDeviceGet(out: Out, ordinal: u32) { Scenario::current().slots().nth_back(ordinal as usize).map_or(INVALID_VALUE, |slot| out.put(0, slot)) }
    cuDeviceGetUuid_v2(out: Out, slot: u32) { out.put(0, scenario::uuid(slot)) }
    cuDeviceGetName(out: Out, size: u32, slot: u32) { Scenario::current().gpu_in(slot).map_or(INVALID_VALUE, |gpu| out.text(0, &gpu.name)) }
    cuDeviceTotalMem_v2(out: Out, slot: u32) { out.put(0, (81_079usize << 20) + slot as usize) }
    cuDeviceGetAttribute(out: Out, attribute: u32, slot: u32) {
        let Some((major, minor)) = Scenario::current().gpu_in(slot).map(|gpu| gpu.compute_capability) else { return INVALID_VALUE };
        out.put(0, match attribute {
            75 => major,
            76 => minor,
            16 => SMS as u32,
            1 => 1024,
            10 => 32,
            36 => 2_619_000,
            37 => 5120,
            38 => 50 << 20,
            32 | 41 | 83 | 95 | 115 | 120 => 1,
            116 => 0,
            _ => return INVALID_VALUE,
        })
    }
}
