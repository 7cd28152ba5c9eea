//! Prometheus metrics at `/metrics`.

mod dcgm;
mod exposition;
mod native;
mod process;

use std::sync::Arc;

use gputopo_proto::v1::{Device, DeviceStatus, DeviceTelemetry, Node};
use gputopo_shared::runtime::listener::{HttpService, StreamLimit};
use http::{Request, Response, StatusCode, header};
use tonic::body::Body;

use crate::hub::{Hub, Sample};
use exposition::Exposition;

#[derive(clap::ValueEnum, Clone, Copy, PartialEq, Eq)]
pub enum MetricNames {
    /// Our own, in base units
    Gputopo,
    /// dcgm-exporter's, for existing dashboards
    Dcgm,
}

pub fn service(hub: Arc<Hub>, names: MetricNames, streams: StreamLimit) -> impl HttpService {
    tower::service_fn(move |request: Request<hyper::body::Incoming>| {
        let (status, text) = match request.uri().path() {
            "/metrics" => (StatusCode::OK, render(&hub, names, &streams)),
            _ => (StatusCode::NOT_FOUND, "Metrics are at /metrics.\n".into()),
        };
        let mut response = Response::new(Body::new(http_body_util::Full::new(bytes::Bytes::from(
            text,
        ))));
        *response.status_mut() = status;
        response.headers_mut().insert(
            header::CONTENT_TYPE,
            header::HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8"),
        );
        std::future::ready(Ok(response))
    })
}

/// The GPUs whose readings are current. Prometheus would take an old reading for a new one, so a
/// stale GPU has none.
fn current<'a>(
    node: &'a Node,
    sample: &'a Sample,
) -> impl Iterator<Item = (&'a Device, &'a DeviceTelemetry)> {
    let is_current = |(gpu, readings): &(&Device, &DeviceTelemetry)| {
        gpu.uuid == readings.uuid && gpu.status() == DeviceStatus::Ok
    };
    node.devices.iter().zip(&sample.devices).filter(is_current)
}

fn render(hub: &Hub, names: MetricNames, streams: &StreamLimit) -> String {
    let (node, sample) = (hub.topology().node(), hub.sample.borrow().clone());
    let mut out = Exposition::default();
    match names {
        MetricNames::Gputopo => native::write(&mut out, &node, &sample, &hub.events.borrow()),
        MetricNames::Dcgm => dcgm::write(&mut out, &node, &sample),
    }
    process::write(&mut out, hub, &node, streams);
    out.finish()
}
