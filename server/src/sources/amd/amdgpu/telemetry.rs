//! One AMD GPU's readings. Most are in both a file of their own and the `gpu_metrics` table.
//!
//! Two files are never read: `xgmi_error`, because reading clears it, and `pcie_bw`, which blocks
//! for a second.

use std::path::PathBuf;

use gputopo_proto::v1::{
    Clocks, DeviceTelemetry, EnergyCounters, ErrorCounters, MemoryUse, PcieTelemetry, Power,
    Temperatures, Utilization,
};

use super::gpu::Gpu;
use super::gpu_metrics::{Metric, Metrics};
use crate::sources::notes::Notes;
use crate::sources::sysfs;
use crate::sources::units::MEGABIT;

const MICROWATTS_PER_WATT: f64 = 1e6;
const HERTZ_PER_MEGAHERTZ: u64 = 1_000_000;
const MILLIDEGREES_PER_DEGREE: f32 = 1000.0;
const MILLIJOULES_PER_JOULE: u128 = 1000;
const ENERGY_UNITS_PER_JOULE: u128 = 1 << 16;

/// The numbers in the names of hwmon's temperature files.
const SENSOR_NUMBERS: [u32; 3] = [1, 2, 3];

/// All the readings but throttling, link traffic and ECC, which need some history.
pub fn sample(gpu: &Gpu, metrics: &Metrics, notes: Notes) -> DeviceTelemetry {
    let mut sampler = Sampler {
        gpu,
        hwmon: find_hwmon(gpu),
        metrics,
        notes,
    };
    DeviceTelemetry {
        utilization: Some(sampler.utilization()),
        power: Some(sampler.power()),
        clocks: Some(sampler.clocks()),
        pcie: Some(sampler.pcie()),
        memory: Some(sampler.memory_use()),
        temperatures: Some(sampler.temperatures()),
        problems: sampler.notes.problems,
        ..DeviceTelemetry::default()
    }
}

/// The directory of the GPU's sensors. If it has none, no file will be found in the one given.
fn find_hwmon(gpu: &Gpu) -> PathBuf {
    let parent = gpu.file("hwmon");
    match sysfs::numbered(&parent, "hwmon").pop() {
        Some(newest) => newest.path,
        None => parent,
    }
}

/// Takes one sample.
struct Sampler<'a> {
    gpu: &'a Gpu,
    hwmon: PathBuf,
    metrics: &'a Metrics,
    notes: Notes,
}

/// One of hwmon's temperature sensors.
struct Sensor {
    number: u32,
    label: String,
}

impl Sampler<'_> {
    fn utilization(&mut self) -> Utilization {
        Utilization {
            gpu_percent: self.percent("gpu_busy_percent", Metric::GpuPercent),
            memory_percent: self.percent("mem_busy_percent", Metric::MemoryPercent),
        }
    }

    fn percent(&mut self, file: &str, metric: Metric) -> Option<u32> {
        let from_file = self.notes.value(self.gpu.file(file));
        let percent = from_file.or(self.metrics.get(metric))?;
        (percent <= 100).then_some(percent as u32)
    }

    fn power(&mut self) -> Power {
        let draw_in_table = self.metrics.get(Metric::Watts).map(|watts| watts as f64);
        Power {
            draw_watts: self
                .watts("power1_average")
                .or_else(|| self.watts("power1_input"))
                .or(draw_in_table),
            limit_watts: self.watts("power1_cap").filter(|watts| *watts > 0.0),
            energy: self.energy(),
        }
    }

    fn watts(&mut self, file: &str) -> Option<f64> {
        let microwatts: u64 = self.notes.value(self.hwmon.join(file))?;
        Some(microwatts as f64 / MICROWATTS_PER_WATT)
    }

    fn energy(&self) -> Option<EnergyCounters> {
        let units = u128::from(self.metrics.get(Metric::Energy)?);
        let millijoules = (units * MILLIJOULES_PER_JOULE / ENERGY_UNITS_PER_JOULE) as u64;
        // Radeons leave the meter at 0.
        (units > 0).then_some(EnergyCounters { millijoules })
    }

    fn clocks(&mut self) -> Clocks {
        Clocks {
            compute_mhz: self.megahertz("freq1_input"),
            memory_mhz: self.megahertz("freq2_input"),
        }
    }

    fn megahertz(&mut self, file: &str) -> Option<u32> {
        let hertz: u64 = self.notes.value(self.hwmon.join(file))?;
        Some((hertz / HERTZ_PER_MEGAHERTZ) as u32)
    }

    fn pcie(&mut self) -> PcieTelemetry {
        let megabits = self.metrics.sum(Metric::PcieMegabitsPerSecond);
        let replays = self
            .metrics
            .get(Metric::PcieReplays)
            .or_else(|| self.notes.value(self.gpu.file("pcie_replay_count")));
        PcieTelemetry {
            rates: None,
            combined_bytes_per_second: megabits.map(|megabits| megabits as f32 * MEGABIT as f32),
            errors: replays.map(|replays| ErrorCounters {
                replays: Some(replays),
                ..ErrorCounters::default()
            }),
        }
    }

    fn memory_use(&mut self) -> MemoryUse {
        let total_bytes = self.notes.value(self.gpu.file("mem_info_vram_total"));
        // Older drivers give zeros for a GPU that has no memory of its own.
        if total_bytes == Some(0) {
            return MemoryUse::default();
        }
        MemoryUse {
            used_bytes: self.notes.value(self.gpu.file("mem_info_vram_used")),
            total_bytes,
            reserved_bytes: None,
        }
    }

    fn temperatures(&mut self) -> Temperatures {
        let sensors: Vec<Sensor> = SENSOR_NUMBERS
            .into_iter()
            .filter_map(|number| self.sensor(number))
            .collect();
        Temperatures {
            gpu_celsius: self.celsius(&sensors, "edge", Metric::EdgeCelsius),
            hotspot_celsius: self.celsius(&sensors, "junction", Metric::HotspotCelsius),
            memory_celsius: self.celsius(&sensors, "mem", Metric::MemoryCelsius),
        }
    }

    fn sensor(&mut self, number: u32) -> Option<Sensor> {
        let file = self.hwmon.join(format!("temp{number}_label"));
        let label = self.notes.text(file)?;
        Some(Sensor { number, label })
    }

    /// Reads the sensor that has this label, or else the table, in which 0 means no reading.
    fn celsius(&mut self, sensors: &[Sensor], label: &str, metric: Metric) -> Option<f32> {
        if let Some(sensor) = sensors.iter().find(|sensor| sensor.label == label) {
            let file = self.hwmon.join(format!("temp{}_input", sensor.number));
            if let Some(millidegrees) = self.notes.value::<i32>(file) {
                return Some(millidegrees as f32 / MILLIDEGREES_PER_DEGREE);
            }
        }
        let celsius = self.metrics.get(metric)?;
        (celsius > 0).then_some(celsius as f32)
    }
}
