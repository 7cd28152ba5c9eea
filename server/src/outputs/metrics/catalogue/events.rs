//! Xids, and the other things that have happened to GPUs.

use gputopo_proto::v1::Device;
use gputopo_shared::health::xid;
use gputopo_shared::text::word;

use crate::outputs::metrics::inputs::Inputs;
use crate::outputs::metrics::metric::{Kind, Metric};
use crate::outputs::metrics::point::Point;

pub const METRICS: &[Metric] = &[
    Metric {
        name: "gputopo_gpu_recent_xids",
        kind: Kind::Gauge,
        help: "Xids of the last five minutes.",
        points: |inputs| inputs.per_gpu(recent_xids),
    },
    Metric {
        name: "gputopo_gpu_xids_total",
        kind: Kind::Counter,
        help: "Xids since the agent started.",
        points: xid_totals,
    },
    Metric {
        name: "gputopo_gpu_events_total",
        kind: Kind::Counter,
        help: "Events since the agent started.",
        points: other_event_totals,
    },
];

fn recent_xids(gpu: &Device) -> impl Iterator<Item = Point<'_>> {
    gpu.recent_errors
        .iter()
        .filter_map(|error| Some(xid_point(error.xid?, error.count)))
}

fn xid_totals(inputs: &Inputs) -> Vec<Point<'_>> {
    let totals = inputs.event_totals.iter();
    totals
        .filter_map(|total| Some(xid_point(total.xid?, total.count).about_gpu(total.gpu)))
        .collect()
}

fn xid_point(code: u32, count: u64) -> Point<'static> {
    Point::new(count)
        .with("xid", code)
        .with("usual_cause", word(xid::describe(code).usual_cause()))
}

fn other_event_totals(inputs: &Inputs) -> Vec<Point<'_>> {
    let mut points = Vec::new();
    for total in &inputs.event_totals {
        if total.xid.is_none() {
            let point = Point::new(total.count).with("kind", word(total.kind));
            points.push(point.about_gpu(total.gpu));
        }
    }
    points
}
