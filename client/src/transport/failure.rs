//! Why a node gave no usable answer.

use std::fmt::Display;
use std::time::Duration;

use rustls::{AlertDescription, CertificateError, InvalidMessage};
use tonic::{Code, Status};

use crate::discovery::hosts::Address;

/// A peer supplies some of the text, and a view keeps it for every node.
const MAX_DETAIL_CHARACTERS: usize = 400;

/// Why a node gave no usable answer.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{detail}")]
pub struct Failure {
    /// The cause, for a program to act on.
    pub kind: FailureKind,
    /// The cause, for a person to read. It may quote the peer, so escape it for a terminal.
    pub detail: String,
}

/// The kinds of [`Failure`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FailureKind {
    /// No connection could be made, or it broke.
    Unreachable,
    /// No answer came in time, whether or not a connection was made.
    Silent,
    /// Only one side speaks TLS, or one refused the other's certificate. For a client without
    /// [`Options::tls`](crate::Options::tls), it means that the agent requires TLS.
    Tls,
    /// We refused to send plaintext to another machine. Set [`Options::tls`](crate::Options::tls)
    /// or [`Options::insecure`](crate::Options::insecure).
    Insecure,
    /// What answered is no agent, or its reply is malformed or too large.
    Garbled,
    /// The request names a GPU that the node lacks.
    NoSuchGpu,
    /// The agent answered with an error, or ended a stream.
    Refused,
}

impl FailureKind {
    /// Whether the caller's input is at fault, and not the node.
    pub fn is_bad_input(self) -> bool {
        matches!(self, Self::Insecure | Self::NoSuchGpu)
    }
}

impl Failure {
    pub(crate) fn new(kind: FailureKind, detail: impl Into<String>) -> Self {
        let mut detail: String = detail.into();
        if let Some((end, _)) = detail.char_indices().nth(MAX_DETAIL_CHARACTERS) {
            detail.truncate(end);
        }
        Self { kind, detail }
    }

    pub(crate) fn silent(waited: Duration) -> Self {
        let waited = humantime::format_duration(waited);
        Self::new(FailureKind::Silent, format!("no answer in {waited}"))
    }

    /// What stands for a new member's answer until there is one.
    pub(crate) fn not_answered_yet() -> Self {
        Self::new(FailureKind::Silent, "no answer yet")
    }

    /// A failure that someone else has met, and passed on as text.
    pub(crate) fn relayed(detail: impl Into<String>) -> Self {
        Self::unreachable(detail)
    }

    pub(crate) fn garbled(cause: impl Display) -> Self {
        Self::new(FailureKind::Garbled, format!("garbled reply: {cause}"))
    }

    pub(super) fn unreachable(detail: impl Into<String>) -> Self {
        Self::new(FailureKind::Unreachable, detail)
    }

    pub(super) fn insecure(address: &Address) -> Self {
        let detail = format!(
            "refusing plaintext to {address}, which is not loopback; \
             connect with a client certificate, or allow insecure connections"
        );
        Self::new(FailureKind::Insecure, detail)
    }

    pub(super) fn tls(cause: impl Display) -> Self {
        Self::new(FailureKind::Tls, format!("TLS: {cause}"))
    }

    /// What a status says of the node, where the connection itself has worked.
    pub(super) fn from_status(status: &Status) -> Self {
        let message = status.message();
        match status.code() {
            Code::NotFound => Self::new(FailureKind::NoSuchGpu, message),
            Code::OutOfRange => Self::garbled(format_args!("too large ({message})")),
            Code::Internal | Code::Unknown => Self::garbled(message),
            Code::Unimplemented => Self::new(
                FailureKind::Refused,
                "it does not serve this call, so it is an older agent or another program",
            ),
            _ => Self::new(FailureKind::Refused, format!("the agent says: {message}")),
        }
    }

    /// The failure behind an I/O error, if TLS was refused by either side.
    pub(super) fn from_tls_refusal(error: &std::io::Error) -> Option<Self> {
        use rustls::Error::{AlertReceived, InvalidCertificate};

        let error: &rustls::Error = error.get_ref()?.downcast_ref()?;
        let cause = match error {
            rustls::Error::InvalidMessage(InvalidMessage::InvalidContentType) => {
                Some("the agent does not speak TLS")
            }
            AlertReceived(alert) => why_the_agent_refused(*alert),
            InvalidCertificate(flaw) => why_we_refused(flaw),
            _ => return None,
        };
        Some(match cause {
            Some(cause) => Self::tls(cause),
            None => Self::tls(error),
        })
    }
}

fn why_the_agent_refused(alert: AlertDescription) -> Option<&'static str> {
    match alert {
        AlertDescription::CertificateRequired => Some("the agent requires a client certificate"),
        AlertDescription::CertificateExpired => {
            Some("the agent refused our certificate: it has expired")
        }
        AlertDescription::UnknownCA => Some(
            "the agent refused our certificate: \
             it is from an authority that the agent does not trust",
        ),
        AlertDescription::UnsupportedCertificate => {
            Some("the agent refused our certificate: it lacks the clientAuth usage")
        }
        _ => None,
    }
}

fn why_we_refused(flaw: &CertificateError) -> Option<&'static str> {
    match flaw {
        // A bad signature is what another authority with the name of ours leaves.
        CertificateError::UnknownIssuer | CertificateError::BadSignature => {
            Some("the agent's certificate is from an authority that we do not trust")
        }
        CertificateError::Expired | CertificateError::ExpiredContext { .. } => {
            Some("the agent's certificate has expired")
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use std::io;

    use rustls::pki_types::UnixTime;

    use super::*;

    fn refusal(error: rustls::Error) -> Option<String> {
        let error = io::Error::new(io::ErrorKind::InvalidData, error);
        Failure::from_tls_refusal(&error).map(|failure| failure.detail)
    }

    #[test]
    fn an_expired_certificate_is_blamed_on_the_side_that_holds_it() {
        let theirs = CertificateError::ExpiredContext {
            time: UnixTime::since_unix_epoch(Duration::from_secs(2)),
            not_after: UnixTime::since_unix_epoch(Duration::from_secs(1)),
        };
        assert_eq!(
            refusal(theirs.into()).unwrap(),
            "TLS: the agent's certificate has expired"
        );
        let ours = rustls::Error::AlertReceived(AlertDescription::CertificateExpired);
        assert_eq!(
            refusal(ours).unwrap(),
            "TLS: the agent refused our certificate: it has expired"
        );
    }

    #[test]
    fn a_rare_refusal_keeps_the_words_of_rustls() {
        let error = rustls::Error::AlertReceived(AlertDescription::AccessDenied);
        assert_eq!(refusal(error.clone()), Some(format!("TLS: {error}")));
    }

    #[test]
    fn other_errors_are_no_refusal_whatever_they_say() {
        assert_eq!(refusal(rustls::Error::DecryptError), None);
        let lookalike = io::Error::other("received fatal alert: UnknownCA");
        assert_eq!(Failure::from_tls_refusal(&lookalike), None);
    }

    #[test]
    fn a_long_detail_is_cut_between_characters() {
        let failure = Failure::unreachable("é".repeat(1000));
        assert_eq!(failure.detail, "é".repeat(MAX_DETAIL_CHARACTERS));
    }
}
