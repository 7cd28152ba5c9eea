//! Naming nodes: addresses, Slurm host lists, and host files.

mod hostlist;

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::{fmt, str::FromStr};

use gputopo_shared::{DEFAULT_PORT, LOCAL_SOCKET};
pub use hostlist::{MAX_NODES, compress, expand, natural_order};

use crate::input::{InputError, MIB, content_lines, excerpt, invalid, read_text};

const MAX_FILE_BYTES: u64 = 16 * MIB;
/// Settings that MPI host files put after a host.
const MPI_KEYS: [&str; 6] = ["slots", "max_slots", "max-slots", "cpu", "count", "ifhn"];

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Address {
    /// `host` is a name or an IP address, without brackets.
    Tcp {
        host: String,
        port: u16,
    },
    Unix(PathBuf),
}

/// A node to ask.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    /// `None` takes the name that the agent gives.
    pub name: Option<String>,
    pub address: Address,
}

impl Target {
    /// This machine's agent: on its socket if that exists, and else on loopback.
    pub fn local() -> Self {
        let socket = Some(PathBuf::from(LOCAL_SOCKET)).filter(|socket| socket.exists());
        Self {
            name: None,
            address: socket.map_or(
                SocketAddr::from(([127, 0, 0, 1], DEFAULT_PORT)).into(),
                Address::Unix,
            ),
        }
    }

    /// Its name once an agent has answered.
    pub fn name_given(&self, agent: Option<&gputopo_proto::v1::Agent>) -> String {
        let own = agent
            .map(|agent| &agent.hostname)
            .filter(|name| !name.is_empty());
        self.name
            .as_ref()
            .or(own)
            .cloned()
            .unwrap_or_else(|| self.label())
    }

    /// Its name until the agent has answered.
    pub fn label(&self) -> String {
        self.name
            .clone()
            .unwrap_or_else(|| self.address.to_string())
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
        if let Some(path) = text.strip_prefix("unix://").or(text.strip_prefix("unix:")) {
            return Ok(Self::Unix(path.into()));
        }
        if let Ok(ip) = text
            .trim_start_matches('[')
            .trim_end_matches(']')
            .parse::<Ipv6Addr>()
        {
            return Ok(SocketAddr::from((ip, DEFAULT_PORT)).into());
        }
        let (host, port) = text
            .rsplit_once(':')
            .map_or((text, Ok(DEFAULT_PORT)), |(host, port)| {
                (host, port.parse())
            });
        let is_name = (1..=253).contains(&host.len())
            && host
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
        match (text.parse::<SocketAddr>(), port) {
            (Ok(address), Ok(1..)) => Ok(address.into()),
            (_, Ok(port @ 1..)) if is_name => Ok(Self::Tcp {
                host: host.into(),
                port,
            }),
            _ if is_name => invalid!("{} has no valid port", excerpt(text)),
            _ => invalid!(
                "{} is not HOST, HOST:PORT, NAME=HOST:PORT or unix:PATH",
                excerpt(text)
            ),
        }
    }
}

impl Address {
    /// The IP address, where the host is written as one.
    pub fn ip(&self) -> Option<IpAddr> {
        match self {
            Self::Tcp { host, .. } => host.parse().ok(),
            Self::Unix(_) => None,
        }
    }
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

/// Targets in the order given, each once.
#[derive(Default)]
pub(crate) struct TargetList {
    pub targets: Vec<Target>,
    addresses_by_name: HashMap<String, Address>,
    /// Repeats count too, so that the limit bounds the work.
    entries_seen: usize,
}

impl TargetList {
    pub fn add(&mut self, target: Target) -> Result<(), InputError> {
        self.entries_seen += 1;
        if self.targets.len() >= MAX_NODES || self.entries_seen > 16 * MAX_NODES {
            return invalid!("more than the limit of {MAX_NODES} nodes");
        }
        match self
            .addresses_by_name
            .insert(target.label(), target.address.clone())
        {
            None => self.targets.push(target),
            Some(earlier) if earlier == target.address => {}
            Some(earlier) => {
                return invalid!(
                    "{} names both {earlier} and {}",
                    excerpt(&target.label()),
                    target.address
                );
            }
        }
        Ok(())
    }

    fn add_list(&mut self, list: &str) -> Result<(), InputError> {
        // People put spaces round the `=`.
        let list = list.split('=').map(str::trim).collect::<Vec<_>>().join("=");
        for item in hostlist::items(&list) {
            let (names, addresses) = match item.split_once('=') {
                Some((key, _)) if MPI_KEYS.contains(&key) => continue,
                Some((names, addresses)) => (Some(expand(names)?), expand(addresses)?),
                None => (None, expand(item)?),
            };
            if addresses.is_empty()
                || names
                    .as_ref()
                    .is_some_and(|names| names.len() != addresses.len())
            {
                return invalid!("{} needs one name for each address", excerpt(item));
            }
            for (position, text) in addresses.iter().enumerate() {
                let address: Address = text.parse()?;
                let name = match (&names, &address) {
                    (Some(names), _) => Some(names[position].clone()),
                    (None, Address::Unix(_)) => None,
                    (
                        None,
                        Address::Tcp {
                            host,
                            port: DEFAULT_PORT,
                        },
                    ) => Some(host.clone()),
                    (None, address) => Some(address.to_string()),
                };
                self.add(Target { name, address })?;
            }
        }
        Ok(())
    }

    fn finish(self) -> Result<Vec<Target>, InputError> {
        if self.targets.is_empty() {
            invalid!("it names no node")
        } else {
            Ok(self.targets)
        }
    }
}

/// A list such as `gpu[01-16],login:9471,spare=10.0.0.7`.
pub fn parse(list: &str) -> Result<Vec<Target>, InputError> {
    let mut targets = TargetList::default();
    targets.add_list(list)?;
    targets.finish()
}

/// A host file's text: a list on each line, `#` comments, and MPI's `slots=`.
pub fn parse_file(text: &str) -> Result<Vec<Target>, InputError> {
    let mut targets = TargetList::default();
    for (number, line) in content_lines(text) {
        targets
            .add_list(line)
            .map_err(|error| error.at_line(number))?;
    }
    targets.finish()
}

pub fn read_file(path: &Path) -> Result<Vec<Target>, InputError> {
    read_text(path, |_| MAX_FILE_BYTES)
        .and_then(|text| parse_file(&text))
        .map_err(|error| error.at(path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(targets: Result<Vec<Target>, InputError>) -> Vec<String> {
        targets
            .unwrap()
            .iter()
            .map(|target| format!("{} {}", target.label(), target.address))
            .collect()
    }

    #[test]
    fn a_typed_file_reads_like_a_clean_one() {
        let typed = "# rack 1\r\n\r\n n[1-2]  slots=8 max_slots = 8 # busy\r\nn1\r::1\n[fd00::2]:7,\nspare = 10.0.0.7:1";
        let expected = [
            "n1 n1:9470",
            "n2 n2:9470",
            "::1 [::1]:9470",
            "[fd00::2]:7 [fd00::2]:7",
            "spare 10.0.0.7:1",
        ];
        assert_eq!(shown(parse_file(typed)), expected);
    }

    #[test]
    fn names_and_addresses_expand_together() {
        assert_eq!(
            shown(parse("g[1-2]=10.0.0.[8-9]")),
            ["g1 10.0.0.8:9470", "g2 10.0.0.9:9470"]
        );
    }

    #[test]
    fn mistakes_name_their_line_and_cause() {
        for (text, expected) in [
            ("a\nb:http", "line 2: `b:http` has no valid port"),
            ("a=b\na=c", "line 2: `a` names both b:9470 and c:9470"),
            ("a[1-2]=b", "one name for each address"),
            ("a=", "one name for each address"),
            ("root@a", "is not HOST"),
            ("# nothing", "names no node"),
        ] {
            let error = parse_file(text).unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }
}
