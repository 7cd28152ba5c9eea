//! The cluster view. It is partial by nature: every node asked for is in it, fresh, stale or failed.

use std::collections::HashMap;

use gputopo_proto::v1::NodeState;

use crate::view::entry::Entry;

#[derive(Default)]
pub struct Cluster {
    entries: Vec<Entry>,
    positions: HashMap<String, usize>,
    /// By position.
    repeats: HashMap<usize, Repeat>,
    /// By position: the GPUs that are counted there, and that another fresh agent claims too.
    pub(crate) contested: HashMap<usize, u64>,
}

/// How an entry repeats an earlier one. What it repeats is never counted twice.
#[derive(Clone, Copy)]
pub(crate) struct Repeat {
    pub of_position: usize,
    /// True for one agent under two names, false for two agents that claim the same GPUs.
    pub is_same_agent: bool,
    pub gpus: u64,
}

impl Cluster {
    /// Keeps the order. Where names collide, the first fresh entry keeps its own, and others get a number.
    pub fn new(entries: impl IntoIterator<Item = Entry>) -> Self {
        let mut cluster = Self {
            entries: entries.into_iter().collect(),
            ..Self::default()
        };
        let count = cluster.entries.len();
        let (mut agents, mut gpu_owners) = (
            HashMap::with_capacity(count),
            HashMap::with_capacity(8 * count),
        );
        // Fresh entries claim names and GPUs first: after an agent has moved, its old address's last
        // word must not count.
        let mut order: Vec<usize> = (0..count).collect();
        order.sort_by_key(|position| cluster.entries[*position].state() != NodeState::Fresh);
        for position in order {
            let entry = &mut cluster.entries[position];
            while cluster.positions.contains_key(entry.name()) {
                entry.rename(&format!("{}~{}", entry.name(), position + 1));
            }
            cluster.positions.insert(entry.name().into(), position);
            let Some(data) = &entry.data else { continue };
            let first = *agents.entry(data.agent.epoch).or_insert(position);
            if data.agent.epoch != 0 && first != position {
                cluster.repeats.insert(
                    position,
                    Repeat {
                        of_position: first,
                        is_same_agent: true,
                        gpus: data.all_gpus(),
                    },
                );
                continue;
            }
            for (uuid_hash, index) in data
                .uuid_hashes
                .iter()
                .filter(|(_, index)| data.verdict.lost_gpus >> index & 1 == 0)
            {
                let (owner, owners_index) =
                    *gpu_owners.entry(*uuid_hash).or_insert((position, *index));
                if owner != position && entry.state() == NodeState::Fresh {
                    *cluster.contested.entry(owner).or_default() |= 1 << owners_index;
                }
                if owner != position {
                    cluster
                        .repeats
                        .entry(position)
                        .or_insert(Repeat {
                            of_position: owner,
                            is_same_agent: false,
                            gpus: 0,
                        })
                        .gpus |= 1 << index;
                }
            }
        }
        cluster
    }

    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.positions.get(name).copied()
    }

    pub fn get(&self, name: &str) -> Option<&Entry> {
        self.position(name).map(|position| &self.entries[position])
    }

    /// Whether two views differ at most in their entries' ages, so that an index of one suits the other.
    pub fn has_same_nodes(&self, other: &Self) -> bool {
        let same_entries = || {
            self.entries
                .iter()
                .zip(&other.entries)
                .all(|(a, b)| a.is_same_as(b))
        };
        std::ptr::eq(self, other) || (self.entries.len() == other.entries.len() && same_entries())
    }

    /// The entries that are stale or failed.
    pub fn troubled(&self) -> impl Iterator<Item = &Entry> {
        self.entries
            .iter()
            .filter(|entry| entry.state() != NodeState::Fresh)
    }

    pub(crate) fn repeat(&self, position: usize) -> Option<Repeat> {
        self.repeats.get(&position).copied()
    }

    /// The entries with their positions, less those that are another's agent under a second name.
    pub(crate) fn distinct(&self) -> impl Iterator<Item = (usize, &Entry)> {
        self.entries.iter().enumerate().filter(|(position, _)| {
            !self
                .repeat(*position)
                .is_some_and(|repeat| repeat.is_same_agent)
        })
    }

    /// As bits, the GPUs of an entry that no other entry is counted for.
    pub(crate) fn counted_gpus(&self, position: usize) -> u64 {
        self.entries[position]
            .data
            .as_ref()
            .map_or(0, |data| data.all_gpus())
            & !self.repeat(position).map_or(0, |repeat| repeat.gpus)
    }
}

/// The positions of the set bits, lowest first.
pub(crate) fn bits(set: u64) -> impl Iterator<Item = usize> + Clone {
    gputopo_shared::ids::gpu_set::GpuSet::from_bits(set)
        .iter()
        .map(|position| position as usize)
}

pub(crate) fn bit_set(indexes: impl IntoIterator<Item = u32>) -> u64 {
    indexes
        .into_iter()
        .fold(0, |set, index| set | 1u64.checked_shl(index).unwrap_or(0))
}
