//! Which GPUs the node has, and whether they answer.

use gputopo_proto::v1::{Device, DeviceStatus};
use gputopo_shared::text::word;

use crate::outputs::metrics::metric::{Kind, Metric};
use crate::outputs::metrics::point::Point;

pub const METRICS: &[Metric] = &[
    Metric {
        name: "gputopo_gpus",
        kind: Kind::Gauge,
        help: "GPU slots on the node, lost ones included.",
        points: |inputs| vec![Point::new(inputs.node.devices.len())],
    },
    Metric {
        name: "gputopo_gpu_info",
        kind: Kind::Gauge,
        help: "A GPU's identity.",
        points: |inputs| inputs.per_gpu(|gpu| [identity(gpu)]),
    },
    Metric {
        name: "gputopo_gpu_status",
        kind: Kind::Gauge,
        help: "1 for the status that a GPU is in.",
        points: |inputs| inputs.per_gpu(statuses),
    },
    Metric {
        name: "gputopo_gpu_partitions",
        kind: Kind::Gauge,
        help: "MIG slices or AMD partitions.",
        points: |inputs| inputs.per_current_gpu(|gpu| [gpu.partitions.len()]),
    },
];

fn identity(gpu: &Device) -> Point<'_> {
    Point::one()
        .with("pci_address", &gpu.pci_address)
        .with("vendor", word(gpu.vendor()))
        .with("model", &gpu.model)
        .with("driver_version", &gpu.driver_version)
}

fn statuses(gpu: &Device) -> [Point<'_>; 4] {
    let statuses = [
        DeviceStatus::Ok,
        DeviceStatus::Stale,
        DeviceStatus::Lost,
        DeviceStatus::Unreadable,
    ];
    statuses.map(|status| Point::new(gpu.status() == status).with("status", word(status)))
}
