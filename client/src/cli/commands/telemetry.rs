//! `topoctl telemetry`.

mod columns;

use std::collections::HashMap;
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Error, Result};
use futures_util::{FutureExt, Stream, StreamExt};
use gputopo_proto::v1::{MetricGroup, StreamTelemetryRequest, StreamTelemetryResponse};
use gputopo_shared::ids::gpu_set::GpuSet;
use gputopo_shared::runtime::cli::exit;
use gputopo_shared::text::counted;
use gputopo_shared::topology::events::{gpu_of, in_order};

use crate::cli::agents::Agents;
use crate::cli::context::Context;
use crate::cli::json;
use crate::cli::options::{Format, parse_duration};
use crate::cli::output::remark;
use crate::discovery::hosts::Target;
use crate::transport::failure::Failure;
use crate::transport::streams::Update;
use columns::SampleTable;

#[derive(clap::Args)]
pub struct Args {
    /// The time between samples, down to 100ms
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = parse_duration)]
    interval: Duration,
    /// Stop after this many samples of each node [default: run until interrupted]
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Only these of utilization, memory, power, temperature, clocks, ecc, pcie and links
    #[arg(long, value_name = "GROUP", value_delimiter = ',', value_parser = parse_group)]
    metrics: Vec<MetricGroup>,
    /// In tables and CSV, a row for each link in place of each GPU
    #[arg(long)]
    per_link: bool,
}

fn parse_group(name: &str) -> Result<MetricGroup, &'static str> {
    let name_in_api = format!("METRIC_GROUP_{}", name.trim().to_uppercase());
    MetricGroup::from_str_name(&name_in_api)
        .filter(|group| *group != MetricGroup::Unspecified)
        .ok_or("choose from utilization, memory, power, temperature, clocks, ecc, pcie and links")
}

impl Args {
    fn request(&self) -> StreamTelemetryRequest {
        StreamTelemetryRequest {
            groups: self.metrics.iter().copied().map(i32::from).collect(),
            interval_ms: self.interval.as_millis() as u32,
            ..StreamTelemetryRequest::default()
        }
    }
}

pub async fn run(context: &mut Context, args: Args) -> Result<u8> {
    let mut agents = context.agents().await?;
    let mut status = exit::FINE;
    // An agent refuses a GPU that it lacks, and a UUID is on one node only, so we select here.
    let mut gpus_by_address = HashMap::new();
    if !context.selection.is_everything() {
        let cluster = context.load().await?;
        for selected in context.selection.nodes(&cluster) {
            gpus_by_address.insert(selected.entry.address().to_owned(), selected.gpus);
        }
        status = context.finish(&cluster)?;
        let targets = &mut agents.targets;
        targets.retain(|target| gpus_by_address.contains_key(&target.address.to_string()));
        if targets.is_empty() {
            return Ok(status);
        }
    }
    // A node that joined later would have neither a count nor a selection.
    if args.count.is_some() || !context.selection.is_everything() {
        agents = Agents::only(agents.targets);
    }
    match follow(context, &args, agents, &gpus_by_address).await? {
        exit::FINE => Ok(status),
        worse => Ok(worse),
    }
}

async fn follow(
    context: &mut Context,
    args: &Args,
    agents: Agents,
    gpus_by_address: &HashMap<String, GpuSet>,
) -> Result<u8> {
    let mut table = if args.per_link {
        SampleTable::of_links(context, agents.longest_name())
    } else {
        SampleTable::of_gpus(context, agents.longest_name())
    };
    let mut quota = Quota::new(agents.targets.clone(), args.count);
    let mut stream = context.samples(agents, args.request(), args.count)?;
    let mut status = exit::FINE;
    while !quota.is_met()
        && let Some((target, update)) = next_or_flush(&mut stream, &mut context.out).await?
    {
        match update {
            _ if !quota.wants(&target) => {}
            Update::Joined | Update::Left => {}
            Update::Message { mut message, gap } => {
                if message.freshness.is_some_and(|freshness| freshness.stale) {
                    status = exit::COULD_NOT_TELL;
                }
                if let Some(gpus) = gpus_by_address.get(&target.address.to_string()) {
                    keep_only(*gpus, &mut message);
                }
                let line = Line {
                    node: &target.name_given(message.agent.as_ref()),
                    gap_ms: gap.map(|gap| gap.as_millis()),
                    sample: &message,
                };
                print_sample(context, &mut table, &line)?;
                quota.count_sample(&target);
            }
            Update::Failed(failure) => {
                report_failure(context, &target, failure)?;
                quota.give_up_on(&target);
                status = exit::COULD_NOT_TELL;
            }
        }
    }
    Ok(status)
}

/// Output is held back only while more is ready, so that a pipe sees each sample at once.
async fn next_or_flush<Item>(
    stream: &mut (impl Stream<Item = Item> + Unpin),
    out: &mut impl Write,
) -> Result<Option<Item>> {
    if let Some(next) = stream.next().now_or_never() {
        return Ok(next);
    }
    out.flush()?;
    Ok(stream.next().await)
}

/// The samples that are still to come.
enum Quota {
    Endless,
    /// A node leaves the map with its last sample, or when it fails.
    Counted(HashMap<Arc<Target>, u64>),
}

impl Quota {
    fn new(targets: Vec<Target>, samples_of_each: Option<u64>) -> Self {
        let Some(count) = samples_of_each else {
            return Self::Endless;
        };
        let targets = targets.into_iter();
        Self::Counted(targets.map(|target| (target.into(), count)).collect())
    }

    fn is_met(&self) -> bool {
        matches!(self, Self::Counted(left) if left.is_empty())
    }

    fn wants(&self, target: &Target) -> bool {
        match self {
            Self::Endless => true,
            Self::Counted(left) => left.contains_key(target),
        }
    }

    fn count_sample(&mut self, target: &Target) {
        if let Self::Counted(left) = self
            && let Some(count) = left.get_mut(target)
        {
            *count -= 1;
            if *count == 0 {
                left.remove(target);
            }
        }
    }

    fn give_up_on(&mut self, target: &Target) {
        if let Self::Counted(left) = self {
            left.remove(target);
        }
    }
}

/// Events about a NIC or the node stay, because they have no GPU to be selected by.
fn keep_only(gpus: GpuSet, sample: &mut StreamTelemetryResponse) {
    sample.devices.retain(|gpu| gpus.contains(gpu.index));
    if let Some(batch) = &mut sample.events {
        let events = &mut batch.events;
        events.retain(|event| gpu_of(event).is_none_or(|gpu| gpus.contains(gpu)));
    }
}

/// A failure that the arguments have caused ends the command.
fn report_failure(context: &Context, target: &Target, failure: Failure) -> Result<()> {
    let node = target.label();
    if failure.kind.is_bad_input() {
        return Err(Error::new(failure).context(node));
    }
    remark(&format!("{node}: {}", context.advice.failure(&failure)));
    Ok(())
}

/// One sample of one node, as a line of JSON holds it.
#[derive(serde::Serialize)]
#[serde(rename_all = "camelCase")]
struct Line<'a> {
    node: &'a str,
    /// How long the stream was interrupted before this sample.
    #[serde(skip_serializing_if = "Option::is_none")]
    gap_ms: Option<u128>,
    #[serde(flatten)]
    sample: &'a StreamTelemetryResponse,
}

fn print_sample(context: &mut Context, table: &mut SampleTable, line: &Line) -> Result<()> {
    if context.format == Format::Json {
        return json::print_line(context, line);
    }
    table.print(context, line.node, line.sample)?;
    remark_on_events_and_gaps(line);
    Ok(())
}

/// Rows have no place for these, so they go to standard error.
fn remark_on_events_and_gaps(line: &Line) {
    let node = line.node;
    for event in line.sample.events.iter().flat_map(in_order) {
        match gpu_of(event) {
            Some(gpu) => remark(&format!("{node}: gpu{gpu}: {}", event.message)),
            None => remark(&format!("{node}: {}", event.message)),
        }
    }
    if line.sample.missed_samples > 0 {
        let samples = counted(line.sample.missed_samples, "sample");
        remark(&format!("{node}: missed {samples}"));
    }
    if let Some(gap_ms) = line.gap_ms {
        remark(&format!("{node}: gap of {gap_ms} ms"));
    }
}
