//! `topoctl status`: the cluster on one screen, a line for each kind of node.

use std::collections::BTreeMap;

use super::check::{Tally, finding_table};
use super::prelude::*;
use crate::analysis::{check, domains};
use crate::discovery::hosts::compress;

const FINDINGS_SHOWN: usize = 10;
const MAX_LIST_CHARACTERS: usize = 40;

pub async fn run(context: &mut Context) -> Result<u8> {
    let cluster = context.load().await?;
    let mut report = check::run(&cluster, &check::Options::default());
    let domains = domains::list(&cluster);
    super::check::keep_selected(context, &cluster, &mut report);
    let findings = report.by_position(&cluster);
    let worst = |position: usize| {
        findings[position]
            .iter()
            .map(|finding| finding.severity())
            .max()
    };
    let gpus = |position| cluster.counted_gpus(position).len();
    let model = |entry: &crate::view::entry::Entry| entry.model().map(String::from);
    let total = Tally::of(cluster.distinct().map(|(position, _)| worst(position)));
    let total_gpus: u32 = cluster.distinct().map(|(position, _)| gpus(position)).sum();

    if context.format == Format::Json {
        let node = |(position, entry): (usize, &crate::view::entry::Entry)| NodeJson {
            name: entry.name().into(),
            state: word(entry.state()),
            error: entry.trouble(),
            origin: entry.agent().map(|agent| word(agent.origin())),
            model: model(entry),
            gpus: entry.agent().map(|_| gpus(position)),
            verdict: worst(position).map_or("ok".into(), word),
        };
        let nodes = cluster.distinct().map(node).collect();
        json::print(
            context,
            &StatusJson {
                summary: total,
                gpus: total_gpus,
                domains: domains.len(),
                nodes,
            },
        )?;
    } else if context.is_table() {
        let mut kinds = BTreeMap::<(bool, String, usize), Vec<usize>>::new();
        for (position, entry) in cluster.distinct() {
            let key = (
                entry.data.is_none(),
                model(entry).unwrap_or("(no answer)".into()),
                entry.data.as_ref().map_or(0, |data| data.gpu_count),
            );
            kinds.entry(key).or_default().push(position);
        }
        let mut table = context.table(&[
            "MODEL", ">NODES", ">GPUS", ">OK", ">WARN", ">FAIL", ">UNKNOWN", "NAMES",
        ])?;
        for ((_, model, _), positions) in kinds {
            let tally = Tally::of(positions.iter().map(|position| worst(*position)));
            let count = |count: usize, severity| {
                if count == 0 {
                    Cell::default()
                } else {
                    Cell::from(count).graded(severity)
                }
            };
            let list = compress(
                positions
                    .iter()
                    .map(|position| cluster.entries()[*position].name()),
            );
            let list = if list.chars().count() > MAX_LIST_CHARACTERS {
                list.chars()
                    .take(MAX_LIST_CHARACTERS - 1)
                    .chain(['…'])
                    .collect()
            } else {
                list
            };
            let (warn, fail, unknown) = (
                count(tally.warn, Some(Severity::Warn)),
                count(tally.fail, Some(Severity::Fail)),
                count(tally.unknown, Some(Severity::Unknown)),
            );
            table.add(cells![
                model,
                positions.len(),
                positions
                    .iter()
                    .map(|position| gpus(*position))
                    .sum::<u32>(),
                count(tally.ok, None),
                warn,
                fail,
                unknown,
                list
            ]);
        }
        context.print(table)?;
        context.say("")?;
        context.print(finding_table(
            context,
            &report.findings[..report.findings.len().min(FINDINGS_SHOWN)],
        )?)?;
        if report.findings.len() > FINDINGS_SHOWN {
            context.say(&format!(
                "and {} more; `topoctl check` lists them all",
                report.findings.len() - FINDINGS_SHOWN
            ))?;
        }
        let simulated = cluster
            .distinct()
            .filter(|(_, entry)| {
                entry
                    .agent()
                    .is_some_and(|agent| agent.origin() == Origin::Simulated)
            })
            .count();
        let origin = if simulated > 0 {
            format!("; {simulated} simulated")
        } else {
            String::new()
        };
        context.say(&format!(
            "{total}; {}, {}{origin}",
            counted(total_gpus, "GPU"),
            counted(domains.len(), "fabric domain")
        ))?;
    } else {
        let mut table = context.table(&["node", "state", "model", "gpus", "verdict", "error"])?;
        for (position, entry) in cluster.distinct() {
            table.add(cells![
                entry.name(),
                word(entry.state()),
                model(entry),
                entry.agent().map(|_| gpus(position)),
                worst(position).map_or("ok".into(), word),
                entry.trouble()
            ]);
        }
        context.print(table)?;
    }
    // Verdicts are `check`'s to give as an exit status.
    Ok(if cluster.troubled().next().is_some() {
        exit::COULD_NOT_TELL
    } else {
        exit::FINE
    })
}

#[derive(serde::Serialize)]
struct StatusJson {
    summary: Tally,
    gpus: u32,
    domains: usize,
    nodes: Vec<NodeJson>,
}

#[derive(serde::Serialize)]
struct NodeJson {
    name: String,
    state: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    origin: Option<String>,
    model: Option<String>,
    gpus: Option<u32>,
    verdict: String,
}
