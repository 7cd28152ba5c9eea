//! `topoctl check`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use gputopo_proto::v1::{ClusterSummary, Effect, Finding, Origin, Severity};
use gputopo_shared::health::Expectations;
use gputopo_shared::runtime::cli::exit;
use serde_json::json;

use crate::analysis::assessment::Assessment;
use crate::analysis::check::Options;
use crate::cli::context::Context;
use crate::cli::findings::{self, Wording};
use crate::cli::groups::read_cabling;
use crate::cli::json;
use crate::cli::load::read_files;
use crate::cli::options::Format;
use crate::cli::summary::tally_of;
use crate::discovery::hosts::compress;
use crate::view::cluster::Cluster;

/// Only this many imported nodes get a line that says how their file was read.
const MAX_IMPORTS_DESCRIBED: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    /// Also fail on whatever has got worse since this snapshot
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// What each model of node should have, and which findings to ignore or weigh otherwise
    #[arg(long, value_name = "FILE")]
    expect: Option<PathBuf>,
    /// The output of ibnetdiscover, in which to look for NICs that are cabled to the wrong rail
    #[arg(long, value_name = "FILE")]
    groups: Option<PathBuf>,
    /// The least severity that fails a node: for the exit status, --quiet and -o hostlist
    #[arg(long, value_name = "SEVERITY", default_value = "fail")]
    fail_on: FailOn,
    /// How many nodes each fabric domain should have
    #[arg(long, value_name = "COUNT")]
    domain_nodes: Option<usize>,
    /// Print nothing when healthy, and else one line to use as a drain reason
    #[arg(long, short)]
    quiet: bool,
}

#[derive(clap::ValueEnum, Clone, Copy, PartialEq, Eq)]
enum FailOn {
    Warn,
    Fail,
}

impl FailOn {
    /// An `unknown` finding fails no node, because nothing is known to be wrong.
    fn is_met_by(self, finding: &Finding) -> bool {
        match finding.severity() {
            Severity::Fail => true,
            Severity::Warn => self == Self::Warn,
            _ => false,
        }
    }
}

pub async fn run(context: &mut Context, args: Args) -> Result<u8> {
    let summary = summarize(context, &args).await?;
    match context.format {
        Format::Json => print_json(context, &summary)?,
        Format::Hostlist => print_failed_nodes(context, &summary, args.fail_on)?,
        Format::Csv => print_findings(context, &summary)?,
        Format::Table if args.quiet => print_drain_reason(context, &summary, args.fail_on)?,
        Format::Table => print_report(context, &summary)?,
    }
    let mut findings = summary.findings.iter();
    let has_failed = findings.any(|finding| args.fail_on.is_met_by(finding));
    Ok(match summary.findings.first().map(Finding::severity) {
        _ if has_failed => exit::FAILED,
        None | Some(Severity::Warn) => exit::FINE,
        Some(_) => exit::COULD_NOT_TELL,
    })
}

async fn summarize(context: &mut Context, args: &Args) -> Result<ClusterSummary> {
    // What the site declares here is unknown to the aggregator, and takes whole nodes to judge.
    let declares_more = args.expect.is_some()
        || args.groups.is_some()
        || args.baseline.is_some()
        || args.domain_nodes.is_some();
    if !declares_more && let Some(summary) = context.ready_made_summary().await? {
        return Ok(summary);
    }
    let expectations = args.expect.as_deref().map(Expectations::read).transpose()?;
    let baseline = args.baseline.clone().map(|path| read_files(&[path]));
    let baseline = baseline.transpose()?;
    let groups = read_cabling(args.groups.as_deref())?;
    let cluster = context.load().await?;
    if !args.quiet {
        print_imports(context, &cluster)?;
    }
    let options = Options {
        baseline: baseline.as_ref(),
        domain_nodes: args.domain_nodes,
    };
    let assessment = Assessment::of_site(
        &cluster,
        &options,
        &expectations.unwrap_or_default(),
        &groups,
    );
    Ok(context.summary_of(&assessment))
}

fn print_json(context: &mut Context, summary: &ClusterSummary) -> Result<()> {
    let all = summary.findings.iter().map(findings::to_json);
    let mut report = json!({
        "notChecked": summary.not_checked,
        "summary": tally_of(summary),
    });
    report["findings"] = all.collect::<Result<_>>()?;
    json::print(context, &report)
}

fn print_failed_nodes(
    context: &mut Context,
    summary: &ClusterSummary,
    fail_on: FailOn,
) -> Result<()> {
    let all = summary.findings.iter();
    let failures = all.filter(|finding| fail_on.is_met_by(finding));
    context.print_hostlist(&compress(failures.map(|finding| finding.node.as_str())))?;
    context.finish_with(&summary.troubles)?;
    Ok(())
}

fn print_findings(context: &mut Context, summary: &ClusterSummary) -> Result<()> {
    findings::print_advised(context, &summary.findings, Wording::MessageAndStart)
}

fn print_drain_reason(
    context: &mut Context,
    summary: &ClusterSummary,
    fail_on: FailOn,
) -> Result<()> {
    let all = summary.findings.iter();
    let mut serious =
        all.filter(|finding| finding.severity() > Severity::Warn || fail_on.is_met_by(finding));
    let Some(first) = serious.next() else {
        return Ok(());
    };
    let what = format!("{} {}", first.code, findings::gpus(first));
    let mut line = format!("{} {}: {}", first.node, what.trim(), first.message);
    let others = serious.count();
    if others > 0 {
        line += &format!(" (and {others} more)");
    }
    context.say(&line)
}

fn print_report(context: &mut Context, summary: &ClusterSummary) -> Result<()> {
    print_findings(context, summary)?;
    print_advice(context, &summary.findings)?;
    print_not_checked(context, summary)?;
    context.say(&tally_of(summary).to_string())
}

fn print_imports(context: &mut Context, cluster: &Cluster) -> Result<()> {
    let imported = cluster.entries().iter().filter(|entry| {
        let origin = entry.agent().map(|agent| agent.origin());
        origin == Some(Origin::Imported)
    });
    for entry in imported.take(MAX_IMPORTS_DESCRIBED) {
        let node = entry.name();
        for source in entry.node().unwrap_or_default().sources {
            context.say(&format!(
                "{node}: read as {}: {}",
                source.name, source.detail
            ))?;
        }
    }
    Ok(())
}

/// Writes a paragraph for each kind of finding.
fn print_advice(context: &mut Context, all: &[Finding]) -> Result<()> {
    let mut by_code = BTreeMap::<&str, Vec<&Finding>>::new();
    for finding in all {
        by_code.entry(&finding.code).or_default().push(finding);
    }
    for (code, alike) in &by_code {
        let Some(example) = alike.last() else {
            continue;
        };
        context.say("")?;
        context.say(code)?;
        context.say(&format!("  Expected: {}.", example.expected))?;
        context.say(&format!("  {}.", what_is_ruled_out(alike)))?;
        context.say(&format!("  What to do: {}.", example.action))?;
    }
    if !by_code.is_empty() {
        context.say("")?;
    }
    Ok(())
}

/// Findings of one kind can differ in their effect, as a warning does from a failure.
fn what_is_ruled_out(alike: &[&Finding]) -> String {
    let mut effects = alike.iter().map(|finding| findings::effect(finding));
    let gravest = effects.clone().max().unwrap_or(Effect::Advisory);
    let jobs = match gravest {
        Effect::Advisory => "nothing",
        Effect::NoMultiNodeJobs => "jobs that span nodes, on the GPUs concerned",
        Effect::DegradedJobsOnly => "jobs on the GPUs concerned, unless they accept fewer links",
        Effect::NoJobs | Effect::Unspecified => "all jobs on the GPUs concerned",
    };
    if effects.all(|effect| effect == gravest) {
        format!("Rules out: {jobs}")
    } else {
        format!("Rules out, at worst: {jobs}")
    }
}

/// The checks that were skipped for one reason, on the same nodes, share a line.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Omission<'a> {
    reason: &'a str,
    nodes: &'a str,
}

fn print_not_checked(context: &mut Context, summary: &ClusterSummary) -> Result<()> {
    let mut omissions = BTreeMap::<Omission, Vec<&str>>::new();
    for skipped in &summary.not_checked {
        let omission = Omission {
            reason: &skipped.reason,
            nodes: &skipped.nodes,
        };
        omissions.entry(omission).or_default().push(&skipped.check);
    }
    for (Omission { reason, nodes }, checks) in omissions {
        let checks = checks.join(", ");
        if summary.member_count > 1 {
            context.say(&format!("not checked on {nodes} ({reason}): {checks}"))?;
        } else {
            context.say(&format!("not checked ({reason}): {checks}"))?;
        }
    }
    Ok(())
}
