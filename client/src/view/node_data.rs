//! A node, and what is derived from it once, so that questions about a cluster need not decode it.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::{Arc, Mutex, PoisonError};

use gputopo_proto::Encoded;
use gputopo_proto::v1::{Agent, DeviceStatus, Freshness, Node};
use gputopo_shared::health::{Circumstances, Fitness, Verdict};
use gputopo_shared::ids::gpu_set::GpuSet;
use gputopo_shared::topology::domain::domain_of;
use gputopo_shared::topology::node::validate;

use super::facts::Fingerprint;
use super::stored::StoredNode;
use super::traits::Traits;
use crate::transport::failure::Failure;

/// [`Verdict::of_live`] or [`Verdict::of_stored`].
pub type VerdictOf = fn(&Node, Circumstances) -> Verdict;

pub struct NodeData {
    stored: StoredNode,
    pub agent: Agent,
    pub gpu_count: usize,
    pub uuid_claims: Vec<UuidClaim>,
    pub domains: Vec<DomainShare>,
    pub verdict: Verdict,
    /// What the verdict leaves usable, before the node is compared with others.
    pub fitness: Fitness,
    pub traits: Traits,
    pub fingerprint: Fingerprint,
    derived: Mutex<http::Extensions>,
}

/// A GPU that the node says it has now.
pub struct UuidClaim {
    pub uuid_hash: u64,
    pub gpu: u32,
}

/// A node's GPUs in one fabric domain.
pub struct DomainShare {
    pub id: String,
    pub gpus: GpuSet,
}

impl NodeData {
    /// `stored` must hold `node`.
    pub(super) fn new(
        stored: StoredNode,
        node: &Node,
        freshness: Option<Freshness>,
        verdict_of: VerdictOf,
    ) -> Result<Self, Failure> {
        validate(node).map_err(Failure::garbled)?;
        let circumstances = Circumstances {
            uptime_ms: freshness.map(|freshness| freshness.uptime_ms),
            is_stale: freshness.is_some_and(|freshness| freshness.stale),
            ..Circumstances::default()
        };
        let verdict = verdict_of(node, circumstances);
        Ok(Self {
            stored,
            agent: node.agent.clone().unwrap_or_default(),
            gpu_count: node.devices.len(),
            uuid_claims: uuid_claims(node),
            domains: domain_shares(node),
            fitness: Fitness::new(&node.devices, &verdict.findings),
            verdict,
            traits: Traits::of(node),
            fingerprint: Fingerprint::of(node),
            derived: Mutex::default(),
        })
    }

    pub fn encoded(&self) -> Encoded<Node> {
        self.stored.encoded()
    }

    pub fn node(&self) -> Node {
        // It has been decoded once already, so this cannot fail.
        self.encoded().to_message().unwrap_or_default()
    }

    pub fn all_gpus(&self) -> GpuSet {
        GpuSet::first(self.gpu_count)
    }

    /// A value that a later layer makes from the node. It is made once, and kept under its type for
    /// all the views that hold this state of the node.
    pub fn derived<T: Send + Sync + 'static>(&self, make: impl FnOnce(&Node) -> T) -> Arc<T> {
        let mut derived = self.derived.lock().unwrap_or_else(PoisonError::into_inner);
        let value = derived.get_or_insert_with(|| Arc::new(make(&self.node())));
        Arc::clone(value)
    }
}

/// A lost GPU makes no claim, because it may have been moved to another node.
fn uuid_claims(node: &Node) -> Vec<UuidClaim> {
    let hasher = BuildHasherDefault::<DefaultHasher>::default();
    node.devices
        .iter()
        .filter(|gpu| !gpu.uuid.is_empty() && gpu.status() != DeviceStatus::Lost)
        .map(|gpu| UuidClaim {
            uuid_hash: hasher.hash_one(&gpu.uuid),
            gpu: gpu.index,
        })
        .collect()
}

fn domain_shares(node: &Node) -> Vec<DomainShare> {
    let mut shares: Vec<DomainShare> = Vec::new();
    for gpu in &node.devices {
        let Some(id) = domain_of(gpu) else { continue };
        match shares.iter_mut().find(|share| share.id == id) {
            Some(share) => share.gpus.insert(gpu.index),
            None => shares.push(DomainShare {
                id: id.into(),
                gpus: GpuSet::only(gpu.index),
            }),
        }
    }
    shares
}
