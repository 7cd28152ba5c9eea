//! The ports of RDMA NICs.

use gputopo_proto::v1::{NicPort, PortState};

use crate::outputs::metrics::inputs::Inputs;
use crate::outputs::metrics::metric::{Kind, Metric};
use crate::outputs::metrics::point::{Point, Value};

pub const METRICS: &[Metric] = &[
    Metric {
        name: "gputopo_nic_port_up",
        kind: Kind::Gauge,
        help: "1 when an RDMA port is active.",
        points: |inputs| per_port(inputs, |port| Some(port.state() == PortState::Active)),
    },
    Metric {
        name: "gputopo_nic_port_bandwidth_bytes_per_second",
        kind: Kind::Gauge,
        help: "An RDMA port's one-way rate.",
        points: |inputs| per_port(inputs, |port| port.bytes_per_second),
    },
];

/// A point for each port whose state is known.
fn per_port<V: Into<Value>>(
    inputs: &Inputs,
    value_of: impl Fn(&NicPort) -> Option<V>,
) -> Vec<Point<'_>> {
    let mut points = Vec::new();
    for nic in &inputs.node.nics {
        for port in &nic.ports {
            if port.state() != PortState::Unspecified
                && let Some(value) = value_of(port)
            {
                points.push(
                    Point::new(value)
                        .with("nic", &nic.name)
                        .with("port", port.number),
                );
            }
        }
    }
    points
}
