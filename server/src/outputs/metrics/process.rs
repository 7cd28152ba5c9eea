//! The agent's metrics about itself.

use gputopo_proto::v1::Node;
use gputopo_shared::runtime::listener::StreamLimit;
use gputopo_shared::text::word;
use rustix::time::{ClockId, clock_gettime};

use super::exposition::{COUNTER, Exposition, GAUGE, Labels};
use crate::hub::Hub;

pub fn write(out: &mut Exposition, hub: &Hub, node: &Node, streams: &StreamLimit) {
    let none = Labels::default();
    let freshness = hub.freshness().unwrap_or_default();
    let identity = none
        .with("version", &hub.agent.version)
        .with("origin", word(hub.agent.origin()));
    out.add(
        ("gputopo_agent_info", GAUGE, "The agent's release."),
        &identity,
        Some(1),
    );
    out.add(
        (
            "gputopo_agent_uptime_seconds",
            GAUGE,
            "Time since the agent started.",
        ),
        &none,
        Some(freshness.uptime_ms as f64 / 1000.0),
    );
    out.add(
        (
            "gputopo_agent_stale",
            GAUGE,
            "1 while a GPU or a source is not answering.",
        ),
        &none,
        Some(u8::from(freshness.stale)),
    );
    out.add(
        (
            "gputopo_agent_data_age_seconds",
            GAUGE,
            "Age of the oldest GPU's data.",
        ),
        &none,
        Some(freshness.age_ms as f64 / 1000.0),
    );
    out.add(
        ("gputopo_agent_streams", GAUGE, "Open gRPC streams."),
        &none,
        Some(streams.open()),
    );
    for source in &node.sources {
        let labels = none
            .with("source", &source.name)
            .with("state", word(source.state()));
        out.add(
            (
                "gputopo_agent_source",
                GAUGE,
                "1 for the state that a source is in.",
            ),
            &labels,
            Some(1),
        );
    }

    let cpu = clock_gettime(ClockId::ProcessCPUTime);
    out.add(
        (
            "process_cpu_seconds_total",
            COUNTER,
            "CPU time of the serving process.",
        ),
        &none,
        Some(cpu.tv_sec as f64 + cpu.tv_nsec as f64 / 1e9),
    );
    let pages = std::fs::read_to_string("/proc/self/statm")
        .ok()
        .and_then(|statm| statm.split(' ').nth(1)?.parse::<usize>().ok());
    out.add(
        (
            "process_resident_memory_bytes",
            GAUGE,
            "Resident memory of the serving process.",
        ),
        &none,
        pages.map(|pages| pages * rustix::param::page_size()),
    );
}
