//! One GPU's readings.

use std::time::{Duration, Instant};

use gputopo_proto::v1::*;
use nvml_wrapper::enum_wrappers::device::{Clock, EccCounter, MemoryError, PcieUtilCounter};
use nvml_wrapper::error::NvmlError;
use nvml_wrapper_sys::bindings::field_id::*;

use super::{links::Links, raw::Gpu};
use crate::sources::Notes;

const KIB: u64 = 1024;

/// The PCIe totals have 32 bits. Two reads this far apart see at most one wrap, on any link.
const PCIE_WINDOW: Duration = Duration::from_millis(20);
/// A PCIe 6 x16 link, which no reading can exceed.
const MAX_PCIE_BYTES_PER_SECOND: f32 = 128e9;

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

#[derive(Default)]
pub struct Sampler {
    /// For drivers without PCIe totals. Their own measurement blocks for 40 ms, so it serves for
    /// a second.
    measured_by_driver: Option<(Instant, Option<TrafficRates>)>,
}

impl Sampler {
    pub fn sample(&mut self, gpu: Gpu, links: &mut Links) -> DeviceTelemetry {
        let device = gpu.device();
        let mut notes = Notes::new(Aspect::Telemetry);
        let watts = |milliwatts: u32| f64::from(milliwatts) / 1000.0;
        let mut ecc =
            |kind| notes.call("ECC errors", device.total_ecc_errors(kind, EccCounter::Volatile));
        let ecc = EccCounters {
            corrected: ecc(MemoryError::Corrected),
            uncorrected: ecc(MemoryError::Uncorrected),
        };
        DeviceTelemetry {
            ecc: (ecc != EccCounters::default()).then_some(ecc),
            pcie: Some(PcieTelemetry {
                rates: self.pcie_rates(gpu, &mut notes),
                errors: notes.call("PCIe replays", device.pcie_replay_counter()).map(|replays| {
                    ErrorCounters { replays: Some(replays.into()), ..ErrorCounters::default() }
                }),
                combined_bytes_per_second: None,
            }),
            utilization: notes.call("utilisation", device.utilization_rates()).map(|busy| {
                Utilization { gpu_percent: Some(busy.gpu), memory_percent: Some(busy.memory) }
            }),
            memory: notes.call("memory use", device.memory_info()).map(|memory| MemoryUse {
                used_bytes: Some(memory.used),
                total_bytes: Some(memory.total),
                reserved_bytes: Some(memory.reserved),
            }),
            power: Some(Power {
                draw_watts: notes.call("power", device.power_usage()).map(watts),
                limit_watts: notes.call("power limit", device.enforced_power_limit()).map(watts),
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

    fn pcie_rates(&mut self, gpu: Gpu, notes: &mut Notes) -> Option<TrafficRates> {
        let totals = || {
            let fields = gpu.fields([
                (NVML_FI_DEV_PCIE_COUNT_TX_BYTES, 0),
                (NVML_FI_DEV_PCIE_COUNT_RX_BYTES, 0),
            ])?;
            Ok::<_, NvmlError>((
                fields.into_iter().collect::<Result<Vec<u64>, _>>()?,
                Instant::now(),
            ))
        };
        let Ok((before, started)) = totals() else {
            return self.pcie_rates_from_driver(gpu, notes);
        };
        std::thread::sleep(PCIE_WINDOW);
        let (after, ended) = notes.call("PCIe traffic", totals())?;
        let rate = |direction: usize| {
            rate_across_wrap(before[direction], after[direction], ended - started)
        };
        Some(TrafficRates { tx_bytes_per_second: rate(0)?, rx_bytes_per_second: rate(1)? })
    }

    fn pcie_rates_from_driver(&mut self, gpu: Gpu, notes: &mut Notes) -> Option<TrafficRates> {
        if self.measured_by_driver.is_none_or(|(at, _)| at.elapsed() >= Duration::from_millis(900))
        {
            let mut rate = |direction| {
                let kilobytes =
                    notes.call("PCIe traffic", gpu.device().pcie_throughput(direction))?;
                Some(kilobytes as f32 * KIB as f32)
            };
            let rates = rate(PcieUtilCounter::Send).zip(rate(PcieUtilCounter::Receive));
            let rates = rates.map(|(tx_bytes_per_second, rx_bytes_per_second)| TrafficRates {
                tx_bytes_per_second,
                rx_bytes_per_second,
            });
            self.measured_by_driver = Some((Instant::now(), rates));
        }
        self.measured_by_driver?.1
    }
}

/// `None` when a second wrap could hide in the window, or the total was reset.
fn rate_across_wrap(before: u64, after: u64, window: Duration) -> Option<f32> {
    let seconds = window.as_secs_f32();
    let rate = (after as u32).wrapping_sub(before as u32) as f32 / seconds;
    (seconds * MAX_PCIE_BYTES_PER_SECOND < u32::MAX as f32 && rate <= MAX_PCIE_BYTES_PER_SECOND)
        .then_some(rate)
}

fn decode_throttle(bits: u64) -> Throttle {
    let reason = |bit: usize| THROTTLE_REASONS.get(bit).copied().unwrap_or_default().into();
    let mut reasons: Vec<i32> = (0..64).filter(|bit| bits >> bit & 1 == 1).map(reason).collect();
    reasons.dedup();
    Throttle { reasons }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrap_is_counted_and_a_doubtful_window_is_dropped() {
        let window = Duration::from_millis(20);
        assert_eq!(rate_across_wrap(u32::MAX as u64 - 999, 1000, window), Some(100_000.0));
        assert_eq!(rate_across_wrap(1_000_000, 0, window), None);
        assert_eq!(rate_across_wrap(0, 1000, Duration::from_millis(100)), None);
    }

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
