//! One revision of the node, and its unfiltered replies, each encoded at most once.

use std::sync::{Arc, Mutex, OnceLock};

use gputopo_proto::Encoded;
use gputopo_proto::v1::{
    FabricCounterSet, GetFabricResponse, GetGpcMasksResponse, GetNvlinksResponse,
    GetTopologyResponse, ListDevicesResponse, Node, NodeChange, WatchTopologyResponse,
    watch_topology_response,
};

use super::lock::lock;

/// By GPU index.
pub type FabricCounters = Arc<Vec<Vec<FabricCounterSet>>>;

/// A `GetFabric` reply, and the counters that went into it.
struct FabricReply {
    counters: FabricCounters,
    reply: Encoded<GetFabricResponse>,
}

#[derive(Default)]
pub struct Topology {
    /// 0 before the first node.
    pub revision: u64,
    pub is_stale: bool,
    /// It is kept encoded, because a simulated fleet holds ten thousand of these.
    pub whole: Encoded<GetTopologyResponse>,
    /// The way here from the revision before, where only GPUs changed.
    pub change: Option<Encoded<WatchTopologyResponse>>,
    pub devices: OnceLock<Encoded<ListDevicesResponse>>,
    pub links: OnceLock<Encoded<GetNvlinksResponse>>,
    pub gpcs: OnceLock<Encoded<GetGpcMasksResponse>>,
    fabric: Mutex<Option<FabricReply>>,
}

impl Topology {
    pub fn node(&self) -> Node {
        // We encoded it ourselves, so this cannot fail.
        let reply = self.whole.to_message().unwrap_or_default();
        reply.node.unwrap_or_default()
    }

    /// The next revision. `before` is this one's node.
    pub(super) fn next(&self, before: Node, node: Node) -> Self {
        let change = change_of_gpus(before, &node).map(|change| {
            Encoded::new(&WatchTopologyResponse {
                update: Some(watch_topology_response::Update::Change(change)),
                ..WatchTopologyResponse::default()
            })
        });
        Self {
            revision: self.revision + 1,
            whole: Encoded::new(&GetTopologyResponse {
                node: Some(node),
                freshness: None,
            }),
            change,
            ..Self::default()
        }
    }

    /// Counters change without a new revision, so this reply is kept for as long as they last.
    pub fn fabric_reply(
        &self,
        counters: &FabricCounters,
        build: impl FnOnce() -> GetFabricResponse,
    ) -> Encoded<GetFabricResponse> {
        let mut cached = lock(&self.fabric);
        cached.take_if(|cached| !Arc::ptr_eq(&cached.counters, counters));
        let cached = cached.get_or_insert_with(|| FabricReply {
            counters: counters.clone(),
            reply: Encoded::new(&build()),
        });
        cached.reply.clone()
    }
}

/// The GPUs that differ, if nothing else does.
fn change_of_gpus(mut before: Node, now: &Node) -> Option<NodeChange> {
    if before.devices.len() != now.devices.len() {
        return None;
    }
    let mut change = NodeChange::default();
    for (earlier, gpu) in before.devices.iter_mut().zip(&now.devices) {
        if earlier != gpu {
            earlier.clone_from(gpu);
            change.devices.push(gpu.clone());
        }
    }
    (before == *now).then_some(change)
}
