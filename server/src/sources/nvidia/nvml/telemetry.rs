//! One GPU's readings.

use gputopo_proto::v1::{
    Aspect, Clocks, DeviceTelemetry, EccCounters, EnergyCounters, ErrorCounters, MemoryUse,
    PcieTelemetry, Power, Temperatures, Throttle, ThrottleReason, Utilization,
};
use nvml_wrapper::enum_wrappers::device::{Clock, EccCounter, MemoryError};
use nvml_wrapper_sys::bindings::field_id::NVML_FI_DEV_MEMORY_TEMP;

use super::links::Links;
use super::pcie_traffic::PcieTraffic;
use super::raw::Gpu;
use crate::sources::bytes::set_bits;
use crate::sources::notes::Notes;

const MILLIWATTS_PER_WATT: f64 = 1000.0;

/// What each bit of `nvmlClocksEventReasons` means, from the lowest up.
const THROTTLE_REASONS: [ThrottleReason; 11] = [
    ThrottleReason::Idle,
    ThrottleReason::ApplicationClocks,
    ThrottleReason::PowerCap,
    ThrottleReason::HardwareSlowdown,
    ThrottleReason::SyncBoost,
    ThrottleReason::Thermal,
    ThrottleReason::HardwareThermal,
    ThrottleReason::PowerBrake,
    ThrottleReason::DisplayClocks,
    ThrottleReason::BoardLimit,
    ThrottleReason::Reliability,
];

pub fn sample(gpu: Gpu, links: &mut Links, pcie_traffic: &mut PcieTraffic) -> DeviceTelemetry {
    let mut notes = Notes::new(Aspect::Telemetry);
    DeviceTelemetry {
        ecc: read_ecc(gpu, &mut notes),
        pcie: Some(read_pcie(gpu, pcie_traffic, &mut notes)),
        utilization: read_utilization(gpu, &mut notes),
        memory: read_memory_use(gpu, &mut notes),
        power: Some(read_power(gpu, &mut notes)),
        temperatures: Some(read_temperatures(gpu, &mut notes)),
        clocks: Some(read_clocks(gpu, &mut notes)),
        throttle: read_throttle(gpu, &mut notes),
        // The links are read last, so that the time put on the sample is the time of their totals.
        links: links.sample(&mut notes),
        problems: notes.problems,
        ..DeviceTelemetry::default()
    }
}

fn read_ecc(gpu: Gpu, notes: &mut Notes) -> Option<EccCounters> {
    let counters = EccCounters {
        corrected: read_ecc_count(gpu, MemoryError::Corrected, notes),
        uncorrected: read_ecc_count(gpu, MemoryError::Uncorrected, notes),
    };
    (counters != EccCounters::default()).then_some(counters)
}

fn read_ecc_count(gpu: Gpu, kind: MemoryError, notes: &mut Notes) -> Option<u64> {
    let count = gpu.device().total_ecc_errors(kind, EccCounter::Volatile);
    notes.call("ECC errors", count)
}

fn read_pcie(gpu: Gpu, traffic: &mut PcieTraffic, notes: &mut Notes) -> PcieTelemetry {
    let rates = traffic.rates(gpu, notes);
    let replays = notes.call("PCIe replays", gpu.device().pcie_replay_counter());
    PcieTelemetry {
        rates,
        errors: replays.map(|replays| ErrorCounters {
            replays: Some(replays.into()),
            ..ErrorCounters::default()
        }),
        combined_bytes_per_second: None,
    }
}

fn read_utilization(gpu: Gpu, notes: &mut Notes) -> Option<Utilization> {
    let busy = notes.call("utilisation", gpu.device().utilization_rates())?;
    Some(Utilization {
        gpu_percent: Some(busy.gpu),
        memory_percent: Some(busy.memory),
    })
}

fn read_memory_use(gpu: Gpu, notes: &mut Notes) -> Option<MemoryUse> {
    let memory = notes.call("memory use", gpu.device().memory_info())?;
    Some(MemoryUse {
        used_bytes: Some(memory.used),
        total_bytes: Some(memory.total),
        reserved_bytes: Some(memory.reserved),
    })
}

fn read_power(gpu: Gpu, notes: &mut Notes) -> Power {
    let device = gpu.device();
    let draw = notes.call("power", device.power_usage());
    let limit = notes.call("power limit", device.enforced_power_limit());
    let energy = notes.call("energy", device.total_energy_consumption());
    Power {
        draw_watts: draw.map(watts),
        limit_watts: limit.map(watts),
        energy: energy.map(|millijoules| EnergyCounters { millijoules }),
    }
}

fn watts(milliwatts: u32) -> f64 {
    f64::from(milliwatts) / MILLIWATTS_PER_WATT
}

fn read_temperatures(gpu: Gpu, notes: &mut Notes) -> Temperatures {
    let of_chip = notes.call("temperature", gpu.temperature_celsius());
    let of_memory = notes.call("memory temperature", gpu.field(NVML_FI_DEV_MEMORY_TEMP));
    Temperatures {
        gpu_celsius: of_chip.map(|celsius| celsius as f32),
        // Memory with no sensor reads 0.
        memory_celsius: of_memory
            .filter(|celsius| *celsius > 0)
            .map(|celsius| celsius as f32),
        hotspot_celsius: None,
    }
}

fn read_clocks(gpu: Gpu, notes: &mut Notes) -> Clocks {
    let device = gpu.device();
    Clocks {
        compute_mhz: notes.call("SM clock", device.clock_info(Clock::SM)),
        memory_mhz: notes.call("memory clock", device.clock_info(Clock::Memory)),
    }
}

fn read_throttle(gpu: Gpu, notes: &mut Notes) -> Option<Throttle> {
    let bits = notes.call("throttle reasons", gpu.clock_event_reasons())?;
    Some(decode_throttle(bits))
}

/// All the bits that we do not know count as one unspecified reason.
fn decode_throttle(bits: u64) -> Throttle {
    let mut throttle = Throttle::default();
    for bit in set_bits(bits) {
        let known = THROTTLE_REASONS.get(bit as usize).copied();
        throttle.push_reasons(known.unwrap_or(ThrottleReason::Unspecified));
    }
    throttle.reasons.dedup();
    throttle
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
