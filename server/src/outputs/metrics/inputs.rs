//! Everything that metrics are worked out from, taken at one moment.

use std::sync::Arc;

use gputopo_proto::v1::{
    Agent, Device, DeviceStatus, DeviceTelemetry, EventKind, Freshness, LinkTelemetry, Node,
};
use gputopo_shared::runtime::listener::StreamLimit;
use rustix::time::{ClockId, clock_gettime};

use super::point::{Point, Value};
use crate::hub::{EventLog, Hub, Sample};

use crate::sources::protocol::CounterReport;

const NANOSECONDS_PER_SECOND: f64 = 1e9;

#[derive(Default)]
pub struct Inputs {
    pub node: Node,
    pub sample: Arc<Sample>,
    pub event_totals: Vec<EventTotal>,
    pub host_counters: CounterReport,
    pub agent: AgentFigures,
}

/// How many events of one sort a GPU has had since the agent started.
pub struct EventTotal {
    /// The GPU's position in `Node::devices`.
    pub gpu: usize,
    pub kind: EventKind,
    pub xid: Option<u32>,
    pub count: u64,
}

/// What the agent knows about itself.
#[derive(Default)]
pub struct AgentFigures {
    pub identity: Agent,
    pub freshness: Freshness,
    pub open_streams: usize,
    pub cpu_seconds: f64,
    pub resident_bytes: Option<usize>,
}

/// A GPU whose readings are current.
struct CurrentGpu<'a> {
    position: usize,
    device: &'a Device,
    readings: &'a DeviceTelemetry,
}

impl Inputs {
    pub fn gather(hub: &Hub, streams: &StreamLimit) -> Self {
        let node = hub.topology().node();
        Self {
            sample: hub.sample.borrow().clone(),
            host_counters: hub.host_counters(),
            event_totals: event_totals(&hub.events.borrow(), &node),
            agent: AgentFigures {
                identity: hub.agent.clone(),
                freshness: hub.freshness(),
                open_streams: streams.open(),
                cpu_seconds: cpu_seconds(),
                resident_bytes: resident_bytes(),
            },
            node,
        }
    }

    /// The points of every GPU, whatever its status. Here and in the methods below, `points_of`
    /// may give points or bare values, in an `Option` or any other collection.
    pub fn per_gpu<'a, P>(&'a self, points_of: impl Fn(&'a Device) -> P) -> Vec<Point<'a>>
    where
        P: IntoIterator<Item: Into<Point<'a>>>,
    {
        let mut points = Vec::new();
        for (position, device) in self.node.devices.iter().enumerate() {
            add_about_gpu(&mut points, position, points_of(device));
        }
        points
    }

    /// The points of each GPU that is answering, from its description.
    pub fn per_current_gpu<'a, P>(&'a self, points_of: impl Fn(&'a Device) -> P) -> Vec<Point<'a>>
    where
        P: IntoIterator<Item: Into<Point<'a>>>,
    {
        let mut points = Vec::new();
        for gpu in self.current_gpus() {
            add_about_gpu(&mut points, gpu.position, points_of(gpu.device));
        }
        points
    }

    /// The points of each GPU that is answering, from its readings.
    pub fn per_reading<'a, P>(
        &'a self,
        points_of: impl Fn(&'a DeviceTelemetry) -> P,
    ) -> Vec<Point<'a>>
    where
        P: IntoIterator<Item: Into<Point<'a>>>,
    {
        let mut points = Vec::new();
        for gpu in self.current_gpus() {
            add_about_gpu(&mut points, gpu.position, points_of(gpu.readings));
        }
        points
    }

    /// A point, labelled `link`, for each link of each GPU that is answering.
    pub fn per_link_reading<V: Into<Value>>(
        &self,
        value_of: impl Fn(&LinkTelemetry) -> Option<V>,
    ) -> Vec<Point<'_>> {
        let mut points = Vec::new();
        for gpu in self.current_gpus() {
            for link in &gpu.readings.links {
                if let Some(value) = value_of(link) {
                    let point = Point::new(value).with("link", link.index);
                    points.push(point.about_gpu(gpu.position));
                }
            }
        }
        points
    }

    /// Stale GPUs are left out, because a database would take an old reading for a new one.
    fn current_gpus(&self) -> impl Iterator<Item = CurrentGpu<'_>> {
        let sampled = self.node.devices.iter().zip(&self.sample.devices);
        sampled
            .enumerate()
            .map(|(position, (device, readings))| CurrentGpu {
                position,
                device,
                readings,
            })
            .filter(|gpu| gpu.device.uuid == gpu.readings.uuid)
            .filter(|gpu| gpu.device.status() == DeviceStatus::Ok)
    }
}

fn add_about_gpu<'a>(
    points: &mut Vec<Point<'a>>,
    position: usize,
    more: impl IntoIterator<Item: Into<Point<'a>>>,
) {
    for point in more {
        points.push(point.into().about_gpu(position));
    }
}

/// The totals of the GPUs that the node still has.
fn event_totals(events: &EventLog, node: &Node) -> Vec<EventTotal> {
    let mut totals = Vec::new();
    for (series, &count) in &events.totals {
        if let Some(gpu) = node.devices.iter().position(|gpu| series.is_about(gpu)) {
            totals.push(EventTotal {
                gpu,
                kind: series.kind,
                xid: series.xid,
                count,
            });
        }
    }
    totals
}

fn cpu_seconds() -> f64 {
    let time = clock_gettime(ClockId::ProcessCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / NANOSECONDS_PER_SECOND
}

fn resident_bytes() -> Option<usize> {
    let statm = std::fs::read_to_string("/proc/self/statm").ok()?;
    let resident_pages: usize = statm.split(' ').nth(1)?.parse().ok()?;
    Some(resident_pages * rustix::param::page_size())
}
