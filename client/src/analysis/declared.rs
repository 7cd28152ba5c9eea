//! A view's nodes, each with what the site has declared of it.

use std::borrow::Cow;

use gputopo_proto::v1::Finding;
use gputopo_shared::health::{Circumstances, Expectations, Expected, Fitness, Verdict};

use crate::view::entry::Entry;

/// One node's own verdict, with the expectations applied.
pub struct Declared<'a> {
    pub expected: Expected,
    pub verdict: Cow<'a, Verdict>,
    pub fitness: Fitness,
}

impl<'a> Declared<'a> {
    pub fn of(entry: &'a Entry, expectations: &Expectations) -> Self {
        let mut declared = Self {
            expected: Expected::default(),
            verdict: Cow::Owned(Verdict::default()),
            fitness: Fitness::default(),
        };
        if let Some(data) = &entry.data {
            declared.verdict = Cow::Borrowed(&data.verdict);
            declared.fitness = data.fitness;
        }
        // Decoding a node is slow, and only expectations need it.
        if !expectations.is_empty() {
            let node = entry.node().unwrap_or_default();
            declared.expected = expectations.of(entry.name(), &node);
            if entry.data.is_some() {
                declared
                    .expected
                    .apply(&node, Circumstances::default(), declared.verdict.to_mut());
                declared.fitness = Fitness::new(&node.devices, &declared.verdict.findings);
            }
        }
        declared
    }

    /// Weighs a finding that the client has made. `None` if it is ignored.
    pub fn weigh(&mut self, finding: Finding) -> Option<Finding> {
        let mut findings = vec![finding];
        let mut ignored = Vec::new();
        self.expected.weigh_all(&mut findings, &mut ignored);
        for skipped in ignored {
            if !self.verdict.not_checked.contains(&skipped) {
                self.verdict.to_mut().not_checked.push(skipped);
            }
        }
        findings.pop()
    }
}
