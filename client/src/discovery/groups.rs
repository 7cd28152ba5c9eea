//! A site's racks and switches, from Slurm's topology files or from `ibnetdiscover`.

mod blocks;
mod definitions;
mod fabric;
mod group;
mod names;
mod partition;
mod rails;
mod reader;
mod statement;
mod topology_conf;
mod topology_yaml;

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use definitions::Hierarchy;
pub(crate) use group::{Group, Kind};
use names::host_key;
pub(crate) use names::{UniqueNames, is_plain_name};
pub(crate) use rails::{Miscabled, Rails};

use crate::input::InputError;

/// How a site groups its nodes under switches or in blocks, which no agent can see.
///
/// Placement keeps a job under as few of them as it can, and exports describe them. The default
/// has no groups.
#[derive(Clone, Debug, Default)]
pub struct Groups {
    /// The groups, in the order in which they are defined.
    pub(crate) all: Vec<Group>,
    /// The position of the first group that lists each node.
    pub(crate) of_node: HashMap<String, usize>,
    /// The position of the first group that says `Nodes=ALL`.
    of_other_nodes: Option<usize>,
    /// For a fabric, the same by [`host_key`]. Its adapters may spell a name in their own way.
    of_host: HashMap<String, usize>,
    /// Slurm's `BlockSizes`, in nodes and from the least up. It is empty if the file has none.
    pub(crate) block_sizes: Vec<usize>,
    rails: Option<Arc<Rails>>,
}

impl Groups {
    /// The groups in a file that [`Groups::parse`] accepts. Its `Include` lines name files
    /// relative to its own directory, as they do for Slurm.
    ///
    /// # Errors
    ///
    /// The errors are those of [`Groups::parse`], and they name the file.
    pub fn read(path: &Path) -> Result<Self, InputError> {
        reader::read(path).map(Self::new)
    }

    /// The groups in a text of any of these kinds:
    ///
    /// - Slurm's `topology.conf`, or the output of `scontrol show topology`. Each line names a group
    ///   with `SwitchName=` or `BlockName=`, and lists either its `Nodes=` or its `Switches=`. An
    ///   `Include` line reads a file, relative to the working directory.
    /// - Slurm's `topology.yaml`. Its tree is read, or its blocks if it has no tree.
    /// - The output of `ibnetdiscover`. Nodes that share their leaf switches form one group.
    ///
    /// ```
    /// use gputopo_client::Groups;
    ///
    /// let groups = Groups::parse(
    ///     "SwitchName=leaf1 Nodes=gpu[01-16]
    ///      SwitchName=leaf2 Nodes=gpu[17-32]
    ///      SwitchName=spine Switches=leaf[1-2]",
    /// );
    /// assert!(groups.is_ok());
    ///
    /// let error = Groups::parse("SwitchName=spine Switches=leaf1").unwrap_err();
    /// assert_eq!(error.to_string(), "`spine` lists `leaf1`, which is not defined");
    /// ```
    ///
    /// # Errors
    ///
    /// The error is [`Invalid`] for a malformed line, for a group that is defined twice or never,
    /// for a loop, and for text with no group. It is [`Unreadable`] if a file cannot be read, and
    /// [`TooLarge`] if a file or a list is past its limit.
    ///
    /// [`Invalid`]: crate::InputErrorKind::Invalid
    /// [`Unreadable`]: crate::InputErrorKind::Unreadable
    /// [`TooLarge`]: crate::InputErrorKind::TooLarge
    pub fn parse(text: &str) -> Result<Self, InputError> {
        reader::parse(text, Path::new("")).map(Self::new)
    }

    fn new(hierarchy: Hierarchy) -> Self {
        let all = hierarchy.groups;
        let mut of_node = HashMap::new();
        let mut of_host = HashMap::new();
        for (position, group) in all.iter().enumerate() {
            for node in &group.nodes {
                of_node.entry(node.clone()).or_insert(position);
                if hierarchy.rails.is_some() {
                    of_host.insert(host_key(node), position);
                }
            }
        }
        Self {
            of_other_nodes: all.iter().position(|group| group.has_all_nodes),
            all,
            of_node,
            of_host,
            block_sizes: hierarchy.block_sizes,
            rails: hierarchy.rails.map(Arc::new),
        }
    }

    /// The position of a node's leaf group: the first that lists it, or else one of all nodes.
    pub(crate) fn leaf_of(&self, node: &str) -> Option<usize> {
        let listed = self.of_node.get(node);
        let listed = listed.or_else(|| self.of_host.get(&host_key(node)));
        listed.copied().or(self.of_other_nodes)
    }

    /// The nodes of each group, by position, for a cluster of these nodes. They take the place of
    /// `ALL`, and of other spellings of their names.
    pub(crate) fn nodes_by_group<'a>(&'a self, cluster: &[&'a str]) -> Vec<Vec<&'a str>> {
        let mut by_group = vec![Vec::new(); self.all.len()];
        let mut respelled = HashSet::new();
        for &node in cluster {
            if let Some(leaf) = self.leaf_of(node) {
                by_group[leaf].push(node);
                respelled.extend(self.rails.is_some().then(|| host_key(node)));
            }
        }
        for (group, nodes) in self.all.iter().zip(&mut by_group) {
            let listed = group.nodes.iter().map(String::as_str);
            nodes.extend(listed.filter(|node| !respelled.contains(&host_key(node))));
            nodes.sort_unstable();
            nodes.dedup();
        }
        by_group
    }

    /// It is `None` unless the groups were read from a fabric's cables.
    pub(crate) fn rails(&self) -> Option<&Rails> {
        self.rails.as_deref()
    }

    /// A number that is the same for all switches that are connected, through any of their parents.
    /// It is `None` for a block, which says nothing of the network between blocks.
    pub(crate) fn island_of(&self, group: usize) -> Option<usize> {
        self.all[group].island
    }

    /// The positions of a group, its parent, and so on upwards.
    pub(crate) fn lineage(&self, group: Option<usize>) -> impl Iterator<Item = usize> {
        std::iter::successors(group, |group| self.all[*group].parent)
    }

    /// The position of the highest group in a lineage that is not above `level`.
    pub(crate) fn highest_up_to(&self, group: Option<usize>, level: usize) -> Option<usize> {
        self.lineage(group)
            .take_while(|group| self.all[*group].level <= level)
            .last()
    }

    pub(crate) fn level_count(&self) -> usize {
        let levels = self.all.iter().map(|group| group.level + 1);
        levels.max().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::input::InputErrorKind;

    #[test]
    fn a_tree_reads_in_any_order_and_case() {
        let text = concat!(
            "switchname=root Level=1 Nodes=a,b,c switches=l[1-2] # top\r\n",
            "SwitchName = l1 Nodes=a,\\\n",
            " b LinkSpeed=9\n",
            "SwitchName=l2 Nodes=c",
        );
        let groups = Groups::parse(text).unwrap();
        let names: Vec<_> = groups
            .lineage(groups.leaf_of("b"))
            .map(|group| (groups.all[group].name.as_str(), groups.all[group].level))
            .collect();
        assert_eq!(names, [("l1", 0), ("root", 1)]);
    }

    #[test]
    fn blocks_from_scontrol_empty_switches_and_included_files_are_read() {
        let directory = tempfile::tempdir().unwrap();
        let main = directory.path().join("main");
        let main_text = concat!(
            "Include blocks\n",
            "SwitchName=spare\n",
            "SwitchName=new Level=0 Nodes=(null)",
        );
        let blocks_text = concat!(
            "BlockName=b1 BlockIndex=0 Nodes=n[1-2] BlockSize=2\n",
            "AggregatedBlock=b1,b2 BlockIndex=2 Nodes=n[1-4] BlockSize=4",
        );
        fs::write(&main, main_text).unwrap();
        fs::write(directory.path().join("blocks"), blocks_text).unwrap();
        let groups = Groups::read(&main).unwrap();
        assert_eq!(groups.all.len(), 3);
        assert_eq!(groups.of_node.len(), 2);
    }

    #[test]
    fn each_way_that_an_include_fails_has_its_kind() {
        let directory = tempfile::tempdir().unwrap();
        let main = directory.path().join("main");
        fs::write(directory.path().join("empty"), "").unwrap();
        let many = "Include empty\n".repeat(1024);
        for (text, cause, kind) in [
            ("include main", "loop", InputErrorKind::Invalid),
            ("Include missing", "missing", InputErrorKind::Unreadable),
            (&many, "more than 1024 files", InputErrorKind::TooLarge),
        ] {
            fs::write(&main, text).unwrap();
            let error = Groups::read(&main).unwrap_err();
            assert!(error.to_string().contains(cause), "{error}");
            assert_eq!(error.kind(), kind, "{error}");
        }
    }

    #[test]
    fn an_island_is_what_any_parent_connects() {
        let groups = Groups::parse(
            "SwitchName=a Nodes=n1
             SwitchName=b Nodes=n2
             SwitchName=c Nodes=n3
             SwitchName=d Nodes=ALL
             SwitchName=left Switches=a,b
             SwitchName=right Switches=b,c
             BlockName=rack Nodes=n4",
        )
        .unwrap();
        let islands = ["n1", "n2", "n3", "unlisted", "n4"]
            .map(|node| groups.island_of(groups.leaf_of(node).unwrap()));
        assert_eq!(islands, [Some(0), Some(0), Some(0), Some(3), None]);
    }

    #[test]
    fn mistakes_are_named() {
        for (text, expected) in [
            ("SwitchName=a Switches=b\nSwitchName=b Switches=a", "loop"),
            ("SwitchName=a Switches=b", "not defined"),
            ("SwitchName=a Nodes=x\nSwitchName=a Nodes=y", "line 2"),
            ("SwitchName=a Node=x", "`Node=x`"),
            ("Nodes=x", "needs SwitchName="),
            ("SwitchName=a Nodes=x Switches=b", "cannot have both"),
            ("SwitchName=a \\", "in the middle of a line"),
            ("BlockSizes=18", "no group"),
        ] {
            let error = Groups::parse(text).unwrap_err();
            assert!(error.to_string().contains(expected), "{error}");
            assert_eq!(error.kind(), InputErrorKind::Invalid, "{error}");
        }
    }
}
