//! A GPU's load, memory, power, heat and clocks.

use gputopo_proto::v1::{DeviceTelemetry, Throttle};
use gputopo_shared::text::word;

use crate::outputs::metrics::metric::{Kind, Metric};
use crate::outputs::metrics::point::Point;

const HERTZ_PER_MEGAHERTZ: u64 = 1_000_000;
const MILLIJOULES_PER_JOULE: f64 = 1000.0;

pub const METRICS: &[Metric] = &[
    Metric {
        name: "gputopo_gpu_utilization_ratio",
        kind: Kind::Gauge,
        help: "Share of time that a kernel ran.",
        points: |inputs| inputs.per_reading(|gpu| gpu.utilization?.gpu_percent.map(ratio)),
    },
    Metric {
        name: "gputopo_gpu_memory_utilization_ratio",
        kind: Kind::Gauge,
        help: "Share of time that memory was busy.",
        points: |inputs| inputs.per_reading(|gpu| gpu.utilization?.memory_percent.map(ratio)),
    },
    Metric {
        name: "gputopo_gpu_memory_used_bytes",
        kind: Kind::Gauge,
        help: "Memory allocated.",
        points: |inputs| inputs.per_reading(|gpu| gpu.memory?.used_bytes),
    },
    Metric {
        name: "gputopo_gpu_memory_size_bytes",
        kind: Kind::Gauge,
        help: "Memory size.",
        points: |inputs| inputs.per_reading(|gpu| gpu.memory?.total_bytes),
    },
    Metric {
        name: "gputopo_gpu_power_watts",
        kind: Kind::Gauge,
        help: "Power drawn.",
        points: |inputs| inputs.per_reading(|gpu| gpu.power?.draw_watts),
    },
    Metric {
        name: "gputopo_gpu_power_limit_watts",
        kind: Kind::Gauge,
        help: "Power limit in force.",
        points: |inputs| inputs.per_reading(|gpu| gpu.power?.limit_watts),
    },
    Metric {
        name: "gputopo_gpu_energy_joules_total",
        kind: Kind::Counter,
        help: "Energy used.",
        points: |inputs| inputs.per_reading(energy_joules),
    },
    Metric {
        name: "gputopo_gpu_temperature_celsius",
        kind: Kind::Gauge,
        help: "Temperature.",
        points: |inputs| inputs.per_reading(temperatures),
    },
    Metric {
        name: "gputopo_gpu_clock_hertz",
        kind: Kind::Gauge,
        help: "Clock now.",
        points: |inputs| inputs.per_reading(clocks),
    },
    Metric {
        name: "gputopo_gpu_throttled",
        kind: Kind::Gauge,
        help: "1 for each reason that holds clocks down now.",
        points: |inputs| inputs.per_reading(throttle_reasons),
    },
    Metric {
        name: "gputopo_gpu_ecc_errors_total",
        kind: Kind::Counter,
        help: "Memory errors.",
        points: |inputs| inputs.per_reading(ecc_errors),
    },
];

fn ratio(percent: u32) -> f64 {
    f64::from(percent) / 100.0
}

fn hertz(megahertz: u32) -> u64 {
    u64::from(megahertz) * HERTZ_PER_MEGAHERTZ
}

fn energy_joules(gpu: &DeviceTelemetry) -> Option<f64> {
    Some(gpu.power?.energy?.millijoules as f64 / MILLIJOULES_PER_JOULE)
}

fn temperatures(gpu: &DeviceTelemetry) -> Vec<Point<'_>> {
    let temperatures = gpu.temperatures.unwrap_or_default();
    let sensors = [
        ("gpu", temperatures.gpu_celsius),
        ("hotspot", temperatures.hotspot_celsius),
        ("memory", temperatures.memory_celsius),
    ];
    Point::for_each_known("sensor", sensors)
}

fn clocks(gpu: &DeviceTelemetry) -> Vec<Point<'_>> {
    let clocks = gpu.clocks.unwrap_or_default();
    let rates = [
        ("compute", clocks.compute_mhz.map(hertz)),
        ("memory", clocks.memory_mhz.map(hertz)),
    ];
    Point::for_each_known("clock", rates)
}

fn throttle_reasons(gpu: &DeviceTelemetry) -> impl Iterator<Item = Point<'_>> {
    let reasons = gpu.throttle.iter().flat_map(Throttle::reasons);
    reasons.map(|reason| Point::one().with("reason", word(reason)))
}

fn ecc_errors(gpu: &DeviceTelemetry) -> Vec<Point<'_>> {
    let ecc = gpu.ecc.unwrap_or_default();
    let counts = [
        ("corrected", ecc.corrected),
        ("uncorrected", ecc.uncorrected),
    ];
    Point::for_each_known("kind", counts)
}
