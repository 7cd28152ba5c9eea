//! One GPU's readings.

use gputopo_proto::v1::*;
use nvml_wrapper::enum_wrappers::device::{Clock, EccCounter, MemoryError};
use nvml_wrapper_sys::bindings::field_id::*;

use super::links::Links;
use super::pcie_traffic::PcieTraffic;
use super::raw::Gpu;
use crate::sources::notes::Notes;

/// By bit of `nvmlClocksEventReasons`.
const THROTTLE_REASONS: [ThrottleReason; 11] = {
    use ThrottleReason::*;
    [
        Idle,
        ApplicationClocks,
        PowerCap,
        HardwareSlowdown,
        SyncBoost,
        Thermal,
        HardwareThermal,
        PowerBrake,
        DisplayClocks,
        BoardLimit,
        Reliability,
    ]
};

pub fn sample(gpu: Gpu, links: &mut Links, pcie_traffic: &mut PcieTraffic) -> DeviceTelemetry {
    let device = gpu.device();
    let mut notes = Notes::new(Aspect::Telemetry);
    let watts = |milliwatts: u32| f64::from(milliwatts) / 1000.0;
    let mut ecc = |kind| {
        notes.call(
            "ECC errors",
            device.total_ecc_errors(kind, EccCounter::Volatile),
        )
    };
    let ecc = EccCounters {
        corrected: ecc(MemoryError::Corrected),
        uncorrected: ecc(MemoryError::Uncorrected),
    };
    DeviceTelemetry {
        ecc: (ecc != EccCounters::default()).then_some(ecc),
        pcie: Some(PcieTelemetry {
            rates: pcie_traffic.rates(gpu, &mut notes),
            errors: notes
                .call("PCIe replays", device.pcie_replay_counter())
                .map(|replays| ErrorCounters {
                    replays: Some(replays.into()),
                    ..ErrorCounters::default()
                }),
            combined_bytes_per_second: None,
        }),
        utilization: notes
            .call("utilisation", device.utilization_rates())
            .map(|busy| Utilization {
                gpu_percent: Some(busy.gpu),
                memory_percent: Some(busy.memory),
            }),
        memory: notes
            .call("memory use", device.memory_info())
            .map(|memory| MemoryUse {
                used_bytes: Some(memory.used),
                total_bytes: Some(memory.total),
                reserved_bytes: Some(memory.reserved),
            }),
        power: Some(Power {
            draw_watts: notes.call("power", device.power_usage()).map(watts),
            limit_watts: notes
                .call("power limit", device.enforced_power_limit())
                .map(watts),
            energy: notes
                .call("energy", device.total_energy_consumption())
                .map(|millijoules| EnergyCounters { millijoules }),
        }),
        temperatures: Some(Temperatures {
            gpu_celsius: notes
                .call("temperature", gpu.temperature_celsius())
                .map(|celsius| celsius as f32),
            // Memory with no sensor reads 0.
            memory_celsius: notes
                .call("memory temperature", gpu.field(NVML_FI_DEV_MEMORY_TEMP, 0))
                .filter(|celsius| *celsius > 0)
                .map(|celsius| celsius as f32),
            hotspot_celsius: None,
        }),
        clocks: Some(Clocks {
            compute_mhz: notes.call("SM clock", device.clock_info(Clock::SM)),
            memory_mhz: notes.call("memory clock", device.clock_info(Clock::Memory)),
        }),
        throttle: notes
            .call("throttle reasons", gpu.clock_event_reasons())
            .map(decode_throttle),
        // Last, so that the time put on the sample is the time of these totals.
        links: links.sample(&mut notes),
        problems: notes.problems,
        ..DeviceTelemetry::default()
    }
}

fn decode_throttle(bits: u64) -> Throttle {
    let reason = |bit: usize| {
        THROTTLE_REASONS
            .get(bit)
            .copied()
            .unwrap_or_default()
            .into()
    };
    let mut reasons: Vec<i32> = (0..64)
        .filter(|bit| bits >> bit & 1 == 1)
        .map(reason)
        .collect();
    reasons.dedup();
    Throttle { reasons }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unknown_throttle_bit_is_still_a_reason() {
        let reasons = decode_throttle(0x4 | 0x40 | 1 << 40 | 1 << 41).reasons;
        assert_eq!(
            reasons,
            [
                ThrottleReason::PowerCap,
                ThrottleReason::HardwareThermal,
                ThrottleReason::Unspecified
            ]
            .map(i32::from)
        );
    }
}
