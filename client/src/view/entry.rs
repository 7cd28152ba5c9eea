//! One node in a cluster view.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gputopo_proto::Encoded;
use gputopo_proto::v1::{Agent, ClusterNode, Freshness, GetTopologyResponse, Node, NodeState};
use gputopo_shared::health::{Code, Verdict};

use super::node_data::{NodeData, VerdictOf};
use super::stored::{Compressor, StoredNode};
use super::traits::Model;
use crate::discovery::hosts::Target;
use crate::transport::failure::Failure;

/// One node of a [`Cluster`](crate::Cluster): its agent's last answer, or the reason why there is none.
///
/// It is cheap to clone, because the node is shared and kept encoded.
#[derive(Clone)]
pub struct Entry {
    name: Arc<str>,
    address: Arc<str>,
    pub(crate) data: Option<Arc<NodeData>>,
    freshness: Option<Freshness>,
    heard_at: Instant,
    failure: Option<Arc<Failure>>,
    /// In a live view, this rises in the order in which the nodes became members.
    pub(crate) member_number: u64,
    /// When the snapshot that it comes from was taken, if it comes from one that says so.
    pub(crate) snapshot_unix_ms: Option<u64>,
}

impl Entry {
    fn new(
        name: &str,
        address: &str,
        data: Option<NodeData>,
        freshness: Option<Freshness>,
    ) -> Self {
        Self {
            name: name.into(),
            address: address.into(),
            data: data.map(Arc::new),
            freshness,
            heard_at: Instant::now(),
            failure: None,
            member_number: 0,
            snapshot_unix_ms: None,
        }
    }

    fn answered(target: &Target, data: NodeData, freshness: Option<Freshness>) -> Self {
        let name = target.name_given(Some(&data.agent));
        Self::new(&name, &target.address.to_string(), Some(data), freshness)
    }

    pub(crate) fn from_reply(
        target: &Target,
        encoded: Encoded<GetTopologyResponse>,
    ) -> Result<Self, Failure> {
        let reply = encoded.to_message().map_err(Failure::garbled)?;
        let data = NodeData::new(
            StoredNode::Plain(encoded.node().map_err(Failure::garbled)?),
            &reply.node.unwrap_or_default(),
            reply.freshness,
            Verdict::of_live,
        )?;
        Ok(Self::answered(target, data, reply.freshness))
    }

    pub(crate) fn from_watch(
        target: &Target,
        node: Node,
        freshness: Option<Freshness>,
        compressor: &mut Compressor,
    ) -> Result<Self, Failure> {
        let stored = compressor.compress(&node);
        let data = NodeData::new(stored, &node, freshness, Verdict::of_live)?;
        Ok(Self::answered(target, data, freshness))
    }

    pub(crate) fn failed(target: &Target, failure: Failure) -> Self {
        Self::without_node(&target.label(), &target.address.to_string(), failure)
    }

    pub(super) fn without_node(name: &str, address: &str, failure: Failure) -> Self {
        Self::new(name, address, None, None).with_failure(failure)
    }

    /// An entry for a node that you describe yourself, or that a snapshot holds. A node that has no
    /// `findings` is judged here, so clear them after you change its hardware.
    ///
    /// # Errors
    /// The node is past a limit on its size, or its GPUs are not numbered from 0.
    pub fn from_message(message: ClusterNode) -> Result<Self, Failure> {
        Self::judged_by(Verdict::of_stored, message)
    }

    pub(super) fn judged_by(verdict_of: VerdictOf, message: ClusterNode) -> Result<Self, Failure> {
        let data = match message.node {
            Some(node) => {
                let stored = StoredNode::plain(&node);
                Some(NodeData::new(stored, &node, message.freshness, verdict_of)?)
            }
            None => None,
        };
        let entry = Self::new(&message.name, &message.address, data, message.freshness);
        Ok(match message.error.as_str() {
            "" if entry.data.is_some() => entry,
            "" => entry.with_failure(Failure::garbled("it holds no node")),
            error => entry.with_failure(Failure::relayed(error)),
        })
    }

    /// The entry as a snapshot holds it. [`AssessedNode::to_message`](crate::AssessedNode::to_message)
    /// also gives the findings that compare it with other nodes.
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
            ..ClusterNode::default()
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
        self.name == other.name
            && self.address == other.address
            && self.data.as_ref().map(Arc::as_ptr) == other.data.as_ref().map(Arc::as_ptr)
            && self.state() == other.state()
            && self.failure == other.failure
    }

    pub(crate) fn rename(&mut self, name: &str) {
        self.name = name.into();
    }

    /// The name that the node was asked for by, or else its agent's. It is unique within a cluster.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Where its agent listens. Empty for an imported node.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Its agent, under the entry's name. `None` for an imported node.
    #[cfg(feature = "service")]
    pub(crate) fn target(&self) -> Option<Target> {
        Some(Target {
            name: Some(self.name().into()),
            address: self.address.parse().ok()?,
        })
    }

    /// Whether its data is current, is old, or never came.
    pub fn state(&self) -> NodeState {
        let agent_says_stale = self.freshness.is_some_and(|freshness| freshness.stale);
        if self.data.is_none() {
            NodeState::Failed
        } else if self.failure.is_some() || agent_says_stale {
            NodeState::Stale
        } else {
            NodeState::Fresh
        }
    }

    /// Why the agent cannot be reached now.
    pub fn failure(&self) -> Option<&Failure> {
        self.failure.as_deref()
    }

    /// How old the agent said that its data was, in its last message.
    pub fn freshness(&self) -> Option<Freshness> {
        self.freshness
    }

    /// When the agent's last message came. `None` if it has never answered.
    pub(crate) fn heard_at(&self) -> Option<Instant> {
        self.data.is_some().then_some(self.heard_at)
    }

    /// How old the oldest GPU's data is now.
    pub fn age(&self) -> Option<Duration> {
        let age_when_sent = Duration::from_millis(self.freshness?.age_ms);
        let silence = self.heard_at().map(|at| at.elapsed());
        Some(age_when_sent.saturating_add(silence.unwrap_or_default()))
    }

    /// Why the entry is not fresh, for a person to read.
    pub fn trouble(&self) -> Option<String> {
        let reason = match self.failure() {
            _ if self.state() == NodeState::Fresh => return None,
            Some(failure) if self.data.is_none() => return Some(failure.to_string()),
            Some(failure) => failure.to_string(),
            None => self
                .agents_reason_for_staleness()
                .unwrap_or("no reason given")
                .into(),
        };
        let age = Duration::from_secs(self.age().unwrap_or_default().as_secs());
        Some(format!(
            "stale, {} old: {reason}",
            humantime::format_duration(age)
        ))
    }

    pub(crate) fn agents_reason_for_staleness(&self) -> Option<&str> {
        let mut findings = self.data.as_ref()?.verdict.findings.iter();
        let stale = findings.find(|finding| Code::of(finding) == Some(Code::Stale))?;
        Some(&stale.message)
    }

    /// Who answered. `None` if nobody ever has.
    pub fn agent(&self) -> Option<&Agent> {
        self.data.as_ref().map(|data| &data.agent)
    }

    /// The model of its GPUs, or `mixed`. Empty when unknown, and `None` if it has never answered.
    pub fn model(&self) -> Option<&str> {
        Some(match &self.data.as_ref()?.traits.model {
            Model::Unknown => "",
            Model::Mixed => "mixed",
            Model::One(model) => model,
        })
    }

    /// How many GPUs it lists, lost ones included. `None` if it has never answered.
    pub fn gpu_count(&self) -> Option<usize> {
        self.data.as_ref().map(|data| data.gpu_count)
    }

    /// Decodes the node, which takes some tens of microseconds. `None` if it has never answered.
    pub fn node(&self) -> Option<Node> {
        self.data.as_ref().map(|data| data.node())
    }
}

impl fmt::Debug for Entry {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_struct("Entry")
            .field("name", &self.name)
            .field("address", &self.address)
            .field("state", &self.state())
            .field("failure", &self.failure)
            .finish_non_exhaustive()
    }
}
