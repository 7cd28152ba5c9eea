//! The library's failures name no flag. This adds the flags that would cure one.

use std::borrow::Cow;

use gputopo_proto::v1::Finding;
use gputopo_shared::runtime::cli::SecurityArgs;

use crate::transport::failure::{Failure, FailureKind};
use crate::view::cluster::Cluster;
use crate::view::entry::Entry;

const GIVE_TLS_FLAGS: &str = "give --tls-cert, --tls-key and --tls-ca";
const GIVE_TLS_FLAGS_OR_INSECURE: &str = "give --tls-cert, --tls-key and --tls-ca, or --insecure";

/// Words failures for the person who ran the command.
#[derive(Clone, Copy)]
pub struct Advice {
    has_certificate: bool,
}

impl Advice {
    pub fn new(security: &SecurityArgs) -> Self {
        Self {
            has_certificate: security.tls_files().is_some(),
        }
    }

    fn cure(self, failure: &Failure) -> Option<&'static str> {
        match failure.kind {
            FailureKind::Insecure => Some(GIVE_TLS_FLAGS_OR_INSECURE),
            FailureKind::Tls if !self.has_certificate => Some(GIVE_TLS_FLAGS),
            _ => None,
        }
    }

    fn append_to(self, text: String, cause: Option<&Failure>) -> String {
        match cause.and_then(|failure| self.cure(failure)) {
            Some(cure) => format!("{text} ({cure})"),
            None => text,
        }
    }

    pub fn failure(self, failure: &Failure) -> String {
        self.append_to(failure.to_string(), Some(failure))
    }

    /// An error with all its causes, one of which may be a failure.
    pub fn error(self, error: &anyhow::Error) -> String {
        let failure = error.chain().find_map(|cause| cause.downcast_ref());
        self.append_to(format!("{error:#}"), failure)
    }

    /// Why a node is not fresh. `None` if it is.
    pub fn trouble(self, entry: &Entry) -> Option<String> {
        Some(self.append_to(entry.trouble()?, entry.failure()))
    }

    /// A node that has never answered has only the finding that quotes its failure.
    pub fn finding<'a>(self, cluster: &Cluster, finding: &'a Finding) -> Cow<'a, Finding> {
        match cluster.get(&finding.node) {
            Some(entry) if entry.agent().is_none() => Cow::Owned(Finding {
                message: self.append_to(finding.message.clone(), entry.failure()),
                ..finding.clone()
            }),
            _ => Cow::Borrowed(finding),
        }
    }
}
