//! A GPU's telemetry.

use std::time::{SystemTime, UNIX_EPOCH};

use gputopo_standin_driver::machine;
use gputopo_standin_driver::out::Out;

use super::call::device_functions;
use super::status::{NOT_SUPPORTED, VERSION_MISMATCH};

const MEMORY_PERCENT: u32 = 21;
const DRAW_MILLIWATTS: u32 = 312_500;

const MILLIJOULES_PER_MILLISECOND: u64 = 312;
/// The graphics, SM, memory and video clocks, which is the order of `nvmlClockType_t`.
const CLOCKS_MHZ: [u32; 4] = [1755, 1980, 2619, 1545];
const PCIE_REPLAYS: u32 = 2;

/// The clock by which totals rise. It is the same in every process.
pub fn unix_milliseconds() -> u64 {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    now.as_millis() as u64
}

device_functions! {
    fn nvmlDeviceGetMemoryInfo_v2(_call, out: Out) {
        const VERSION_2_OF_40_BYTES: u32 = 0x0200_0028;
        const FIGURES_OFFSET: usize = 8;
        const MEBIBYTE: u64 = 1 << 20;
        if out.get::<u32>(0) != VERSION_2_OF_40_BYTES {
            return VERSION_MISMATCH;
        }
        let figures_mib = [
            machine::TOTAL_MEMORY_MIB,
            machine::RESERVED_MEMORY_MIB,
            machine::FREE_MEMORY_MIB,
            machine::USED_MEMORY_MIB,
        ];
        out.at(FIGURES_OFFSET).answer(figures_mib.map(|mib| u64::from(mib) * MEBIBYTE))
    }

    fn nvmlDeviceGetUtilizationRates(call, out: Out) {
        if call.gpu.has_mig_on() {
            return NOT_SUPPORTED;
        }
        out.answer([call.gpu.gpu_percent, MEMORY_PERCENT])
    }

    fn nvmlDeviceGetPowerUsage(_call, out: Out) {
        out.answer(DRAW_MILLIWATTS)
    }

    fn nvmlDeviceGetEnforcedPowerLimit(call, out: Out) {
        out.answer(call.gpu.power_limit_watts * 1000)
    }

    fn nvmlDeviceGetTotalEnergyConsumption(_call, out: Out) {
        out.answer(unix_milliseconds() * MILLIJOULES_PER_MILLISECOND)
    }

    fn nvmlDeviceGetTemperature(call, _sensor: u32, out: Out) {
        out.answer(call.gpu.temperature_celsius)
    }

    fn nvmlDeviceGetClockInfo(_call, clock: u32, out: Out) {
        out.answer(CLOCKS_MHZ[clock as usize])
    }

    fn nvmlDeviceGetCurrentClocksEventReasons(call, out: Out) {
        out.answer(call.gpu.clock_event_reasons)
    }

    fn nvmlDeviceGetTotalEccErrors(call, kind: u32, _span: u32, out: Out) {
        const UNCORRECTED: u32 = 1;
        match kind {
            UNCORRECTED => out.answer(call.gpu.ecc_uncorrected),
            _ => out.answer(call.gpu.ecc_corrected),
        }
    }

    fn nvmlDeviceGetPcieReplayCounter(_call, out: Out) {
        out.answer(PCIE_REPLAYS)
    }
}
