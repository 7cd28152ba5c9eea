//! NVLink and XGMI links, and the bandwidth between GPUs.

use gputopo_proto::v1::{Device, GpuPair, Link, LinkState};
use gputopo_shared::text::word;
use gputopo_shared::topology::graph::LinkGraph;
use gputopo_shared::topology::wiring;

use crate::outputs::metrics::inputs::Inputs;
use crate::outputs::metrics::metric::{Kind, Metric};
use crate::outputs::metrics::point::Point;

pub const METRICS: &[Metric] = &[
    Metric {
        name: "gputopo_link_up",
        kind: Kind::Gauge,
        help: "1 when a fitted NVLink or XGMI link is up or asleep.",
        points: |inputs| inputs.per_current_gpu(link_states),
    },
    Metric {
        name: "gputopo_link_transmit_bytes_total",
        kind: Kind::Counter,
        help: "Bytes sent on a link.",
        points: |inputs| inputs.per_link_reading(|link| Some(link.traffic?.tx_bytes)),
    },
    Metric {
        name: "gputopo_link_receive_bytes_total",
        kind: Kind::Counter,
        help: "Bytes received on a link.",
        points: |inputs| inputs.per_link_reading(|link| Some(link.traffic?.rx_bytes)),
    },
    Metric {
        name: "gputopo_link_replays_total",
        kind: Kind::Counter,
        help: "Packets sent again on a link.",
        points: |inputs| inputs.per_link_reading(|link| link.errors?.replays),
    },
    Metric {
        name: "gputopo_link_recoveries_total",
        kind: Kind::Counter,
        help: "Times that a link had to retrain.",
        points: |inputs| inputs.per_link_reading(|link| link.errors?.recoveries),
    },
    Metric {
        name: "gputopo_link_corruptions_total",
        kind: Kind::Counter,
        help: "Packets that a link damaged.",
        points: |inputs| inputs.per_link_reading(|link| link.errors?.corruptions),
    },
    Metric {
        name: "gputopo_pair_bandwidth_bytes_per_second",
        kind: Kind::Gauge,
        help: "Nominal one-way rate between two GPUs.",
        points: pair_bandwidths,
    },
];

fn link_states(gpu: &Device) -> impl Iterator<Item = Point<'_>> {
    gpu.links.iter().filter_map(link_state)
}

fn link_state(link: &Link) -> Option<Point<'_>> {
    let is_up = wiring::is_up(link);
    if !is_up && link.state() != LinkState::Down {
        return None;
    }
    let point = Point::new(is_up)
        .with("link", link.index)
        .with("kind", word(link.kind()));
    Some(point)
}

fn pair_bandwidths(inputs: &Inputs) -> Vec<Point<'_>> {
    let graph = LinkGraph::new(&inputs.node.devices);
    graph.pairs().filter_map(pair_bandwidth).collect()
}

fn pair_bandwidth(pair: GpuPair) -> Option<Point<'static>> {
    let point = Point::new(pair.bytes_per_second?)
        .with("gpu", pair.first)
        .with("peer", pair.second)
        .with("path", word(pair.path_class()));
    Some(point)
}
