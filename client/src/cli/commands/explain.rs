//! `topoctl explain`: rates a set of GPUs that someone else chose.

mod sampling;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use gputopo_proto::v1::{ExplainRequest, Finding, NodeGpus, PlacedNode, Placement, Severity};
use gputopo_shared::runtime::cli::exit;
use gputopo_shared::text::{counted, word};
use serde_json::json;

use crate::cli::context::Context;
use crate::cli::findings::{self, Wording};
use crate::cli::groups::{check_groups, read_groups};
use crate::cli::options::Format;
use crate::cli::roster::Roster;
use crate::cli::{gpu_list, json, placement, summary};
use crate::discovery::hosts::compress;
use crate::place::{ClockWatch, Explanation, Placer, Straggler, bottleneck_text, placed_gpus};
use crate::transport::aggregator::Aggregator;
use crate::view::cluster::Cluster;

/// Past this many, stragglers are only counted.
const MAX_STRAGGLERS_NAMED: usize = 16;

#[derive(clap::Args)]
pub struct Args {
    /// The job's GPUs: NODE:0,3, NODE for all of it, or @FILE [default: those of --nodes and --gpu]
    #[arg(value_name = "NODE:GPUS|@FILE")]
    gpus: Vec<String>,
    /// The site's switches or blocks: Slurm's topology, or the output of ibnetdiscover
    #[arg(long, value_name = "FILE")]
    groups: Option<PathBuf>,
}

impl Args {
    pub fn names_gpus(&self) -> bool {
        !self.gpus.is_empty()
    }

    /// The nodes that did not answer are left out, and are named at the end.
    fn named_gpus(&self, roster: &Roster) -> Result<Vec<NodeGpus>> {
        let mut gpus = gpu_list::parse(&self.gpus, roster)?;
        gpus.retain(|gpus| !roster.is_silent(&gpus.node));
        Ok(gpus)
    }
}

/// A set of GPUs that has been rated.
struct Rated {
    explanation: Explanation,
    /// It has at least the job's nodes.
    cluster: Cluster,
    roster: Roster,
}

pub async fn run(context: &mut Context, args: Args) -> Result<u8> {
    let rated = match context.aggregator() {
        Some(aggregator) if args.groups.is_none() => ask(context, &aggregator, &args).await?,
        _ => rate_here(context, &args).await?,
    };
    let Rated {
        explanation,
        cluster,
        roster,
    } = &rated;
    if explanation.placement.nodes.is_empty() {
        ensure!(!roster.troubles.is_empty(), "there is no GPU to rate");
        return context.finish_with(&roster.troubles);
    }
    if let Format::Csv | Format::Hostlist = context.format {
        placement::print(context, &explanation.placement)?;
    } else {
        let clocks = sampling::watch_clocks(context, cluster, &explanation.placement).await?;
        match context.format {
            Format::Json => print_json(context, explanation, clocks.as_ref())?,
            _ => print_report(context, &rated, clocks.as_ref())?,
        }
    }
    let status_of_view = context.finish_with(&roster.troubles)?;
    Ok(match explanation.worst() {
        Some(Severity::Fail) => exit::FAILED,
        _ => status_of_view,
    })
}

async fn rate_here(context: &Context, args: &Args) -> Result<Rated> {
    let groups = read_groups(args.groups.as_deref())?;
    let cluster = context.load().await?;
    check_groups(&groups, &cluster)?;
    let roster = Roster::of(context, &cluster);
    let gpus = if args.names_gpus() {
        args.named_gpus(&roster)?
    } else {
        context.selection.to_messages(&cluster)
    };
    let placer = Placer::new(cluster.clone().into(), groups);
    Ok(Rated {
        explanation: Explanation::new(&placer, &gpus)?,
        cluster,
        roster,
    })
}

/// The aggregator knows the site's groups, and only the job's own nodes need to be fetched.
async fn ask(context: &Context, aggregator: &Aggregator, args: &Args) -> Result<Rated> {
    let mut cluster = Cluster::default();
    let roster;
    let gpus;
    if args.names_gpus() {
        roster = Roster::of_summary(summary::fetch(aggregator).await?);
        gpus = args.named_gpus(&roster)?;
    } else {
        cluster = context.load().await?;
        roster = Roster::of(context, &cluster);
        gpus = context.selection.to_messages(&cluster);
    }
    let request = ExplainRequest { gpus };
    let asking = aggregator.call(|mut service| async move { service.explain(request).await });
    let explanation = Explanation::from(asking.await?);
    let nodes = &explanation.placement.nodes;
    if args.names_gpus() && !nodes.is_empty() {
        let names: Vec<String> = nodes.iter().map(|node| node.name.clone()).collect();
        cluster = context.checked(aggregator.fetch(&names).await?)?;
    }
    Ok(Rated {
        explanation,
        cluster,
        roster,
    })
}

fn print_json(
    context: &mut Context,
    explanation: &Explanation,
    clocks: Option<&ClockWatch>,
) -> Result<()> {
    let findings = explanation.findings.iter().map(findings::to_json);
    let better = explanation.better_on_same_nodes.as_ref();
    let stragglers = clocks.map(ClockWatch::stragglers);
    let mut all = placement::to_json(&explanation.placement)?;
    all["findings"] = findings.collect::<Result<_>>()?;
    all["betterOnSameNodes"] = better.map(placement::to_json).transpose()?.into();
    all["divide"] = explanation.divide.clone().into();
    all["stragglers"] = json!(stragglers.map(|all| Vec::from_iter(all.iter().map(straggler_json))));
    json::print(context, &all)
}

fn straggler_json(straggler: &Straggler) -> serde_json::Value {
    json!({
        "node": straggler.node,
        "gpu": straggler.gpu,
        "computeMhz": straggler.mhz,
        "reasons": Vec::from_iter(straggler.reasons.iter().map(word)),
        "message": straggler.to_string(),
    })
}

fn print_report(context: &mut Context, rated: &Rated, clocks: Option<&ClockWatch>) -> Result<()> {
    let explanation = &rated.explanation;
    let job = &explanation.placement;
    let stragglers = clocks.map(ClockWatch::stragglers).unwrap_or_default();
    let mut answer = answer(explanation, &stragglers);
    if let count @ 1.. = rated.roster.silent_count() {
        answer += &format!("; {} did not answer", counted(count, "node"));
    }
    context.say(&format!("{}: {answer}", placement::headline(job)))?;
    for straggler in stragglers.iter().take(MAX_STRAGGLERS_NAMED) {
        context.say(&straggler.to_string())?;
    }
    if let more @ 1.. = stragglers.len().saturating_sub(MAX_STRAGGLERS_NAMED) {
        context.say(&format!("and {}", counted(more, "more straggler")))?;
    }
    findings::print(
        context,
        &rated.cluster,
        &explanation.findings,
        Wording::Message,
    )?;
    context.say_all(&placement::notes(job))?;
    context.say_all(&Vec::from_iter(better_set(explanation)))?;
    if let Some(unread @ 1..) = clocks.map(ClockWatch::unread_gpus) {
        context.say(&format!(
            "the clocks of {} could not be read",
            counted(unread, "GPU")
        ))?;
    }
    context.say("")?;
    placement::print_rows(context, job)
}

/// What is wrong with the set, in a few words, with the gravest first.
fn answer(explanation: &Explanation, stragglers: &[Straggler]) -> String {
    let mut troubles = Vec::new();
    troubles.extend(
        explanation
            .divide
            .iter()
            .map(|divide| format!("it has {divide}")),
    );
    troubles.extend(count_findings(
        &explanation.findings,
        Severity::Fail,
        "failure",
    ));
    let slow_nodes = stragglers.iter().map(|straggler| straggler.node.as_str());
    troubles.extend(count_on_nodes(slow_nodes.collect(), "straggler"));
    troubles.extend(count_findings(
        &explanation.findings,
        Severity::Unknown,
        "doubt",
    ));
    troubles.extend(count_findings(
        &explanation.findings,
        Severity::Warn,
        "warning",
    ));
    troubles.extend(failures_beside(
        &explanation.placement,
        &explanation.findings,
    ));
    if troubles.is_empty() {
        return "no fault found".into();
    }
    troubles.join("; ")
}

fn count_findings(findings: &[Finding], severity: Severity, noun: &str) -> Option<String> {
    let matching = findings
        .iter()
        .filter(|finding| finding.severity() == severity);
    count_on_nodes(
        matching.map(|finding| finding.node.as_str()).collect(),
        noun,
    )
}

/// Such as `3 warnings on n[4,7]`. `nodes` has one name for each thing that is counted.
fn count_on_nodes(nodes: Vec<&str>, noun: &str) -> Option<String> {
    let count = nodes.len();
    (count > 0).then(|| format!("{} on {}", counted(count, noun), compress(nodes)))
}

fn failures_beside(job: &Placement, own: &[Finding]) -> Option<String> {
    let failures = job
        .warnings
        .iter()
        .filter(|finding| finding.severity() == Severity::Fail);
    let beside = failures.filter(|finding| !own.contains(finding));
    let nodes: Vec<&str> = beside.map(|finding| finding.node.as_str()).collect();
    (!nodes.is_empty()).then(|| format!("another part of {} has failed", compress(nodes)))
}

fn better_set(explanation: &Explanation) -> Option<String> {
    let better = explanation.better_on_same_nodes.as_ref()?;
    let gpus: Vec<String> = better.nodes.iter().map(as_argument).collect();
    let bottleneck = bottleneck_text(better.bottleneck.as_ref()?);
    Some(format!(
        "if free, {} would have {bottleneck}",
        gpus.join(" ")
    ))
}

/// A node's GPUs as this command takes them, such as `n1:0-3`.
fn as_argument(node: &PlacedNode) -> String {
    format!("{}:{}", node.name, placed_gpus(node))
}
