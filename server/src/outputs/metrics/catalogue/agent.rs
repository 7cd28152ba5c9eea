//! The agent's metrics about itself.

use gputopo_proto::v1::{Agent, Source};
use gputopo_shared::text::word;

use crate::outputs::metrics::metric::{Kind, Metric};
use crate::outputs::metrics::point::Point;

const MILLISECONDS_PER_SECOND: f64 = 1000.0;

pub const METRICS: &[Metric] = &[
    Metric {
        name: "gputopo_agent_info",
        kind: Kind::Gauge,
        help: "The agent's release.",
        points: |inputs| vec![release(&inputs.agent.identity)],
    },
    Metric {
        name: "gputopo_agent_uptime_seconds",
        kind: Kind::Gauge,
        help: "Time since the agent started.",
        points: |inputs| vec![Point::new(seconds(inputs.agent.freshness.uptime_ms))],
    },
    Metric {
        name: "gputopo_agent_stale",
        kind: Kind::Gauge,
        help: "1 while a GPU or a source is not answering.",
        points: |inputs| vec![Point::new(inputs.agent.freshness.stale)],
    },
    Metric {
        name: "gputopo_agent_data_age_seconds",
        kind: Kind::Gauge,
        help: "Age of the oldest GPU's data.",
        points: |inputs| vec![Point::new(seconds(inputs.agent.freshness.age_ms))],
    },
    Metric {
        name: "gputopo_agent_streams",
        kind: Kind::Gauge,
        help: "Open gRPC streams.",
        points: |inputs| vec![Point::new(inputs.agent.open_streams)],
    },
    Metric {
        name: "gputopo_agent_source",
        kind: Kind::Gauge,
        help: "1 for the state that a source is in.",
        points: |inputs| inputs.node.sources.iter().map(source_state).collect(),
    },
    Metric {
        name: "process_cpu_seconds_total",
        kind: Kind::Counter,
        help: "CPU time of the serving process.",
        points: |inputs| vec![Point::new(inputs.agent.cpu_seconds)],
    },
    Metric {
        name: "process_resident_memory_bytes",
        kind: Kind::Gauge,
        help: "Resident memory of the serving process.",
        points: |inputs| Vec::from_iter(inputs.agent.resident_bytes.map(Point::new)),
    },
];

fn seconds(milliseconds: u64) -> f64 {
    milliseconds as f64 / MILLISECONDS_PER_SECOND
}

fn release(agent: &Agent) -> Point<'_> {
    Point::one()
        .with("version", &agent.version)
        .with("origin", word(agent.origin()))
}

fn source_state(source: &Source) -> Point<'_> {
    Point::one()
        .with("source", &source.name)
        .with("state", word(source.state()))
}
