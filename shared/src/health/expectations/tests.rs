use gputopo_proto::v1::{Device, DeviceStatus};

use super::*;
use crate::text::word;

fn node(gpus: u32) -> Node {
    let devices = (0..gpus).map(|index| Device {
        index,
        model: "Chip 1".into(),
        status: DeviceStatus::Ok.into(),
        driver_version: "580.95.05".into(),
        ..Device::default()
    });
    Node {
        devices: devices.collect(),
        ..Node::default()
    }
}

fn findings(text: &str, name: &str, node: &Node) -> Vec<String> {
    let expected = text.parse::<Expectations>().unwrap().of(name, node);
    let mut verdict = Verdict::default();
    // The agent and the client may both have the file.
    for _ in 0..2 {
        expected.apply(node, Circumstances::default(), &mut verdict);
    }
    let all = verdict.findings.iter();
    all.map(|finding| {
        format!(
            "{} {}: {}",
            word(finding.severity()),
            word(finding.effect()),
            finding.message
        )
    })
    .collect()
}

#[test]
fn a_nodes_own_table_counts_for_more_than_its_models() {
    let text = "[model.'chip 1']\ngpus = 4\n[node.small]\ngpus = 2";
    assert_eq!(
        findings(text, "n", &node(2)),
        ["fail advisory: 2 GPUs; expected 4"]
    );
    assert_eq!(
        findings(text, "n", &node(0)),
        ["fail advisory: 0 GPUs; expected 4"]
    );
    assert!(findings(text, "small.example", &node(2)).is_empty());
}

#[test]
fn a_model_that_the_file_lacks_does_not_pass_unseen() {
    assert_eq!(
        findings("[model.'Chip 2']\ngpus = 4", "n", &node(2)),
        ["warn advisory: the expectations have no table for Chip 1"]
    );
}

#[test]
fn a_version_matches_whole_or_up_to_a_dot() {
    for (version, count) in [("580.95.05", 0), ("580", 0), ("58", 1), ("580.9", 1)] {
        let text = format!("model.'Chip 1'.driver = '{version}'");
        assert_eq!(findings(&text, "n", &node(2)).len(), count, "{version}");
    }
}

#[test]
fn a_weight_changes_the_severity_and_what_is_ruled_out() {
    let text = "findings.unexpected = 'fail'\nmodel.'Chip 1'.driver = '570'\nnode.b.findings.unexpected = 'ignore'";
    assert_eq!(
        findings(text, "a", &node(1)),
        ["fail no-jobs: driver 580.95.05; expected 570"]
    );
    assert!(findings(text, "b", &node(1)).is_empty());
}

#[test]
fn a_mistake_is_an_error_with_its_line() {
    for (text, expected) in [
        ("[model.a]\n\ngpu = 8", "line 3: unknown field `gpu`"),
        ("[model.a]\ngpus = -1", "line 2: invalid value"),
        ("[findings]\nxids = 'warn'", "line 2: `xids` is no code"),
        ("\n[findings]\nxid = 'off'", "line 3: unknown variant `off`"),
        ("[model.a]\ngpus = 1\r\ngpus = 2", "line 3: duplicate key"),
        ("gpus = 8", "line 1: unknown field `gpus`"),
    ] {
        let error = text.parse::<Expectations>().unwrap_err().to_string();
        assert!(error.starts_with(expected), "{error}");
    }
}

#[test]
fn what_is_learnt_from_a_node_reads_back_and_passes_it() {
    let mut learnt = Expectations::default();
    learnt.learn_from(&node(4), Some(18));
    let text = learnt.to_toml();
    assert_eq!(text.parse(), Ok(learnt));
    assert!(findings(&text, "n", &node(4)).is_empty());
    assert_eq!(findings(&text, "n", &node(3)).len(), 1);
}
