//! A brief look at the clocks of a job's GPUs.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use futures_util::StreamExt;
use gputopo_proto::v1::{MetricGroup, Placement, StreamTelemetryRequest};
use tokio::time::{Instant, timeout_at};

use crate::cli::agents::Agents;
use crate::cli::context::Context;
use crate::discovery::hosts::Target;
use crate::place::ClockWatch;
use crate::transport::streams::Update;
use crate::view::cluster::Cluster;

const SAMPLE_COUNT: u32 = 3;
const INTERVAL: Duration = Duration::from_millis(200);

/// It is `None` for nodes that come from files, and for one GPU, which has none to keep pace with.
pub async fn watch_clocks(
    context: &Context,
    cluster: &Cluster,
    job: &Placement,
) -> Result<Option<ClockWatch>> {
    let gpu_count: usize = job.nodes.iter().map(|node| node.gpus.len()).sum();
    if !context.common.from.is_empty() || gpu_count < 2 {
        return Ok(None);
    }
    let entries = job.nodes.iter().filter_map(|node| cluster.get(&node.name));
    let targets: Vec<Target> = entries.filter_map(|entry| entry.target()).collect();
    let mut samples_due: HashMap<String, u32> = targets
        .iter()
        .map(|target| (target.label(), SAMPLE_COUNT))
        .collect();
    let request = StreamTelemetryRequest {
        groups: vec![MetricGroup::Clocks.into()],
        interval_ms: INTERVAL.as_millis() as u32,
        ..StreamTelemetryRequest::default()
    };
    let mut stream = context.telemetry(Agents::only(targets), request)?;

    let mut watch = ClockWatch::new(cluster, job);
    let deadline = Instant::now() + INTERVAL * SAMPLE_COUNT + context.common.timeout;
    while !samples_due.is_empty()
        && let Ok(Some((target, update))) = timeout_at(deadline, stream.next()).await
    {
        let name = target.label();
        let Some(due) = samples_due.get_mut(&name) else {
            continue;
        };
        match update {
            Update::Joined => {}
            Update::Message { message, .. } => {
                watch.add(&name, &message.devices);
                *due -= 1;
            }
            Update::Failed(_) | Update::Left => *due = 0,
        }
        if *due == 0 {
            samples_due.remove(&name);
        }
    }
    Ok(Some(watch))
}
