//! Where an agent listens.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::num::NonZeroU16;
use std::path::PathBuf;
use std::str::FromStr;

use gputopo_shared::DEFAULT_PORT;

use crate::input::{InputError, excerpt, invalid};

/// The longest name that DNS allows.
const MAX_HOST_NAME_BYTES: usize = 253;

/// Where an agent listens.
///
/// It parses from `HOST`, `HOST:PORT` or `unix:PATH`, and the default port is 9470. An IPv6
/// address needs brackets only when a port follows it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Address {
    /// A TCP port, on this machine or another.
    Tcp {
        /// A name or an IP address, without brackets.
        host: String,
        /// The port that the agent serves gRPC on.
        port: u16,
    },
    /// A Unix socket on this machine.
    Unix(PathBuf),
}

impl Address {
    /// The IP address, where the host is written as one. No name is looked up.
    pub fn ip(&self) -> Option<IpAddr> {
        match self {
            Self::Tcp { host, .. } => host.parse().ok(),
            Self::Unix(_) => None,
        }
    }
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        Self::Tcp {
            host: address.ip().to_string(),
            port: address.port(),
        }
    }
}

impl FromStr for Address {
    type Err = InputError;

    fn from_str(text: &str) -> Result<Self, InputError> {
        Self::with_default_port(text, DEFAULT_PORT)
    }
}

impl Address {
    /// Parses the address of a program that listens on `default_port` unless it is told otherwise.
    pub(crate) fn with_default_port(text: &str, default_port: u16) -> Result<Self, InputError> {
        if let Some(path) = text.strip_prefix("unix://").or(text.strip_prefix("unix:")) {
            return Ok(Self::Unix(path.into()));
        }
        let without_brackets = text.trim_start_matches('[').trim_end_matches(']');
        if let Ok(ip) = without_brackets.parse::<Ipv6Addr>() {
            return Ok(SocketAddr::from((ip, default_port)).into());
        }
        match text.parse::<SocketAddr>() {
            Ok(address) if address.port() != 0 => Ok(address.into()),
            _ => parse_host_and_port(text, default_port),
        }
    }
}

fn parse_host_and_port(text: &str, default_port: u16) -> Result<Address, InputError> {
    let (host, port) = match text.rsplit_once(':') {
        Some((host, port)) => (host, port.parse().map(NonZeroU16::get)),
        None => (text, Ok(default_port)),
    };
    if !is_host_name(host) {
        return invalid!(
            "{} is not HOST, HOST:PORT, NAME=HOST:PORT or unix:PATH",
            excerpt(text)
        );
    }
    let Ok(port) = port else {
        return invalid!("{} has no valid port", excerpt(text));
    };
    let host = host.into();
    Ok(Address::Tcp { host, port })
}

fn is_host_name(host: &str) -> bool {
    (1..=MAX_HOST_NAME_BYTES).contains(&host.len())
        && host
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Tcp { host, port } if host.contains(':') => write!(out, "[{host}]:{port}"),
            Self::Tcp { host, port } => write!(out, "{host}:{port}"),
            Self::Unix(path) => write!(out, "unix:{}", path.display()),
        }
    }
}
