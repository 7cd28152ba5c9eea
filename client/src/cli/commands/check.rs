//! `topoctl check`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use gputopo_shared::ids::id_set::IdSet;

use super::prelude::*;
use crate::analysis::check::{self, Report};
use crate::cli::context::read_files;
use crate::discovery::hosts::compress;
use crate::view::cluster::bit_set;

#[derive(clap::Args)]
pub struct Args {
    /// Also fail on whatever has got worse since this snapshot
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// The nodes in each fabric domain, where racks are split on purpose
    #[arg(long, value_name = "COUNT")]
    domain_nodes: Option<usize>,
    /// Print nothing when healthy, and else one line to use as a drain reason
    #[arg(long, short)]
    quiet: bool,
}

/// Nodes by their worst finding.
#[derive(Clone, Copy, Default, serde::Serialize)]
pub struct Tally {
    pub ok: usize,
    pub warn: usize,
    pub fail: usize,
    pub unknown: usize,
}

impl Tally {
    pub fn of(worst_findings: impl Iterator<Item = Option<Severity>>) -> Self {
        let mut tally = Self::default();
        for worst in worst_findings {
            *match worst {
                None => &mut tally.ok,
                Some(Severity::Warn) => &mut tally.warn,
                Some(Severity::Fail) => &mut tally.fail,
                Some(_) => &mut tally.unknown,
            } += 1;
        }
        tally
    }
}

impl std::fmt::Display for Tally {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self {
            ok,
            warn,
            fail,
            unknown,
        } = self;
        write!(
            out,
            "{}: {ok} ok, {warn} warn, {fail} fail, {unknown} unknown",
            counted(ok + warn + fail + unknown, "node")
        )
    }
}

/// Drops the findings that concern only GPUs outside `--gpu`.
pub fn keep_selected(context: &Context, cluster: &Cluster, report: &mut Report) {
    if !context.selectors.is_empty() {
        let selected: BTreeMap<&str, u64> = context
            .selected(cluster)
            .map(|selected| (selected.entry.name(), selected.bits))
            .collect();
        let has_answered = |finding: &Finding| {
            cluster
                .get(&finding.node)
                .is_some_and(|entry| entry.agent().is_some())
        };
        report
            .findings
            .retain(|finding| match selected.get(finding.node.as_str()) {
                Some(bits) => {
                    finding.gpus.is_empty() || bit_set(finding.gpus.iter().copied()) & bits != 0
                }
                None => !has_answered(finding),
            });
    }
}

pub fn finding_json(finding: &Finding) -> serde_json::Value {
    let mut json = json!(finding);
    json["severity"] = word(finding.severity()).into();
    json
}

pub fn subject(finding: &Finding) -> String {
    let gpus: IdSet = finding.gpus.iter().copied().collect();
    if gpus.is_empty() {
        String::new()
    } else {
        format!("gpu{gpus} {}", finding.pci_address).trim().into()
    }
}

pub fn finding_table(context: &Context, findings: &[Finding]) -> Result<Table> {
    let columns = [
        "SEVERITY|severity",
        "NODE|node",
        "GPU",
        "gpus",
        "pci_address",
        "CODE|code",
        "MESSAGE|message",
        "expected",
        "action",
    ];
    let mut table = context.table(&columns)?.without_headings();
    for finding in findings {
        let name = word(finding.severity());
        let shown = if finding.severity() == Severity::Unknown {
            "??".into()
        } else {
            name.to_uppercase()
        };
        let (severity, gpus) = (
            Cell::with_raw(shown, name).graded(Some(finding.severity())),
            IdSet::from_iter(finding.gpus.iter().copied()).to_string(),
        );
        table.add(cells![
            severity,
            &finding.node,
            subject(finding),
            gpus,
            &finding.pci_address,
            &finding.code,
            &finding.message,
            &finding.expected,
            &finding.action
        ]);
    }
    Ok(table)
}

pub async fn run(context: &mut Context, args: Args) -> Result<u8> {
    let baseline = args.baseline.map(|path| read_files(&[path])).transpose()?;
    let cluster = context.load().await?;
    let mut report = check::run(
        &cluster,
        &check::Options {
            baseline: baseline.as_ref(),
            domain_nodes: args.domain_nodes,
        },
    );
    keep_selected(context, &cluster, &mut report);
    let by_node = report.by_position(&cluster);
    let tally = Tally::of(cluster.distinct().map(|(position, _)| {
        by_node[position]
            .iter()
            .map(|finding| finding.severity())
            .max()
    }));
    match context.format {
        Format::Json => {
            let findings: Vec<_> = report.findings.iter().map(finding_json).collect();
            json::print(
                context,
                &json!({ "findings": findings, "notChecked": report.not_checked, "summary": tally }),
            )?;
        }
        Format::Hostlist => {
            let failed = report
                .findings
                .iter()
                .filter(|finding| finding.severity() == Severity::Fail);
            context.print_hostlist(&compress(failed.map(|finding| finding.node.as_str())))?;
            context.finish(&cluster)?;
        }
        Format::Csv => context.print(finding_table(context, &report.findings)?)?,
        Format::Table if args.quiet => print_reason(context, &report)?,
        Format::Table => print_report(context, &cluster, &report, tally)?,
    }
    Ok(match report.worst() {
        Some(Severity::Fail) => exit::FAILED,
        Some(Severity::Unknown) => exit::COULD_NOT_TELL,
        _ => exit::FINE,
    })
}

fn print_reason(context: &mut Context, report: &Report) -> Result<()> {
    let mut serious = report
        .findings
        .iter()
        .filter(|finding| finding.severity() > Severity::Warn);
    let Some(first) = serious.next() else {
        return Ok(());
    };
    let more = Some(serious.count())
        .filter(|count| *count > 0)
        .map(|count| format!(" (and {count} more)"))
        .unwrap_or_default();
    context.say(&format!(
        "{} {}: {}{more}",
        first.node,
        format!("{} {}", first.code, subject(first)).trim(),
        first.message
    ))
}

fn print_report(
    context: &mut Context,
    cluster: &Cluster,
    report: &Report,
    tally: Tally,
) -> Result<()> {
    for entry in cluster
        .entries()
        .iter()
        .filter(|entry| {
            entry
                .agent()
                .is_some_and(|agent| agent.origin() == Origin::Imported)
        })
        .take(20)
    {
        for source in entry.node().unwrap_or_default().sources {
            context.say(&format!(
                "{}: read as {}: {}",
                entry.name(),
                source.name,
                source.detail
            ))?;
        }
    }
    context.print(finding_table(context, &report.findings)?)?;
    let advice: BTreeMap<&str, &Finding> = report
        .findings
        .iter()
        .map(|finding| (finding.code.as_str(), finding))
        .collect();
    for (code, finding) in &advice {
        context.say("")?;
        context.say(code)?;
        context.say(&format!("  Expected: {}.", finding.expected))?;
        context.say(&format!("  What to do: {}.", finding.action))?;
    }
    if !advice.is_empty() {
        context.say("")?;
    }
    let mut skipped = BTreeMap::<(&str, &str), Vec<&str>>::new();
    for check in &report.not_checked {
        skipped
            .entry((&check.reason, &check.nodes))
            .or_default()
            .push(&check.check);
    }
    for ((reason, nodes), checks) in skipped {
        let place = if cluster.entries().len() > 1 {
            format!(" on {nodes}")
        } else {
            String::new()
        };
        context.say(&format!(
            "not checked{place} ({reason}): {}",
            checks.join(", ")
        ))?;
    }
    context.say(&tally.to_string())
}
