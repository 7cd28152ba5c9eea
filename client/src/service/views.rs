//! The views of the live cluster, each assessed once for all callers.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use gputopo_proto::v1::ClusterNode;

use crate::analysis::assessment::{AssessedNode, Assessment};
use crate::discovery::groups::Groups;
use crate::place::Placer;
use crate::view::cluster::Cluster;
use crate::view::live::LiveCluster;

/// How much of a node a caller wants.
#[derive(Clone, Copy)]
pub(super) enum Detail {
    Whole,
    StatesOnly,
}

impl Detail {
    /// Reads the `states_only` field of a request.
    pub fn from_states_only(states_only: bool) -> Self {
        if states_only {
            Self::StatesOnly
        } else {
            Self::Whole
        }
    }
}

/// What is worked out from a view. It holds for later views too, while only their ages differ.
struct Analysis {
    assessment: Assessment,
    /// It is built when the first job is placed.
    placer: OnceLock<Placer>,
}

impl Analysis {
    fn of(cluster: &Cluster, groups: &Groups) -> Arc<Self> {
        Arc::new(Self {
            assessment: Assessment::with_groups(cluster, groups),
            placer: OnceLock::new(),
        })
    }
}

/// The cluster at one moment, with its findings. It is cheap to clone.
#[derive(Clone)]
pub(super) struct View {
    cluster: Arc<Cluster>,
    analysis: Arc<Analysis>,
    groups: Arc<Groups>,
}

impl View {
    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    pub fn assessment(&self) -> &Assessment {
        &self.analysis.assessment
    }

    pub fn placer(&self) -> &Placer {
        self.analysis.placer.get_or_init(|| {
            Placer::from_assessment(self.assessment().clone(), Groups::clone(&self.groups))
        })
    }

    /// Whether the two views are known to differ at most in their ages.
    pub fn shares_assessment_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.analysis, &other.analysis)
    }

    pub fn node(&self, position: usize) -> AssessedNode<'_> {
        self.assessment().at(position)
    }

    pub fn message(&self, position: usize, detail: Detail) -> ClusterNode {
        let mut message = match detail {
            Detail::Whole => self.node(position).to_message(),
            Detail::StatesOnly => self.node(position).to_message_without_node(),
        };
        // The assessment may be of an earlier view, which lacks the latest heartbeat.
        message.freshness = self.cluster.entries()[position].freshness();
        message
    }
}

/// A live cluster, and the last view of it that anyone has asked for.
pub(super) struct Views {
    live: LiveCluster,
    latest: Mutex<View>,
}

impl Views {
    pub fn new(live: LiveCluster, groups: Groups) -> Self {
        let cluster = live.view();
        let first = View {
            analysis: Analysis::of(&cluster, &groups),
            cluster,
            groups: Arc::new(groups),
        };
        // The first placer decodes every node, which no caller should wait for.
        first.placer();
        Self {
            live,
            latest: Mutex::new(first),
        }
    }

    pub fn live(&self) -> &LiveCluster {
        &self.live
    }

    /// The cluster now. It is assessed again only if a node has changed.
    pub fn current(&self) -> View {
        let mut latest = self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        let cluster = self.live.view();
        if !latest.cluster.has_same_nodes(&cluster) {
            latest.analysis = Analysis::of(&cluster, &latest.groups);
        }
        latest.cluster = cluster;
        latest.clone()
    }
}
