//! The ports of RDMA NICs.

use gputopo_proto::v1::{NicPort, PortState};

use crate::outputs::metrics::inputs::Inputs;
use crate::outputs::metrics::metric::{Kind, Metric};
use crate::outputs::metrics::point::{Point, Value};

use crate::sources::protocol::PortCounters;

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
    Metric {
        name: "gputopo_nic_port_sent_bytes_total",
        kind: Kind::Counter,
        help: "Data that an RDMA port has sent.",
        points: |inputs| per_counter(inputs, |port| port.sent_bytes),
    },
    Metric {
        name: "gputopo_nic_port_received_bytes_total",
        kind: Kind::Counter,
        help: "Data that an RDMA port has received.",
        points: |inputs| per_counter(inputs, |port| port.received_bytes),
    },
    Metric {
        name: "gputopo_nic_port_link_drops_total",
        kind: Kind::Counter,
        help: "Times that an RDMA port has lost its link.",
        points: |inputs| per_counter(inputs, |port| port.link_drops),
    },
    Metric {
        name: "gputopo_nic_port_link_recoveries_total",
        kind: Kind::Counter,
        help: "Times that an RDMA port's link has retrained.",
        points: |inputs| per_counter(inputs, |port| port.link_recoveries),
    },
    Metric {
        name: "gputopo_nic_port_symbol_errors_total",
        kind: Kind::Counter,
        help: "Damaged symbols on an RDMA port.",
        points: |inputs| per_counter(inputs, |port| port.symbol_errors),
    },
    Metric {
        name: "gputopo_nic_port_receive_errors_total",
        kind: Kind::Counter,
        help: "Damaged packets that an RDMA port has received.",
        points: |inputs| per_counter(inputs, |port| port.receive_errors),
    },
    Metric {
        name: "gputopo_nic_port_integrity_errors_total",
        kind: Kind::Counter,
        help: "Times that an RDMA port's errors have passed its limit.",
        points: |inputs| per_counter(inputs, |port| port.integrity_errors),
    },
    Metric {
        name: "gputopo_nic_port_send_discards_total",
        kind: Kind::Counter,
        help: "Packets that an RDMA port has dropped unsent.",
        points: |inputs| per_counter(inputs, |port| port.send_discards),
    },
    Metric {
        name: "gputopo_nic_port_ack_timeouts_total",
        kind: Kind::Counter,
        help: "Acknowledgements that an RDMA port has waited for in vain.",
        points: |inputs| per_counter(inputs, |port| port.acknowledgement_timeouts),
    },
    Metric {
        name: "gputopo_nic_port_sequence_errors_total",
        kind: Kind::Counter,
        help: "Packets that reached an RDMA port out of order.",
        points: |inputs| per_counter(inputs, |port| port.sequence_errors),
    },
];

fn per_counter(inputs: &Inputs, count_of: fn(&PortCounters) -> Option<u64>) -> Vec<Point<'_>> {
    let mut points = Vec::new();
    for port in &inputs.host_counters.ports {
        if let Some(count) = count_of(port) {
            points.push(
                Point::new(count)
                    .with("nic", &port.nic)
                    .with("port", port.port),
            );
        }
    }
    points
}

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
