//! A site's racks and switches, from a file in the form of Slurm's `topology.conf`.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use crate::discovery::hosts::{MAX_NODES, expand};
use crate::input::{InputError, MIB, content_lines, excerpt, invalid, read_text};

const MAX_LEVELS: usize = 16;
const MAX_INCLUDE_DEPTH: usize = 8;
const MAX_FILES: usize = 1024;

#[derive(Clone, Debug, Default)]
pub struct Groups {
    pub(crate) all: Vec<Group>,
    /// The first group that lists each node.
    pub(crate) of_node: HashMap<String, usize>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Group {
    pub name: String,
    pub nodes: Vec<String>,
    pub children: Vec<String>,
    /// The first group that lists this one. In a fat tree the others are its equals.
    pub parent: Option<usize>,
    /// 0 for a group of nodes.
    pub level: usize,
}

impl Groups {
    /// `Include` lines name files beside this one, as they do for Slurm.
    pub fn read(path: &Path) -> Result<Self, InputError> {
        let mut reader = Reader::default();
        reader.add_file(path, 0)?;
        reader.finish().map_err(|error| error.at(path.display()))
    }

    /// Lines of `SwitchName=leaf1 Nodes=n[01-16]` and `SwitchName=root Switches=leaf[1-2]`.
    /// `BlockName=` does as well as `SwitchName=`.
    pub fn parse(text: &str) -> Result<Self, InputError> {
        let mut reader = Reader::default();
        reader.add_text(text, Path::new(""), 0)?;
        reader.finish()
    }

    fn link(&mut self, positions: &HashMap<String, usize>) -> Result<(), InputError> {
        let mut edges = Vec::new();
        for (parent, group) in self.all.iter().enumerate() {
            for child in &group.children {
                let Some(child) = positions.get(child) else {
                    return invalid!(
                        "{} lists {}, which is not defined",
                        excerpt(&group.name),
                        excerpt(child)
                    );
                };
                edges.push((parent, *child));
            }
        }
        for _ in 0..=MAX_LEVELS {
            let mut has_risen = false;
            for &(parent, child) in &edges {
                self.all[child].parent.get_or_insert(parent);
                has_risen |= self.all[parent].level <= self.all[child].level;
                self.all[parent].level = self.all[parent].level.max(self.all[child].level + 1);
            }
            if !has_risen && self.all.iter().all(|group| group.level < MAX_LEVELS) {
                return Ok(());
            }
        }
        invalid!("its switches form a loop, or more than {MAX_LEVELS} levels")
    }

    /// A site may list switches that nothing is plugged into yet.
    pub(crate) fn names_with_nodes_below(&self) -> HashSet<&str> {
        let mut leaves_first: Vec<&Group> = self.all.iter().collect();
        leaves_first.sort_by_key(|group| group.level);
        let mut names = HashSet::new();
        for group in leaves_first {
            let has_occupied_child = group
                .children
                .iter()
                .any(|child| names.contains(child.as_str()));
            if !group.nodes.is_empty() || has_occupied_child {
                names.insert(group.name.as_str());
            }
        }
        names
    }

    /// A group, its parent, and so on upwards.
    pub(crate) fn lineage(&self, group: Option<usize>) -> impl Iterator<Item = usize> {
        std::iter::successors(group, |group| self.all[*group].parent)
    }
}

#[derive(Default)]
struct Reader {
    groups: Groups,
    /// Each group's position, by name.
    positions: HashMap<String, usize>,
    names_listed: usize,
    files_read: usize,
}

impl Reader {
    fn add_file(&mut self, path: &Path, depth: usize) -> Result<(), InputError> {
        self.files_read += 1;
        if depth > MAX_INCLUDE_DEPTH || self.files_read > MAX_FILES {
            return invalid!("its Include lines form a loop, or name more than {MAX_FILES} files");
        }
        let directory = path.parent().unwrap_or(path);
        read_text(path, |_| 16 * MIB)
            .and_then(|text| self.add_text(&text, directory, depth))
            .map_err(|error| error.at(path.display()))
    }

    fn add_text(&mut self, text: &str, directory: &Path, depth: usize) -> Result<(), InputError> {
        let mut statement = String::new();
        for (number, line) in content_lines(text) {
            statement += line.trim_end_matches('\\');
            if line.ends_with('\\') {
                continue;
            }
            let statement = std::mem::take(&mut statement);
            let outcome = match statement.split_once(char::is_whitespace) {
                Some((word, file)) if word.eq_ignore_ascii_case("include") => {
                    self.add_file(&directory.join(file.trim()), depth + 1)
                }
                _ => self.add_statement(&statement),
            };
            outcome.map_err(|error| error.at_line(number))?;
        }
        if statement.is_empty() {
            Ok(())
        } else {
            invalid!("it ends in the middle of a line")
        }
    }

    fn add_statement(&mut self, statement: &str) -> Result<(), InputError> {
        let Some(group) = parse_statement(statement)? else {
            return Ok(());
        };
        let position = self.groups.all.len();
        self.names_listed += group.nodes.len() + group.children.len();
        if self.names_listed > 16 * MAX_NODES {
            return invalid!("more than the limit of {} names", 16 * MAX_NODES);
        }
        if self
            .positions
            .insert(group.name.clone(), position)
            .is_some()
        {
            return invalid!("{} is defined twice", excerpt(&group.name));
        }
        for node in &group.nodes {
            self.groups.of_node.entry(node.clone()).or_insert(position);
        }
        self.groups.all.push(group);
        Ok(())
    }

    fn finish(mut self) -> Result<Groups, InputError> {
        if self.groups.all.is_empty() {
            return invalid!("it defines no group");
        }
        self.groups.link(&self.positions)?;
        Ok(self.groups)
    }
}

fn parse_statement(statement: &str) -> Result<Option<Group>, InputError> {
    let (mut group, mut is_from_scontrol) = (Group::default(), false);
    let statement = statement
        .split('=')
        .map(str::trim)
        .collect::<Vec<_>>()
        .join("=")
        .replace(", ", ",");
    for setting in statement.split_whitespace() {
        let (key, value) = setting.split_once('=').unwrap_or(("", setting));
        match key.to_lowercase().as_str() {
            "switchname" | "blockname" => group.name = value.trim_matches('"').into(),
            // So `scontrol show topology` spells a list with nothing in it.
            "nodes" | "switches" if value == "(null)" => {}
            "nodes" => group.nodes = expand(value)?,
            "switches" => group.children = expand(value)?,
            "linkspeed" | "blockindex" | "blocksize" => {}
            "level" => is_from_scontrol = true,
            // An aggregated block only repeats the nodes of its base blocks.
            "blocksizes" | "blocklevels" | "aggregatedblock" => return Ok(None),
            _ => {
                return invalid!(
                    "{} is none of SwitchName=, Nodes= and Switches=",
                    excerpt(setting)
                );
            }
        }
    }
    // `scontrol show topology` also lists every node below an upper switch.
    if is_from_scontrol && !group.children.is_empty() {
        group.nodes.clear();
    }
    if group.name.is_empty() || (!group.nodes.is_empty() && !group.children.is_empty()) {
        return invalid!("a group needs SwitchName=, and cannot have both Nodes= and Switches=");
    }
    Ok(Some(group))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tree_reads_in_any_order_and_case() {
        let groups = Groups::parse("switchname=root Level=1 Nodes=a,b,c switches=l[1-2] # top\r\nSwitchName = l1 Nodes=a,\\\n b LinkSpeed=9\nSwitchName=l2 Nodes=c").unwrap();
        let names: Vec<_> = groups
            .lineage(groups.of_node.get("b").copied())
            .map(|group| (groups.all[group].name.as_str(), groups.all[group].level))
            .collect();
        assert_eq!(names, [("l1", 0), ("root", 1)]);
    }

    #[test]
    fn blocks_from_scontrol_empty_switches_and_included_files_are_read() {
        let directory = tempfile::tempdir().unwrap();
        let write =
            |name: &str, text: &str| std::fs::write(directory.path().join(name), text).unwrap();
        write(
            "blocks",
            "BlockName=b1 BlockIndex=0 Nodes=n[1-2] BlockSize=2\nAggregatedBlock=b1,b2 BlockIndex=2 Nodes=n[1-4] BlockSize=4",
        );
        write(
            "main",
            "Include blocks\nSwitchName=spare\nSwitchName=new Level=0 Nodes=(null)",
        );
        let groups = Groups::read(&directory.path().join("main")).unwrap();
        assert_eq!((groups.all.len(), groups.of_node.len()), (3, 2));

        write("blocks", "include main");
        assert!(
            Groups::read(&directory.path().join("main"))
                .unwrap_err()
                .to_string()
                .contains("loop")
        );
    }

    #[test]
    fn mistakes_are_named() {
        for (text, expected) in [
            ("SwitchName=a Switches=b\nSwitchName=b Switches=a", "loop"),
            ("SwitchName=a Switches=b", "not defined"),
            ("SwitchName=a Nodes=x\nSwitchName=a Nodes=y", "line 2"),
            ("SwitchName=a Node=x", "`Node=x`"),
        ] {
            assert!(
                Groups::parse(text)
                    .unwrap_err()
                    .to_string()
                    .contains(expected),
                "{text}"
            );
        }
    }
}
