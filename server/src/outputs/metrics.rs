//! The agent's metrics, and the service that gives them to Prometheus at `/metrics`.
//!
//! The [`catalogue`] describes each metric once, in no format. A writer, such as [`prometheus`],
//! only walks its rows.

mod catalogue;
mod inputs;
mod metric;
mod point;
mod prometheus;

use std::sync::Arc;

use bytes::Bytes;
use gputopo_shared::runtime::listener::{HttpService, StreamLimit};
use http::header::{CONTENT_TYPE, HeaderValue};
use http::{Request, Response, StatusCode};
use http_body_util::Full;
use tonic::body::Body;

use crate::hub::Hub;
use inputs::Inputs;
use metric::Catalogue;

#[derive(clap::ValueEnum, Clone, Copy, PartialEq, Eq)]
pub enum MetricNames {
    /// Our own, in base units
    Gputopo,
    /// dcgm-exporter's, for existing dashboards
    Dcgm,
}

impl MetricNames {
    fn catalogue(self) -> &'static Catalogue {
        match self {
            Self::Gputopo => &catalogue::GPUTOPO,
            Self::Dcgm => &catalogue::DCGM,
        }
    }
}

pub fn service(hub: Arc<Hub>, names: MetricNames, streams: StreamLimit) -> impl HttpService {
    tower::service_fn(move |request: Request<hyper::body::Incoming>| {
        let response = match request.uri().path() {
            "/metrics" => text_response(StatusCode::OK, scrape(&hub, names, &streams)),
            _ => text_response(StatusCode::NOT_FOUND, "Metrics are at /metrics.\n".into()),
        };
        std::future::ready(Ok(response))
    })
}

fn scrape(hub: &Hub, names: MetricNames, streams: &StreamLimit) -> String {
    let inputs = Inputs::gather(hub, streams);
    prometheus::write(
        &[names.catalogue(), &catalogue::VERDICT, &catalogue::AGENT],
        &inputs,
    )
}

fn text_response(status: StatusCode, text: String) -> Response<Body> {
    let mut response = Response::new(Body::new(Full::new(Bytes::from(text))));
    *response.status_mut() = status;
    let content_type = HeaderValue::from_static(prometheus::CONTENT_TYPE);
    response.headers_mut().insert(CONTENT_TYPE, content_type);
    response
}
