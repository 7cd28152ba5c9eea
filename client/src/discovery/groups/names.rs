//! The names of groups and nodes: which are free, which are alike, and which can be written.

use std::collections::HashMap;

use super::group::Group;

/// Hands out names that no other group has.
#[derive(Default)]
pub(crate) struct UniqueNames {
    /// Each name that is taken, and the last number that was tried after it.
    taken: HashMap<String, usize>,
}

impl UniqueNames {
    pub fn besides(groups: &[Group]) -> Self {
        let taken = groups.iter().map(|group| (group.name.clone(), 1));
        Self {
            taken: taken.collect(),
        }
    }

    pub fn is_taken(&self, name: &str) -> bool {
        self.taken.contains_key(name)
    }

    /// The name that is wanted, with a number after it if that is taken.
    pub fn claim(&mut self, wanted: &str) -> String {
        let mut name = wanted.to_owned();
        while self.is_taken(&name) {
            let number = self.taken.entry(wanted.into()).or_insert(1);
            *number += 1;
            name = format!("{wanted}-{number}");
        }
        self.taken.insert(name.clone(), 1);
        name
    }
}

/// A name without its domain. An adapter often reports this where a scheduler has the full name.
pub(super) fn short_name(node: &str) -> &str {
    node.split_once('.').map_or(node, |(short, _)| short)
}

/// What all spellings of a node's name have in common. Kubernetes has them in lower case.
pub(super) fn host_key(node: &str) -> String {
    short_name(node).to_ascii_lowercase()
}

/// Whether a name can go into a file that has no way to quote it.
pub(crate) fn is_plain_name(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_alphanumeric()) && name.chars().all(is_plain)
}

pub(super) fn is_plain(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '.' | '_' | '-')
}
