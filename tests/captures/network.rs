//! Published Slurm topologies and `ibnetdiscover` output.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use gputopo_client::check::Code;
use gputopo_client::export::{self, Format, Options};
use gputopo_client::{Assessment, Cluster, Groups, hosts, import};
use serde_json::Value;

use crate::pastes::{expectations, files, is_to_be_refused};

type Members = BTreeMap<String, BTreeSet<String>>;

fn cluster_of<'a>(nodes: impl IntoIterator<Item = &'a String>) -> Cluster {
    let matrix = "\tGPU0\tGPU1\tCPU Affinity\nGPU0\t X \tNV4\t0-7\nGPU1\tNV4\t X \t0-7\n";
    let nodes = nodes.into_iter();
    Cluster::new(nodes.flat_map(|name| import::parse(name, matrix).unwrap()))
}

fn names(list: &str) -> BTreeSet<String> {
    hosts::expand(list).unwrap().into_iter().collect()
}

/// The topology.conf that we write.
#[derive(Default)]
struct Written {
    leaves: Members,
    parents: Members,
}

impl Written {
    fn from(file: &Path, cluster: &Cluster) -> Self {
        let options = Options {
            groups: Groups::read(file).unwrap(),
            ..Options::default()
        };
        let export = export::render(cluster, Format::TopologyConf, &options).unwrap();
        let mut written = Self::default();
        for line in export.text.lines() {
            match line.split([' ', '=']).collect::<Vec<_>>()[..] {
                [_, name, "Nodes", list] => written.leaves.insert(name.into(), names(list)),
                [_, name, "Switches", list] => written.parents.insert(name.into(), names(list)),
                _ => None,
            };
        }
        written
    }
}

fn expected_members(lists: &Value, all: &str) -> Members {
    let mut members = Members::new();
    for (name, list) in lists.as_object().unwrap() {
        let list = list.as_str().unwrap().replace("ALL", all);
        members.insert(name.clone(), names(&list));
    }
    members
}

#[test]
fn slurms_files_are_written_back_with_nothing_added() {
    for file in files("reports/slurm-topology", "conf") {
        let expected = expectations(&file);
        if expected["leaves"].is_null() {
            let written = Written::from(&file, &cluster_of(&names("n[1-14]")));
            assert_eq!(written.leaves.len(), 3, "{file:?}");
            assert_eq!(written.parents, [("a".into(), names("a[1-2]"))].into());
            continue;
        }
        let leaves = expected_members(&expected["leaves"], "worker-[0-1]");
        let nodes: BTreeSet<&String> = leaves.values().flatten().collect();
        assert_eq!(expected["nodes"], nodes.len(), "{file:?}");
        let mut written = Written::from(&file, &cluster_of(nodes));
        assert_eq!(written.leaves, leaves, "{file:?}");
        // Where the file does not say what an upper switch has below it, we work that out.
        if file.ends_with("scontrol-parent-without-switches.conf") {
            assert_eq!(
                written.parents.remove("isw207u18"),
                Some(names("isw325u25"))
            );
        }
        let parents = expected_members(&expected["children"], "");
        assert_eq!(written.parents, parents, "{file:?}");
    }
}

struct Fabric {
    file: PathBuf,
    leaves_of_host: Members,
}

fn fabrics() -> Vec<Fabric> {
    let mut fabrics = Vec::new();
    for file in files("reports/ibnetdiscover", "txt") {
        if is_to_be_refused(&file) {
            let error = Groups::read(&file).unwrap_err();
            assert!(error.to_string().contains("no switch"), "{error}");
            continue;
        }
        let listed = expectations(&file)["leaves_of_host"].take();
        let mut leaves_of_host: Members = serde_json::from_value(listed).unwrap();
        // This stands for all the adapters that name no machine.
        leaves_of_host.remove("unnamed");
        fabrics.push(Fabric {
            leaves_of_host,
            file,
        });
    }
    fabrics
}

#[test]
fn hosts_are_in_one_leaf_group_just_if_they_share_a_leaf_switch() {
    for Fabric {
        file,
        leaves_of_host,
    } in fabrics()
    {
        let written = Written::from(&file, &cluster_of(leaves_of_host.keys()));
        let listed: usize = written.leaves.values().map(BTreeSet::len).sum();
        assert_eq!(listed, leaves_of_host.len(), "{file:?}");
        assert!(!written.leaves.contains_key("gputopo-ungrouped"));
        for group in written.leaves.values() {
            for member in group {
                for (host, leaves) in &leaves_of_host {
                    let shares = !leaves.is_disjoint(&leaves_of_host[member]);
                    assert_eq!(group.contains(host), shares, "{file:?}: {member} {host}");
                }
            }
        }
    }
}

#[test]
fn the_tiers_above_the_leaves_are_found() {
    for Fabric {
        file,
        leaves_of_host,
    } in fabrics()
    {
        let written = Written::from(&file, &cluster_of(leaves_of_host.keys()));
        let children: Vec<usize> = written.parents.values().map(BTreeSet::len).collect();
        let expected: &[usize] = match file.file_stem().unwrap().to_str().unwrap() {
            "ndr-rails-40-switches" => &[8],
            "hdr-director-cut-down" => &[3, 2, 2],
            _ => &[],
        };
        assert_eq!(children, expected, "{file:?}");
    }
}

/// The real fabric has one true fault. Its node029 has `HCA-5` on the switch where 13 sisters have
/// `HCA-6`, and the other way round.
#[test]
fn the_only_miscabled_nics_are_two_that_are_swapped() {
    let mut found = Vec::new();
    for Fabric {
        file,
        leaves_of_host,
    } in fabrics()
    {
        let groups = Groups::read(&file).unwrap();
        let cluster = cluster_of(leaves_of_host.keys());
        for finding in Assessment::with_groups(&cluster, &groups)
            .into_report()
            .findings
        {
            assert_eq!(Code::of(&finding), Some(Code::NicMiscabled));
            found.push(format!("{} {}", finding.node, finding.subject.unwrap().nic));
        }
    }
    assert_eq!(found, ["node029 HCA-5", "node029 HCA-6"]);
}
