//! Where to listen.

use std::fmt;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::str::FromStr;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ListenAddress {
    Tcp(SocketAddr),
    Unix(PathBuf),
    /// One port on all of 127.0.0.0/8, and on nothing else, with a single descriptor.
    WholeLoopback {
        port: u16,
    },
}

impl ListenAddress {
    pub fn port(&self) -> Option<u16> {
        match self {
            Self::Tcp(address) => Some(address.port()),
            Self::WholeLoopback { port } => Some(*port),
            Self::Unix(_) => None,
        }
    }

    pub(super) fn is_open_to_other_machines(&self) -> bool {
        match self {
            Self::Tcp(address) => !address.ip().to_canonical().is_loopback(),
            Self::Unix(_) | Self::WholeLoopback { .. } => false,
        }
    }
}

impl FromStr for ListenAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Some(path) = text.strip_prefix("unix://").or(text.strip_prefix("unix:")) {
            return Ok(Self::Unix(path.into()));
        }
        resolve_preferring_ipv4(text).map(Self::Tcp).ok_or_else(|| {
            "expected HOST:PORT, such as 127.0.0.1:9470 or [::]:9470, or unix:PATH".into()
        })
    }
}

fn resolve_preferring_ipv4(host_and_port: &str) -> Option<SocketAddr> {
    let addresses = host_and_port.to_socket_addrs().ok()?;
    addresses.min_by_key(SocketAddr::is_ipv6)
}

impl fmt::Display for ListenAddress {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(out),
            Self::Unix(path) => write!(out, "unix:{}", path.display()),
            Self::WholeLoopback { port } => write!(out, "127.0.0.0/8:{port}"),
        }
    }
}
