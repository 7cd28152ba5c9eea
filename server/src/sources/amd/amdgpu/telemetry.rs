//! One AMD GPU's readings. Never read here: `xgmi_error`, which reading clears, and `pcie_bw`,
//! which blocks for a second.

use std::path::Path;

use gputopo_proto::v1::*;

use super::gpu_metrics::{Metric, Metrics};
use super::xgmi::Ports;
use crate::sources::notes::Notes;
use crate::sources::sysfs;

const KILOBYTE: u64 = 1024;

const THROTTLE_CYCLES: [(Metric, ThrottleReason); 5] = [
    (Metric::ProchotCycles, ThrottleReason::HardwareThermal),
    (Metric::PowerLimitCycles, ThrottleReason::PowerCap),
    (Metric::SocketHotCycles, ThrottleReason::Thermal),
    (Metric::RegulatorHotCycles, ThrottleReason::Thermal),
    (Metric::MemoryHotCycles, ThrottleReason::Thermal),
];

/// The `SMU_THROTTLER_*` bits, by group.
const THROTTLE_BITS: [(u64, ThrottleReason); 5] = [
    (0xffff, ThrottleReason::PowerCap),
    (0xffff << 16, ThrottleReason::CurrentLimit),
    (0xfff << 32, ThrottleReason::Thermal),
    (0xf << 44, ThrottleReason::HardwareThermal),
    (0xffff << 48, ThrottleReason::Unspecified),
];

#[derive(Default)]
pub struct Sampler {
    last_cycles: Option<(u64, [Option<u64>; 5])>,
}

impl Sampler {
    pub fn sample(
        &mut self,
        directory: &Path,
        metrics: &Metrics,
        ports: &Ports,
        mut notes: Notes,
    ) -> DeviceTelemetry {
        let hwmon = sysfs::numbered(&directory.join("hwmon"), "hwmon")
            .pop()
            .map_or(directory.join("hwmon"), |(_, path)| path);
        let mut percent = |file, metric| {
            notes
                .value(directory.join(file))
                .or(metrics.get(metric))
                .filter(|percent| *percent <= 100)
                .map(|percent| percent as u32)
        };
        let utilization = Utilization {
            gpu_percent: percent("gpu_busy_percent", Metric::GpuPercent),
            memory_percent: percent("mem_busy_percent", Metric::MemoryPercent),
        };
        let mut watts = |file| {
            notes
                .value::<u64>(hwmon.join(file))
                .map(|microwatts| microwatts as f64 / 1e6)
        };
        let power = Power {
            draw_watts: watts("power1_average")
                .or_else(|| watts("power1_input"))
                .or(metrics.get(Metric::Watts).map(|watts| watts as f64)),
            limit_watts: watts("power1_cap").filter(|watts| *watts > 0.0),
            // Radeons leave the meter at 0.
            energy: metrics
                .get(Metric::Energy)
                .filter(|units| *units > 0)
                .map(|units| EnergyCounters {
                    millijoules: ((u128::from(units) * 1000) >> 16) as u64,
                }),
        };
        let mut megahertz = |file| {
            notes
                .value::<u64>(hwmon.join(file))
                .map(|hertz| (hertz / 1_000_000) as u32)
        };
        let clocks = Clocks {
            compute_mhz: megahertz("freq1_input"),
            memory_mhz: megahertz("freq2_input"),
        };
        let replays = metrics
            .get(Metric::PcieReplays)
            .or_else(|| notes.value(directory.join("pcie_replay_count")));
        DeviceTelemetry {
            utilization: Some(utilization),
            memory: Some(memory_use(directory, &mut notes)),
            power: Some(power),
            temperatures: Some(temperatures(&hwmon, metrics, &mut notes)),
            clocks: Some(clocks),
            throttle: self.throttle(metrics),
            pcie: Some(PcieTelemetry {
                rates: None,
                combined_bytes_per_second: metrics
                    .sum(Metric::PcieMegabitsPerSecond)
                    .map(|megabits| megabits as f32 * 1e6 / 8.0),
                errors: replays.map(|replays| ErrorCounters {
                    replays: Some(replays),
                    ..ErrorCounters::default()
                }),
            }),
            links: ports
                .of_links
                .iter()
                .filter_map(|port| link(*port, metrics))
                .collect(),
            problems: notes.problems,
            ..DeviceTelemetry::default()
        }
    }

    /// Newer firmware counts throttled cycles, so a reason holds when its count has risen.
    fn throttle(&mut self, metrics: &Metrics) -> Option<Throttle> {
        let mut reasons: Vec<i32> = if let Some(bits) = metrics.get(Metric::ThrottleBits) {
            THROTTLE_BITS
                .iter()
                .filter(|(mask, _)| bits & mask != 0)
                .map(|(_, reason)| (*reason).into())
                .collect()
        } else {
            let now = (
                metrics.get(Metric::Cycles)?,
                THROTTLE_CYCLES.map(|(metric, _)| metrics.get(metric)),
            );
            let before = self
                .last_cycles
                .replace(now)
                .filter(|before| before.0 < now.0)?;
            let risen = |position: &usize| {
                before.1[*position]
                    .zip(now.1[*position])
                    .is_some_and(|(before, now)| now > before)
            };
            (0..THROTTLE_CYCLES.len())
                .filter(risen)
                .map(|position| THROTTLE_CYCLES[position].1.into())
                .collect()
        };
        reasons.dedup();
        Some(Throttle { reasons })
    }
}

fn temperatures(hwmon: &Path, metrics: &Metrics, notes: &mut Notes) -> Temperatures {
    let labels = [1, 2, 3].map(|sensor| {
        (
            sensor,
            notes.text(hwmon.join(format!("temp{sensor}_label"))),
        )
    });
    let mut celsius = |label: &str, metric| {
        let sensor = labels
            .iter()
            .find(|(_, found)| found.as_deref() == Some(label));
        let millidegrees = sensor
            .and_then(|(sensor, _)| notes.value::<i32>(hwmon.join(format!("temp{sensor}_input"))));
        let from_table = metrics
            .get(metric)
            .filter(|celsius| *celsius > 0)
            .map(|celsius| celsius as f32);
        millidegrees
            .map(|millidegrees| millidegrees as f32 / 1000.0)
            .or(from_table)
    };
    Temperatures {
        gpu_celsius: celsius("edge", Metric::EdgeCelsius),
        hotspot_celsius: celsius("junction", Metric::HotspotCelsius),
        memory_celsius: celsius("mem", Metric::MemoryCelsius),
    }
}

/// Older drivers give zeros for a GPU that has no memory of its own.
fn memory_use(directory: &Path, notes: &mut Notes) -> MemoryUse {
    match notes.value(directory.join("mem_info_vram_total")) {
        Some(0) => MemoryUse::default(),
        total_bytes => MemoryUse {
            used_bytes: notes.value(directory.join("mem_info_vram_used")),
            total_bytes,
            reserved_bytes: None,
        },
    }
}

fn link(port: u32, metrics: &Metrics) -> Option<LinkTelemetry> {
    let bytes = |metric| metrics.of_port(metric, port)?.checked_mul(KILOBYTE);
    let traffic = TrafficCounters {
        tx_bytes: bytes(Metric::XgmiWrittenKilobytes)?,
        rx_bytes: bytes(Metric::XgmiReadKilobytes)?,
    };
    Some(LinkTelemetry {
        index: port,
        traffic: Some(traffic),
        ..LinkTelemetry::default()
    })
}
