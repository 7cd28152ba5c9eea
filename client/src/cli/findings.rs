//! Findings as rows and as JSON.

use anyhow::Result;
use gputopo_proto::v1::{Effect, Finding, GpuIdentity, Severity, Subject, SubjectKind};
use gputopo_shared::ids::id_set::IdSet;
use gputopo_shared::text::word;

use super::context::Context;
use super::table::{self, Cell};
use super::units;
use crate::view::cluster::Cluster;

/// What a table says in a finding's last column.
#[derive(Clone, Copy)]
pub enum Wording {
    Message,
    MessageAndStart,
}

struct Row<'a> {
    finding: &'a Finding,
    wording: Wording,
}

type Column = table::Column<fn(&Row) -> Cell>;

const COLUMNS: &[Column] = &[
    Column::new("SEVERITY", "severity", |row| severity(row.finding)),
    Column::new("NODE", "node", |row| Cell::from(&row.finding.node)),
    Column::table_only("SUBJECT", |row| subject(row.finding).into()),
    Column::csv_only("gpus", |row| gpu_ids(row.finding).to_string().into()),
    Column::csv_only("pci_address", |row| Cell::from(&row.finding.pci_address)),
    Column::new("CODE", "code", |row| Cell::from(&row.finding.code)),
    Column::new("MESSAGE", "message", message),
    Column::csv_only("expected", |row| Cell::from(&row.finding.expected)),
    Column::csv_only("action", |row| Cell::from(&row.finding.action)),
    Column::csv_only("effect", |row| word(effect(row.finding)).into()),
    Column::csv_only("since", |row| {
        row.finding.since_unix_ms.map(units::rfc3339).into()
    }),
    Column::csv_only("uuids", |row| of_each_gpu(row, |gpu| gpu.uuid.clone())),
    Column::csv_only("serials", |row| of_each_gpu(row, |gpu| gpu.serial.clone())),
    Column::csv_only("modules", |row| of_each_gpu(row, module)),
];

/// Writes findings as a table with no titles, or as CSV.
pub fn print<'a>(
    context: &mut Context,
    cluster: &Cluster,
    findings: impl IntoIterator<Item = &'a Finding>,
    wording: Wording,
) -> Result<()> {
    let findings = findings.into_iter();
    let advised: Vec<Finding> = findings
        .map(|finding| context.advice.finding(cluster, finding).into_owned())
        .collect();
    print_advised(context, &advised, wording)
}

/// The same, for findings that already name the flags which would cure them.
pub fn print_advised(context: &mut Context, findings: &[Finding], wording: Wording) -> Result<()> {
    let mut table = context.table(COLUMNS).without_titles();
    for finding in findings {
        table.add(&Row { finding, wording });
    }
    context.print(&mut table)
}

fn severity(finding: &Finding) -> Cell {
    let name = word(finding.severity());
    let shown = match finding.severity() {
        Severity::Unknown => "??".into(),
        _ => name.to_uppercase(),
    };
    Cell::with_raw(shown, name).flagged(finding.severity())
}

fn message(row: &Row) -> Cell {
    let message = &row.finding.message;
    match (row.wording, row.finding.since_unix_ms) {
        (Wording::MessageAndStart, Some(start)) => {
            let shown = format!("{message} (since {})", units::date_and_time(start));
            Cell::with_raw(shown, message)
        }
        _ => message.into(),
    }
}

/// One name for each of a finding's GPUs, in their order. Empty when none is known.
fn of_each_gpu(row: &Row, name_of: fn(&GpuIdentity) -> String) -> Cell {
    let names: Vec<String> = row.finding.gpu_identities.iter().map(name_of).collect();
    if names.iter().all(String::is_empty) {
        return Cell::default();
    }
    names.join(",").into()
}

fn module(gpu: &GpuIdentity) -> String {
    gpu.module_id.map(|id| id.to_string()).unwrap_or_default()
}

/// The API says to take an effect that we do not know as the gravest.
pub fn effect(finding: &Finding) -> Effect {
    match finding.effect() {
        Effect::Unspecified => Effect::NoJobs,
        known => known,
    }
}

fn gpu_ids(finding: &Finding) -> IdSet {
    finding.gpus.iter().copied().collect()
}

/// The GPUs that a finding lists, such as `gpu2 0000:4c:00.0` or `gpu0-3`. It may be empty.
pub fn gpus(finding: &Finding) -> String {
    if finding.gpus.is_empty() {
        return String::new();
    }
    let text = format!("gpu{} {}", gpu_ids(finding), finding.pci_address);
    text.trim().into()
}

/// The part that is at fault. A NIC's port comes with the GPUs that it serves: `mlx5_2:1 (gpu2)`.
pub fn subject(finding: &Finding) -> String {
    let gpus = gpus(finding);
    match finding.subject.as_ref().and_then(port_name) {
        Some(port) if gpus.is_empty() => port,
        Some(port) => format!("{port} ({gpus})"),
        None => gpus,
    }
}

fn port_name(subject: &Subject) -> Option<String> {
    match (subject.kind(), subject.port) {
        (SubjectKind::NicPort, Some(port)) => Some(format!("{}:{port}", subject.nic)),
        (SubjectKind::NicPort, None) => Some(subject.nic.clone()),
        _ => None,
    }
}

/// The API's JSON, with the severity and the effect as words.
pub fn to_json(finding: &Finding) -> Result<serde_json::Value> {
    let mut json = serde_json::to_value(with_known_values(finding))?;
    json["severity"] = word(finding.severity()).into();
    json["effect"] = word(effect(finding)).into();
    Ok(json)
}

/// A newer agent may send values that this release has no name for, and JSON needs the names.
fn with_known_values(finding: &Finding) -> Finding {
    let mut known = finding.clone();
    known.set_effect(effect(finding));
    if finding.gap.is_some() {
        known.set_gap(finding.gap());
    }
    if let Some(subject) = &mut known.subject {
        subject.set_kind(subject.kind());
    }
    known
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_finding_with_values_of_a_later_release_is_still_written() {
        let finding = Finding {
            effect: 99,
            gap: Some(99),
            subject: Some(Subject {
                kind: 99,
                ..Subject::default()
            }),
            ..Finding::default()
        };
        assert_eq!(to_json(&finding).unwrap()["effect"], "no-jobs");
    }
}
