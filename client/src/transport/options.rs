//! How a client reaches its agents.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use gputopo_shared::runtime::tls::ClientTls;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(2);

/// How a [`Client`](crate::Client) reaches its agents.
///
/// The defaults reach only this machine. Any other needs `tls`, or else `insecure`.
#[derive(Clone)]
pub struct Options {
    /// How long each node may take, from connecting to the end of its reply. A stream may be
    /// silent for this much longer than its usual period. The default is two seconds.
    pub timeout: Duration,
    /// The certificates for mutual TLS, which every TCP connection then uses. A Unix socket never
    /// does. The default is `None`, which means plaintext.
    pub tls: Option<Arc<ClientTls>>,
    /// Whether plaintext may go to other machines, where anyone on the way can read or forge the
    /// replies. The default is `false`.
    pub insecure: bool,
}

impl Options {
    /// Whether we may connect to this address.
    pub(super) fn allow(&self, ip: IpAddr) -> bool {
        self.tls.is_some() || self.insecure || ip.to_canonical().is_loopback()
    }
}

impl Default for Options {
    fn default() -> Self {
        Self {
            timeout: DEFAULT_TIMEOUT,
            tls: None,
            insecure: false,
        }
    }
}

/// It says only whether TLS is set, so that no key can reach a log.
impl fmt::Debug for Options {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_struct("Options")
            .field("timeout", &self.timeout)
            .field("tls", &self.tls.is_some())
            .field("insecure", &self.insecure)
            .finish()
    }
}
