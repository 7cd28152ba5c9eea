//! A view, indexed so that a request touches a few dozen bytes of each node.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use gputopo_proto::v1::{Finding, NodeState, Severity};

use super::offer::{Kind, Offer};
use super::shape::Shape;
use crate::analysis::check::{self, Code};
use crate::analysis::domains;
use crate::discovery::groups::Groups;
use crate::view::cluster::Cluster;

/// Build one for each view, and ask it any number of times, from any thread.
pub struct Placer {
    pub(super) cluster: Arc<Cluster>,
    pub(super) groups: Groups,
    /// By position in the cluster.
    pub(super) nodes: Vec<NodeFacts>,
    /// Each shape, and how many nodes have it.
    pub(super) shapes: Vec<(Arc<Shape>, usize)>,
    pub(super) kinds: Vec<Kind>,
    /// In the cluster's order.
    pub(super) holdings: Vec<Holding>,
    pub(super) domains: Vec<DomainFacts>,
}

pub(super) struct NodeFacts {
    pub shape: u32,
    pub domain: Option<u32>,
    pub group: Option<u32>,
    /// Its GPUs that are in that domain, with a link to the switches.
    pub in_domain: u64,
    pub all: u64,
    /// True when a GPU is missing that we never saw, so that indexes may have shifted.
    pub has_doubtful_indexes: bool,
    /// True when it has a `fail` finding, and so is likely to be drained.
    pub is_failing: bool,
}

/// One node's GPUs of one kind, as bits.
pub(super) struct Holding {
    pub node: u32,
    pub kind: u32,
    pub healthy: u64,
    /// With those whose only fault is their links.
    pub healthy_or_degraded: u64,
    pub whole: u64,
    pub partitioned: u64,
    pub near_a_nic: u64,
}

pub(super) struct DomainFacts {
    pub id: String,
    /// The lowest group that holds all its nodes.
    pub group: Option<usize>,
}

impl Placer {
    /// GPUs that are stale, or that have a `fail` or `unknown` finding, are never handed out.
    pub fn new(cluster: Arc<Cluster>, groups: Groups) -> Self {
        let report = check::run(&cluster, &check::Options::default());
        let findings = report.by_position(&cluster);
        let mut placer = Self {
            cluster: cluster.clone(),
            groups,
            nodes: Vec::new(),
            shapes: Vec::new(),
            kinds: Vec::new(),
            holdings: Vec::new(),
            domains: Vec::new(),
        };
        let (mut shape_ids, mut kind_ids) =
            (HashMap::<u64, usize>::new(), HashMap::<&Kind, u32>::new());
        let link_faults = [
            Code::NvlinkDown,
            Code::XgmiDown,
            Code::LinksMissing,
            Code::LinkAsymmetric,
        ]
        .map(Code::name);
        let gpu_missing = Code::GpuMissing.name();

        for (position, entry) in cluster.entries().iter().enumerate() {
            let offer = offer_of(&cluster, position);
            let known = shape_ids
                .get(&offer.shape_hash)
                .copied()
                .filter(|id| placer.shapes[*id].0 == offer.shape);
            let shape = known.unwrap_or_else(|| {
                shape_ids.insert(offer.shape_hash, placer.shapes.len());
                placer.shapes.push((offer.shape.clone(), 0));
                placer.shapes.len() - 1
            });
            placer.shapes[shape].1 += 1;
            placer.nodes.push(NodeFacts {
                shape: shape as u32,
                domain: None,
                group: placer
                    .groups
                    .of_node
                    .get(entry.name())
                    .map(|group| *group as u32),
                in_domain: 0,
                all: entry.data.as_ref().map_or(0, |data| data.all_gpus()),
                is_failing: findings[position]
                    .iter()
                    .any(|finding| finding.severity() == Severity::Fail),
                has_doubtful_indexes: findings[position]
                    .iter()
                    .any(|finding| finding.code == gpu_missing),
            });

            // The GPUs that remain beside a missing one are sound, and go out by UUID.
            let is_fault = |finding: &Finding| finding.code != gpu_missing;
            let present = if entry.state() == NodeState::Fresh {
                // A contested GPU may be busy under its other name.
                offer.described
                    & cluster.counted_gpus(position)
                    & !cluster.contested.get(&position).unwrap_or(&0)
            } else {
                0
            };
            let healthy = present & !check::unusable_gpus(&findings[position], is_fault);
            let or_degraded = present
                & !check::unusable_gpus(&findings[position], |finding| {
                    is_fault(finding) && !link_faults.contains(&finding.code)
                });
            for (kind, gpus) in &offer.kinds {
                let kind = *kind_ids.entry(kind).or_insert_with(|| {
                    placer.kinds.push(kind.clone());
                    placer.kinds.len() as u32 - 1
                });
                let (healthy, healthy_or_degraded) = (healthy & gpus, or_degraded & gpus);
                placer.holdings.push(Holding {
                    node: position as u32,
                    kind,
                    healthy,
                    healthy_or_degraded,
                    whole: offer.whole,
                    partitioned: offer.partitioned,
                    near_a_nic: offer.near_a_nic,
                });
            }
        }
        placer.index_domains(&cluster);
        placer
    }

    /// A node that is split between domains counts in the one that has most of it.
    fn index_domains(&mut self, cluster: &Cluster) {
        for (id, members) in domains::members(cluster) {
            let lineage = |(position, _): &(usize, u64)| {
                self.groups
                    .lineage(self.nodes[*position].group.map(|group| group as usize))
            };
            let holds_all = |group: &usize| {
                members
                    .iter()
                    .all(|member| lineage(member).any(|above| above == *group))
            };
            let group = members
                .first()
                .and_then(|first| lineage(first).find(holds_all));
            for (position, gpus) in members {
                let (node, gpus) = (
                    &mut self.nodes[position],
                    gpus & offer_of(cluster, position).shape.on_switches(),
                );
                if gpus.count_ones() > node.in_domain.count_ones() {
                    (node.domain, node.in_domain) = (Some(self.domains.len() as u32), gpus);
                }
            }
            self.domains.push(DomainFacts {
                id: id.into(),
                group,
            });
        }
    }

    pub fn cluster(&self) -> &Arc<Cluster> {
        &self.cluster
    }

    pub(super) fn offer(&self, position: usize) -> &Offer {
        offer_of(&self.cluster, position)
    }

    pub(super) fn shape(&self, position: usize) -> &Shape {
        &self.shapes[self.nodes[position].shape as usize].0
    }

    pub(super) fn name(&self, position: usize) -> &str {
        self.cluster.entries()[position].name()
    }

    /// The domain that holds some GPUs of a node, all of them.
    pub(super) fn domain_holding(&self, (position, gpus): (usize, u64)) -> Option<usize> {
        let node = &self.nodes[position];
        node.domain
            .filter(|_| gpus & !node.in_domain == 0)
            .map(|domain| domain as usize)
    }

    pub(super) fn common_domain(&self, nodes: &[(usize, u64)]) -> Option<usize> {
        self.domain_holding(*nodes.first()?).filter(|domain| {
            nodes
                .iter()
                .all(|node| self.domain_holding(*node) == Some(*domain))
        })
    }
}

fn offer_of(cluster: &Cluster, position: usize) -> &Offer {
    static NOTHING: LazyLock<Offer> = LazyLock::new(Offer::default);
    cluster.entries()[position]
        .data
        .as_ref()
        .map_or(&NOTHING, |data| {
            data.offer.get_or_init(|| Offer::of(&data.node()))
        })
}
