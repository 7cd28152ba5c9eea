//! The cluster view. It is partial by nature: every node asked for is in it, fresh, stale or failed.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;

use gputopo_proto::v1::NodeState;
use gputopo_shared::ids::gpu_set::GpuSet;

use super::entry::Entry;
use super::node_data::NodeData;

const USUAL_GPUS_PER_NODE: usize = 8;

/// What was known of many nodes at one moment. It never changes, and is cheap to clone.
///
/// It comes from [`Client::fetch`](crate::Client::fetch), from a [`LiveCluster`](crate::LiveCluster),
/// or from files through [`import`](crate::import). To learn which of its GPUs are usable, make an
/// [`Assessment`](crate::Assessment) of it.
#[derive(Clone, Default)]
pub struct Cluster(Arc<Contents>);

#[derive(Default)]
struct Contents {
    entries: Vec<Entry>,
    positions: HashMap<String, usize>,
    /// For an entry that is another's agent under a second name: the position of that other.
    aliases: BTreeMap<usize, usize>,
    /// By position: the GPUs that are counted for another entry, which claimed them first.
    yielded: BTreeMap<usize, Dispute>,
    /// By position: the GPUs that are counted there, and that another fresh agent claims too.
    contested: BTreeMap<usize, Dispute>,
}

/// GPUs of one entry whose UUIDs another entry has too.
#[derive(Clone, Copy)]
pub(crate) struct Dispute {
    pub rival_position: usize,
    pub gpus: GpuSet,
}

/// One node's part of a fabric domain.
#[derive(Clone, Copy)]
pub(crate) struct DomainMember {
    pub position: usize,
    pub gpus: GpuSet,
}

/// A GPU of the cluster.
#[derive(Clone, Copy)]
struct Place {
    position: usize,
    gpu: u32,
}

fn note_dispute(disputes: &mut BTreeMap<usize, Dispute>, own: Place, rival: Place) {
    let dispute = disputes.entry(own.position).or_insert(Dispute {
        rival_position: rival.position,
        gpus: GpuSet::NONE,
    });
    dispute.gpus.insert(own.gpu);
}

impl Contents {
    fn claim_name(&mut self, position: usize) {
        let entry = &mut self.entries[position];
        while self.positions.contains_key(entry.name()) {
            entry.rename(&format!("{}~{}", entry.name(), position + 1));
        }
        self.positions.insert(entry.name().into(), position);
    }

    fn claim_gpus(&mut self, position: usize, data: &NodeData, owners: &mut HashMap<u64, Place>) {
        for claim in &data.uuid_claims {
            let own = Place {
                position,
                gpu: claim.gpu,
            };
            let owner = *owners.entry(claim.uuid_hash).or_insert(own);
            if owner.position == position {
                continue;
            }
            note_dispute(&mut self.yielded, own, owner);
            if self.entries[position].state() == NodeState::Fresh {
                note_dispute(&mut self.contested, owner, own);
            }
        }
    }
}

impl Cluster {
    /// Keeps the order. Where names collide, the first fresh entry keeps its own, and others get a number.
    pub fn new(entries: impl IntoIterator<Item = Entry>) -> Self {
        let mut contents = Contents {
            entries: entries.into_iter().collect(),
            ..Contents::default()
        };
        let count = contents.entries.len();
        let mut position_by_epoch = HashMap::with_capacity(count);
        let mut gpu_owners = HashMap::with_capacity(USUAL_GPUS_PER_NODE * count);
        // Fresh entries claim names and GPUs first. After an agent has moved, the last answer from its
        // old address must not count.
        let mut order: Vec<usize> = (0..count).collect();
        order.sort_by_key(|position| contents.entries[*position].state() != NodeState::Fresh);
        for position in order {
            contents.claim_name(position);
            let Some(data) = contents.entries[position].data.clone() else {
                continue;
            };
            let first = *position_by_epoch
                .entry(data.agent.epoch)
                .or_insert(position);
            // Imported nodes all have the epoch 0.
            if first != position && data.agent.epoch != 0 {
                contents.aliases.insert(position, first);
            } else {
                contents.claim_gpus(position, &data, &mut gpu_owners);
            }
        }
        Self(Arc::new(contents))
    }

    /// An entry for every node asked for. An agent that was asked for under two names has two.
    pub fn entries(&self) -> &[Entry] {
        &self.0.entries
    }

    /// Where a node is in [`Self::entries`]. It may be elsewhere in any other view.
    pub fn position(&self, name: &str) -> Option<usize> {
        self.0.positions.get(name).copied()
    }

    /// The entry with this name.
    pub fn get(&self, name: &str) -> Option<&Entry> {
        self.position(name)
            .map(|position| &self.0.entries[position])
    }

    /// Whether two views differ at most in their entries' ages, so that a [`Placer`](crate::place::Placer)
    /// or an [`Assessment`](crate::Assessment) of one suits the other.
    pub fn has_same_nodes(&self, other: &Self) -> bool {
        if Arc::ptr_eq(&self.0, &other.0) {
            return true;
        }
        let mut pairs = self.entries().iter().zip(other.entries());
        self.entries().len() == other.entries().len()
            && pairs.all(|(own, other)| own.is_same_as(other))
    }

    /// The entries that are stale or failed.
    pub fn troubled(&self) -> impl Iterator<Item = &Entry> {
        self.entries()
            .iter()
            .filter(|entry| entry.state() != NodeState::Fresh)
    }

    /// The view of the nodes with these names, in their order, or of all if there is no name. The
    /// error is a name that no node has.
    #[cfg(feature = "cli")]
    pub(crate) fn only(self, names: &[String]) -> Result<Self, &str> {
        if names.is_empty() {
            return Ok(self);
        }
        let mut positions = Vec::new();
        let mut seen = std::collections::HashSet::new();
        for name in names {
            let position = self.position(name).ok_or(name.as_str())?;
            positions.extend(seen.insert(position).then_some(position));
        }
        let entries = positions.into_iter();
        Ok(Self::new(
            entries.map(|position| self.entries()[position].clone()),
        ))
    }

    /// The position at which an entry's agent is counted. It differs for an agent's second name.
    pub(crate) fn counted_position(&self, position: usize) -> usize {
        self.0.aliases.get(&position).copied().unwrap_or(position)
    }

    /// The GPUs of an entry that are counted for another, which claimed them first.
    pub(crate) fn yielded(&self, position: usize) -> Option<Dispute> {
        self.0.yielded.get(&position).copied()
    }

    /// The GPUs that are counted for an entry, and that another fresh agent claims too.
    pub(crate) fn contested(&self, position: usize) -> Option<Dispute> {
        self.0.contested.get(&position).copied()
    }

    /// The entries with their positions, less those that are another's agent under a second name.
    pub(crate) fn distinct(&self) -> impl Iterator<Item = (usize, &Entry)> {
        let entries = self.entries().iter().enumerate();
        entries.filter(|(position, _)| self.counted_position(*position) == *position)
    }

    /// The GPUs of an entry that no other entry is counted for.
    pub(crate) fn counted_gpus(&self, position: usize) -> GpuSet {
        match &self.entries()[position].data {
            Some(data) if self.counted_position(position) == position => {
                let yielded = self.yielded(position).map(|dispute| dispute.gpus);
                data.all_gpus() - yielded.unwrap_or_default()
            }
            _ => GpuSet::NONE,
        }
    }

    /// The members of each fabric domain, by its id.
    pub(crate) fn domain_members(&self) -> BTreeMap<&str, Vec<DomainMember>> {
        let mut domains = BTreeMap::<&str, Vec<DomainMember>>::new();
        for (position, entry) in self.distinct() {
            for share in entry.data.iter().flat_map(|data| &data.domains) {
                let gpus = share.gpus & self.counted_gpus(position);
                if !gpus.is_empty() {
                    let members = domains.entry(&share.id).or_default();
                    members.push(DomainMember { position, gpus });
                }
            }
        }
        domains
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_list().entries(self.entries()).finish()
    }
}
