//! Slurm's files, and what `scontrol` shows of them.

use gputopo_client::export::Format;

use super::{assert_refused, conf, exported};

const ISLANDS: &str = "
    SwitchName=a1 Nodes=n[1-2]
    SwitchName=a2 Nodes=n[3-4]
    SwitchName=b Nodes=n5
    SwitchName=left Switches=a[1-2]
    SwitchName=right Switches=a[1-2]";

#[test]
fn each_island_has_its_own_root_and_takes_in_no_other_node() {
    assert_eq!(
        conf(ISLANDS, &["n1", "n9"]),
        [
            "SwitchName=a1 Nodes=n[1-2]",
            "SwitchName=a2 Nodes=n[3-4]",
            "SwitchName=b Nodes=n5",
            "SwitchName=gputopo-ungrouped Nodes=n9",
            "SwitchName=left Switches=a[1-2]",
            "SwitchName=right Switches=a[1-2]",
            "SwitchName=gputopo-root Switches=left,right",
        ]
    );
}

#[test]
fn all_is_spelled_out_and_yields_to_a_leaf_that_names_a_node() {
    let groups = "SwitchName=rest Level=0 Nodes=ALL\nSwitchName=a Nodes=n1";
    assert_eq!(
        conf(groups, &["n1", "n2", "n3"]),
        ["SwitchName=a Nodes=n1", "SwitchName=rest Nodes=n[2-3]"]
    );
}

#[test]
fn scontrol_may_leave_a_list_empty_or_out() {
    let shown = "
        SwitchName=top Level=2 LinkSpeed=1 Nodes=n[1-3]
        SwitchName=a Level=0 LinkSpeed=1 Nodes=n1
        SwitchName=b Level=0 LinkSpeed=1 Nodes=n2
        SwitchName=c Level=0 LinkSpeed=1 Nodes=n3
        SwitchName=spare Level=0 LinkSpeed=1 Nodes=
        SwitchName=row Level=1 LinkSpeed=1 Nodes= Switches=spare
        SwitchName=middle Level=1 LinkSpeed=1 Nodes=n[1-2]";
    assert_eq!(
        conf(shown, &["n1"])[3..],
        [
            "SwitchName=middle Switches=a,b",
            "SwitchName=top Switches=c,middle"
        ]
    );
}

const BLOCKS: [&str; 5] = [
    "BlockName=z Nodes=n[1-2]",
    "BlockName=y Nodes=n[3-4]",
    "BlockName=spare",
    "BlockName=x Nodes=n[5-6]",
    "BlockSizes=2,4",
];

#[test]
fn blocks_stay_blocks_with_their_order_and_sizes() {
    let shown = "
        BlockName=z BlockIndex=0 Nodes=n[1-2] BlockSize=2
        BlockName=y BlockIndex=1 Nodes=n[3-4] BlockSize=2
        BlockName=spare BlockIndex=2 BlockSize=2
        BlockName=x BlockIndex=3 Nodes=n[5-6] BlockSize=2
        AggregatedBlock=z,y BlockIndex=4 Nodes=n[1-4] BlockSize=4";
    let yaml = exported(Format::TopologyYaml, shown, &["n1"]);
    for groups in [&BLOCKS.join("\n"), shown, &yaml] {
        assert_eq!(conf(groups, &["n1", "n9"]), BLOCKS);
    }
}

#[test]
fn a_larger_block_size_puts_neighbours_in_one_group() {
    for (node, group) in [("n3", "z-to-y"), ("n5", "spare-to-x")] {
        let labels = exported(Format::Labels, &BLOCKS.join("\n"), &[node]);
        let label = format!("group-level-1: \"{group}\"");
        assert!(labels.contains(&label), "{labels}");
    }
}

#[test]
fn a_yaml_file_gives_its_default_tree_even_if_it_has_blocks() {
    let yaml = "%YAML 1.1
---
- topology: racks
  block:
    blocks: [{block: r, nodes: 'n[1-2]'}]
  tree: {}
- topology: other
  tree:
    switches:
    - {switch: old, nodes: n1}
- topology: network  # The one in use.
  cluster_default: true
  flat: {}
  tree:
    switches:
    - switch: 007
      children: no
      nodes:
    - switch: no
      nodes: n[1-2]
...
";
    assert_eq!(
        conf(yaml, &["n1"]),
        ["SwitchName=no Nodes=n[1-2]", "SwitchName=007 Switches=no"]
    );
}

#[test]
fn an_exported_tree_reads_back_from_yaml() {
    let yaml = exported(Format::TopologyYaml, ISLANDS, &["n1"]);
    assert_eq!(conf(&yaml, &["n1"]), conf(ISLANDS, &["n1"]));
}

#[test]
fn mistakes_are_named() {
    for (text, cause) in [
        (
            "BlockName=a Nodes=n\nBlockSizes=18,54",
            "54 is not 18 times",
        ),
        ("BlockName=a Nodes=n\nBlockSizes=0,2", "cannot be 0"),
        ("BlockName=a Nodes=n\nBlockSizes=x", "line 2: `x` is not a"),
        ("BlockName=a\nSwitchName=s Switches=a", "is a block"),
        ("- topology: t\n  flat: true", "a tree or blocks"),
        (
            "- tree:\n    switches:\n    - {switch: a, node: n}",
            "line 3",
        ),
        (
            "- tree: {switches: [{switch: a, nodes: 'n[1'}]}",
            "switch `a`",
        ),
        (&"[".repeat(100_000), "line 1"),
    ] {
        assert_refused(text, cause);
    }
}
