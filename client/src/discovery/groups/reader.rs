//! Collects the groups of a `topology.conf`, and of the files that it includes.

use std::collections::HashMap;
use std::path::Path;

use super::group::{self, Group};
use super::statement;
use crate::discovery::hosts::MAX_NODES;
use crate::input::{InputError, MIB, content_lines, excerpt, invalid, read_text, too_large};

const MAX_FILE_BYTES: u64 = 16 * MIB;
const MAX_FILES: usize = 1024;
const MAX_INCLUDE_DEPTH: usize = 8;

/// The most names that all groups together may list. Several groups may list one name.
const MAX_NAMES: usize = 16 * MAX_NODES;

pub(super) fn read(path: &Path) -> Result<Vec<Group>, InputError> {
    let mut reader = Reader::default();
    reader.add_file(path, 0)?;
    reader.finish().map_err(|error| error.at(path.display()))
}

pub(super) fn parse(text: &str) -> Result<Vec<Group>, InputError> {
    let mut reader = Reader::default();
    reader.add_text(text, Path::new(""), 0)?;
    reader.finish()
}

#[derive(Default)]
struct Reader {
    groups: Vec<Group>,
    positions_by_name: HashMap<String, usize>,
    names_listed: usize,
    files_read: usize,
}

impl Reader {
    /// `depth` is the number of `Include` lines that lead to the file.
    fn add_file(&mut self, path: &Path, depth: usize) -> Result<(), InputError> {
        if depth > MAX_INCLUDE_DEPTH {
            return invalid!(
                "its Include lines form a loop, or nest more than {MAX_INCLUDE_DEPTH} deep"
            );
        }
        self.files_read += 1;
        if self.files_read > MAX_FILES {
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
                Some(file) => self.add_file(&directory.join(file), depth + 1),
                None => self.add_statement(&statement),
            };
            outcome.map_err(|error| error.at_line(number))?;
            statement.clear();
        }
        if !statement.is_empty() {
            return invalid!("it ends in the middle of a line");
        }
        Ok(())
    }

    fn add_statement(&mut self, statement: &str) -> Result<(), InputError> {
        let Some(group) = statement::parse(statement)? else {
            return Ok(());
        };
        self.names_listed += group.nodes.len() + group.children.len();
        if self.names_listed > MAX_NAMES {
            return too_large!("more than the limit of {MAX_NAMES} names");
        }
        let position = self.groups.len();
        let earlier = self.positions_by_name.insert(group.name.clone(), position);
        if earlier.is_some() {
            return invalid!("{} is defined twice", excerpt(&group.name));
        }
        self.groups.push(group);
        Ok(())
    }

    fn finish(mut self) -> Result<Vec<Group>, InputError> {
        if self.groups.is_empty() {
            return invalid!("it defines no group");
        }
        group::link(&mut self.groups, &self.positions_by_name)?;
        Ok(self.groups)
    }
}

fn included_file(statement: &str) -> Option<&str> {
    let (keyword, file) = statement.split_once(char::is_whitespace)?;
    keyword.eq_ignore_ascii_case("include").then(|| file.trim())
}
