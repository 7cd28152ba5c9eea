//! Puts together whatever hangs on the same parts of a network.
//!
//! Joining all that have any part in common would not do. One stray cable, or one storage switch,
//! would then make a single group of a whole fabric.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use super::cabling::sort_and_dedup;

/// A host, or a group of hosts.
pub(super) struct Item {
    /// The switches, or the connected sets of switches, that it hangs on.
    pub parts: Vec<usize>,
    pub hosts: usize,
}

pub(super) struct Gathering {
    /// Positions among the items. The first hangs on exactly `parts`.
    pub members: Vec<usize>,
    /// The parts that most of its hosts hang on, in order.
    pub parts: Vec<usize>,
    pub hosts: usize,
}

/// What an item must share with a larger gathering to join it.
#[derive(Clone, Copy)]
pub(super) enum Sharing {
    /// That is three quarters of its parts. A few odd ones need only most of theirs.
    Nearly,
    Anything,
}

impl Gathering {
    fn parts_shared_with(&self, other: &Self) -> usize {
        let parts = other.parts.iter();
        parts
            .filter(|part| self.parts.binary_search(part).is_ok())
            .count()
    }

    fn admits(&self, other: &Self, sharing: Sharing) -> bool {
        let shared = self.parts_shared_with(other);
        let are_few = 2 * other.hosts < self.hosts;
        match sharing {
            Sharing::Nearly if are_few => 2 * shared > other.parts.len(),
            Sharing::Nearly => 4 * shared >= 3 * other.parts.len(),
            Sharing::Anything => shared > 0,
        }
    }
}

/// The gatherings come in the order of their first members.
pub(super) fn gather(items: impl Iterator<Item = Item>, sharing: Sharing) -> Vec<Gathering> {
    let mut gatherings: Vec<Gathering> = Vec::new();
    let mut first_on_part = HashMap::new();
    for alike in alike_and_largest_first(items) {
        let rivals = alike
            .parts
            .iter()
            .filter_map(|part| first_on_part.get(part));
        let mut rivals: Vec<usize> = rivals.copied().collect();
        sort_and_dedup(&mut rivals);
        let nearest = rivals
            .into_iter()
            .min_by_key(|rival| Reverse(gatherings[*rival].parts_shared_with(&alike)));
        match nearest.filter(|nearest| gatherings[*nearest].admits(&alike, sharing)) {
            Some(nearest) => {
                gatherings[nearest].members.extend(alike.members);
                gatherings[nearest].hosts += alike.hosts;
            }
            None => {
                for part in &alike.parts {
                    first_on_part.entry(*part).or_insert(gatherings.len());
                }
                gatherings.push(alike);
            }
        }
    }
    gatherings.sort_by_key(|gathering| gathering.members[0]);
    gatherings
}

/// Gathers only the items whose parts are just the same.
fn alike_and_largest_first(items: impl Iterator<Item = Item>) -> Vec<Gathering> {
    let mut by_parts = BTreeMap::new();
    for (position, mut item) in items.enumerate() {
        sort_and_dedup(&mut item.parts);
        let alike = by_parts.entry(item.parts.clone()).or_insert(Gathering {
            members: Vec::new(),
            parts: item.parts,
            hosts: 0,
        });
        alike.members.push(position);
        alike.hosts += item.hosts;
    }
    let mut all: Vec<Gathering> = by_parts.into_values().collect();
    all.sort_by_key(|alike| Reverse((alike.hosts, alike.parts.len())));
    all
}
