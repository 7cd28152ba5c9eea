//! A GPU's way to its host.

use gputopo_proto::v1::{Device, DeviceTelemetry, PcieLink};
use gputopo_shared::topology::pcie;

use crate::outputs::metrics::metric::{Kind, Metric};
use crate::outputs::metrics::point::Point;

pub const METRICS: &[Metric] = &[
    Metric {
        name: "gputopo_pcie_generation",
        kind: Kind::Gauge,
        help: "PCIe generation now. Idle GPUs lower it.",
        points: |inputs| inputs.per_current_gpu(|gpu| link_to_host(gpu)?.generation),
    },
    Metric {
        name: "gputopo_pcie_lanes",
        kind: Kind::Gauge,
        help: "PCIe lanes now.",
        points: |inputs| inputs.per_current_gpu(|gpu| link_to_host(gpu)?.width),
    },
    Metric {
        name: "gputopo_pcie_max_lanes",
        kind: Kind::Gauge,
        help: "PCIe lanes that card and slot can do.",
        points: |inputs| inputs.per_current_gpu(|gpu| link_to_host(gpu)?.max_width),
    },
    Metric {
        name: "gputopo_host_bandwidth_bytes_per_second",
        kind: Kind::Gauge,
        help: "One-way rate between a GPU and its CPU.",
        points: |inputs| inputs.per_current_gpu(pcie::host_bytes_per_second),
    },
    Metric {
        name: "gputopo_pcie_traffic_bytes_per_second",
        kind: Kind::Gauge,
        help: "PCIe traffic now.",
        points: |inputs| inputs.per_reading(traffic),
    },
    Metric {
        name: "gputopo_pcie_replays_total",
        kind: Kind::Counter,
        help: "PCIe packets sent again.",
        points: |inputs| inputs.per_reading(|gpu| gpu.pcie?.errors?.replays),
    },
];

/// A PCIe link that is only a side channel is left out. It is narrow, and would read as a fault.
fn link_to_host(gpu: &Device) -> Option<PcieLink> {
    if !pcie::is_way_to_host(gpu) {
        return None;
    }
    gpu.pcie.as_ref()?.link
}

fn traffic(gpu: &DeviceTelemetry) -> Vec<Point<'_>> {
    let pcie = gpu.pcie.unwrap_or_default();
    let rates = [
        ("tx", pcie.rates.map(|rates| rates.tx_bytes_per_second)),
        ("rx", pcie.rates.map(|rates| rates.rx_bytes_per_second)),
        ("both", pcie.combined_bytes_per_second),
    ];
    Point::for_each_known("direction", rates)
}
