//! A view, indexed so that a request touches a few dozen bytes of each node.

use std::collections::HashMap;
use std::sync::Arc;

use gputopo_proto::v1::{Gap, Severity};

use super::offer::{Kind, Offer};
use super::shape::Shape;
use crate::analysis::assessment::Assessment;
use crate::discovery::groups::Groups;
use crate::view::cluster::Cluster;
use crate::view::entry::Entry;

/// Build one for each view, and ask it any number of times, from any thread.
pub struct Placer {
    pub(super) cluster: Arc<Cluster>,
    pub(super) assessment: Assessment,
    /// By position in the cluster.
    offers: Vec<Arc<Offer>>,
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
    /// Its GPUs that must stay out of jobs that span nodes.
    pub without_network: u64,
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
    /// It hands out only the GPUs that an [`Assessment`] of the view leaves usable.
    pub fn new(cluster: Arc<Cluster>, groups: Groups) -> Self {
        let assessment = Assessment::new(&cluster);
        Self::build(cluster, assessment, groups)
    }

    /// The same for a view that is already assessed, perhaps against a baseline.
    pub fn from_assessment(assessment: Assessment, groups: Groups) -> Self {
        Self::build(Arc::new(assessment.cluster().clone()), assessment, groups)
    }

    fn build(cluster: Arc<Cluster>, assessment: Assessment, groups: Groups) -> Self {
        let offers: Vec<Arc<Offer>> = cluster.entries().iter().map(offer_of).collect();
        let mut placer = Self {
            assessment,
            offers: offers.clone(),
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

        for (position, entry) in cluster.entries().iter().enumerate() {
            let offer = &offers[position];
            let fitness = *placer.assessment.at(position).fitness();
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
                all: entry.data.as_ref().map_or(0, |data| data.all_gpus().bits()),
                is_failing: fitness.worst() == Some(Severity::Fail),
                has_doubtful_indexes: fitness.has_gap(Gap::UnlistedGpu),
                without_network: fitness.without_network().bits(),
            });

            let healthy = fitness.usable().bits();
            let or_degraded = fitness.usable_or_degraded().bits();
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
        for (id, members) in cluster.domain_members() {
            let members: Vec<(usize, u64)> = members
                .iter()
                .map(|member| (member.position, member.gpus.bits()))
                .collect();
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
                    gpus & self.offers[position].shape.on_switches(),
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

    /// The assessment that it places by.
    pub fn assessment(&self) -> &Assessment {
        &self.assessment
    }

    pub fn cluster(&self) -> &Arc<Cluster> {
        &self.cluster
    }

    pub(super) fn offer(&self, position: usize) -> &Offer {
        &self.offers[position]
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

fn offer_of(entry: &Entry) -> Arc<Offer> {
    match &entry.data {
        Some(data) => data.derived(Offer::of),
        None => Arc::default(),
    }
}
