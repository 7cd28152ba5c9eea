//! The rules on small nodes that are built by hand, at the edges of what each calls a fault.

use gputopo_proto::v1::*;

use crate::health::{Circumstances, Code, Fitness, Verdict};
use crate::text::word;
use crate::topology::node::complete;

const LINKS: u32 = 18;

fn h100(number: u32) -> Device {
    let links = (0..LINKS).map(|index| Link {
        index,
        kind: LinkKind::Nvlink.into(),
        state: LinkState::Up.into(),
        far_end: FarEnd::Switch.into(),
        ..Link::default()
    });
    Device {
        uuid: format!("GPU-{number}"),
        serial: format!("serial-{number}"),
        module_id: Some(number + 1),
        pci_address: format!("0000:{number:02x}:00.0"),
        model: "NVIDIA H100 80GB HBM3".into(),
        status: DeviceStatus::Ok.into(),
        links: links.collect(),
        pcie: Some(path(number)),
        numa_affinity: "0".into(),
        ..Device::default()
    }
}

/// The GPU and the NIC with one number share a switch.
fn path(number: u32) -> PciePath {
    PciePath {
        root_complex: format!("0000:{number:02x}"),
        switches: vec![PcieSwitch {
            pci_address: format!("switch-{number}"),
            acs_redirect: Some(false),
            ..PcieSwitch::default()
        }],
        link: Some(PcieLink {
            generation: Some(5),
            max_generation: Some(5),
            width: Some(16),
            max_width: Some(16),
            ..PcieLink::default()
        }),
    }
}

fn nic(number: u32) -> Nic {
    Nic {
        name: format!("mlx5_{number}"),
        pcie: Some(path(number)),
        numa_node: Some(0),
        ports: vec![NicPort {
            number: 1,
            state: PortState::Active.into(),
            link_layer: "InfiniBand".into(),
            was_active: true,
            ..NicPort::default()
        }],
        ..Nic::default()
    }
}

/// A sound board of so many GPUs, after an edit.
fn board(gpus: u32, edit: impl FnOnce(&mut Node)) -> Node {
    let mut node = Node {
        devices: (0..gpus).map(h100).collect(),
        nics: (0..gpus).map(nic).collect(),
        ..Node::default()
    };
    edit(&mut node);
    complete(&mut node);
    node
}

fn verdict_at(node: &Node, uptime_ms: u64) -> Verdict {
    let circumstances = Circumstances {
        uptime_ms: Some(uptime_ms),
        ..Circumstances::default()
    };
    Verdict::judge(node, circumstances)
}

fn summary(verdict: &Verdict) -> Vec<String> {
    let findings = verdict.findings.iter();
    findings
        .map(|finding| {
            format!(
                "{} {} {:?}",
                word(finding.severity()),
                finding.code,
                finding.gpus
            )
        })
        .collect()
}

fn found(node: &Node) -> Vec<String> {
    summary(&verdict_at(node, 0))
}

fn fitness(node: &Node) -> Fitness {
    Fitness::new(&node.devices, &verdict_at(node, 0).findings)
}

const NOTHING: [&str; 0] = [];

#[test]
fn a_sound_board_has_no_finding_and_no_unchecked_part() {
    let verdict = verdict_at(&board(8, |_| {}), 0);
    assert_eq!(summary(&verdict), NOTHING);
    assert_eq!(verdict.not_checked, []);
}

#[test]
fn a_finding_names_its_gpu_and_its_links() {
    let node = board(8, |node| {
        for link in [0, 4, 5] {
            node.devices[3].links[link].set_state(LinkState::Down);
        }
    });
    let [finding] = &verdict_at(&node, 0).findings[..] else {
        panic!("{:?}", found(&node));
    };
    assert_eq!(
        finding.message,
        "links 0,4-5 are down, leaving 15 of 18 links up; 7 other GPUs have 18"
    );
    assert_eq!(finding.subject.as_ref().unwrap().links, [0, 4, 5]);
    let identity = GpuIdentity {
        index: 3,
        uuid: "GPU-3".into(),
        pci_address: "0000:03:00.0".into(),
        serial: "serial-3".into(),
        module_id: Some(4),
    };
    assert_eq!(finding.gpu_identities, [identity]);
    assert_eq!(fitness(&node).usable().to_string(), "0-2,4-7");
    assert_eq!(fitness(&node).usable_or_degraded().to_string(), "0-7");
}

fn never_train_links(node: &mut Node) {
    for link in node.devices.iter_mut().flat_map(|gpu| &mut gpu.links) {
        link.set_state(LinkState::Down);
        link.set_far_end(FarEnd::Unspecified);
    }
}

#[test]
fn links_that_were_never_up_fail_only_a_whole_board() {
    assert_eq!(found(&board(1, never_train_links)), NOTHING);
    assert_eq!(
        found(&board(2, never_train_links)),
        ["warn nvlink-down [0, 1]"]
    );
    assert_eq!(
        found(&board(8, never_train_links)),
        ["fail nvlink-down [0, 1, 2, 3, 4, 5, 6, 7]"]
    );
}

#[test]
fn a_missing_gpu_fails_the_node_and_leaves_the_others_usable() {
    let node = board(7, |_| {});
    assert_eq!(found(&node), ["fail gpu-missing []"]);
    assert_eq!(fitness(&node).usable().len(), 7);
    assert!(fitness(&node).has_gap(Gap::UnlistedGpu));
}

#[test]
fn a_gpu_is_neither_missing_nor_unreadable_while_its_driver_is_still_listing() {
    let node = board(7, |node| {
        node.devices[0].set_status(DeviceStatus::Unreadable)
    });
    let circumstances = Circumstances {
        uptime_ms: Some(0),
        is_stale: true,
        awaits_first_listing: true,
        ..Circumstances::default()
    };
    assert_eq!(
        summary(&Verdict::judge(&node, circumstances)),
        ["unknown stale []"]
    );
}

#[test]
fn a_gpu_that_a_container_was_not_given_has_no_finding_and_is_not_usable() {
    let node = board(2, |node| {
        node.devices[1].set_status(DeviceStatus::Unreadable);
        node.devices[1].problems.push(Problem {
            aspect: Aspect::Device.into(),
            cause: Cause::NoPermission.into(),
            detail: String::new(),
            cuda_error: None,
        });
    });
    assert_eq!(found(&node), NOTHING);
    assert_eq!(fitness(&node).usable().to_string(), "0");
}

#[test]
fn a_hung_gpu_is_blamed_before_a_source_that_failed_earlier() {
    let node = board(2, |node| {
        node.devices[1].set_status(DeviceStatus::Stale);
        node.sources.push(Source {
            name: "cuda".into(),
            state: SourceState::Failed.into(),
            detail: "cuInit failed".into(),
        });
    });
    assert_eq!(
        verdict_at(&node, 0).findings[0].message,
        "gpu1: the GPU is stale"
    );
    assert!(fitness(&node).usable().is_empty());
}

fn with_error(kind: ErrorKind, count: u64, xid: Option<u32>) -> Vec<String> {
    found(&board(2, |node| {
        node.devices[1].recent_errors.push(RecentError {
            kind: kind.into(),
            count,
            link: None,
            xid,
        });
    }))
}

#[test]
fn routine_errors_warn_from_a_hundred_on_and_grave_ones_count_from_the_first() {
    assert_eq!(with_error(ErrorKind::EccCorrected, 99, None), NOTHING);
    assert_eq!(
        with_error(ErrorKind::EccCorrected, 100, None),
        ["warn ecc-errors [1]"]
    );
    assert_eq!(with_error(ErrorKind::LinkReplay, 99, None), NOTHING);
    assert_eq!(
        with_error(ErrorKind::LinkReplay, 100, None),
        ["warn link-errors [1]"]
    );
    assert_eq!(
        with_error(ErrorKind::LinkRecovery, 1, None),
        ["warn link-errors [1]"]
    );
    assert_eq!(
        with_error(ErrorKind::EccUncorrected, 1, None),
        ["fail ecc-errors [1]"]
    );
}

#[test]
fn an_xid_is_judged_by_its_usual_cause() {
    assert_eq!(with_error(ErrorKind::Xid, 50, Some(31)), NOTHING);
    assert_eq!(with_error(ErrorKind::Xid, 1, Some(94)), ["warn xid [1]"]);
    assert_eq!(with_error(ErrorKind::Xid, 1, Some(95)), ["fail xid [1]"]);
}

#[test]
fn a_recovery_that_this_release_does_not_know_rules_its_gpu_out() {
    let node = board(2, |node| node.devices[0].recovery = Some(99));
    assert_eq!(found(&node), ["unknown needs-recovery [0]"]);
    assert_eq!(fitness(&node).usable().to_string(), "1");
}

#[test]
fn a_dead_port_keeps_its_own_gpu_out_of_jobs_that_span_nodes_and_of_no_others() {
    let node = board(4, |node| node.nics[2].ports[0].set_state(PortState::Down));
    assert_eq!(found(&node), ["fail nic-down [2]"]);
    assert_eq!(fitness(&node).usable().to_string(), "0-3");
    assert_eq!(fitness(&node).usable_across_nodes().to_string(), "0-1,3");
}

#[test]
fn a_port_that_was_never_active_warns_only_where_most_are() {
    for (spares, expected) in [(1, 1), (2, 0)] {
        let node = board(4, |node| {
            for nic in &mut node.nics[..spares] {
                nic.ports[0].set_state(PortState::Down);
                nic.ports[0].was_active = false;
            }
        });
        assert_eq!(found(&node), vec!["warn nic-down []"; expected]);
        assert_eq!(fitness(&node).usable_across_nodes().len(), 4);
    }
}

#[test]
fn a_fabric_is_stuck_after_two_minutes_and_its_gpus_wait_from_the_start() {
    let node = board(2, |node| {
        for gpu in &mut node.devices {
            gpu.fabric = Some(Fabric {
                nvlink: Some(NvlinkFabric {
                    state: RegistrationState::InProgress.into(),
                    ..NvlinkFabric::default()
                }),
                state_since_uptime_ms: Some(1000),
                ..Fabric::default()
            });
        }
    });
    let starting = verdict_at(&node, 120_999);
    assert_eq!(summary(&starting), ["warn fabric-starting [0, 1]"]);
    assert!(starting.changes_with_time);
    assert!(fitness(&node).usable().is_empty());

    let stuck = verdict_at(&node, 121_000);
    assert_eq!(summary(&stuck), ["fail fabric-stuck [0, 1]"]);
    assert_eq!(stuck.findings, verdict_at(&node, 9_000_000).findings);

    let mut restless = node.clone();
    restless.devices[1]
        .fabric
        .as_mut()
        .unwrap()
        .state_since_uptime_ms = Some(120_000);
    assert_eq!(
        summary(&verdict_at(&restless, 121_000)),
        ["fail fabric-stuck [0]", "warn fabric-starting [1]"]
    );
}

#[test]
fn narrow_lanes_warn_unless_the_gpu_may_be_resting() {
    for (generation, expected) in [(5, vec!["warn pcie-width [0]"]), (1, vec![])] {
        let node = board(2, |node| {
            let link = node.devices[0]
                .pcie
                .as_mut()
                .unwrap()
                .link
                .as_mut()
                .unwrap();
            link.width = Some(8);
            link.generation = Some(generation);
        });
        assert_eq!(found(&node), expected);
        assert_eq!(fitness(&node).usable().len(), 2);
    }
}

#[test]
fn a_newer_agents_finding_is_believed_and_what_is_unknown_in_it_counts_against_the_gpu() {
    let node = board(2, |node| {
        node.findings.push(Finding {
            code: "from-the-future".into(),
            severity: 99,
            effect: 99,
            gpus: vec![1],
            ..Finding::default()
        });
    });
    let verdict = Verdict::of_stored(&node, Circumstances::default());
    assert_eq!(summary(&verdict), ["unknown from-the-future [1]"]);
    assert_eq!(Code::of(&verdict.findings[0]), None);
    assert_eq!(
        Fitness::new(&node.devices, &verdict.findings)
            .usable()
            .to_string(),
        "0"
    );
}

#[test]
fn a_live_agent_that_found_nothing_is_believed_and_an_edited_file_is_not() {
    let mut node = board(7, |_| {});
    let circumstances = Circumstances::default();
    assert_eq!(Verdict::of_live(&node, circumstances).findings.len(), 1);
    node.judged = true;
    assert_eq!(Verdict::of_live(&node, circumstances).findings.len(), 0);
    assert_eq!(Verdict::of_stored(&node, circumstances).findings.len(), 1);
}

#[test]
fn each_code_parses_back_from_its_name() {
    for code in Code::ALL {
        assert_eq!(code.to_string().parse(), Ok(*code));
    }
    assert!("nvlink_down".parse::<Code>().is_err());
}
