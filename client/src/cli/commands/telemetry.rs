//! `topoctl telemetry`.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};

use super::prelude::*;
use crate::cli::args::parse_duration;
use crate::discovery::hosts::Target;
use crate::transport::streams::Update;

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

fn parse_group(name: &str) -> Result<MetricGroup, String> {
    let group = MetricGroup::from_str_name(&format!("METRIC_GROUP_{}", name.trim().to_uppercase()));
    group
        .filter(|group| *group != MetricGroup::Unspecified)
        .ok_or(
            "choose from utilization, memory, power, temperature, clocks, ecc, pcie and links"
                .into(),
        )
}

/// A line of JSON Lines: one sample of one node.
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

pub async fn run(context: &mut Context, args: Args) -> Result<u8> {
    let (mut members, mut targets) = context.members()?;
    let mut status = exit::FINE;
    // An agent refuses a GPU that it lacks, and a UUID is on one node only, so we select here.
    let mut selected_bits = HashMap::new();
    if !context.selectors.is_empty() {
        let cluster = context.load().await?;
        selected_bits.extend(
            context
                .selected(&cluster)
                .map(|selected| (selected.entry.address().to_owned(), selected.bits)),
        );
        status = context.finish(&cluster)?;
        targets.retain(|target| selected_bits.contains_key(&target.address.to_string()));
        if targets.is_empty() {
            return Ok(status);
        }
        members = targets.clone().into();
    }
    let request = StreamTelemetryRequest {
        groups: args.metrics.iter().map(|group| (*group).into()).collect(),
        interval_ms: args.interval.as_millis() as u32,
        ..Default::default()
    };
    let mut stream = context.client.telemetry(
        if args.count.is_some() {
            targets.clone().into()
        } else {
            members
        },
        request,
    )?;
    let mut table = context.table(if args.per_link {
        LINK_COLUMNS
    } else {
        GPU_COLUMNS
    })?;
    table.widen(
        1,
        targets
            .iter()
            .filter_map(|target| target.name.as_ref())
            .map(String::len)
            .max()
            .unwrap_or(0),
    );
    let mut samples_left: HashMap<Arc<Target>, u64> = targets
        .into_iter()
        .map(|target| (target.into(), args.count.unwrap_or(0)))
        .collect();

    while args.count.is_none() || !samples_left.is_empty() {
        // Output waits only while more is ready, so that a pipe sees each sample at once.
        let next = match stream.next().now_or_never() {
            Some(next) => next,
            None => {
                context.out.flush()?;
                stream.next().await
            }
        };
        let Some((target, update)) =
            next.filter(|(target, _)| args.count.is_none() || samples_left.contains_key(target))
        else {
            continue;
        };
        match update {
            Update::Message { mut message, gap } => {
                status = if message.freshness.is_some_and(|freshness| freshness.stale) {
                    exit::COULD_NOT_TELL
                } else {
                    status
                };
                if let Some(bits) = selected_bits.get(&target.address.to_string()) {
                    let is_selected =
                        |index: u32| bits.checked_shr(index).is_some_and(|bits| bits & 1 == 1);
                    message.devices.retain(|gpu| is_selected(gpu.index));
                    message
                        .events
                        .iter_mut()
                        .for_each(|batch| batch.events.retain(|event| is_selected(event.index)));
                }
                let name = target.name_given(message.agent.as_ref());
                print_sample(
                    context,
                    &mut table,
                    &args,
                    Line {
                        node: &name,
                        gap_ms: gap.map(|gap| gap.as_millis()),
                        sample: &message,
                    },
                )?;
                if let Some(left @ 2..) = samples_left.remove(&target) {
                    samples_left.insert(target, left - 1);
                }
            }
            Update::Failed(failure) => {
                ensure!(
                    !failure.kind.is_bad_input(),
                    "{}: {failure}",
                    target.label()
                );
                remark(&printable(&format!("{}: {failure}", target.label())));
                samples_left.remove(&target);
                status = exit::COULD_NOT_TELL;
            }
            Update::Joined | Update::Left => {}
        }
    }
    Ok(status)
}

fn print_sample(context: &mut Context, table: &mut Table, args: &Args, line: Line) -> Result<()> {
    if context.format == Format::Json {
        return json::print_line(context, &line);
    }
    for gpu in &line.sample.devices {
        let start = || {
            cells![
                units::time(line.sample.time_unix_ms),
                line.node,
                gpu.index,
                &gpu.uuid
            ]
        };
        if args.per_link {
            gpu.links
                .iter()
                .for_each(|link| table.add([start(), link_cells(link)].concat()));
        } else {
            table.add([start(), gpu_cells(gpu)].concat());
        }
    }
    table.drain_into(&mut context.out)?;
    // Rows have no place for these.
    let events = line
        .sample
        .events
        .iter()
        .flat_map(|batch| &batch.events)
        .map(|event| format!("gpu{}: {}", event.index, event.message));
    let missed = Some(line.sample.missed_samples)
        .filter(|missed| *missed > 0)
        .map(|missed| format!("missed {}", counted(missed, "sample")));
    let gap = line.gap_ms.map(|gap_ms| format!("gap of {gap_ms} ms"));
    events
        .chain(missed)
        .chain(gap)
        .for_each(|news| remark(&printable(&format!("{}: {news}", line.node))));
    Ok(())
}

const GPU_COLUMNS: &[&str] = &[
    "TIME|time",
    "NODE|node",
    "GPU|gpu",
    "uuid",
    "STATUS|status",
    "age_ms",
    ">BUSY|gpu_percent",
    "memory_percent",
    ">   MEMORY|memory_used_bytes",
    "memory_total_bytes",
    "> POWER|power_watts",
    "power_limit_watts",
    "energy_millijoules",
    ">TEMP",
    "gpu_celsius",
    "hotspot_celsius",
    "memory_celsius",
    ">   CLOCK|compute_mhz",
    "memory_mhz",
    "ecc_corrected",
    "ecc_uncorrected",
    ">      PCIE",
    "pcie_tx_bytes_per_second",
    "pcie_rx_bytes_per_second",
    "pcie_combined_bytes_per_second",
    "pcie_replays",
    ">   LINK TX|link_tx_bytes_per_second",
    ">   LINK RX|link_rx_bytes_per_second",
    "THROTTLE|throttle",
];

fn rate(bytes_per_second: Option<f32>) -> Cell {
    units::rate(bytes_per_second.map(|rate| rate as u64))
}

/// What all of a GPU's links send and receive. Unknown if any link's rate is.
pub fn link_rates(gpu: &DeviceTelemetry) -> [Cell; 2] {
    let total = |direction: fn(TrafficRates) -> f32| {
        gpu.links
            .first()
            .and(gpu.links.iter().map(|link| link.rates.map(direction)).sum())
    };
    [
        rate(total(|rates| rates.tx_bytes_per_second)),
        rate(total(|rates| rates.rx_bytes_per_second)),
    ]
}

/// The sensor that stands for the GPU. MI300 has only a hot spot.
pub fn celsius(gpu: &DeviceTelemetry) -> Option<f32> {
    gpu.temperatures
        .and_then(|heat| heat.gpu_celsius.or(heat.hotspot_celsius))
}

fn gpu_cells(gpu: &DeviceTelemetry) -> Vec<Cell> {
    let (busy, memory, power, heat) = (
        gpu.utilization.unwrap_or_default(),
        gpu.memory.unwrap_or_default(),
        gpu.power.unwrap_or_default(),
        gpu.temperatures.unwrap_or_default(),
    );
    let (clocks, ecc, pcie) = (
        gpu.clocks.unwrap_or_default(),
        gpu.ecc.unwrap_or_default(),
        gpu.pcie.unwrap_or_default(),
    );
    let (pcie_tx, pcie_rx) = (
        pcie.rates.map(|rates| rates.tx_bytes_per_second),
        pcie.rates.map(|rates| rates.rx_bytes_per_second),
    );
    let pcie_both = pcie_tx
        .zip(pcie_rx)
        .map(|(tx, rx)| tx + rx)
        .or(pcie.combined_bytes_per_second);
    let throttle = gpu.throttle.as_ref().map(|throttle| {
        if throttle.reasons.is_empty() {
            "none".into()
        } else {
            throttle.reasons().map(word).collect::<Vec<_>>().join(" ")
        }
    });
    let ([link_tx, link_rx], degrees) = (link_rates(gpu), |celsius| units::measured(celsius, "°C"));
    cells![
        units::status(gpu.status()),
        gpu.age_ms,
        units::measured(busy.gpu_percent, "%"),
        busy.memory_percent,
        units::memory(memory.used_bytes),
        memory.total_bytes,
        units::measured(power.draw_watts, " W"),
        units::measured(power.limit_watts, " W"),
        power.energy.map(|energy| energy.millijoules),
        degrees(celsius(gpu)),
        degrees(heat.gpu_celsius),
        degrees(heat.hotspot_celsius),
        degrees(heat.memory_celsius),
        units::measured(clocks.compute_mhz, " MHz"),
        clocks.memory_mhz,
        ecc.corrected,
        ecc.uncorrected,
        rate(pcie_both),
        rate(pcie_tx),
        rate(pcie_rx),
        rate(pcie.combined_bytes_per_second),
        pcie.errors.and_then(|errors| errors.replays),
        link_tx,
        link_rx,
        throttle,
    ]
}

const LINK_COLUMNS: &[&str] = &[
    "TIME|time",
    "NODE|node",
    "GPU|gpu",
    "uuid",
    ">LINK|link",
    ">        TX|tx_bytes_per_second",
    ">        RX|rx_bytes_per_second",
    "tx_bytes",
    "rx_bytes",
    ">REPLAYS|replays",
    ">RECOVERIES|recoveries",
    ">CORRUPTIONS|corruptions",
];

fn link_cells(link: &LinkTelemetry) -> Vec<Cell> {
    let (errors, traffic) = (link.errors.unwrap_or_default(), link.traffic);
    cells![
        link.index,
        rate(link.rates.map(|rates| rates.tx_bytes_per_second)),
        rate(link.rates.map(|rates| rates.rx_bytes_per_second)),
        traffic.map(|traffic| traffic.tx_bytes),
        traffic.map(|traffic| traffic.rx_bytes),
        errors.replays,
        errors.recoveries,
        errors.corruptions,
    ]
}
