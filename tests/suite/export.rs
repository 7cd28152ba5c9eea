//! Configuration for Slurm and Kubernetes.

use std::fs;
use std::path::Path;

use gputopo_client::export::{self, ExportError, Format, Obstacle, Options};
use gputopo_tests::{Agent, Fleet, Machine, eventually, h100s, patient_client};

use crate::Edited;

#[test]
fn gres_has_true_links_cores_and_device_files() {
    let cluster = Edited::new("hgx-h100=2,dgx1-v100=1,mi300x=1", |nodes| {
        nodes[2].devices[1].minor = Some(5)
    });
    let gres = cluster.ctl("export gres").expect(0, "").stdout;
    for line in [
        "NodeName=hgx-h100-[1-2] AutoDetect=off Name=gpu Type=nvidia_h100_80gb_hbm3 File=/dev/nvidia0 Cores=0-51 Links=-1,18,18,18,18,18,18,18 Flags=nvidia_gpu_env",
        "NodeName=dgx1-v100-1 Name=gpu Type=tesla_v100_sxm2_32gb File=/dev/nvidia5 Cores=0-11 Links=1,-1,2,1,0,2,0,0 Flags=nvidia_gpu_env",
        "NodeName=mi300x-1 Name=gpu Type=amd_instinct_mi300x File=/dev/dri/renderD184 Cores=56-111 Links=1,1,1,1,1,1,1,-1 Flags=amd_gpu_env",
    ] {
        assert!(gres.lines().any(|written| written == line), "{gres}");
    }
    assert_eq!(gres.lines().count(), 1 + 3 * 8);
}

/// Two racks, the second of four nodes, and a node that is in no rack and no group.
struct Site {
    fleet: Fleet,
    groups: Edited,
}

impl Site {
    fn start() -> Self {
        Self {
            fleet: Fleet::start("gb200-nvl72=22,hgx-h100=1"),
            groups: Edited::from_text(
                "SwitchName=b Nodes=gb200-nvl72-[19-22]
                 SwitchName=a Nodes=gb200-nvl72-[1-18]
                 SwitchName=spine Switches=a,b",
            ),
        }
    }

    fn export(&self, format: &str) -> String {
        let command = format!("export {format} --groups {}", self.groups);
        self.fleet.ctl(&command).expect(0, "").stdout
    }
}

#[track_caller]
fn assert_contains(text: &str, piece: &str) {
    assert!(text.contains(piece), "{text}");
}

#[test]
fn exports_are_the_same_whatever_the_order_of_nodes() {
    let site = Site::start();
    let formats = ["gres", "topology-conf", "topology-yaml", "labels"];
    let first = formats.map(|format| site.export(format));

    let path = site.fleet.path("nodes.txt");
    let listed = fs::read_to_string(&path).unwrap();
    let reversed: Vec<&str> = listed.lines().rev().collect();
    fs::write(path, reversed.join("\n")).unwrap();
    assert_eq!(formats.map(|format| site.export(format)), first);
}

#[test]
fn slurm_gets_a_tree_of_the_groups_and_a_block_for_each_domain() {
    let site = Site::start();
    let conf = site.export("topology-conf");
    let additions = concat!(
        "SwitchName=gputopo-ungrouped Nodes=hgx-h100-1\n",
        "SwitchName=spine Switches=a,b\n",
        "SwitchName=gputopo-root Switches=gputopo-ungrouped,spine\n",
    );
    assert!(conf.ends_with(additions), "{conf}");
    assert_contains(
        &site.export("topology-yaml"),
        "- topology: fabric\n  cluster_default: true\n  block:\n    block_sizes: [4]\n",
    );
    site.fleet
        .ctl("export topology-conf --block-nodes 18")
        .expect(0, ".32766 Nodes=gb200-nvl72-[1-18]\n")
        .expect(0, "BlockSizes=18\n");
}

#[test]
fn kubernetes_gets_a_level_for_the_groups_and_one_for_the_domains() {
    let site = Site::start();
    let labels = site.export("labels");
    assert_contains(&labels, r#"gputopo.io/fabric-domain: "node-hgx-h100-1""#);
    assert_contains(&labels, r#"gputopo.io/group-level-0: "b""#);
    let levels = concat!(
        "    - nodeLabel: gputopo.io/group-level-0\n",
        "    - nodeLabel: gputopo.io/fabric-domain\n",
        "    - nodeLabel: kubernetes.io/hostname\n",
    );
    assert_contains(&site.export("kueue"), levels);
}

/// The switches of the topology.conf that is exported for a fleet with these groups.
fn tree(fleet: &Fleet, groups: &str) -> Vec<String> {
    let groups = Edited::from_text(groups);
    let conf = fleet.ctl(&format!("export topology-conf --groups {groups}"));
    let switches = conf.stdout.lines().filter(|line| !line.starts_with('#'));
    switches.map(String::from).collect()
}

#[test]
fn a_switch_with_no_node_below_it_is_left_out_of_the_tree() {
    let groups = concat!(
        "SwitchName=a Nodes=hgx-h100-1\n",
        "SwitchName=spare\n",
        "SwitchName=row Switches=spare\n",
        "SwitchName=top Switches=a,row\n",
    );
    assert_eq!(
        tree(&Fleet::start("hgx-h100=1"), groups),
        ["SwitchName=a Nodes=hgx-h100-1", "SwitchName=top Switches=a"]
    );
}

#[test]
fn an_earlier_export_can_serve_as_the_groups_after_a_node_joins() {
    let earlier = tree(&Fleet::start("hgx-h100=2"), "SwitchName=a Nodes=hgx-h100-1");
    assert_eq!(
        tree(&Fleet::start("hgx-h100=3"), &earlier.join("\n")),
        [
            "SwitchName=a Nodes=hgx-h100-1",
            "SwitchName=gputopo-ungrouped Nodes=hgx-h100-2",
            "SwitchName=gputopo-ungrouped-2 Nodes=hgx-h100-3",
            "SwitchName=gputopo-root Switches=a,gputopo-ungrouped",
            "SwitchName=gputopo-root-2 Switches=gputopo-root,gputopo-ungrouped-2",
        ]
    );
}

#[tokio::test]
async fn a_caller_can_tell_that_a_topology_needs_groups() {
    let fleet = Fleet::start("hgx-h100=1");
    let cluster = patient_client().fetch(fleet.targets()).await;
    let error = export::render(&cluster, Format::TopologyConf, &Options::default()).unwrap_err();
    assert_eq!(error, ExportError::Impossible(Obstacle::NoTopology));
    fleet.ctl("export topology-yaml").expect(2, "give --groups");
}

#[tokio::test]
async fn a_format_refuses_only_the_gaps_that_would_make_it_wrong() {
    for (fault, is_gres_refused) in [("fabric-stuck", false), ("gpu-lost", true)] {
        let fleet = Fleet::start(&format!("gb200-nvl72=2 --fault gb200-nvl72-2:{fault}"));
        let cluster = patient_client().fetch(fleet.targets()).await;
        let refusals = [Format::Gres, Format::Labels, Format::Kueue].map(|format| {
            let outcome = export::render(&cluster, format, &Options::default());
            matches!(outcome, Err(ExportError::Partial(_)))
        });
        assert_eq!(refusals, [is_gres_refused, true, false], "{fault}");
    }
}

#[test]
fn a_partial_view_writes_nothing_unless_told_to() {
    let faults = "gb200-nvl72-2:gpu-lost,gb200-nvl72-4:fabric-stuck";
    let fleet = Fleet::start(&format!("gb200-nvl72=5 --fault {faults}"));
    let refusal = fleet.ctl_without("gb200-nvl72-5", "export topology-conf");
    let refusal = refusal.expect(3, "the view is partial");
    assert_eq!(refusal.stdout, "");
    for cause in [
        "-2 (a GPU is lost",
        "-4 (the fabric is not up",
        "-5 (no current answer",
    ] {
        assert!(refusal.stderr.contains(cause), "{cause}");
    }
    fleet
        .ctl_without("gb200-nvl72-5", "export topology-conf --allow-partial")
        .expect(0, "Nodes=gb200-nvl72-[1,3]\n");
}

#[test]
fn an_export_of_no_nodes_leaves_the_file_alone() {
    let broken = Fleet::start("hgx-h100=1 --fault hgx-h100-1:gpu-lost");
    let without_gpus = Agent::start(Machine::default(), "");
    let file = Edited::from_text("good");
    for format in ["gres", "labels", "topology-conf", "topology-yaml"] {
        let command = format!("export {format} {file} --allow-partial");
        broken.ctl(&command).expect(3, "no node with a GPU is left");
        without_gpus.ctl(&command).expect(2, "no node has a GPU");
    }
    assert_eq!(fs::read_to_string(file.to_string()).unwrap(), "good");
}

fn has_features(path: &Path, lines: &str) -> bool {
    fs::read_to_string(path)
        .is_ok_and(|file| file.starts_with("# +expiry-time=") && file.contains(lines))
}

#[test]
fn the_agent_keeps_a_feature_file_current() {
    let machine = Machine::nvidia(&h100s(2));
    let path = machine.path("features");
    let agent = Agent::start(machine, &format!("--feature-file {}", path.display()));
    eventually("the labels are written", || {
        has_features(
            &path,
            "count=2\ngputopo.io/fabric-domain=node-n\ngputopo.io/health=ok\ngputopo.io/interconnect=nvswitch\n",
        )
    });
    agent
        .machine
        .set(&serde_json::json!({ "gpus": [{ "fabric": [3, 0, 17, 9, 0, 0] }, { "lost": true }] }));
    eventually("the labels follow", || {
        has_features(
            &path,
            "count=1\ngputopo.io/fabric-domain=11111111-1111-1111-1111-111111111111.9\n",
        )
    });
}
