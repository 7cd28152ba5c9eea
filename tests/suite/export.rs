//! Configuration for Slurm and Kubernetes.

use gputopo_tests::{Agent, Fleet, Machine, eventually, h100s};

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

#[test]
fn topology_is_stable_whatever_the_order_of_nodes() {
    let fleet = Fleet::start("gb200-nvl72=22,hgx-h100=1");
    let groups = Edited::from_text(
        "SwitchName=b Nodes=gb200-nvl72-[19-22]\nSwitchName=a Nodes=gb200-nvl72-[1-18]\n",
    );
    let all = || {
        ["gres", "topology-conf", "topology-yaml", "labels"].map(|format| {
            fleet
                .ctl(&format!("export {format} --groups {groups}"))
                .expect(0, "")
                .stdout
        })
    };
    let (first, lines) = (
        all(),
        std::fs::read_to_string(fleet.path("nodes.txt")).unwrap(),
    );
    std::fs::write(
        fleet.path("nodes.txt"),
        lines.lines().rev().collect::<Vec<_>>().join("\n"),
    )
    .unwrap();
    assert_eq!(all(), first);
    assert!(first[1].ends_with("SwitchName=gputopo-ungrouped Nodes=hgx-h100-1\nSwitchName=gputopo-root Switches=a,b,gputopo-ungrouped\n"), "{}", first[1]);
    assert!(
        first[2].contains(
            "- topology: fabric\n  cluster_default: true\n  block:\n    block_sizes: [4]\n"
        ),
        "{}",
        first[2]
    );
    assert!(
        first[3].contains("gputopo.io/fabric-domain: \"node-hgx-h100-1\"")
            && first[3].contains("gputopo.io/group-level-0: \"b\"")
    );
    fleet
        .ctl("export topology-conf --block-nodes 18")
        .expect(0, ".32766 Nodes=gb200-nvl72-[1-18]\n")
        .expect(0, "BlockSizes=18\n");
    fleet.ctl(&format!("export kueue --groups {groups}")).expect(0, "group-level-0\n    - nodeLabel: gputopo.io/fabric-domain\n    - nodeLabel: kubernetes.io/hostname\n");
}

#[test]
fn a_switch_with_no_node_below_it_is_left_out_of_the_tree() {
    let groups = Edited::from_text(
        "SwitchName=a Nodes=hgx-h100-1\nSwitchName=spare\nSwitchName=row Switches=spare\nSwitchName=top Switches=a,row\n",
    );
    let tree = Fleet::start("hgx-h100=1").ctl(&format!("export topology-conf --groups {groups}"));
    let lines: Vec<&str> = tree
        .stdout
        .lines()
        .filter(|line| !line.starts_with('#'))
        .collect();
    assert_eq!(
        lines,
        ["SwitchName=a Nodes=hgx-h100-1", "SwitchName=top Switches=a"]
    );
}

#[test]
fn a_partial_view_writes_nothing_unless_told_to() {
    for fault in ["silent", "gpu-lost", "fabric-stuck"] {
        let fleet = Fleet::start(&format!("gb200-nvl72=3 --fault gb200-nvl72-2:{fault}"));
        assert_eq!(
            fleet
                .ctl("export topology-conf --timeout 1s")
                .expect(3, "the view is partial: gb200-nvl72-2")
                .stdout,
            ""
        );
        fleet
            .ctl("export topology-conf --timeout 1s --allow-partial")
            .expect(0, "Nodes=gb200-nvl72-[1,3]\n");
    }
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
    assert_eq!(std::fs::read_to_string(file.to_string()).unwrap(), "good");
}

#[test]
fn the_agent_keeps_a_feature_file_current() {
    let machine = Machine::nvidia(&h100s(2));
    let path = machine.path("features");
    let agent = Agent::start(machine, &format!("--feature-file {}", path.display()));
    let holds = |text: &str| {
        std::fs::read_to_string(&path)
            .is_ok_and(|file| file.starts_with("# +expiry-time=") && file.contains(text))
    };
    eventually("the labels are written", || {
        holds(
            "count=2\ngputopo.io/fabric-domain=node-n\ngputopo.io/health=ok\ngputopo.io/interconnect=nvswitch\n",
        )
    });
    agent
        .machine
        .set(&serde_json::json!({ "gpus": [{ "fabric": [3, 0, 17, 9, 0, 0] }, { "lost": true }] }));
    eventually("the labels follow", || {
        holds("count=1\ngputopo.io/fabric-domain=11111111-1111-1111-1111-111111111111.9\n")
    });
}
