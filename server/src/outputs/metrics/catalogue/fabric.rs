//! A GPU's place in a fabric that spans nodes.

use gputopo_proto::v1::{Device, Fabric, FabricHealth};
use gputopo_shared::topology::domain;

use crate::outputs::metrics::metric::{Kind, Metric};
use crate::outputs::metrics::point::Point;

pub const METRICS: &[Metric] = &[
    Metric {
        name: "gputopo_fabric_up",
        kind: Kind::Gauge,
        help: "1 when a GPU has joined its fabric.",
        points: |inputs| inputs.per_current_gpu(has_joined),
    },
    Metric {
        name: "gputopo_fabric_healthy",
        kind: Kind::Gauge,
        help: "0 when the driver reports a fabric fault.",
        points: |inputs| inputs.per_current_gpu(is_healthy),
    },
];

/// The GPU's fabric, if it is known to be either up or down.
fn known_fabric(gpu: &Device) -> Option<&Fabric> {
    gpu.fabric
        .as_ref()
        .filter(|fabric| domain::is_up(fabric) || domain::is_down(fabric))
}

fn has_joined(gpu: &Device) -> Option<Point<'_>> {
    let fabric = known_fabric(gpu)?;
    Some(Point::new(domain::is_up(fabric)).with("domain", &fabric.domain_id))
}

fn is_healthy(gpu: &Device) -> Option<bool> {
    let fabric = known_fabric(gpu)?;
    let health = fabric.nvlink.as_ref()?.health.as_ref()?;
    let is_reported = *health != FabricHealth::default();
    let faults = domain::health_faults(fabric);
    is_reported.then(|| !faults.iter().any(|fault| fault.is_fatal))
}
