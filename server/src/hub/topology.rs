//! One revision of the node, and its unfiltered replies, each encoded at most once.

use std::sync::{Arc, Mutex, OnceLock};

use gputopo_proto::{Encoded, v1::*};

/// A `GetFabric` reply, and the counters that went into it.
type FabricReply = (Arc<Vec<Vec<FabricCounterSet>>>, Encoded<GetFabricResponse>);

#[derive(Default)]
pub struct Topology {
    pub revision: u64,
    pub is_stale: bool,
    /// Kept encoded: a simulated fleet holds ten thousand of these.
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
        // We encoded it ourselves.
        self.whole
            .to_message()
            .ok()
            .and_then(|reply| reply.node)
            .unwrap_or_default()
    }

    /// The next revision, or `None` if `node` is this one.
    pub(super) fn succeeded_by(&self, node: &Node, is_stale: bool) -> Option<Self> {
        let mut before = self.node();
        if before == *node {
            return None;
        }
        let devices_before = std::mem::replace(&mut before.devices, node.devices.clone());
        let change = (before == *node && devices_before.len() == node.devices.len()).then(|| {
            let changed = node
                .devices
                .iter()
                .zip(&devices_before)
                .filter(|(now, before)| now != before);
            let change = NodeChange {
                devices: changed.map(|(now, _)| now.clone()).collect(),
            };
            Encoded::new(&WatchTopologyResponse {
                update: Some(watch_topology_response::Update::Change(change)),
                ..Default::default()
            })
        });
        Some(Self {
            revision: self.revision + 1,
            is_stale,
            whole: Encoded::new(&GetTopologyResponse {
                node: Some(node.clone()),
                freshness: None,
            }),
            change,
            ..Self::default()
        })
    }

    /// Counters change without a new revision, so this reply is cached for as long as they last.
    pub fn fabric_reply(
        &self,
        counters: &Arc<Vec<Vec<FabricCounterSet>>>,
        build: impl FnOnce() -> GetFabricResponse,
    ) -> Encoded<GetFabricResponse> {
        let mut cached = super::lock(&self.fabric);
        cached.take_if(|(used, _)| !Arc::ptr_eq(used, counters));
        cached
            .get_or_insert_with(|| (counters.clone(), Encoded::new(&build())))
            .1
            .clone()
    }
}
