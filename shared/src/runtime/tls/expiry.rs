//! Warnings that a certificate is running out.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustls::pki_types::{CertificateDer, UnixTime};
use webpki::{EndEntityCert, KeyUsage};

/// A certificate that lasts ten years needs no year of warnings.
const LONGEST_NOTICE: Duration = Duration::from_secs(30 * 24 * 3600);

/// Notice is a tenth of the lifetime. Tools that renew by themselves do so well before that.
const NOTICE_DIVISOR: u32 = 10;

/// The time for which a certificate is valid.
#[derive(Clone, Copy)]
pub(super) struct Validity {
    start: SystemTime,
    pub end: SystemTime,
}

impl Validity {
    /// webpki gives the dates only when it refuses a certificate. So it is asked about the latest
    /// time that there is, and about the earliest.
    pub(super) fn of(certificate: &CertificateDer) -> Option<Self> {
        let certificate = EndEntityCert::try_from(certificate).ok()?;
        let end = match refusal_at(&certificate, Duration::MAX)? {
            webpki::Error::CertExpired { not_after, .. } => system_time(not_after),
            _ => return None,
        };
        let start = match refusal_at(&certificate, Duration::ZERO) {
            Some(webpki::Error::CertNotValidYet { not_before, .. }) => system_time(not_before),
            _ => UNIX_EPOCH,
        };
        Some(Self { start, end })
    }

    /// Words to follow the certificate's name, if it has run out or soon will.
    pub(super) fn warning(self, now: SystemTime) -> Option<String> {
        let lifetime = self.end.duration_since(self.start).unwrap_or_default();
        let notice = LONGEST_NOTICE.min(lifetime / NOTICE_DIVISOR);
        let end = humantime::format_rfc3339_seconds(self.end);
        match self.end.duration_since(now) {
            Err(_) => Some(format!("expired at {end}, and peers refuse it")),
            Ok(left) if left < notice => Some(format!("expires at {end}")),
            Ok(_) => None,
        }
    }
}

fn refusal_at(certificate: &EndEntityCert, since_epoch: Duration) -> Option<webpki::Error> {
    let time = UnixTime::since_unix_epoch(since_epoch);
    certificate
        .verify_for_usage(&[], &[], &[], time, KeyUsage::server_auth(), None, None)
        .err()
}

fn system_time(time: UnixTime) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(time.as_secs())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn day(number: u64) -> SystemTime {
        UNIX_EPOCH + Duration::from_secs(number * 24 * 3600)
    }

    #[test]
    fn notice_follows_the_lifetime() {
        let month = Validity {
            start: day(0),
            end: day(30),
        };
        assert_eq!(month.warning(day(26)), None);
        assert_eq!(
            month.warning(day(29)).unwrap(),
            "expires at 1970-01-31T00:00:00Z"
        );
        assert!(month.warning(day(31)).unwrap().starts_with("expired at"));

        let decade = Validity {
            start: day(0),
            end: day(3650),
        };
        assert_eq!(
            [3600, 3630].map(|now| decade.warning(day(now)).is_some()),
            [false, true]
        );
    }
}
