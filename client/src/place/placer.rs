//! A view, indexed so that a request reads only a few dozen bytes of each node.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use gputopo_proto::v1::{Gap, Severity};
use gputopo_shared::health::Fitness;
use gputopo_shared::ids::gpu_set::GpuSet;

use super::ids::{DomainId, GroupId, KindId, NodeId, ShapeId};
use super::offer::{Kind, Offer};
use super::selection::NodeShare;
use super::shape::Shape;
use crate::analysis::assessment::{AssessedNode, Assessment};
use crate::discovery::groups::Groups;
use crate::view::cluster::{Cluster, DomainMember};
use crate::view::entry::Entry;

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
    pub(super) groups: Groups,
    /// There is one for each entry of the view, as there is in `nodes`.
    offers: Vec<Arc<Offer>>,
    nodes: Vec<NodeFacts>,
    pub(super) shapes: Vec<SharedShape>,
    pub(super) kinds: Vec<Kind>,
    /// The GPUs that can be used whole, in the view's order.
    pub(super) whole_gpus: Vec<KindOnNode>,
    /// The GPUs that have partitions, in the view's order.
    pub(super) partitioned_gpus: Vec<KindOnNode>,
    pub(super) domains: Vec<DomainFacts>,
    /// The GPUs that must stay out of jobs that span nodes. Few nodes have any.
    pub(super) without_network: Vec<NodeShare>,
}

/// The little about a node that a request may read of every node.
pub struct NodeFacts {
    pub shape: ShapeId,
    pub domain: Option<DomainId>,
    pub group: Option<GroupId>,
    /// Its GPUs that are in `domain` and have a link to the switches.
    pub in_domain: GpuSet,
    gpu_count: u8,
    /// Whether a GPU is missing that was never seen, so that indexes may have shifted.
    pub has_doubtful_indexes: bool,
    /// Whether it has a `fail` finding, and so is likely to be drained.
    pub is_failing: bool,
}

impl NodeFacts {
    pub fn all_gpus(&self) -> GpuSet {
        GpuSet::first(self.gpu_count.into())
    }
}

pub struct SharedShape {
    pub shape: Arc<Shape>,
    pub node_count: usize,
}

/// Some GPUs of one node that are of one kind. It has all that a request asks about them, so that
/// finding the free ones takes one pass through memory.
pub struct KindOnNode {
    pub node: NodeId,
    pub kind: KindId,
    pub usable: GpuSet,
    pub usable_or_degraded: GpuSet,
    pub near_a_nic: GpuSet,
}

impl KindOnNode {
    /// The part of it that is among `gpus`, if any of that part can be handed out.
    fn among(&self, gpus: GpuSet) -> Option<Self> {
        self.usable_or_degraded.overlaps(gpus).then(|| Self {
            usable: self.usable & gpus,
            usable_or_degraded: self.usable_or_degraded & gpus,
            ..*self
        })
    }
}

pub struct DomainFacts {
    pub id: String,
    /// The lowest group that holds all its nodes.
    pub group: Option<GroupId>,
}

impl Placer {
    /// Makes a placer that hands out the GPUs which [`Assessment::new`] finds usable in the view.
    ///
    /// It keeps a job that spans nodes within as few of `groups` as it can. If the site's switches
    /// are not known, pass `Groups::default()`.
    pub fn new(cluster: Arc<Cluster>, groups: Groups) -> Self {
        let assessment = Assessment::new(&cluster);
        Self::build(cluster, assessment, groups)
    }

    /// Makes a placer for a view that is already assessed, perhaps against a baseline.
    pub fn from_assessment(assessment: Assessment, groups: Groups) -> Self {
        let cluster = Arc::new(assessment.cluster().clone());
        Self::build(cluster, assessment, groups)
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
        self.nodes.len()
    }

    pub(super) fn facts(&self, node: NodeId) -> &NodeFacts {
        &self.nodes[node.position()]
    }

    pub(super) fn offer(&self, node: NodeId) -> &Offer {
        &self.offers[node.position()]
    }

    pub(super) fn shape(&self, node: NodeId) -> &Shape {
        &self.shapes[self.facts(node).shape.position()].shape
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

    pub(super) fn domain(&self, domain: DomainId) -> &DomainFacts {
        &self.domains[domain.position()]
    }

    /// The domain that holds all the GPUs of a share, if one does.
    pub(super) fn domain_of(&self, share: NodeShare) -> Option<DomainId> {
        let facts = self.facts(share.node);
        if facts.in_domain.contains_all(share.gpus) {
            facts.domain
        } else {
            None
        }
    }

    /// A group, its parent, and so on upwards.
    pub(super) fn lineage(&self, group: Option<GroupId>) -> impl Iterator<Item = GroupId> {
        let positions = self.groups.lineage(group.map(GroupId::position));
        positions.map(GroupId::at)
    }
}

/// Building the index.
impl Placer {
    fn build(cluster: Arc<Cluster>, assessment: Assessment, groups: Groups) -> Self {
        let offers: Vec<Arc<Offer>> = cluster.entries().iter().map(offer_of).collect();
        let mut placer = Self {
            cluster: cluster.clone(),
            assessment,
            groups,
            offers: Vec::new(),
            nodes: Vec::with_capacity(offers.len()),
            shapes: Vec::new(),
            kinds: Vec::new(),
            whole_gpus: Vec::with_capacity(offers.len()),
            partitioned_gpus: Vec::new(),
            domains: Vec::new(),
            without_network: Vec::new(),
        };
        let mut shape_ids = HashMap::new();
        let mut kind_ids = HashMap::new();
        for (position, offer) in offers.iter().enumerate() {
            let node = NodeId::at(position);
            let fitness = *placer.assessed(node).fitness();
            let shape = placer.add_shape(offer, &mut shape_ids);
            placer.add_node(node, shape, &fitness);
            placer.add_kinds(node, offer, &fitness, &mut kind_ids);
        }
        placer.offers = offers;
        for (id, members) in cluster.domain_members() {
            placer.add_domain(id, &members);
        }
        placer
    }

    fn add_shape(&mut self, offer: &Offer, ids_by_hash: &mut HashMap<u64, ShapeId>) -> ShapeId {
        if let Some(&id) = ids_by_hash.get(&offer.shape_hash)
            && let known = &mut self.shapes[id.position()]
            && known.shape == offer.shape
        {
            known.node_count += 1;
            return id;
        }
        let id = ShapeId::at(self.shapes.len());
        ids_by_hash.insert(offer.shape_hash, id);
        self.shapes.push(SharedShape {
            shape: offer.shape.clone(),
            node_count: 1,
        });
        id
    }

    fn add_node(&mut self, node: NodeId, shape: ShapeId, fitness: &Fitness) {
        let entry = self.entry(node);
        let group = self.groups.of_node.get(entry.name()).copied();
        self.nodes.push(NodeFacts {
            shape,
            domain: None,
            group: group.map(GroupId::at),
            in_domain: GpuSet::NONE,
            gpu_count: entry.gpu_count().unwrap_or(0) as u8,
            has_doubtful_indexes: fitness.has_gap(Gap::UnlistedGpu),
            is_failing: fitness.worst() == Some(Severity::Fail),
        });
        let gpus = fitness.without_network();
        if !gpus.is_empty() {
            self.without_network.push(NodeShare { node, gpus });
        }
    }

    fn add_kinds<'a>(
        &mut self,
        node: NodeId,
        offer: &'a Offer,
        fitness: &Fitness,
        kind_ids: &mut HashMap<&'a Kind, KindId>,
    ) {
        for share in &offer.kinds {
            let kind = *kind_ids.entry(&share.kind).or_insert_with(|| {
                self.kinds.push(share.kind.clone());
                KindId::at(self.kinds.len() - 1)
            });
            let all = KindOnNode {
                node,
                kind,
                usable: share.gpus & fitness.usable(),
                usable_or_degraded: share.gpus & fitness.usable_or_degraded(),
                near_a_nic: offer.near_a_nic,
            };
            self.whole_gpus.extend(all.among(offer.whole));
            self.partitioned_gpus.extend(all.among(offer.partitioned));
        }
    }

    /// A node that is split between domains counts in the one that has most of its GPUs.
    fn add_domain(&mut self, id: &str, members: &[DomainMember]) {
        let domain = DomainId::at(self.domains.len());
        for member in members {
            let gpus = member.gpus & self.shape(NodeId::at(member.position)).on_switches();
            let facts = &mut self.nodes[member.position];
            if gpus.len() > facts.in_domain.len() {
                facts.domain = Some(domain);
                facts.in_domain = gpus;
            }
        }
        self.domains.push(DomainFacts {
            id: id.into(),
            group: self.lowest_group_above(members),
        });
    }

    fn lowest_group_above(&self, members: &[DomainMember]) -> Option<GroupId> {
        self.groups_above(members.first()?).find(|group| {
            let mut lineages = members.iter().map(|member| self.groups_above(member));
            lineages.all(|mut lineage| lineage.any(|above| above == *group))
        })
    }

    fn groups_above(&self, member: &DomainMember) -> impl Iterator<Item = GroupId> {
        self.lineage(self.nodes[member.position].group)
    }
}

impl fmt::Debug for Placer {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_struct("Placer")
            .field("nodes", &self.nodes.len())
            .field("domains", &self.domains.len())
            .field("groups", &self.groups.all.len())
            .finish_non_exhaustive()
    }
}

fn offer_of(entry: &Entry) -> Arc<Offer> {
    match &entry.data {
        Some(data) => data.derived(Offer::of),
        None => Arc::default(),
    }
}
