//! What a site declares of its nodes: what each should have, and how much each kind of finding weighs.

mod file;
mod profile;
mod shortfalls;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use gputopo_proto::v1::{Effect, Finding, Node, NotChecked, Severity, SubjectKind};
use serde::{Deserialize, Serialize};

use super::catalogue::Code;
use super::inspection::{Circumstances, Inspection};
use super::observation::Observation;
use super::verdict::Verdict;
pub use file::ExpectationsError;
use profile::{Profile, Weight};

/// An expectations file. The default expects nothing.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Expectations {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    findings: BTreeMap<Code, Weight>,
    /// By the model of a node's GPUs.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    model: BTreeMap<String, Profile>,
    /// By a node's name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    node: BTreeMap<String, Profile>,
}

/// All that a file says of one node.
#[derive(Clone, Debug, Default)]
pub struct Expected {
    profile: Profile,
    /// The node's model, where the file has other models and not this one.
    unlisted_model: Option<String>,
}

fn model_of(node: &Node) -> Option<&str> {
    let mut models = node.devices.iter().map(|gpu| gpu.model.as_str());
    models.find(|model| !model.is_empty())
}

impl Expectations {
    /// Whether it expects nothing.
    pub fn is_empty(&self) -> bool {
        self.findings.is_empty() && self.model.is_empty() && self.node.is_empty()
    }

    /// Takes a sound node as the pattern for its model, unless that has one already.
    /// `domain_nodes` is the size of its fabric domain. True when it is taken.
    pub fn learn_from(&mut self, node: &Node, domain_nodes: Option<usize>) -> bool {
        let Some(model) = model_of(node).filter(|model| !self.model.contains_key(*model)) else {
            return false;
        };
        self.model
            .insert(model.into(), Profile::of(node, domain_nodes));
        true
    }

    /// What holds for the node of this name. Its own table counts for more than its model's, and
    /// that for more than the file's `findings`.
    pub fn of(&self, name: &str, node: &Node) -> Expected {
        let model = model_of(node);
        let of_model = match model {
            Some(model) => named(&self.model, model),
            // A node that has lost all its GPUs can still be told, in a cluster of one model.
            None => self.model.values().next().filter(|_| self.model.len() == 1),
        };
        let short_name = name.split('.').next().unwrap_or(name);
        let of_node = named(&self.node, name).or(named(&self.node, short_name));
        let mut profile = Profile::weighing(self.findings.clone());
        for table in of_model.into_iter().chain(of_node) {
            profile.overlay(table);
        }
        let is_unlisted = !self.model.is_empty() && of_model.is_none() && of_node.is_none();
        Expected {
            profile,
            unlisted_model: model.filter(|_| is_unlisted).map(String::from),
        }
    }
}

fn named<'a>(tables: &'a BTreeMap<String, Profile>, name: &str) -> Option<&'a Profile> {
    let mut all = tables.iter();
    let alike = tables
        .get_key_value(name)
        .or_else(|| all.find(|(key, _)| key.trim().eq_ignore_ascii_case(name)));
    alike.map(|(_, profile)| profile)
}

impl Expected {
    /// How many nodes its fabric domain should have.
    pub fn domain_nodes(&self) -> Option<usize> {
        self.profile.domain_nodes
    }

    /// Adds to a verdict what the node lacks, and then weighs all its findings.
    pub fn apply(&self, node: &Node, circumstances: Circumstances, verdict: &mut Verdict) {
        if self.profile.declares_hardware() || self.unlisted_model.is_some() {
            let mut inspection = Inspection::new(node, circumstances);
            shortfalls::inspect(&mut inspection, &self.profile);
            if let Some(model) = &self.unlisted_model {
                let message = format!("the expectations have no table for {model}");
                inspection.report(Observation::warn(Code::Unexpected, message));
            }
            add_what_is_new(inspection, verdict);
        }
        self.weigh_all(&mut verdict.findings, &mut verdict.not_checked);
    }

    /// Drops the findings that are ignored, and says so under `not_checked`.
    pub fn weigh_all(&self, findings: &mut Vec<Finding>, not_checked: &mut Vec<NotChecked>) {
        findings.retain_mut(|finding| {
            let Some(code) = Code::of(finding) else {
                return true;
            };
            match self.profile.findings.get(&code) {
                Some(Weight::Ignore) => {
                    note_once(
                        not_checked,
                        NotChecked {
                            check: code.name().into(),
                            reason: "the expectations ignore it".into(),
                            nodes: String::new(),
                        },
                    );
                    return false;
                }
                Some(Weight::Warn) => lighten(finding),
                Some(Weight::Fail) => aggravate(finding, code),
                None => {}
            }
            true
        });
        findings.sort_by_key(|finding| Reverse(finding.severity));
    }
}

fn note_once(not_checked: &mut Vec<NotChecked>, skipped: NotChecked) {
    if !not_checked.contains(&skipped) {
        not_checked.push(skipped);
    }
}

/// The node's agent may have had the same file.
fn add_what_is_new(inspection: Inspection, verdict: &mut Verdict) {
    for observation in inspection.observations {
        let new = observation.into_finding(&inspection.node.devices);
        let mut known = verdict.findings.iter();
        // An agent adds the count of repeats to the end of a message.
        if !known.any(|old| old.code == new.code && old.message.starts_with(&new.message)) {
            verdict.findings.push(new);
        }
    }
    for skipped in inspection.not_checked {
        note_once(&mut verdict.not_checked, skipped);
    }
}

fn lighten(finding: &mut Finding) {
    finding.set_severity(Severity::Warn);
    finding.set_effect(Effect::Advisory);
}

fn aggravate(finding: &mut Finding, code: Code) {
    finding.set_severity(Severity::Fail);
    if finding.effect() != Effect::Advisory {
        return;
    }
    let subject = finding.subject.as_ref();
    let is_about_nic = subject.is_some_and(|subject| subject.kind() == SubjectKind::NicPort);
    finding.set_effect(match code.usual_effect(Severity::Fail) {
        _ if is_about_nic => Effect::NoMultiNodeJobs,
        Effect::Advisory => Effect::NoJobs,
        usual => usual,
    });
}
