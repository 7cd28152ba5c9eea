//! The readings that both `telemetry` and `top` show.

use gputopo_proto::v1::{DeviceTelemetry, LinkTelemetry};

use super::table::Cell;
use super::units;

pub fn rate(bytes_per_second: Option<f32>) -> Cell {
    units::rate(bytes_per_second.map(|rate| rate as u64))
}

/// The bytes that a link sends in a second.
pub fn sent(link: &LinkTelemetry) -> Option<f32> {
    Some(link.rates?.tx_bytes_per_second)
}

/// The bytes that a link receives in a second.
pub fn received(link: &LinkTelemetry) -> Option<f32> {
    Some(link.rates?.rx_bytes_per_second)
}

/// The sum of one rate over a GPU's links. It is unknown if any link's is, or if there is no link.
pub fn over_all_links(gpu: &DeviceTelemetry, rate_of: fn(&LinkTelemetry) -> Option<f32>) -> Cell {
    if gpu.links.is_empty() {
        return Cell::default();
    }
    rate(gpu.links.iter().map(rate_of).sum())
}

pub fn busy_percent(gpu: &DeviceTelemetry) -> Option<u32> {
    gpu.utilization?.gpu_percent
}

pub fn memory_used_bytes(gpu: &DeviceTelemetry) -> Option<u64> {
    gpu.memory?.used_bytes
}

pub fn watts(gpu: &DeviceTelemetry) -> Option<f64> {
    gpu.power?.draw_watts
}

/// The sensor that stands for the GPU. MI300 has only a hot spot.
pub fn celsius(gpu: &DeviceTelemetry) -> Option<f32> {
    let sensors = gpu.temperatures?;
    sensors.gpu_celsius.or(sensors.hotspot_celsius)
}
