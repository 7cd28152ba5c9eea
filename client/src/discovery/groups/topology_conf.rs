//! Slurm's `topology.conf` with the files that it includes, and `scontrol show topology`.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use super::definitions::{Definitions, Hierarchy};
use super::group::{Group, Kind};
use super::statement::{self, Statement};
use crate::input::{InputError, MIB, content_lines, invalid, read_text, too_large};

pub(super) const MAX_FILE_BYTES: u64 = 16 * MIB;
const MAX_FILES: usize = 1024;
const MAX_INCLUDE_DEPTH: usize = 8;

/// `Include` lines name files relative to `directory`.
pub(super) fn parse(text: &str, directory: &Path) -> Result<Hierarchy, InputError> {
    let mut reader = Reader::default();
    reader.add_text(text, directory, 0)?;
    reader.infer_children();
    reader.definitions.finish()
}

#[derive(Default)]
struct Reader {
    definitions: Definitions,
    /// The switches that `scontrol` puts above others, without saying which.
    vague_parents: Vec<VagueParent>,
    files_included: usize,
}

struct VagueParent {
    level: usize,
    position: usize,
    nodes: Vec<String>,
}

impl Reader {
    /// `depth` is the number of `Include` lines that lead to the file.
    fn include(&mut self, path: &Path, depth: usize) -> Result<(), InputError> {
        if depth > MAX_INCLUDE_DEPTH {
            return invalid!(
                "its Include lines form a loop, or nest more than {MAX_INCLUDE_DEPTH} deep"
            );
        }
        self.files_included += 1;
        if self.files_included >= MAX_FILES {
            return too_large!("its Include lines name more than {MAX_FILES} files");
        }
        let directory = path.parent().unwrap_or(path);
        read_text(path, |_| MAX_FILE_BYTES)
            .and_then(|text| self.add_text(&text, directory, depth))
            .map_err(|error| error.at(path.display()))
    }

    fn add_text(&mut self, text: &str, directory: &Path, depth: usize) -> Result<(), InputError> {
        let mut statement = String::new();
        for (number, line) in content_lines(text) {
            // A backslash continues the statement on the next line.
            statement += line.trim_end_matches('\\');
            if line.ends_with('\\') {
                continue;
            }
            let outcome = match included_file(&statement) {
                Some(file) => self.include(&directory.join(file), depth + 1),
                None => statement::parse(&statement).and_then(|parsed| self.add_statement(parsed)),
            };
            outcome.map_err(|error| error.at_line(number))?;
            statement.clear();
        }
        if !statement.is_empty() {
            return invalid!("it ends in the middle of a line");
        }
        Ok(())
    }

    fn add_statement(&mut self, mut statement: Statement) -> Result<(), InputError> {
        self.definitions.block_sizes.extend(statement.block_sizes);
        if !statement.defines_group {
            return Ok(());
        }
        if statement.name.is_empty() {
            return invalid!("a group needs SwitchName= or BlockName=");
        }
        if statement.kind == Kind::Block && !statement.switches.is_empty() {
            return invalid!("a block cannot have Switches=");
        }
        match statement.level {
            // `scontrol` also lists every node below an upper switch.
            Some(_) if !statement.switches.is_empty() => statement.nodes.clear(),
            Some(level @ 1..) => self.vague_parents.push(VagueParent {
                level,
                position: self.definitions.groups.len(),
                nodes: Vec::new(),
            }),
            _ => {}
        }
        let group = Group {
            name: statement.name,
            kind: statement.kind,
            ..Group::default()
        };
        self.definitions
            .add_listed(group, &statement.nodes, &statement.switches)
    }

    /// The children of such a switch are the highest switches below it that have its nodes.
    fn infer_children(&mut self) {
        if self.vague_parents.is_empty() {
            return;
        }
        let groups = &mut self.definitions.groups;
        for parent in &mut self.vague_parents {
            parent.nodes = std::mem::take(&mut groups[parent.position].nodes);
        }
        let mut highest = HashMap::new();
        for (position, leaf) in groups.iter().enumerate() {
            for node in &leaf.nodes {
                highest.entry(node.clone()).or_insert(position);
            }
        }
        self.vague_parents.sort_by_key(|parent| parent.level);
        for peers in self.vague_parents.chunk_by(|a, b| a.level == b.level) {
            for parent in peers {
                let below = parent.nodes.iter().filter_map(|node| highest.get(node));
                let children: BTreeSet<&usize> = below.collect();
                if children.is_empty() {
                    groups[parent.position].nodes.clone_from(&parent.nodes);
                }
                let names = children.iter().map(|child| groups[**child].name.clone());
                groups[parent.position].children = names.collect();
            }
            // The first of several peers is the one that a node's lineage follows.
            for parent in peers.iter().rev() {
                for node in &parent.nodes {
                    highest.insert(node.clone(), parent.position);
                }
            }
        }
    }
}

fn included_file(statement: &str) -> Option<&str> {
    let (keyword, file) = statement.split_once(char::is_whitespace)?;
    keyword.eq_ignore_ascii_case("include").then(|| file.trim())
}
