//! The nodes to ask, and what they are called.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;

use gputopo_proto::v1::Agent;
use gputopo_shared::{DEFAULT_PORT, LOCAL_SOCKET};

use super::address::Address;
use super::expand::{MAX_NODES, too_many_nodes};
use crate::input::{InputError, excerpt, invalid};

/// Repeats add no node, so they need a limit of their own to bound the work.
const MAX_MENTIONS: usize = 16 * MAX_NODES;

/// A node to ask.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    /// What the node is called in a view. With `None`, it takes the name that its agent gives.
    pub name: Option<String>,
    /// Where its agent listens.
    pub address: Address,
}

impl Target {
    /// This machine's agent: on the packaged agent's socket if that exists, and else on loopback.
    pub fn local() -> Self {
        let address = if Path::new(LOCAL_SOCKET).exists() {
            Address::Unix(LOCAL_SOCKET.into())
        } else {
            SocketAddr::from((Ipv4Addr::LOCALHOST, DEFAULT_PORT)).into()
        };
        Self::unnamed(address)
    }

    /// A target that takes the name that its agent gives.
    pub(crate) fn unnamed(address: Address) -> Self {
        Self {
            name: None,
            address,
        }
    }

    /// A target that is called by the address that was typed. A socket's path makes no good name.
    pub(super) fn named_after(address: Address) -> Self {
        let name = match &address {
            Address::Unix(_) => None,
            Address::Tcp { host, port } if *port == DEFAULT_PORT => Some(host.clone()),
            Address::Tcp { .. } => Some(address.to_string()),
        };
        Self { name, address }
    }

    /// Its name once `agent` has answered: its own, else the agent's host name, else its address.
    pub fn name_given(&self, agent: Option<&Agent>) -> String {
        match agent {
            Some(agent) if self.name.is_none() && !agent.hostname.is_empty() => {
                agent.hostname.clone()
            }
            _ => self.label(),
        }
    }

    /// Its name until the agent has answered: its own, or else its address.
    pub fn label(&self) -> String {
        match &self.name {
            Some(name) => name.clone(),
            None => self.address.to_string(),
        }
    }
}

/// Targets in the order given, each once.
#[derive(Default)]
pub(crate) struct TargetList {
    targets: Vec<Target>,
    addresses_by_label: HashMap<String, Address>,
    mentions: usize,
}

impl TargetList {
    /// Skips a repeat, and refuses a second address for one name.
    pub fn add(&mut self, target: Target) -> Result<(), InputError> {
        self.mentions += 1;
        if self.mentions > MAX_MENTIONS {
            return Err(too_many_nodes());
        }
        match self.addresses_by_label.entry(target.label()) {
            Entry::Occupied(earlier) if *earlier.get() == target.address => Ok(()),
            Entry::Occupied(earlier) => invalid!(
                "{} names both {} and {}",
                excerpt(earlier.key()),
                earlier.get(),
                target.address
            ),
            Entry::Vacant(_) if self.targets.len() == MAX_NODES => Err(too_many_nodes()),
            Entry::Vacant(place) => {
                place.insert(target.address.clone());
                self.targets.push(target);
                Ok(())
            }
        }
    }

    pub fn into_vec(self) -> Vec<Target> {
        self.targets
    }
}
