//! What the cables of a rail-optimised fabric say of each node.

use std::collections::HashMap;

use super::names::host_key;

/// A port of an adapter, as the fabric names it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct AdapterPort {
    /// Such as `mlx5_0` or `HCA-1`. It is empty if the adapter gives only its node's name.
    pub adapter: String,
    pub number: u32,
}

/// A port whose cable leads to another rail's switch.
#[derive(Clone, Debug)]
pub(crate) struct Miscabled {
    pub port: AdapterPort,
    /// That of the adapter, or of the port where the file has no other.
    pub guid: u64,
    pub switch: String,
    pub switch_port: u32,
    /// The port that other nodes have on that switch.
    pub rail: AdapterPort,
    /// Where its sisters have this port.
    pub usual_switch: String,
    pub sisters: usize,
}

/// The nodes that could be compared with their sisters, and what is wrong with each.
#[derive(Debug, Default)]
pub(crate) struct Rails(HashMap<String, Vec<Miscabled>>);

impl Rails {
    pub(super) fn insert(&mut self, node: &str, miscabled: Vec<Miscabled>) {
        self.0.insert(host_key(node), miscabled);
    }

    /// It is `None` if the fabric shows no rails for the node.
    pub fn miscabled_on(&self, node: &str) -> Option<&[Miscabled]> {
        self.0.get(&host_key(node)).map(Vec::as_slice)
    }
}
