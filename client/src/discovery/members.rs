//! Where a cluster's members come from.

use std::path::PathBuf;
use std::str::FromStr;

use crate::discovery::hosts::{self, Address, Target, TargetList};
use crate::input::{InputError, invalid};

/// Streams and live views read files and DNS names again as they run.
#[derive(Clone, Debug)]
pub enum Members {
    List(Vec<Target>),
    /// A host file.
    File(PathBuf),
    /// Every address of a name, such as a Kubernetes headless Service. Nodes take their agents' names.
    Dns {
        name: String,
        port: u16,
    },
    Union(Vec<Members>),
}

impl From<Vec<Target>> for Members {
    fn from(targets: Vec<Target>) -> Self {
        Self::List(targets)
    }
}

/// A host list, `@FILE`, or `dns:NAME[:PORT]`.
impl FromStr for Members {
    type Err = InputError;

    fn from_str(text: &str) -> Result<Self, InputError> {
        if let Some(path) = text.strip_prefix('@') {
            return Ok(Self::File(path.into()));
        }
        match text
            .strip_prefix("dns:")
            .map(|name| name.trim_start_matches('/').parse())
            .transpose()?
        {
            Some(Address::Tcp { host, port }) => Ok(Self::Dns { name: host, port }),
            Some(Address::Unix(_)) => invalid!("expected dns:NAME or dns:NAME:PORT"),
            None => hosts::parse(text).map(Self::List),
        }
    }
}

impl Members {
    /// The members now. This reads files and asks the resolver, and so may block.
    pub fn resolve(&self) -> Result<Vec<Target>, InputError> {
        match self {
            Self::List(targets) => Ok(targets.clone()),
            Self::File(path) => hosts::read_file(path),
            Self::Dns { name, port } => {
                let found = std::net::ToSocketAddrs::to_socket_addrs(&(name.as_str(), *port));
                let mut addresses: Vec<_> = found
                    .map_err(|error| InputError::invalid(format!("{name}: {error}")))?
                    .collect();
                // A dual-stack Service lists each agent twice.
                if addresses.iter().any(|address| address.is_ipv4()) {
                    addresses.retain(|address| address.is_ipv4());
                }
                addresses.sort();
                addresses.dedup();
                Ok(addresses
                    .into_iter()
                    .map(|address| Target {
                        name: None,
                        address: address.into(),
                    })
                    .collect())
            }
            Self::Union(all) => {
                let mut list = TargetList::default();
                for members in all {
                    members
                        .resolve()?
                        .into_iter()
                        .try_for_each(|target| list.add(target))?;
                }
                Ok(list.targets)
            }
        }
    }

    /// Whether [`resolve`](Self::resolve) can give another answer later. A pipe can be read only once.
    pub(crate) fn can_change(&self) -> bool {
        match self {
            Self::List(_) => false,
            Self::File(path) => path.is_file(),
            Self::Dns { .. } => true,
            Self::Union(all) => all.iter().any(Self::can_change),
        }
    }

    /// These members with what cannot be read twice read now.
    pub fn pinned(self) -> Result<Self, InputError> {
        match self {
            Self::Union(all) => all
                .into_iter()
                .map(Self::pinned)
                .collect::<Result<_, _>>()
                .map(Self::Union),
            members if members.can_change() => Ok(members),
            members => members.resolve().map(Self::List),
        }
    }
}

/// The members of a running stream. Each source keeps its last good list, so that one that fails
/// holds up no other.
pub(crate) struct Membership(Vec<(Members, Vec<Target>)>);

impl Membership {
    pub fn new(members: Members) -> Result<Self, InputError> {
        let targets = match &members {
            Members::Union(all) => {
                let parts = all
                    .iter()
                    .cloned()
                    .map(Self::new)
                    .collect::<Result<Vec<_>, _>>()?;
                return Ok(Self(parts.into_iter().flat_map(|part| part.0).collect()));
            }
            // A headless Service has no address until its first agent is ready.
            Members::Dns { .. } => members
                .resolve()
                .inspect_err(|error| tracing::warn!("no members yet: {error}"))
                .unwrap_or_default(),
            _ => members.resolve()?,
        };
        Ok(Self(vec![(
            if members.can_change() {
                members
            } else {
                Members::List(Vec::new())
            },
            targets,
        )]))
    }

    pub fn can_change(&self) -> bool {
        self.0
            .iter()
            .any(|(members, _)| !matches!(members, Members::List(_)))
    }

    /// Each once.
    pub fn targets(&self) -> Vec<Target> {
        let mut seen = std::collections::HashSet::new();
        self.0
            .iter()
            .flat_map(|(_, targets)| targets)
            .filter(|target| seen.insert(*target))
            .cloned()
            .collect()
    }

    pub fn refreshed(mut self) -> Self {
        for (members, targets) in self
            .0
            .iter_mut()
            .filter(|(members, _)| !matches!(members, Members::List(_)))
        {
            match members.resolve() {
                Ok(current) => *targets = current,
                Err(error) => tracing::warn!("keeping the present members: {error}"),
            }
        }
        self
    }
}
