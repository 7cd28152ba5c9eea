//! A view, indexed so that a request reads only a few dozen bytes of each node.

mod index;
mod layout;

use std::fmt;
use std::sync::Arc;

use string_interner::Symbol;

pub(super) use index::{KindOnNode, NodeFacts, SharedShape};

use super::grades::Grades;
use super::ids::{DomainId, GroupId, NodeId};
use super::offer::Offer;
use super::selection::NodeShare;
use super::shape::Shape;
use crate::analysis::assessment::{AssessedNode, Assessment};
use crate::discovery::groups::{Group, Groups};
use crate::view::cluster::Cluster;
use crate::view::entry::Entry;
use index::Index;

/// Places jobs on one view of a cluster.
///
/// Build one for each view, and ask it any number of times, from any thread. It remembers nothing
/// between requests, so each of them must say what is busy. When [`Cluster::has_same_nodes`] says
/// that a newer view differs, build a new one.
///
/// ```
/// use gputopo_client::place::Placer;
/// use gputopo_client::proto::PlaceRequest;
/// use gputopo_client::{Cluster, Groups, import};
///
/// let matrix = "\tGPU0\tGPU1\tCPU Affinity\nGPU0\t X \tNV4\t0-7\nGPU1\tNV4\t X \t0-7\n";
/// let cluster = Cluster::new(import::parse("node-1", matrix)?);
/// let placer = Placer::new(cluster.into(), Groups::default());
///
/// let placement = placer.place(&PlaceRequest { gpus: 2, ..PlaceRequest::default() })?;
/// assert_eq!(placement.nodes[0].name, "node-1");
/// assert_eq!(placement.bottleneck.unwrap().links, Some(4));
///
/// assert!(placer.place(&PlaceRequest { gpus: 3, ..PlaceRequest::default() }).is_err());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Placer {
    cluster: Arc<Cluster>,
    assessment: Assessment,
    groups: Groups,
    pub(super) index: Index,
}

impl Placer {
    /// Makes a placer that hands out the GPUs which [`Assessment::with_groups`] finds usable in the view.
    ///
    /// It keeps a job that spans nodes within as few of `groups` as it can. If the site's switches
    /// are not known, pass `Groups::default()`.
    pub fn new(cluster: Arc<Cluster>, groups: Groups) -> Self {
        let assessment = Assessment::with_groups(&cluster, &groups);
        Self::build(cluster, assessment, groups)
    }

    /// Makes a placer for a view that is already assessed, perhaps against a baseline.
    pub fn from_assessment(assessment: Assessment, groups: Groups) -> Self {
        let cluster = Arc::new(assessment.cluster().clone());
        Self::build(cluster, assessment, groups)
    }

    fn build(cluster: Arc<Cluster>, assessment: Assessment, groups: Groups) -> Self {
        Self {
            index: Index::new(&assessment, &groups),
            cluster,
            assessment,
            groups,
        }
    }

    /// Gives the assessment that says which GPUs it may hand out.
    pub fn assessment(&self) -> &Assessment {
        &self.assessment
    }

    /// Gives the view that it places jobs on.
    pub fn cluster(&self) -> &Arc<Cluster> {
        &self.cluster
    }

    pub(super) fn node_count(&self) -> usize {
        self.index.nodes.len()
    }

    pub(super) fn facts(&self, node: NodeId) -> &NodeFacts {
        &self.index.nodes[node.position()]
    }

    pub(super) fn offer(&self, node: NodeId) -> &Offer {
        &self.index.offers[node.position()]
    }

    pub(super) fn shape(&self, node: NodeId) -> &Shape {
        &self.index.shapes[self.facts(node).shape.position()].shape
    }

    pub(super) fn assessed(&self, node: NodeId) -> AssessedNode<'_> {
        self.assessment.at(node.position())
    }

    pub(super) fn entry(&self, node: NodeId) -> &Entry {
        &self.cluster.entries()[node.position()]
    }

    pub(super) fn name(&self, node: NodeId) -> &str {
        self.entry(node).name()
    }

    pub(super) fn grades(&self, node: NodeId) -> &Grades {
        &self.index.grades[self.facts(node).grades.position()]
    }

    pub(super) fn domain_id(&self, domain: DomainId) -> &str {
        &self.index.domain_ids[domain.position()]
    }

    pub(super) fn group(&self, group: GroupId) -> &Group {
        &self.groups.all[group.position()]
    }

    /// The domain that holds all the GPUs of a share, if one does.
    pub(super) fn domain_of(&self, share: NodeShare) -> Option<DomainId> {
        if self.grades(share.node).in_domain.contains_all(share.gpus) {
            self.facts(share.node).domain
        } else {
            None
        }
    }

    /// An agent that is in the view under two names is found under its first, where its GPUs count.
    pub(super) fn node_named(&self, name: &str) -> Option<NodeId> {
        let position = self.index.names.get(name)?.to_usize();
        Some(NodeId::at(self.cluster.counted_position(position)))
    }

    pub(super) fn sort_by_rank(&self, shares: &mut [NodeShare]) {
        shares.sort_by_cached_key(|share| self.facts(share.node).place.rank);
    }

    /// The number of levels that the site's groups have.
    pub(super) fn group_levels(&self) -> usize {
        self.groups.level_count()
    }

    /// The highest group in a lineage that is not above `level`.
    pub(super) fn highest_up_to(&self, group: Option<GroupId>, level: usize) -> Option<GroupId> {
        let position = group.map(GroupId::position);
        self.groups.highest_up_to(position, level).map(GroupId::at)
    }
}

impl fmt::Debug for Placer {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_struct("Placer")
            .field("nodes", &self.index.nodes.len())
            .field("domains", &self.index.domain_ids.len())
            .field("groups", &self.groups.all.len())
            .finish_non_exhaustive()
    }
}
