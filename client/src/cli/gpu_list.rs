//! Lists of GPUs as people and scripts write them: `NODE:0,3`, `NODE`, `n[1-4]:0-3`, or `@FILE`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use gputopo_proto::v1::NodeGpus;
use gputopo_shared::MAX_GPUS_PER_NODE;
use gputopo_shared::ids::gpu_set::GpuSet;
use gputopo_shared::ids::selector::GpuSelector;

use super::output::remark;
use super::roster::Roster;
use crate::discovery::hosts::{MAX_NODES, expand};
use crate::input::{InputError, MIB, content_lines, excerpt, invalid, read_text};

/// The most work that a list may ask for, once its ranges are expanded. Each node of an entry
/// counts once for all its indexes, and once more for each other name.
const MAX_MENTIONS: usize = 16 * MAX_NODES;
/// An IPv6 address with a port has eight colons, and a PCI address has two more.
const MAX_COLONS_IN_NODES: usize = 16;
const MAX_FILE_BYTES: u64 = 64 * MIB;

/// Gives what all the arguments name together, each node once. It needs the roster, because a
/// node's name can hold colons too.
pub fn parse(arguments: &[String], roster: &Roster) -> Result<Vec<NodeGpus>, InputError> {
    let mut list = GpuList {
        roster,
        by_node: BTreeMap::new(),
        mentions: 0,
    };
    for argument in arguments {
        match argument.strip_prefix('@').map(Path::new) {
            Some(path) => list
                .add_file(path)
                .map_err(|error| error.at(path.display()))?,
            None => list.add_text(argument)?,
        }
    }
    Ok(list.into_messages())
}

/// Some GPUs of one node.
#[derive(Default)]
struct Named {
    is_whole_node: bool,
    indexes: GpuSet,
    /// UUIDs, PCI addresses, partitions such as `2.1`, and mistakes. The placer tells them apart.
    names: BTreeSet<String>,
}

impl Named {
    fn parse(gpus: &str) -> Self {
        let mut named = Self::default();
        for name in gpus.split(',').filter(|name| !name.is_empty()) {
            match GpuSelector::parse_list(name) {
                Ok(selectors) => {
                    for selector in selectors {
                        named.add(selector);
                    }
                }
                Err(_) => {
                    named.names.insert(name.into());
                }
            }
        }
        named
    }

    fn add(&mut self, selector: GpuSelector) {
        match selector {
            GpuSelector::Index(index) if (index as usize) < MAX_GPUS_PER_NODE => {
                self.indexes.insert(index);
            }
            other => {
                self.names.insert(other.to_string());
            }
        }
    }
}

/// One word of a list, split where its nodes end.
struct Item<'a> {
    nodes: Vec<String>,
    /// What follows the colon. `None` means the whole of each node.
    gpus: Option<&'a str>,
}

struct GpuList<'a> {
    roster: &'a Roster,
    by_node: BTreeMap<String, Named>,
    mentions: usize,
}

impl GpuList<'_> {
    fn add_file(&mut self, path: &Path) -> Result<(), InputError> {
        let text = read_text(path, |_| MAX_FILE_BYTES)?;
        // That is right for an idle cluster, but it is also what a command that failed leaves behind.
        if text.trim().is_empty() {
            remark(&format!("{} is empty, so it names no GPU", path.display()));
        }
        for (number, line) in content_lines(&text) {
            self.add_line(line).map_err(|error| error.at_line(number))?;
        }
        Ok(())
    }

    fn add_text(&mut self, text: &str) -> Result<(), InputError> {
        for (_, line) in content_lines(text) {
            self.add_line(line)?;
        }
        Ok(())
    }

    fn add_line(&mut self, line: &str) -> Result<(), InputError> {
        for part in line.split(';') {
            for word in self.join_words(part) {
                self.add_word(&word)?;
            }
        }
        Ok(())
    }

    /// Splits at spaces, except those that people type around commas and colons.
    fn join_words(&self, text: &str) -> Vec<String> {
        let mut words: Vec<String> = Vec::new();
        for piece in text.split_whitespace() {
            match words.last_mut().filter(|word| self.continues(word, piece)) {
                Some(word) => word.push_str(piece),
                None => words.push(piece.into()),
            }
        }
        words
    }

    /// Whether a piece belongs to the word before it.
    fn continues(&self, word: &str, piece: &str) -> bool {
        piece.starts_with([',', ':'])
            || word.ends_with(',')
            || (word.ends_with(':') && self.may_name_gpus(piece))
    }

    /// After `NODE:`, a piece that names a node starts a new word. One that could also be a GPU is
    /// taken for that, because the other reading would free a busy GPU.
    fn may_name_gpus(&self, piece: &str) -> bool {
        GpuSelector::parse_list(piece).is_ok() || self.split(piece).is_none()
    }

    /// The nodes of a host list, if the cluster has them all.
    fn members(&self, nodes: &str) -> Option<Vec<String>> {
        if self.roster.contains(nodes) {
            return Some(vec![nodes.into()]);
        }
        let names = expand(nodes).ok().filter(|names| !names.is_empty())?;
        names
            .iter()
            .all(|name| self.roster.contains(name))
            .then_some(names)
    }

    /// Splits a word after the longest start of it that names nodes.
    fn split<'w>(&self, word: &'w str) -> Option<Item<'w>> {
        let colons = word
            .match_indices(':')
            .take(MAX_COLONS_IN_NODES)
            .map(|(colon, _)| colon);
        let ends: Vec<usize> = colons.chain([word.len()]).collect();
        ends.into_iter().rev().find_map(|end| {
            Some(Item {
                nodes: self.members(&word[..end])?,
                gpus: word.get(end + 1..),
            })
        })
    }

    /// A node that has not answered may have any name. The roster checks these again after the placer.
    fn split_with_strangers<'w>(&self, word: &'w str) -> Option<Item<'w>> {
        if !self.roster.has_nameless_members() {
            return None;
        }
        let end = word.find(':').unwrap_or(word.len());
        Some(Item {
            nodes: expand(&word[..end])
                .ok()
                .filter(|names| !names.is_empty())?,
            gpus: word.get(end + 1..),
        })
    }

    fn add_word(&mut self, word: &str) -> Result<(), InputError> {
        let Some(item) = self.split(word).or_else(|| self.split_with_strangers(word)) else {
            return invalid!(
                "{} does not start with a node of this cluster; write NODE or NODE:0,3",
                excerpt(word)
            );
        };
        if item.gpus.is_some() && item.nodes.len() > 1 && has_comma_between_nodes(word) {
            return invalid!(
                "{} may or may not give all of its first node; put a space between nodes",
                excerpt(word)
            );
        }
        let named = Named::parse(item.gpus.unwrap_or_default());
        self.mentions += item.nodes.len() * (1 + named.names.len());
        if self.mentions > MAX_MENTIONS {
            return invalid!("its ranges expand past the limit of {MAX_MENTIONS} nodes and GPUs");
        }
        for node in item.nodes {
            let known = self.by_node.entry(node).or_default();
            known.is_whole_node |= item.gpus.is_none();
            known.indexes |= named.indexes;
            known.names.extend(named.names.iter().cloned());
        }
        Ok(())
    }

    fn into_messages(self) -> Vec<NodeGpus> {
        let mut messages = Vec::new();
        for (node, named) in self.by_node {
            // `NODE:` names nothing, but a message with no GPUs would mean the whole node.
            if !named.indexes.is_empty() || !named.names.is_empty() {
                messages.push(NodeGpus {
                    node: node.clone(),
                    indexes: named.indexes.iter().collect(),
                    names: named.names.into_iter().collect(),
                });
            }
            if named.is_whole_node {
                messages.push(NodeGpus {
                    node,
                    ..NodeGpus::default()
                });
            }
        }
        messages
    }
}

fn has_comma_between_nodes(word: &str) -> bool {
    let outside_brackets: String = word.split(['[', ']']).step_by(2).collect();
    outside_brackets
        .split(':')
        .next()
        .is_some_and(|nodes| nodes.contains(','))
}
