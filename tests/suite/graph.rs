//! Which part of a picture is marked for a finding.

use gputopo_tests::Fleet;

use crate::Edited;

/// The statements of a picture that draw something in red.
fn red(picture: &str) -> Vec<&str> {
    let statements = picture.lines().map(str::trim);
    statements
        .filter(|statement| statement.contains("color=red"))
        .collect()
}

fn picture_with(preset: &str, fault: &str) -> String {
    let fleet = Fleet::start(&format!("{preset}=1 --fault {preset}-1:{fault}"));
    fleet.ctl("graph").expect(0, "").stdout
}

#[track_caller]
fn assert_only_red(picture: &str, expected: &[&str]) {
    let red = red(picture);
    assert_eq!(red.len(), expected.len(), "{red:#?}");
    for (statement, piece) in red.iter().zip(expected) {
        assert!(statement.contains(piece), "{statement}");
    }
}

#[test]
fn a_dead_port_marks_its_nic_and_not_the_gpus_that_it_serves() {
    let picture = picture_with("hgx-h100", "nic-down:2");
    assert_only_red(&picture, &[r#""NIC mlx5_2" [label="mlx5_2\nnic-down""#]);
    assert_eq!(picture.matches("nic-down").count(), 1);
}

#[test]
fn a_narrow_gpu_marks_its_own_link() {
    let picture = picture_with("hgx-h100", "pcie-width:2");
    assert_only_red(&picture, &[r#" -- "GPU 2" [label="x8 of 16""#]);
}

#[test]
fn a_narrow_switch_marks_its_uplink_once_for_all_devices_below() {
    let mut switch = String::new();
    let node = Edited::new("hgx-h100=1", |nodes| {
        let path = nodes[0].devices[0].pcie.as_mut().unwrap();
        path.switches[0].uplink.as_mut().unwrap().width = Some(4);
        switch.clone_from(&path.switches[0].pci_address);
    });
    let picture = node.ctl("graph").expect(0, "pcie-width").stdout;
    let edge = format!(r#" -- "{switch}" "#);
    assert_only_red(&picture, &[&format!(r#"{edge}[label="x4 of 16""#)]);
    assert_eq!(picture.matches(&edge).count(), 1);
}

#[test]
fn a_nics_narrow_link_marks_the_nic_alone() {
    let node = Edited::new("hgx-h100=1", |nodes| {
        let link = nodes[0].nics[0]
            .pcie
            .as_mut()
            .unwrap()
            .link
            .insert(Default::default());
        link.width = Some(8);
        link.max_width = Some(16);
    });
    node.ctl("check").expect(0, "nic-slow");
    let picture = node.ctl("graph").expect(0, "NIC").stdout;
    assert_only_red(&picture, &[]);
    let warned: Vec<&str> = picture
        .lines()
        .filter(|line| line.contains("darkorange"))
        .collect();
    assert!(
        matches!(warned[..], [only] if only.contains("mlx5_0")),
        "{warned:?}"
    );
}

#[test]
fn a_link_between_gpus_is_marked_only_by_a_finding_of_its_own() {
    let broken_link = picture_with("dgx1-v100", "nvlink-down:4");
    let knots = red(&broken_link).into_iter();
    assert_eq!(knots.filter(|line| line.contains("ellipse")).count(), 1);

    let lost_gpu = picture_with("dgx1-v100", "gpu-lost:4");
    assert_only_red(&lost_gpu, &[r#""GPU 4" [label="#]);
}
