//! Small clusters for the tests of placement, and the tests of what a caller is told.

mod order;
mod requests;

use gputopo_proto::v1::{
    Agent, ClusterNode, Device, DeviceStatus, Effect, Fabric, FarEnd, Finding, Guarantees, Link,
    LinkState, Nic, NicPort, Node, NodeGpus, NvlinkFabric, Partition, PathClass, PlaceRequest,
    PortState, Refusal, RegistrationState, Severity,
};

use super::{Busy, Choice, Guarantee, PlaceError, Placer, Unmet};
use crate::discovery::groups::Groups;
use crate::input::InputErrorKind;
use crate::view::cluster::Cluster;
use crate::view::entry::Entry;

pub struct TestNode {
    name: String,
    pub devices: Vec<Device>,
    nics: Vec<Nic>,
    findings: Vec<Finding>,
}

impl TestNode {
    /// A sound node whose GPUs have no links.
    pub fn new(name: &str, gpu_count: u32) -> Self {
        let devices = (0..gpu_count).map(|index| Device {
            index,
            status: DeviceStatus::Ok.into(),
            ..Device::default()
        });
        Self {
            name: name.into(),
            devices: devices.collect(),
            nics: Vec::new(),
            findings: Vec::new(),
        }
    }

    /// Gives each GPU a link to the switches of a rack that is one fabric domain.
    pub fn in_rack(mut self, rack: &str) -> Self {
        for gpu in &mut self.devices {
            gpu.links = vec![Link {
                state: LinkState::Up.into(),
                far_end: FarEnd::Switch.into(),
                nominal_bytes_per_second: Some(50),
                ..Link::default()
            }];
            gpu.fabric = Some(Fabric {
                domain_id: format!("{rack}.0"),
                nvlink: Some(NvlinkFabric {
                    state: RegistrationState::Completed.into(),
                    status_code: Some(0),
                    cluster_uuid: rack.into(),
                    clique_id: Some(0),
                    ..NvlinkFabric::default()
                }),
                ..Fabric::default()
            });
        }
        self
    }

    pub fn with_link_rate(mut self, bytes_per_second: u64) -> Self {
        for link in self.devices.iter_mut().flat_map(|gpu| &mut gpu.links) {
            link.nominal_bytes_per_second = Some(bytes_per_second);
        }
        self
    }

    /// Gives each GPU a NIC of its own.
    pub fn with_nics(mut self, link_layer: &str, bytes_per_second: u64) -> Self {
        for own in &self.devices {
            let distances = self.devices.iter().map(|gpu| {
                if gpu.index == own.index {
                    PathClass::Pix
                } else {
                    PathClass::Sys
                }
            });
            self.nics.push(Nic {
                name: format!("mlx5_{}", own.index),
                ports: vec![NicPort {
                    number: 1,
                    state: PortState::Active.into(),
                    link_layer: link_layer.into(),
                    bytes_per_second: Some(bytes_per_second),
                    ..NicPort::default()
                }],
                gpu_distances: distances.map(i32::from).collect(),
                ..Nic::default()
            });
        }
        self
    }

    pub fn with_failure(self, code: &str, effect: Effect, gpu: u32) -> Self {
        self.with_finding(code, Severity::Fail, effect, gpu)
    }

    pub fn with_warning(self, gpu: u32) -> Self {
        self.with_finding("link-errors", Severity::Warn, Effect::Advisory, gpu)
    }

    fn with_finding(mut self, code: &str, severity: Severity, effect: Effect, gpu: u32) -> Self {
        self.findings.push(Finding {
            code: code.into(),
            severity: severity.into(),
            effect: effect.into(),
            gpus: vec![gpu],
            ..Finding::default()
        });
        self
    }

    pub fn with_dead_port(self, gpu: u32) -> Self {
        self.with_failure("nic-down", Effect::NoMultiNodeJobs, gpu)
    }

    pub fn with_model(mut self, model: &str) -> Self {
        for gpu in &mut self.devices {
            gpu.model = model.into();
        }
        self
    }

    pub fn with_partitions(mut self, count: u32) -> Self {
        for gpu in &mut self.devices {
            gpu.partitions.extend((0..count).map(|index| Partition {
                index,
                ..Partition::default()
            }));
        }
        self
    }

    fn into_entry(self) -> Entry {
        let message = ClusterNode {
            name: self.name,
            node: Some(Node {
                agent: Some(Agent::default()),
                devices: self.devices,
                nics: self.nics,
                findings: self.findings,
                ..Node::default()
            }),
            ..ClusterNode::default()
        };
        Entry::from_message(message).unwrap()
    }
}

pub fn placer_of(nodes: impl IntoIterator<Item = TestNode>) -> Placer {
    placer_with_groups(nodes, Groups::default())
}

pub fn placer_with_groups(nodes: impl IntoIterator<Item = TestNode>, groups: Groups) -> Placer {
    let cluster = Cluster::new(nodes.into_iter().map(TestNode::into_entry));
    Placer::new(cluster.into(), groups)
}

pub fn job_of(gpus: u32) -> PlaceRequest {
    PlaceRequest {
        gpus,
        ..PlaceRequest::default()
    }
}

pub fn job_on_nodes(nodes: u32, gpus_per_node: u32) -> PlaceRequest {
    PlaceRequest {
        nodes,
        gpus_per_node,
        ..PlaceRequest::default()
    }
}

pub fn including(gpus: NodeGpus, mut request: PlaceRequest) -> PlaceRequest {
    request.included.push(gpus);
    request
}

pub fn avoiding(gpus: NodeGpus, mut request: PlaceRequest) -> PlaceRequest {
    request.busy.push(gpus);
    request
}

pub fn on(node: &str, indexes: &[u32]) -> NodeGpus {
    NodeGpus {
        node: node.into(),
        indexes: indexes.into(),
        names: Vec::new(),
    }
}

/// Each node of a choice, as `node:gpus`.
pub fn shares(choice: &Choice) -> Vec<String> {
    let nodes = choice.nodes();
    nodes.map(|(node, gpus)| format!("{node}:{gpus}")).collect()
}

#[track_caller]
pub fn chosen(placer: &Placer, request: PlaceRequest) -> Vec<String> {
    shares(&placer.choose(&request, &Busy::default()).unwrap())
}

#[track_caller]
pub fn refusal(placer: &Placer, request: PlaceRequest) -> Refusal {
    match placer.place(&request) {
        Err(PlaceError::Refused(refusal)) => *refusal,
        other => panic!("it was not refused: {other:?}"),
    }
}

#[track_caller]
fn assert_refused(placer: &Placer, request: PlaceRequest, unmet: Unmet, ending: &str) {
    let refusal = refusal(placer, request);
    assert_eq!(Unmet::of(&refusal), Some(unmet), "{}", refusal.message);
    assert!(refusal.message.ends_with(ending), "{}", refusal.message);
}

#[track_caller]
fn error_kind(placer: &Placer, request: PlaceRequest) -> InputErrorKind {
    match placer.place(&request) {
        Err(PlaceError::Invalid(error)) => error.kind(),
        other => panic!("it was not invalid: {other:?}"),
    }
}

pub fn by_name(node: &str, name: &str) -> NodeGpus {
    NodeGpus {
        names: vec![name.into()],
        ..on(node, &[])
    }
}

#[test]
fn a_name_that_the_view_lacks_is_told_from_a_senseless_request() {
    let placer = placer_of([TestNode::new("a", 2)]);
    for unknown in [
        on("b", &[0]),
        on("a", &[2]),
        by_name("a", "0.0"),
        by_name("a", "0000:3b:00.0"),
    ] {
        let kind = error_kind(&placer, including(unknown, job_of(1)));
        assert_eq!(kind, InputErrorKind::UnknownName);
    }
    for senseless in [job_of(0), including(by_name("a", "?"), job_of(1))] {
        assert_eq!(error_kind(&placer, senseless), InputErrorKind::Invalid);
    }
}

#[test]
fn every_reason_for_a_refusal_reads_back_and_an_unknown_one_does_not() {
    let guarantees = Guarantee::ALL.map(Unmet::Guarantee);
    let mut refusal = Refusal::default();
    for unmet in [Unmet::Capacity, Unmet::Included].iter().chain(&guarantees) {
        refusal.unmet = unmet.name().into();
        assert_eq!(Unmet::of(&refusal), Some(*unmet));
    }
    refusal.unmet = "one_planet".into();
    assert_eq!(Unmet::of(&refusal), None);
}

/// GPU 0 of node `a` has no network.
fn pair_with_a_dead_port() -> Placer {
    placer_of([
        TestNode::new("a", 4).with_dead_port(0),
        TestNode::new("b", 4),
    ])
}

#[test]
fn a_gpu_without_a_network_takes_any_job_on_its_own_node() {
    let placer = placer_of([TestNode::new("a", 2).with_dead_port(0).with_partitions(2)]);
    assert_eq!(chosen(&placer, job_of(2)), ["a:0-1"]);
    assert_eq!(chosen(&placer, job_on_nodes(1, 2)), ["a:0-1"]);
    assert_eq!(
        chosen(&placer, including(on("a", &[0]), job_of(1))),
        ["a:0"]
    );
    let all_partitions = PlaceRequest {
        partitions: 4,
        ..PlaceRequest::default()
    };
    assert_eq!(chosen(&placer, all_partitions), ["a:0-1"]);
}

#[test]
fn a_gpu_without_a_network_joins_no_job_that_spans_nodes() {
    let placer = pair_with_a_dead_port();
    assert_eq!(chosen(&placer, job_of(7)), ["a:1-3", "b:0-3"]);
    assert_eq!(chosen(&placer, job_on_nodes(2, 3)), ["a:1-3", "b:0-2"]);
    let degraded_too = PlaceRequest {
        allow_degraded: true,
        ..job_of(7)
    };
    assert_eq!(chosen(&placer, degraded_too), ["a:1-3", "b:0-3"]);
}

#[test]
fn a_gpu_without_a_network_does_not_count_in_its_domain() {
    let placer = placer_of([
        TestNode::new("a", 4).in_rack("r").with_dead_port(0),
        TestNode::new("b", 4).in_rack("r"),
        TestNode::new("c", 4),
    ]);
    assert_eq!(chosen(&placer, job_of(7)), ["a:1-3", "b:0-3"]);
    let in_one_domain = PlaceRequest {
        guarantees: Some(Guarantees {
            one_domain: true,
            ..Guarantees::default()
        }),
        ..job_of(8)
    };
    let unmet = Unmet::Guarantee(Guarantee::OneDomain);
    assert_refused(&placer, in_one_domain, unmet, "has 7 GPUs");
}

#[test]
fn a_refusal_says_what_it_leaves_out_for_want_of_a_network() {
    let placer = pair_with_a_dead_port();
    let reason = "because a GPU without a network cannot join a job that spans nodes";
    let of_gpus = format!("are 7; that leaves out 1 GPU, {reason}");
    assert_refused(&placer, job_of(8), Unmet::Capacity, &of_gpus);
    let of_nodes = format!("are 1; that leaves out 1 node, {reason}");
    assert_refused(&placer, job_on_nodes(2, 4), Unmet::Capacity, &of_nodes);
    assert_refused(&placer, job_on_nodes(3, 3), Unmet::Capacity, "are 2");
}

#[test]
fn a_refusal_counts_a_gpu_without_a_network_where_one_node_is_the_most_on_offer() {
    let placer = placer_of([TestNode::new("a", 4).with_dead_port(0)]);
    assert_refused(&placer, job_of(5), Unmet::Capacity, "are 4");
    assert_refused(&placer, job_on_nodes(2, 4), Unmet::Capacity, "are 1");
}

#[test]
fn an_included_gpu_without_a_network_is_refused_when_the_job_must_span_nodes() {
    let placer = pair_with_a_dead_port();
    let reason = "a gpu0 has the finding nic-down, so it cannot join a job that spans nodes";
    for job in [
        job_of(5),
        job_on_nodes(2, 1),
        avoiding(on("a", &[3]), job_of(4)),
        including(on("b", &[0]), job_of(2)),
    ] {
        let request = including(on("a", &[0]), job);
        assert_refused(&placer, request, Unmet::Included, reason);
    }
}

#[test]
fn a_dead_port_is_not_blamed_for_a_job_that_may_not_span_nodes() {
    let job = avoiding(on("a", &[3]), job_on_nodes(1, 4));
    assert_refused(
        &pair_with_a_dead_port(),
        including(on("a", &[0]), job),
        Unmet::Included,
        "too few others go with them",
    );
}

#[test]
fn only_a_finding_that_keeps_a_gpu_from_the_job_is_blamed() {
    let faulty = TestNode::new("a", 2)
        .with_model("old")
        .with_dead_port(0)
        .with_failure("nvlink-down", Effect::DegradedJobsOnly, 0);
    let placer = placer_of([faulty, TestNode::new("b", 2).with_model("new")]);
    let request = including(on("a", &[0]), job_of(1));
    assert_refused(
        &placer,
        request.clone(),
        Unmet::Included,
        "has the finding nvlink-down",
    );

    let of_another_model = PlaceRequest {
        model: "new".into(),
        allow_degraded: true,
        ..request
    };
    assert_refused(
        &placer,
        of_another_model,
        Unmet::Included,
        "is not of the kind asked for",
    );
}
