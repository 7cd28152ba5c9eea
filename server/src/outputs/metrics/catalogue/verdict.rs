//! The node's findings, and the GPUs that they leave usable.

use gputopo_proto::v1::{Device, Finding, Node};
use gputopo_shared::health::Fitness;
use gputopo_shared::text::word;

use crate::outputs::metrics::inputs::Inputs;
use crate::outputs::metrics::metric::{Kind, Metric};
use crate::outputs::metrics::point::{Point, Value};

pub const METRICS: &[Metric] = &[
    Metric {
        name: "gputopo_finding",
        kind: Kind::Gauge,
        help: "1 for each finding that stands, on each GPU that it lists.",
        points: |inputs| per_finding(&inputs.node, |_| Value::Integer(1)),
    },
    Metric {
        name: "gputopo_finding_start_time_seconds",
        kind: Kind::Gauge,
        help: "When the agent first made a finding, in seconds since 1970.",
        points: |inputs| {
            per_finding(&inputs.node, |finding| {
                Value::Integer(finding.since_unix_ms() / 1000)
            })
        },
    },
    Metric {
        name: "gputopo_gpu_usable",
        kind: Kind::Gauge,
        help: "1 when no finding keeps a GPU out of such jobs.",
        points: usable,
    },
];

fn usable(inputs: &Inputs) -> Vec<Point<'_>> {
    let fitness = Fitness::new(&inputs.node.devices, &inputs.node.findings);
    inputs.per_gpu(|gpu| {
        [
            Point::new(fitness.usable().contains(gpu.index)).with("jobs", "one-node"),
            Point::new(fitness.usable_across_nodes().contains(gpu.index))
                .with("jobs", "multi-node"),
        ]
    })
}

/// All that the labels of one series say. Two findings can agree in it, such as those about errors
/// on two links of one GPU, and a series must not be written twice.
#[derive(PartialEq)]
struct Series<'a> {
    code: &'a str,
    severity: String,
    effect: String,
    gpu: Option<usize>,
    nic: &'a str,
    port: Option<u32>,
    xid: Option<u32>,
}

fn series_of(finding: &Finding) -> Vec<Series<'_>> {
    let mut gpus: Vec<Option<usize>> = finding.gpus.iter().map(|gpu| Some(*gpu as usize)).collect();
    if gpus.is_empty() {
        gpus.push(None);
    }
    let subject = finding.subject.as_ref();
    gpus.into_iter()
        .map(|gpu| Series {
            code: &finding.code,
            severity: word(finding.severity()),
            effect: word(finding.effect()),
            gpu,
            nic: subject.map_or("", |subject| &subject.nic),
            port: subject.and_then(|subject| subject.port),
            xid: finding.xid,
        })
        .collect()
}

fn per_finding(node: &Node, value_of: fn(&Finding) -> Value) -> Vec<Point<'_>> {
    let mut written = Vec::new();
    let mut points = Vec::new();
    for finding in &node.findings {
        for series in series_of(finding) {
            if !written.contains(&series) {
                points.push(series.point(&node.devices, value_of(finding)));
                written.push(series);
            }
        }
    }
    points
}

impl<'a> Series<'a> {
    fn point(&self, devices: &'a [Device], value: Value) -> Point<'a> {
        let mut point = Point::new(value)
            .with("code", self.code)
            .with("severity", self.severity.clone())
            .with("effect", self.effect.clone());
        if let Some(position) = self.gpu {
            point = point
                .about_gpu(position)
                .with("serial", &devices[position].serial);
            if let Some(module) = devices[position].module_id {
                point = point.with("module", module);
            }
        }
        if let Some(port) = self.port {
            point = point.with("nic", self.nic).with("port", port);
        }
        if let Some(xid) = self.xid {
            point = point.with("xid", xid);
        }
        point
    }
}
