//! Where a cluster's members come from.

use std::collections::HashSet;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::str::FromStr;

use crate::discovery::hosts::{self, Address, Target, TargetList};
use crate::input::{InputError, InputErrorKind, invalid};

/// Where the members of a cluster are listed.
///
/// Streams and live views read files and DNS names again every two seconds, so nodes may join and
/// leave while they run. `Members` parses from a [host list](hosts::parse), `@FILE`, or
/// `dns:NAME[:PORT]`.
///
/// ```
/// use gputopo_client::Members;
///
/// let rack: Members = "gpu[1-4]=127.0.0.[1-4]".parse()?;
/// let spares: Members = "gpu[4-5]=127.0.0.[4-5]".parse()?;
/// let all = Members::Union(vec![rack, spares]);
/// assert_eq!(all.resolve()?.len(), 5);
/// # Ok::<(), gputopo_client::InputError>(())
/// ```
#[derive(Clone, Debug)]
pub enum Members {
    /// These targets, which never change.
    List(Vec<Target>),
    /// The targets in a [host file](hosts::read_file).
    File(PathBuf),
    /// Every address of a name, such as that of a headless Service in Kubernetes. The nodes take
    /// the names that their agents give.
    Dns {
        /// The name to look up. If it has IPv4 addresses, its IPv6 addresses are left out.
        name: String,
        /// The port that every agent listens on.
        port: u16,
    },
    /// The members of all of these, each once.
    Union(Vec<Members>),
}

impl From<Vec<Target>> for Members {
    fn from(targets: Vec<Target>) -> Self {
        Self::List(targets)
    }
}

impl FromStr for Members {
    type Err = InputError;

    fn from_str(text: &str) -> Result<Self, InputError> {
        if let Some(path) = text.strip_prefix('@') {
            return Ok(Self::File(path.into()));
        }
        let Some(name) = text.strip_prefix("dns:") else {
            return hosts::parse(text).map(Self::List);
        };
        // Other gRPC clients write `dns:///NAME`.
        match name.trim_start_matches('/').parse()? {
            Address::Tcp { host, port } => Ok(Self::Dns { name: host, port }),
            Address::Unix(_) => invalid!("expected dns:NAME or dns:NAME:PORT"),
        }
    }
}

impl Members {
    /// The members now. This reads files and asks the resolver, and so it may block.
    ///
    /// # Errors
    ///
    /// A file fails as in [`hosts::read_file`], and a DNS name with
    /// [`InputErrorKind::LookupFailed`]. A union also fails if it gives one name to two addresses,
    /// or has more than [`hosts::MAX_NODES`] members.
    pub fn resolve(&self) -> Result<Vec<Target>, InputError> {
        match self {
            Self::List(targets) => Ok(targets.clone()),
            Self::File(path) => hosts::read_file(path),
            Self::Dns { name, port } => look_up(name, *port),
            Self::Union(parts) => resolve_union(parts),
        }
    }

    /// The same members, in a form that can be resolved more than once. A pipe can be read only
    /// once, so it is read now and replaced by its list.
    ///
    /// # Errors
    ///
    /// A path that is no regular file is read now, and fails as in [`hosts::read_file`].
    pub fn pinned(self) -> Result<Self, InputError> {
        match self {
            Self::Union(parts) => {
                let pinned = parts.into_iter().map(Self::pinned);
                Ok(Self::Union(pinned.collect::<Result<_, _>>()?))
            }
            members if members.can_change() => Ok(members),
            members => members.resolve().map(Self::List),
        }
    }

    /// Whether it is worth resolving again.
    fn can_change(&self) -> bool {
        match self {
            Self::List(_) => false,
            Self::File(path) => path.is_file(),
            Self::Dns { .. } => true,
            Self::Union(parts) => parts.iter().any(Self::can_change),
        }
    }
}

fn look_up(name: &str, port: u16) -> Result<Vec<Target>, InputError> {
    let mut addresses: Vec<SocketAddr> = (name, port)
        .to_socket_addrs()
        .map_err(|error| InputError::new(InputErrorKind::LookupFailed, format!("{name}: {error}")))?
        .collect();
    // A dual-stack Service lists each agent twice.
    if addresses.iter().any(SocketAddr::is_ipv4) {
        addresses.retain(SocketAddr::is_ipv4);
    }
    addresses.sort();
    addresses.dedup();
    let addresses = addresses.into_iter().map(Address::from);
    Ok(addresses.map(Target::unnamed).collect())
}

fn resolve_union(parts: &[Members]) -> Result<Vec<Target>, InputError> {
    let mut targets = TargetList::default();
    for part in parts {
        for target in part.resolve()? {
            targets.add(target)?;
        }
    }
    Ok(targets.into_vec())
}

/// The members of a running stream. Each part of a union keeps its last good list, so that one
/// that fails holds up no other.
#[derive(Default)]
pub(crate) struct Membership {
    parts: Vec<Part>,
}

struct Part {
    /// Where to read the targets again. It is `None` if they cannot change.
    source: Option<Members>,
    targets: Vec<Target>,
}

impl Membership {
    pub fn new(members: Members) -> Result<Self, InputError> {
        let mut membership = Self::default();
        membership.add(members)?;
        Ok(membership)
    }

    fn add(&mut self, members: Members) -> Result<(), InputError> {
        if let Members::Union(parts) = members {
            return parts.into_iter().try_for_each(|part| self.add(part));
        }
        let targets = match members.resolve() {
            Ok(targets) => targets,
            // A headless Service has no address until its first agent is ready.
            Err(error) if error.kind() == InputErrorKind::LookupFailed => {
                tracing::warn!("no members yet: {error}");
                Vec::new()
            }
            Err(error) => return Err(error),
        };
        let source = members.can_change().then_some(members);
        self.parts.push(Part { source, targets });
        Ok(())
    }

    pub fn can_change(&self) -> bool {
        self.parts.iter().any(|part| part.source.is_some())
    }

    /// The members as they were last read, each once.
    pub fn targets(&self) -> Vec<Target> {
        let mut seen = HashSet::new();
        self.parts
            .iter()
            .flat_map(|part| &part.targets)
            .filter(|target| seen.insert(*target))
            .cloned()
            .collect()
    }

    /// Reads the files and DNS names again, which may block.
    pub fn refreshed(mut self) -> Self {
        for part in &mut self.parts {
            let Some(source) = &part.source else {
                continue;
            };
            match source.resolve() {
                Ok(targets) => part.targets = targets,
                Err(error) => tracing::warn!("keeping the present members: {error}"),
            }
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A name with a NUL byte fails before any resolver is asked.
    fn unresolvable() -> Members {
        Members::Dns {
            name: "a\0b".into(),
            port: 1,
        }
    }

    #[test]
    fn an_outage_is_told_from_a_mistake() {
        let outage = unresolvable().resolve().unwrap_err();
        assert_eq!(outage.kind(), InputErrorKind::LookupFailed);
        let mistake = "dns:unix:socket".parse::<Members>().unwrap_err();
        assert_eq!(mistake.kind(), InputErrorKind::Invalid);
    }

    #[test]
    fn a_stream_may_start_before_its_name_resolves_but_not_before_its_file_exists() {
        let list = "127.0.0.1".parse().unwrap();
        let waiting = Membership::new(Members::Union(vec![unresolvable(), list])).unwrap();
        assert!(waiting.can_change());
        assert_eq!(waiting.targets().len(), 1);

        let folder = tempfile::tempdir().unwrap();
        let missing = Membership::new(Members::File(folder.path().join("missing")));
        assert_eq!(missing.err().unwrap().kind(), InputErrorKind::Unreadable);
    }
}
