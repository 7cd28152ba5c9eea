//! A site's racks and switches, from a file in the form of Slurm's `topology.conf`.

use std::collections::HashMap;
use std::path::Path;

use crate::InputError;
use crate::hosts::{MAX_NODES, expand};
use crate::input::{MIB, content_lines, excerpt, invalid, read_text};

const MAX_LEVELS: usize = 16;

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
    pub fn read(path: &Path) -> Result<Self, InputError> {
        read_text(path, |_| 16 * MIB)
            .and_then(|text| Self::parse(&text))
            .map_err(|error| error.at(path.display()))
    }

    /// Lines of `SwitchName=leaf1 Nodes=n[01-16]` and `SwitchName=root Switches=leaf[1-2]`.
    /// `BlockName=` does as well as `SwitchName=`.
    pub fn parse(text: &str) -> Result<Self, InputError> {
        let (mut groups, mut positions, mut statement, mut listed) =
            (Self::default(), HashMap::new(), String::new(), 0);
        for (number, line) in content_lines(text) {
            statement += line.trim_end_matches('\\');
            if line.ends_with('\\') {
                continue;
            }
            let Some(group) = parse_statement(&std::mem::take(&mut statement))
                .map_err(|error| error.at_line(number))?
            else {
                continue;
            };
            listed += group.nodes.len() + group.children.len();
            if listed > 16 * MAX_NODES {
                return invalid!("line {number}: more than the limit of {} names", 16 * MAX_NODES);
            }
            if positions.insert(group.name.clone(), groups.all.len()).is_some() {
                return invalid!("line {number}: {} is defined twice", excerpt(&group.name));
            }
            for node in &group.nodes {
                groups.of_node.entry(node.clone()).or_insert(groups.all.len());
            }
            groups.all.push(group);
        }
        if groups.all.is_empty() || !statement.is_empty() {
            return invalid!("it defines no group, or ends in the middle of a line");
        }
        groups.link(&positions)?;
        Ok(groups)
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

    /// A group, its parent, and so on upwards.
    pub(crate) fn lineage(&self, group: Option<usize>) -> impl Iterator<Item = usize> {
        std::iter::successors(group, |group| self.all[*group].parent)
    }
}

fn parse_statement(statement: &str) -> Result<Option<Group>, InputError> {
    let (mut group, mut is_from_scontrol) = (Group::default(), false);
    let statement =
        statement.split('=').map(str::trim).collect::<Vec<_>>().join("=").replace(", ", ",");
    for setting in statement.split_whitespace() {
        let (key, value) = setting.split_once('=').unwrap_or(("", setting));
        match key.to_lowercase().as_str() {
            "switchname" | "blockname" => group.name = value.trim_matches('"').into(),
            "nodes" => group.nodes = expand(value)?,
            "switches" => group.children = expand(value)?,
            "linkspeed" => {}
            "level" => is_from_scontrol = true,
            "blocksizes" | "blocklevels" => return Ok(None),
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
    if group.name.is_empty() || group.nodes.is_empty() == group.children.is_empty() {
        return invalid!("a group needs SwitchName=, and either Nodes= or Switches=");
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
    fn mistakes_are_named() {
        for (text, expected) in [
            ("SwitchName=a Switches=b\nSwitchName=b Switches=a", "loop"),
            ("SwitchName=a Switches=b", "not defined"),
            ("SwitchName=a Nodes=x\nSwitchName=a Nodes=y", "line 2"),
            ("SwitchName=a Node=x", "`Node=x`"),
        ] {
            assert!(Groups::parse(text).unwrap_err().0.contains(expected), "{text}");
        }
    }
}
