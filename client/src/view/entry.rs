//! One node in a cluster view.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use gputopo_proto::Encoded;
use gputopo_proto::v1::*;
use gputopo_shared::topology::domain::domain_of;
use gputopo_shared::topology::node::validate;

use crate::analysis::check::NodeVerdict;
use crate::discovery::hosts::Target;
use crate::place::Offer;
use crate::transport::connection::{Failure, FailureKind};

/// Cheap to clone. The node is kept encoded, at a quarter of its decoded size.
#[derive(Clone)]
pub struct Entry {
    name: Arc<str>,
    address: Arc<str>,
    pub(crate) data: Option<Arc<NodeData>>,
    freshness: Option<Freshness>,
    heard_at: Instant,
    failure: Option<Arc<Failure>>,
}

/// A node, and what is derived from it once so that questions about a cluster need not decode it.
pub(crate) struct NodeData {
    encoded: Encoded<GetTopologyResponse>,
    pub agent: Agent,
    pub gpu_count: usize,
    /// The hash of the UUID and the index, for each GPU that has one.
    pub uuid_hashes: Vec<(u64, u32)>,
    /// Each fabric domain, and its GPUs as bits.
    pub domains: Vec<(String, u64)>,
    pub verdict: NodeVerdict,
    /// Only placement needs it.
    pub offer: OnceLock<Offer>,
}

impl NodeData {
    fn new(
        encoded: Encoded<GetTopologyResponse>,
        node: &Node,
        freshness: Option<Freshness>,
    ) -> Result<Arc<Self>, Failure> {
        validate(node).map_err(Failure::garbled)?;
        let mut domains: Vec<(String, u64)> = Vec::new();
        for (id, index) in node
            .devices
            .iter()
            .filter_map(|gpu| Some((domain_of(gpu)?, gpu.index)))
        {
            match domains.iter_mut().find(|(known, _)| known == id) {
                Some((_, gpus)) => *gpus |= 1 << index,
                None => domains.push((id.into(), 1 << index)),
            }
        }
        let hash = |gpu: &Device| {
            let mut hasher = DefaultHasher::new();
            gpu.uuid.hash(&mut hasher);
            (hasher.finish(), gpu.index)
        };
        Ok(Arc::new(Self {
            encoded,
            agent: node.agent.clone().unwrap_or_default(),
            offer: OnceLock::new(),
            gpu_count: node.devices.len(),
            uuid_hashes: node
                .devices
                .iter()
                .filter(|gpu| !gpu.uuid.is_empty())
                .map(hash)
                .collect(),
            domains,
            verdict: NodeVerdict::of(node, freshness.map(|freshness| freshness.uptime_ms)),
        }))
    }

    pub fn node(&self) -> Node {
        // It has been decoded once already.
        self.encoded
            .to_message()
            .ok()
            .and_then(|reply| reply.node)
            .unwrap_or_default()
    }

    /// Its GPUs as bits.
    pub fn all_gpus(&self) -> u64 {
        u64::MAX
            .checked_shr(64 - self.gpu_count as u32)
            .unwrap_or(0)
    }
}

impl Entry {
    fn new(
        name: &str,
        address: &str,
        data: Option<Arc<NodeData>>,
        freshness: Option<Freshness>,
    ) -> Self {
        Self {
            name: name.into(),
            address: address.into(),
            data,
            freshness,
            heard_at: Instant::now(),
            failure: None,
        }
    }

    fn answered(target: &Target, data: Arc<NodeData>, freshness: Option<Freshness>) -> Self {
        let name = target.name_given(Some(&data.agent));
        Self::new(&name, &target.address.to_string(), Some(data), freshness)
    }

    pub(crate) fn from_reply(
        target: &Target,
        encoded: Encoded<GetTopologyResponse>,
    ) -> Result<Self, Failure> {
        let reply = encoded.to_message().map_err(Failure::garbled)?;
        let data = NodeData::new(encoded, &reply.node.unwrap_or_default(), reply.freshness)?;
        Ok(Self::answered(target, data, reply.freshness))
    }

    fn encode(node: Node, freshness: Option<Freshness>) -> Result<Arc<NodeData>, Failure> {
        let reply = GetTopologyResponse {
            node: Some(node),
            freshness: None,
        };
        NodeData::new(
            Encoded::new(&reply),
            reply.node.as_ref().unwrap_or(&Node::default()),
            freshness,
        )
    }

    pub(crate) fn from_watch(
        target: &Target,
        node: Node,
        freshness: Option<Freshness>,
    ) -> Result<Self, Failure> {
        Ok(Self::answered(
            target,
            Self::encode(node, freshness)?,
            freshness,
        ))
    }

    pub(crate) fn failed(target: &Target, failure: Failure) -> Self {
        Self::new(&target.label(), &target.address.to_string(), None, None).with_failure(failure)
    }

    /// An entry for a node that you describe yourself, or that a snapshot holds.
    pub fn from_message(message: ClusterNode) -> Result<Self, Failure> {
        let data = message
            .node
            .map(|node| Self::encode(node, message.freshness))
            .transpose()?;
        let entry = Self::new(&message.name, &message.address, data, message.freshness);
        Ok(match message.error.as_str() {
            "" if entry.data.is_some() => entry,
            "" => entry.with_failure(Failure::garbled("it holds no node")),
            error => entry.with_failure(Failure::new(FailureKind::Unreachable, error)),
        })
    }

    pub fn to_message(&self) -> ClusterNode {
        ClusterNode {
            node: self.node(),
            ..self.to_message_without_node()
        }
    }

    pub(crate) fn to_message_without_node(&self) -> ClusterNode {
        ClusterNode {
            name: self.name().into(),
            address: self.address().into(),
            state: self.state().into(),
            error: self.failure().map(ToString::to_string).unwrap_or_default(),
            freshness: self.freshness,
            node: None,
        }
    }

    pub(crate) fn with_failure(self, failure: Failure) -> Self {
        Self {
            failure: Some(failure.into()),
            ..self
        }
    }

    pub(crate) fn with_heartbeat(self, freshness: Option<Freshness>) -> Self {
        Self {
            freshness,
            heard_at: Instant::now(),
            failure: None,
            ..self
        }
    }

    /// Whether two entries differ at most in their ages.
    pub fn is_same_as(&self, other: &Self) -> bool {
        let data = |entry: &Self| entry.data.as_ref().map(Arc::as_ptr);
        self.name == other.name
            && data(self) == data(other)
            && self.state() == other.state()
            && self.failure == other.failure
    }

    pub(crate) fn rename(&mut self, name: &str) {
        self.name = name.into();
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Empty for an imported node.
    pub fn address(&self) -> &str {
        &self.address
    }

    pub fn state(&self) -> NodeState {
        match &self.data {
            None => NodeState::Failed,
            Some(_)
                if self.failure.is_some()
                    || self.freshness.is_some_and(|freshness| freshness.stale) =>
            {
                NodeState::Stale
            }
            Some(_) => NodeState::Fresh,
        }
    }

    /// Why the agent cannot be reached now.
    pub fn failure(&self) -> Option<&Failure> {
        self.failure.as_deref()
    }

    /// As of the agent's last message.
    pub fn freshness(&self) -> Option<Freshness> {
        self.freshness
    }

    /// How old the oldest GPU's data is now.
    pub fn age(&self) -> Option<Duration> {
        Some(Duration::from_millis(self.freshness?.age_ms).saturating_add(self.heard_at.elapsed()))
    }

    /// Why the entry is not fresh, for a person to read.
    pub fn trouble(&self) -> Option<String> {
        let age = humantime::format_duration(Duration::from_secs(
            self.age().unwrap_or_default().as_secs(),
        ));
        match (self.state(), self.failure(), &self.data) {
            (NodeState::Fresh, ..) => None,
            (_, Some(failure), None) => Some(failure.to_string()),
            (_, Some(failure), Some(_)) => Some(format!("stale, {age} old: {failure}")),
            (_, None, data) => Some(format!(
                "stale, {age} old: {}",
                data.as_ref().map_or("", |data| &data.verdict.stale_reason)
            )),
        }
    }

    pub fn agent(&self) -> Option<&Agent> {
        self.data.as_ref().map(|data| &data.agent)
    }

    /// The model of its GPUs, or `mixed`. Empty when unknown, and `None` if it has never answered.
    pub fn model(&self) -> Option<&str> {
        self.data.as_ref().map(|data| data.verdict.model())
    }

    /// Decodes the node, which takes some tens of microseconds. `None` if it has never answered.
    pub fn node(&self) -> Option<Node> {
        self.data.as_ref().map(|data| data.node())
    }
}
