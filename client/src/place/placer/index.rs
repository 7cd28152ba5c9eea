//! The tables that a request reads in place of the view.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use gputopo_proto::v1::Gap;
use gputopo_shared::health::Fitness;
use gputopo_shared::ids::gpu_set::GpuSet;
use string_interner::StringInterner;
use string_interner::backend::StringBackend;

use super::layout::{Layout, Place, Pool, Site};
use crate::analysis::assessment::Assessment;
use crate::discovery::groups::Groups;
use crate::place::grades::{Condition, Grades};
use crate::place::ids::{DomainId, GradesId, GroupId, KindId, LayerId, NodeId, PoolId, ShapeId};
use crate::place::ladder::Ladder;
use crate::place::offer::{Kind, Offer};
use crate::place::shape::Shape;
use crate::view::entry::Entry;

#[derive(Default)]
pub struct Index {
    /// There is one for each entry of the view, as there is in `nodes`.
    pub offers: Vec<Arc<Offer>>,
    pub nodes: Vec<NodeFacts>,
    /// The nodes' names in one buffer, numbered by position. A busy list looks up every one, and the
    /// view's own copies lie all over the heap.
    pub names: StringInterner<StringBackend>,
    pub shapes: Vec<SharedShape>,
    pub kinds: Vec<Kind>,
    /// How many nodes have whole GPUs of each kind.
    pub nodes_by_kind: Vec<usize>,
    pub grades: Vec<Grades>,
    pub pools: Vec<Pool>,
    pub has_several_islands: bool,
    pub domain_ids: Vec<String>,
    /// The nodes that may be better than they look: they have a finding, or are not fully described.
    pub doubtful: Vec<NodeId>,
    /// The GPUs that can be used whole, in the order of their nodes' ranks.
    pub whole_gpus: Vec<KindOnNode>,
    /// The GPUs that have partitions, in the same order.
    pub partitioned_gpus: Vec<KindOnNode>,
}

/// The little about a node that a request may read of every node.
pub struct NodeFacts {
    pub shape: ShapeId,
    pub grades: GradesId,
    pub place: Place,
    pub domain: Option<DomainId>,
    pub leaf: Option<GroupId>,
    gpu_count: u8,
    /// Whether a GPU is missing that was never seen, so that indexes may have shifted.
    pub has_doubtful_indexes: bool,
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
    pub grades: GradesId,
    pub pool: PoolId,
    pub gpus: GpuSet,
    pub sound: GpuSet,
    pub usable: GpuSet,
    pub usable_or_degraded: GpuSet,
}

impl KindOnNode {
    /// The part of it that is among `wanted`, if there is any.
    fn among(&self, wanted: GpuSet) -> Option<Self> {
        let gpus = self.gpus & wanted;
        (!gpus.is_empty()).then(|| Self {
            gpus,
            sound: self.sound & gpus,
            usable: self.usable & gpus,
            usable_or_degraded: self.usable_or_degraded & gpus,
            ..*self
        })
    }
}

/// A node's part of the domain that it counts in.
#[derive(Clone, Copy, Default)]
struct Membership {
    domain: Option<DomainId>,
    gpus: GpuSet,
}

/// Numbers distinct values in the order in which they come.
struct Numbering<Value>(HashMap<Value, usize>);

impl<Value: Eq + Hash> Numbering<Value> {
    fn new() -> Self {
        Self(HashMap::new())
    }

    fn number_of(&mut self, value: Value) -> usize {
        let next = self.0.len();
        *self.0.entry(value).or_insert(next)
    }

    fn into_values(self) -> Vec<Value> {
        let mut numbered: Vec<(Value, usize)> = self.0.into_iter().collect();
        numbered.sort_unstable_by_key(|(_, number)| *number);
        numbered.into_iter().map(|(value, _)| value).collect()
    }
}

impl Index {
    pub fn new(assessment: &Assessment, groups: &Groups) -> Self {
        let entries = assessment.cluster().entries();
        let offers: Vec<Arc<Offer>> = entries.iter().map(offer_of).collect();
        let mut index = Self {
            names: entries.iter().map(Entry::name).collect(),
            ..Self::default()
        };
        let memberships = index.add_domains(assessment, &offers);
        let sites: Vec<Site> = (entries.iter().zip(&memberships))
            .map(|(entry, membership)| Site {
                domain: membership.domain,
                leaf: groups.leaf_of(entry.name()).map(GroupId::at),
            })
            .collect();
        let layout = Layout::new(groups, &sites);
        index.pools = layout.pools;
        let mut pairs = layout.places.windows(2);
        index.has_several_islands = pairs.any(|pair| pair[0].island != pair[1].island);

        let mut shape_ids = HashMap::new();
        let mut grades = Numbering::new();
        let mut layers = Numbering::new();
        let mut kinds = Numbering::new();
        for (position, offer) in offers.iter().enumerate() {
            let assessed = assessment.at(position);
            let fitness = assessed.fitness();
            let layer = offer
                .link_layer
                .as_ref()
                .map(|layer| LayerId::at(layers.number_of(layer)));
            let own_grades = grades_of(offer, fitness, memberships[position], layer);
            let sound = own_grades.conditions.at_least(Condition::Sound);
            let facts = NodeFacts {
                shape: index.add_shape(offer, &mut shape_ids),
                grades: GradesId::at(grades.number_of(own_grades)),
                place: layout.places[position],
                domain: sites[position].domain,
                leaf: sites[position].leaf,
                gpu_count: offer.gpus().len() as u8,
                has_doubtful_indexes: fitness.has_gap(Gap::UnlistedGpu),
            };
            for share in &offer.kinds {
                let all = KindOnNode {
                    node: NodeId::at(position),
                    kind: KindId::at(kinds.number_of(&share.kind)),
                    grades: facts.grades,
                    pool: facts.place.pool,
                    gpus: share.gpus & assessed.gpus(),
                    sound,
                    usable: fitness.usable(),
                    usable_or_degraded: fitness.usable_or_degraded(),
                };
                index.whole_gpus.extend(all.among(offer.whole));
                index.partitioned_gpus.extend(all.among(offer.partitioned));
            }
            index.pools[facts.place.pool.position()].gpu_count += assessed.gpus().len();
            index.nodes.push(facts);
            if fitness.worst().is_some() || offer.may_have_any_model || offer.may_have_more_wiring {
                index.doubtful.push(NodeId::at(position));
            }
        }
        index.grades = grades.into_values();
        index.kinds = kinds.into_values().into_iter().cloned().collect();
        index.nodes_by_kind = vec![0; index.kinds.len()];
        for present in &index.whole_gpus {
            index.nodes_by_kind[present.kind.position()] += 1;
        }
        index.offers = offers;
        for list in [&mut index.whole_gpus, &mut index.partitioned_gpus] {
            list.sort_by_key(|present| layout.places[present.node.position()].rank);
        }
        index
    }

    /// Gives each node's membership. A node that is split between domains counts in the one that has
    /// most of its GPUs.
    fn add_domains(&mut self, assessment: &Assessment, offers: &[Arc<Offer>]) -> Vec<Membership> {
        let mut memberships = vec![Membership::default(); offers.len()];
        for (id, members) in assessment.cluster().domain_members() {
            let domain = Some(DomainId::at(self.domain_ids.len()));
            for member in members {
                let gpus = member.gpus & offers[member.position].shape.on_switches();
                let known = &mut memberships[member.position];
                if gpus.len() > known.gpus.len() {
                    *known = Membership { domain, gpus };
                }
            }
            self.domain_ids.push(id.into());
        }
        memberships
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
}

fn grades_of(
    offer: &Offer,
    fitness: &Fitness,
    membership: Membership,
    layer: Option<LayerId>,
) -> Grades {
    let all_gpus = GpuSet::first(offer.gpus().len());
    Grades {
        conditions: Ladder::new(all_gpus, |gpu| Condition::of(fitness, gpu)),
        rails: offer.rail_rates.clone(),
        links: offer.link_rates.clone(),
        in_domain: membership.gpus,
        without_network: fitness.without_network(),
        layer,
        has_finding: fitness.worst().is_some(),
    }
}

fn offer_of(entry: &Entry) -> Arc<Offer> {
    match &entry.data {
        Some(data) => data.derived(Offer::of),
        None => Offer::of_silent_node().into(),
    }
}
