//! `StreamClusterTelemetry`, as the stream that the agents themselves would give.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gputopo_proto::v1::{
    StreamClusterTelemetryRequest, StreamClusterTelemetryResponse, StreamTelemetryResponse,
};
use tokio::time::sleep;

use super::calls::{Aggregator, AggregatorError};
use crate::discovery::hosts::Target;
use crate::transport::failure::Failure;
use crate::transport::streams::{NodeStream, Outlet, Update, retry_backoff};

impl Aggregator {
    /// The telemetry that `request` asks for, whose nodes are `targets` at first. While the
    /// aggregator cannot be reached, each of them has failed.
    pub fn telemetry(
        &self,
        request: StreamClusterTelemetryRequest,
        targets: Vec<Target>,
    ) -> NodeStream<StreamTelemetryResponse> {
        let targets = targets.into_iter().map(Arc::new);
        NodeStream::fed_by(|outlet| {
            let sampler = Sampler {
                aggregator: self.clone(),
                request,
                outlet,
                nodes: targets.map(|target| (target, Sampled::default())).collect(),
            };
            sampler.run()
        })
    }
}

#[derive(Default)]
struct Sampled {
    last_at: Option<Instant>,
    /// Whether the reader has been told that the aggregator is lost, and nothing since.
    is_cut_off: bool,
}

struct Sampler {
    aggregator: Aggregator,
    request: StreamClusterTelemetryRequest,
    outlet: Outlet<StreamTelemetryResponse>,
    nodes: HashMap<Arc<Target>, Sampled>,
}

impl Sampler {
    async fn run(mut self) {
        let mut backoff = retry_backoff();
        loop {
            let Err(error) = self.relay_one_connection().await;
            for (target, node) in &mut self.nodes {
                if !std::mem::replace(&mut node.is_cut_off, true) {
                    let update = Update::Failed(error.for_a_node());
                    self.outlet.send(target.clone(), update).await;
                }
            }
            sleep(backoff.next_wait_with_jitter()).await;
        }
    }

    async fn relay_one_connection(&mut self) -> Result<Infallible, AggregatorError> {
        let request = self.request.clone();
        let opening = self
            .aggregator
            .open(|mut service| async move { service.stream_cluster_telemetry(request).await });
        let mut replies = opening.await?;
        while let Some(reply) = replies.next().await? {
            self.relay(reply).await;
        }
        Err(self.aggregator.ended_early())
    }

    async fn relay(&mut self, reply: StreamClusterTelemetryResponse) {
        let Ok(address) = reply.address.parse() else {
            return;
        };
        let target = Arc::new(Target {
            name: Some(reply.node),
            address,
        });
        let node = self.nodes.entry(target.clone()).or_default();
        let was_cut_off = std::mem::take(&mut node.is_cut_off);
        let update = match reply.sample {
            Some(message) => {
                let sampled_before = node.last_at.replace(Instant::now());
                let our_gap = sampled_before.filter(|_| was_cut_off);
                let its_gap = reply.gap_ms.map(Duration::from_millis);
                let gap = our_gap.map(|at| at.elapsed()).or(its_gap);
                Update::Message { message, gap }
            }
            None => Update::Failed(Failure::relayed(reply.error)),
        };
        self.outlet.send(target, update).await;
    }
}
